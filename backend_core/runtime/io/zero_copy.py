"""Decides which of the caller's tensors a plan can use where they lie, and why not the others."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...graph.tensor import Tensor
from ...memory.handles import HOST_MEMORY, TensorHandle, TensorHandleFactory
from ...optimizer.partition.substitution import Task
from ..execution.executable import Executable
from ..execution.linker import ExternalBuffers
from ..execution.workspace import import_block
from ..plan.plan import Plan

Handles = Mapping[str, TensorHandle]


class ZeroCopy:
    """`external` for the linker, and the reason for each copy. A tensor that is in neither its
    shared nor its copied ones goes in and out of each run as an array on the host."""

    def __init__(self, plan: Plan, inputs: Handles, outputs: Handles, overwritten: Collection[str]):
        self._plan, self._buffers = plan, plan.buffers
        self.external = external = ExternalBuffers()
        self.input_reasons: dict[str, str] = {}
        self.output_reasons: dict[str, str] = {}
        returned, given = set(plan.outputs.values()), set(plan.inputs.values())
        for name, handle in inputs.items():
            tensor = plan.inputs[name]
            if tensor in returned or tensor not in self._buffers.homes:
                self.input_reasons[name] = "it is an output too"
                continue
            reason = (
                "the backend writes over it" if name in overwritten else self._place(tensor, handle)
            )
            self._record(
                name, tensor, handle, reason, external.shared, external.sources, self.input_reasons
            )
        for name, handle in outputs.items():
            tensor = plan.outputs[name]
            if tensor in given or tensor.constant:
                self.output_reasons[name] = "no layer makes it"
                continue
            root = self._buffers.root((tensor, self._buffers.home(tensor)))[0]
            if any(overlap(handle, other) for other in inputs.values()):
                reason = "it overlaps an input"
            elif root[0] in given or root in external.places:
                reason = "it is a view of an input or of another output"
            else:
                reason = self._place(tensor, handle)
            self._record(
                name,
                tensor,
                handle,
                reason,
                external.written,
                external.targets,
                self.output_reasons,
            )

    def overwritten(self, bound: Executable) -> set[str]:
        """The shared inputs that a workload computes in. The caller's memory must not change."""
        roots = {
            self._buffers.root((tensor, self._buffers.home(tensor)))[0][0]
            for group in bound.groups
            if group.steps and isinstance(group.subject, Task)
            for tensor in group.subject.layer.outputs
        }
        return {name for name in self.external.shared if self._plan.inputs[name] in roots}

    def _record(
        self,
        name: str,
        tensor: Tensor,
        handle: TensorHandle,
        reason: str | None,
        shared: set[str],
        copied: dict[str, TensorHandle],
        reasons: dict[str, str],
    ) -> None:
        if reason is None:
            shared.add(name)
            return
        reasons[name] = reason
        if (data := handle.host_bytes()) is not None:
            copied[name] = TensorHandle(HOST_MEMORY, data, 0, handle.info)
        elif (
            block := import_block(handle.factory, handle.block, home := self._buffers.home(tensor))
        ) is not None:
            copied[name] = TensorHandle(home, block, handle.offset, handle.info)

    def _place(self, tensor: Tensor, handle: TensorHandle) -> str | None:
        """Put the buffer that `tensor` lies in on the caller's memory, or say why it cannot be."""
        root, offset = self._buffers.root((tensor, self._buffers.home(tensor)))
        if offset or self._buffers.size(root) != tensor.info.nbytes:
            return "it is part of a larger tensor"
        keys = [root, *self._buffers.aliases(root)]
        stored = (self._buffers.storage.get(what) for what, _ in keys if isinstance(what, Tensor))
        if any(storage and storage.alignment > 1 for storage in stored):
            return "the backend stores it with an alignment of its own"
        places = {}
        for memory in dict.fromkeys(memory for _, memory in keys):
            if isinstance(place := _import(handle, memory), str):
                return place
            places[memory] = place
        self.external.places[root] = places
        return None


def _import(handle: TensorHandle, memory: TensorHandleFactory) -> tuple[Any, int] | str:
    if handle.factory is not memory and (data := handle.host_bytes()) is not None:
        direct = import_block(handle.factory, handle.block, memory) if not handle.offset else None
        block = import_block(HOST_MEMORY, data, memory) if direct is None else direct
        if block is not None:
            return block, 0
        if HOST_MEMORY.name in memory.import_flags:
            return f"{memory.name} memory did not import it; align it to {memory.alignment} bytes"
    if (block := import_block(handle.factory, handle.block, memory)) is None:
        return f"{memory.name} memory cannot import {handle.factory.name} memory of that device"
    if handle.offset % memory.alignment and memory is not HOST_MEMORY:
        return f"its offset is not a multiple of {memory.alignment} bytes"
    return block, handle.offset


def overlap(a: TensorHandle, b: TensorHandle) -> bool:
    first, second = a.host_bytes(), b.host_bytes()
    if first is not None and second is not None:
        return bool(np.may_share_memory(first, second))
    same = a.block is b.block or (a.factory is b.factory and (a.block == b.block) is True)
    return same and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
