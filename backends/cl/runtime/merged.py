"""Runs a sequence of small launches as persistent kernels, which `merged_kernel.py` sets up.

The engine still calls a step for each launch. All but the last of a sequence only add themselves to
the queue's deferred list, and the last launches the merged kernels. If anything else comes between
them, as when a debugger looks at each layer, the deferred ones run as separate launches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from backend_core.plugin import RunSizes, Step, TensorHandle

from ..codegen.launch import KernelOperand
from .arguments import struct_fields
from .launch import BuiltLaunch
from .launch_list import ListedLaunch
from .merged_kernel import MergedKernel, MergedMember, MergedSequence, split_by_limits
from .stream import CLQueue

T = TypeVar("T")


@dataclass(eq=False)
class PlannedLaunch:
    """A compiled launch, and the choice of how to run it, which `bind` turns into a callable.

    It runs alone unless `LaunchMerger` later sets `listed`, to batch it on a CPU, or `sequence` and
    `position`, to make it part of a merged kernel. Under profiling it always runs alone.
    """

    built: BuiltLaunch
    listed: ListedLaunch | None = None
    sequence: MergedSequence | None = None
    position: int = 0

    def bind(
        self, handles: Mapping[KernelOperand, TensorHandle], queue: CLQueue, sizes: RunSizes
    ) -> Step:
        if self.listed and not queue.profiles and self.listed.is_on_host(handles):
            return self.listed.bind(handles, queue, sizes)
        if self.sequence is None or queue.profiles:
            return self.built.bind(handles, queue, sizes)
        deferred = _DeferredLaunch(self, handles, queue, sizes)
        if self.position + 1 < len(self.sequence.stages):
            return functools.partial(queue.deferred.append, deferred)
        return _SequenceEnd(deferred, self.sequence, queue, sizes)


class _PolledSizes(RunSizes):
    """Gives a launch the values of symbolic sizes, but updates it only when `refresh` is called.

    A launch that rarely runs by itself then costs nothing in the other runs.
    """

    def __init__(self, sizes: RunSizes):
        self._sizes = sizes
        self._watches: list[tuple[Sequence[int], Callable[[Sequence[int]], object]]] = []

    def evaluate(self, value: T) -> T:
        return self._sizes.evaluate(value)

    def watch(self, sizes: Sequence[int], update: Callable[[Sequence[int]], object]) -> None:
        update(list(map(self.evaluate, sizes)))
        if sizes:
            self._watches.append((sizes, update))

    def refresh(self) -> None:
        for sizes, update in self._watches:
            update(list(map(self._sizes.evaluate, sizes)))


class _DeferredLaunch:
    """A launch held back to run in a merged kernel. Calling it enqueues it separately instead.

    That is rare, so its own kernel is set up at the first call, and follows the sizes only then.
    """

    def __init__(
        self,
        planned: PlannedLaunch,
        handles: Mapping[KernelOperand, TensorHandle],
        queue: CLQueue,
        sizes: RunSizes,
    ):
        self.planned, self._handles, self._queue = planned, handles, queue
        self._sizes = _PolledSizes(sizes)
        self._plain: Step | None = None

    def __call__(self) -> object:
        if self._plain is None:
            self._plain = self.planned.built.bind(self._handles, self._queue, self._sizes)
        self._sizes.refresh()
        return self._plain()

    def as_member(self, sequence: MergedSequence) -> MergedMember:
        launch, stage = self.planned.built.launch, sequence.stages[self.planned.position]
        fields = struct_fields(launch, self._handles, self._queue)
        return MergedMember(launch, stage, self._handles, fields, self)


class _SequenceEnd:
    """The callable for a sequence's last launch: it enqueues the whole sequence as merged kernels.

    It sets those up on the first run, from the earlier launches deferred on the queue. If what is
    deferred there is not exactly the sequence, the launches are enqueued one by one.
    """

    def __init__(
        self, last: _DeferredLaunch, sequence: MergedSequence, queue: CLQueue, sizes: RunSizes
    ):
        self._last, self._sequence, self._queue, self._sizes = last, sequence, queue, sizes
        self._members: list[Step] = []
        self._kernels: list[MergedKernel] = []

    def __call__(self) -> None:
        deferred = self._queue.deferred
        deferred.append(self._last)
        if deferred == self._members or self._bind(deferred):
            deferred.clear()
            for kernel in self._kernels:
                kernel.run()
        else:
            self._queue.run_deferred()

    def _bind(self, steps: list[Step]) -> bool:
        """Set up the merged kernels and return True, if `steps` has the whole sequence in order.

        Otherwise return False. `steps` are the launches that the queue has held back.
        """
        sequence, launches = self._sequence, [x for x in steps if isinstance(x, _DeferredLaunch)]
        found = [(launch.planned.sequence, launch.planned.position) for launch in launches]
        if found != [(sequence, position) for position in range(len(sequence.stages))]:
            return False
        parts = split_by_limits([launch.as_member(sequence) for launch in launches])
        self._kernels = [MergedKernel(sequence, x, self._queue, self._sizes) for x in parts]
        self._members = list(steps)
        return True
