"""Lets a plan read inputs and write outputs directly in the caller's memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...graph.tensor import Tensor
from ...memory.handles import HOST_MEMORY, TensorHandle, TensorHandleFactory
from ...optimizer.partition.substitution import Task
from ...registry.plugin import failure
from ..plan.buffers import BufferKey, BufferTable
from ..plan.plan import Plan
from .executable import Executable


@dataclass
class ExternalBuffers:
    """Records which of a plan's inputs and outputs live outside its working memory, and where.

    That is in the caller's memory or a state's. Each is used in place there, or copied by a step of
    the run. A run neither takes these inputs as arguments nor returns these outputs.
    """

    shared: set[str] = field(default_factory=set)
    """The names of the inputs that are read in place."""
    written: set[str] = field(default_factory=set)
    """The names of the outputs that are written in place."""
    places: dict[BufferKey, dict[TensorHandleFactory, tuple[Any, int]]] = field(
        default_factory=dict
    )
    """For each buffer that is the caller's or a state's: {kind of memory: (block, offset)}."""
    capacities: dict[BufferKey, int] = field(default_factory=dict)
    """The size in bytes of each buffer in `places`."""
    sources: dict[str, TensorHandle] = field(default_factory=dict)
    """The caller's memory for each input that a step copies from there, by input name."""
    targets: dict[str, TensorHandle] = field(default_factory=dict)
    """The caller's memory for each output that a step copies there, by output name."""

    def place(self, buffers: BufferTable, tensor: Tensor, handle: TensorHandle) -> str | None:
        """Make `tensor` live in the memory of `handle`. Returns None, or why that is impossible."""
        if reason := buffers.why_not_movable(tensor):
            return reason
        root, places = buffers.root((tensor, buffers.home(tensor)))[0], {}
        for memory in dict.fromkeys(memory for _, memory in [root, *buffers.aliases(root)]):
            if isinstance(place := _import(handle, memory), str):
                return place
            places[memory] = place
        self.places[root], self.capacities[root] = places, handle.nbytes
        return None


def overwritten_inputs(plan: Plan, executable: Executable) -> set[str]:
    """Return the names of the inputs whose buffers a workload writes to.

    These cannot be used in place, because the caller's memory must not change.
    """
    roots = {
        plan.buffers.root((tensor, plan.buffers.home(tensor)))[0][0]
        for group in executable.groups
        if group.steps and isinstance(group.subject, Task)
        for tensor in group.subject.layer.outputs
    }
    return {name for name, tensor in plan.inputs.items() if tensor in roots}


def import_block(owner: TensorHandleFactory, block: Any, user: TensorHandleFactory) -> Any | None:
    """Return a memory block of `owner` as a block that `user` can access, with no copy.

    Returns None if the two kinds of memory cannot share it.
    """
    if owner is user:
        return block
    try:
        for source in sorted(owner.export_flags & user.import_flags):
            if (exported := owner.export_block(block, source)) is not None:
                return user.import_block(exported, source)
    except Exception as error:
        raise failure(user.name, f"importing {owner.name} memory", None, error) from error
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
