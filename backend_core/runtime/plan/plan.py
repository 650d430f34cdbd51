"""A loaded network's immutable part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...graph.tensor import Tensor
from ...memory.planning import MemoryStrategy
from ...optimizer.optimize import OptimizedNetwork
from ...optimizer.partition.placement import PlacementRow
from ..state import next_name
from .buffers import Layout
from .constants import ConstantStore
from .workloads import create_workloads

CALLER = "caller"
_APART = "the backends share no memory"


@dataclass(frozen=True)
class Copy:
    """A copy that every run makes."""

    tensor: str
    nbytes: int
    source: str
    """A backend's id, or "caller"."""
    destination: str
    reason: str


@dataclass(frozen=True, eq=False)
class Summary:
    """What can still be asked of a plan that has been unloaded."""

    placement: tuple[PlacementRow, ...]
    copies: Sequence[Copy]


class Plan:
    """Workloads, constants and the layout of memory. Variables count as inputs and outputs."""

    def __init__(self, optimized: OptimizedNetwork, store: ConstantStore, strategy: MemoryStrategy):
        self.optimized = optimized
        limits = optimized._settings.limits
        limits.check("memory_bytes", _constant_bytes(optimized), "the model's constants")
        self.workloads = create_workloads(optimized, store)
        self.backends = list(dict.fromkeys(part.backend for part in optimized.partitions))
        self.listeners = [b for b in self.backends if b.plugin.implements("after_run")]
        self.inputs = optimized.inputs | {n: v.tensor for n, v in optimized._variables.items()}
        self.outputs = optimized.outputs | {next_name(n): t for n, t in optimized._updates.items()}
        self.layout = Layout(
            optimized, self.workloads, self.inputs.values(), self.outputs.values(), strategy
        )
        # Outputs may be views of one small buffer, and each is returned as an array of its own.
        returned = sum(tensor.info.nbytes for tensor in self.outputs.values())
        total = max(self.layout.nbytes, returned) + store.nbytes
        limits.check("memory_bytes", total, "the model's memory")
        unbound = dict.fromkeys([*self.inputs, *self.outputs], "it is not bound")
        self.summary = Summary(optimized.placement, self.copies(unbound, unbound))

    def copies(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> list[Copy]:
        """Those between backends, and of the inputs and outputs that are named, with a reason."""
        copies = [
            Copy(name, tensor.info.nbytes, CALLER, self.holder(tensor), inputs[name])
            for name, tensor in self.inputs.items()
            if name in inputs and tensor in self.layout.homes
        ]
        copies += [
            Copy(e.tensor.name, e.tensor.info.nbytes, e.source.id, e.destination.id, _APART)
            for e in self.optimized.edges
            if e.kind == "copy"
        ]
        copies += [
            Copy(name.replace("\0", " "), t.info.nbytes, self.holder(t), CALLER, outputs[name])
            for name, t in self.outputs.items()
            if name in outputs
        ]
        return [copy for copy in copies if copy.nbytes]

    def holder(self, tensor: Tensor) -> str:
        backend = self.layout.homes.get(tensor)
        return backend.id if backend else CALLER


def _constant_bytes(optimized: OptimizedNetwork) -> int:
    """Before any is computed: a recipe may be far larger than the file that it came from."""
    tensors = [tensor for layer in optimized.graph for tensor in layer.inputs]
    tensors += optimized.outputs.values()
    return sum({t.constant: t.info.nbytes for t in tensors if t.constant}.values())
