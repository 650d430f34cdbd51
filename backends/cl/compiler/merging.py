"""Cuts launch overhead by batching a plan's launches on a CPU, and merging kernels on a GPU.

A launch costs the host more time than a small layer takes on the device. Inside one kernel, the
wait between two layers is a fraction of that.
"""

from __future__ import annotations

import itertools
import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backend_core import SubgraphView
from backend_core.plugin import ProgramCache
from backend_core.sizes import Size, is_symbolic, maximum, typical

from ..codegen.expressions import is_pointwise
from ..codegen.launch import SizedTable, SizeFunction
from ..codegen.merged import (
    VARYING_WORDS,
    WORKER_SIZE,
    MergedBody,
    MergedProgramSpec,
    merged_slots,
    slot_bytes,
)
from ..codegen.target import CLTarget
from ..codegen.views import is_view
from ..runtime import launch_list
from ..runtime.compiler import CLCompiler
from ..runtime.launch import BuiltLaunch
from ..runtime.merged import PlannedLaunch
from ..runtime.merged_kernel import MergedSequence, MergedStage

log = logging.getLogger("backend_core.cl")

_FEWEST_LAUNCHES = 3
_MOST_BODIES = 40
"""The most kernels in one merged program, whose compile time grows faster than their number."""
_INDEPENDENT_GROUP = 64
"""The work-group size, once merged, of kernels whose work-items are independent."""
_LARGEST_MEAN_OUTPUT = 5000
"""The largest mean layer output, in elements per compute unit, at which launches are merged.

Larger layers outlast their launches, and gain from having the whole device.
"""


def target_for(subgraph: SubgraphView, target: CLTarget) -> CLTarget:
    """Return `target`, with merging of GPU launches turned off if the subgraph's layers are large.

    Running several launches as one kernel pays only where the average layer is small.
    """
    if not target.merges_launches:
        return target
    heavy = [x for x in subgraph if not (is_pointwise(x) or is_view(x) or x.type == "Concat")]
    values = sum(typical(layer.output.info.size) for layer in heavy)
    small = values <= _LARGEST_MEAN_OUTPUT * target.device.compute_units * len(heavy)
    return replace(target, merges_launches=small)


@dataclass(frozen=True)
class _Mergeable:
    """A launch that can be inlined in a merged kernel, with its sizes in that kernel."""

    planned: PlannedLaunch
    body: MergedBody
    groups: int
    tickets: int
    slots: int
    slot_bytes: int


class LaunchMerger:
    """Cuts launch overhead by arranging for many of a plan's launches to be enqueued as one.

    It collects what this thread passes to `add` after `begin_plan`. `end_plan` then marks those
    launches in place, as entries of a launch list on a CPU, or stages of a merged kernel on a GPU.
    """

    def __init__(self, target: CLTarget, compiler: CLCompiler, cache: ProgramCache):
        self._target, self._compiler, self._cache = target, compiler, cache
        self._loading = threading.local()

    def begin_plan(self) -> None:
        self._loading.launches = (
            [] if self._target.merges_launches or self._target.lists_launches else None
        )

    def add(self, launches: Sequence[BuiltLaunch]) -> list[PlannedLaunch]:
        planned = [PlannedLaunch(built) for built in launches]
        if (collected := getattr(self._loading, "launches", None)) is not None:
            collected += planned
        return planned

    def end_plan(self) -> None:
        launches, self._loading.launches = getattr(self._loading, "launches", None) or [], None
        if self._target.lists_launches:
            self._list(launches)
        else:
            self._merge_sequences(launches)

    def _list(self, launches: Sequence[PlannedLaunch]) -> None:
        if not launch_list.wants_list(planned.built.launch for planned in launches):
            return
        try:
            runner = self._compiler.get(launch_list.PROGRAM, self._cache)
            runner_function = self._compiler.work_group_function(runner)
            for planned in launches:
                if launch_list.can_list(launch := planned.built.launch):
                    function = self._compiler.work_group_function(planned.built.program)
                    planned.listed = launch_list.ListedLaunch(
                        launch, function, runner, runner_function
                    )
        except (RuntimeError, OSError) as error:
            log.warning("Launching kernels one by one, as listing them failed: %s", error)

    def _merge_sequences(self, launches: Sequence[PlannedLaunch]) -> None:
        mergeable = (_mergeable(launch, self._target) for launch in launches)
        sequences = ([x for x in run if x] for _, run in itertools.groupby(mergeable, bool))
        batch: list[list[_Mergeable]] = []
        for sequence in (x for x in sequences if len(x) >= _FEWEST_LAUNCHES):
            if batch and len(_bodies([*batch, sequence])) > _MOST_BODIES:
                self._merge(batch)
                batch = []
            batch.append(sequence)
        if batch:
            self._merge(batch)

    def _merge(self, sequences: Sequence[Sequence[_Mergeable]]) -> None:
        """Compile one merged kernel for these sequences of launches, and point each launch at it.

        If that fails, it logs a warning and leaves the launches separate.
        """
        bodies, workers = _bodies(sequences), self._target.device.compute_units
        local_bytes = max(x.slots * x.slot_bytes for sequence in sequences for x in sequence)
        try:
            program = self._compiler.get(MergedProgramSpec.of(bodies, local_bytes), self._cache)
            if program.max_work_group < WORKER_SIZE:
                raise RuntimeError(f"it allows work-groups of only {program.max_work_group}")
        except RuntimeError as error:
            log.warning("Launching small layers one by one, as merging them failed: %s", error)
            return
        for members in sequences:
            stages = [
                MergedStage(
                    bodies.index(x.body),
                    x.groups,
                    x.tickets,
                    x.slots,
                    x.slot_bytes,
                )
                for x in members
            ]
            sequence = MergedSequence(program, stages, workers)
            for position, member in enumerate(members):
                member.planned.sequence, member.planned.position = sequence, position


def _bodies(sequences: Sequence[Sequence[_Mergeable]]) -> list[MergedBody]:
    return list(dict.fromkeys(member.body for sequence in sequences for member in sequence))


def _mergeable(planned: PlannedLaunch, target: CLTarget) -> _Mergeable | None:
    launch, workers = planned.built.launch, target.device.compute_units
    size, local_bytes = math.prod(launch.group_size), launch.local_bytes
    if local_bytes is None or any(isinstance(x, SizedTable) for x in launch.operands):
        return None
    # At most: two words for each symbolic scalar, one for each offset, and the work-group count.
    symbolic = sum(isinstance(x.value, Size | SizeFunction) for x in launch.scalars)
    if 2 * symbolic + len(launch.pointers) + 1 > VARYING_WORDS:
        return None
    if launch.any_group_size:
        groups, size = -(-launch.groups[0] * size // _INDEPENDENT_GROUP), _INDEPENDENT_GROUP
    elif size % 32 or target.tensor_cores != "native":  # A barrier is for whole warps of NVIDIA's.
        return None
    else:
        groups = maximum(launch.groups[0], 1)
    room = max(typical(groups), 1)
    if is_symbolic(groups):  # Other runs may have more.
        room = max(room, workers * WORKER_SIZE // size)
    if not (slots := merged_slots(room, size, local_bytes, workers)):
        return None
    body = MergedBody(launch.program, size, uses_local=local_bytes > 0)
    return _Mergeable(planned, body, groups, min(room, workers), slots, slot_bytes(local_bytes))
