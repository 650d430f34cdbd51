"""Decides which of the caller's tensors a plan can use in place, and why the others are copied."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from ...graph.tensor import Tensor
from ...memory.handles import HOST_MEMORY, TensorHandle
from ..execution.external import ExternalBuffers, import_block
from ..plan.plan import Plan

Handles = Mapping[str, TensorHandle]


class ZeroCopy:
    """Sorts the caller's tensors into those that a plan uses in place and those that it copies.

    `external` holds the result for the linker. `input_reasons` and `output_reasons` explain each
    copy. A tensor that `external` does not list goes through the host as an array in each run.
    """

    def __init__(self, plan: Plan, inputs: Handles, outputs: Handles, overwritten: Collection[str]):
        self._buffers = plan.buffers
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
                "the backend writes over it"
                if name in overwritten
                else external.place(plan.buffers, tensor, handle)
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
                reason = external.place(plan.buffers, tensor, handle)
            self._record(
                name,
                tensor,
                handle,
                reason,
                external.written,
                external.targets,
                self.output_reasons,
            )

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


def overlap(a: TensorHandle, b: TensorHandle) -> bool:
    first, second = a.host_bytes(), b.host_bytes()
    if first is not None and second is not None:
        return bool(np.may_share_memory(first, second))
    same = a.block is b.block or (a.factory is b.factory and (a.block == b.block) is True)
    return same and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
