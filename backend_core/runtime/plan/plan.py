"""`Plan`, the immutable compiled form of a graph, and the records that describe it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ...graph.tensor import Tensor
from ...memory.planning import MemoryStrategy
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.partition.placement import PlacementRow
from ...optimizer.partition.substitution import Task
from ...sizes.size import is_symbolic, planned_value
from ...sizes.values import NO_SIZES, SizeValues
from .assignment import BufferAssignment
from .buffers import BufferTable
from .workloads import CompiledTask

CALLER = "caller"
_UNBOUND = "it is not bound"
_APART = "the backends share no memory"


def next_name(variable: str) -> str:
    """The name of the hidden output that carries a variable's next value."""
    return f"{variable}\0next"


@dataclass(frozen=True)
class Copy:
    """A report of one tensor that each run copies: its size, from where to where, and why."""

    tensor: str
    nbytes: int
    source: str
    """Where the tensor is copied from: a backend's id, or "caller" for the user's memory."""
    destination: str
    reason: str


@dataclass(frozen=True, eq=False)
class PlanSummary:
    """A plan's placement and copies, which stay available after the plan is unloaded."""

    placement: tuple[PlacementRow, ...]
    copies: Sequence[Copy]
    """The copies that each run makes. Their sizes may be symbolic."""
    original: PlanSummary | None = None
    """For a result of `without_copies_of`, the plan's full summary. Otherwise None."""

    def without_copies_of(self, inputs: Collection[str]) -> PlanSummary:
        """Return this summary without the copies of `inputs`, for runs that read them in place."""
        names = {name.partition("\0")[0] for name in inputs}
        kept = [x for x in self.copies if not (x.source == CALLER and x.tensor in names)]
        return PlanSummary(self.placement, kept, self)

    def copies_at(self, sizes: SizeValues) -> list[Copy]:
        return [replace(copy, nbytes=sizes.of(copy.nbytes)) for copy in self.copies]


class Plan:
    """A compiled graph: its workloads and buffer layout, for one set of shapes or for a range.

    It never changes, and all threads share it. State variables count as inputs and outputs.
    """

    def __init__(
        self,
        partitioned: PartitionedGraph,
        workloads: Mapping[Task, CompiledTask],
        strategy: MemoryStrategy,
        constant_bytes: int,
        appends: Mapping[str, str],
    ):
        self.partitioned, self.workloads = partitioned, workloads
        self._strategy, self._constant_bytes = strategy, constant_bytes
        self._temporaries = [task.workload.temporary_bytes for task in workloads.values()]
        signature, variables = partitioned.signature, partitioned.signature.variables
        self.backends = list(dict.fromkeys(part.backend for part in partitioned.partitions))
        self.listeners = [b for b in self.backends if b.plugin.implements("after_run")]
        self.inputs = {**signature.inputs, **{n: v.tensor for n, v in variables.items()}}
        self.outputs = {
            **signature.outputs,
            **{next_name(n): v.update for n, v in variables.items()},
        }
        self.buffers = BufferTable(
            partitioned, workloads, self.inputs.values(), self.outputs.values()
        )
        self.appends = {
            output: name for output, name in appends.items() if self._grows_in_place(name, output)
        }
        """Maps each output that grows in place in a state's memory to the input that it extends."""
        sizes = [buffer.nbytes for buffer in self.buffers.lifetimes]
        self.borrows = bool(self.appends) or is_symbolic(*sizes)
        """Whether ordinary runs may use caches and large inputs in place, without a copy.

        It is False for a static plan, which uses outside memory only through `bind`.
        """
        for output, name in self.appends.items():
            self.buffers.leave_out(self.inputs[name], self.outputs[output])
        sizes += [tensor.info.nbytes for tensor in self.outputs.values()]
        sizes += self._temporaries
        self.assignment = None if is_symbolic(*sizes) else self.assign(NO_SIZES)
        """Each buffer's block and offset. None if sizes vary: each workspace then decides."""
        inputs = dict.fromkeys(self.inputs.keys() - self.appends.values(), _UNBOUND)
        outputs = dict.fromkeys(self.outputs.keys() - self.appends.keys(), _UNBOUND)
        self.summary = PlanSummary(partitioned.placement, self.copies(inputs, outputs))

    def assign(
        self, sizes: SizeValues, *, spare: bool = False, earlier: BufferAssignment | None = None
    ) -> BufferAssignment:
        """Lay the buffers out for a run's `sizes`. Raises LimitError above the memory limit."""
        assignment = BufferAssignment(
            self.buffers, self._strategy, sizes, spare=spare, earlier=earlier
        )
        # Outputs may be views of one small buffer, and each is returned as an array of its own.
        returned = sum(sizes.of(tensor.info.nbytes) for tensor in self.outputs.values())
        temporary = max(map(sizes.of, self._temporaries), default=0)
        total = max(assignment.nbytes + temporary, returned) + self._constant_bytes
        self.partitioned.settings.limits.check("memory_bytes", total, "the model's memory")
        return assignment

    def copies(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> list[Copy]:
        """List a run's copies: those between backends, and those of the given inputs and outputs.

        `inputs` and `outputs` map the name of each that is copied to the reason.
        """
        copies = [
            Copy(
                name.partition("\0")[0],
                tensor.info.nbytes,
                CALLER,
                self.holder(tensor),
                inputs[name],
            )
            for name, tensor in self.inputs.items()
            if name in inputs and tensor in self.buffers.homes
        ]
        copies += [
            Copy(e.tensor.name, e.tensor.info.nbytes, e.source.id, e.destination.id, _APART)
            for e in self.partitioned.edges
            if e.kind == "copy"
        ]
        copies += [
            Copy(name.replace("\0", " "), t.info.nbytes, self.holder(t), CALLER, outputs[name])
            for name, t in self.outputs.items()
            if name in outputs
        ]
        return [copy for copy in copies if planned_value(copy.nbytes)]

    def holder(self, tensor: Tensor) -> str:
        backend = self.buffers.homes.get(tensor)
        return backend.id if backend else CALLER

    def _grows_in_place(self, name: str, output: str) -> bool:
        """Whether `output` can share the memory of the input `name`, and so extend it with no copy.

        Each must fill a buffer of its own, in the same kind of memory, that no other output uses.
        Their backends must declare `dynamic_shapes`, as only those expect such an overlap.
        """
        buffers, pair = self.buffers, (self.inputs[name], self.outputs[output])
        if any(x not in buffers.homes or buffers.why_not_movable(x) for x in pair):
            return False
        roots = {buffers.root((x, buffers.home(x)))[0] for x in pair}
        others = (x for key, x in self.outputs.items() if key != output and x in buffers.homes)
        return (
            len(roots) == 2
            and len({memory for _, memory in roots} | set(map(buffers.home, pair))) == 1
            and all(buffers.homes[x].capabilities.dynamic_shapes for x in pair)
            and roots.isdisjoint(buffers.root((x, buffers.home(x)))[0] for x in others)
        )


@dataclass(frozen=True)
class PlanLease:
    """A hold on a plan, which keeps it from being evicted until its user calls `give_back`.

    A Binding keeps one. It holds no plan if one plan cannot serve a whole run by itself.
    """

    plan: Plan | None
    """The plan, or None if a run needs several plans, or inputs that the host computes."""
    static_inputs: tuple[str, ...] = ()
    """The names of the inputs whose values, and not just shapes, the plan was made for."""
    give_back: Callable[[], object] = lambda: None


def constant_bytes(partitioned: PartitionedGraph) -> int:
    """Return the total size of the graph's constants, without computing any of them.

    A derived constant may be far larger than the file that it came from.
    """
    tensors = [tensor for layer in partitioned.graph for tensor in layer.inputs]
    tensors += partitioned.graph.outputs
    return sum({t.constant: t.info.nbytes for t in tensors if t.constant}.values())
