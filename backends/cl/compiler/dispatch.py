"""Chooses the kernels for each fused op, and has the programs of a whole plan built together."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

from backend_core.plugin import ProgramCache
from backend_core.sizes import caused_by

from ..codegen.fused_op import FusedOp
from ..codegen.launch import DoesNotFit, Launch
from ..codegen.target import CLTarget
from ..runtime import launch_list
from ..runtime.device import CLDevice
from ..runtime.launch import BuiltLaunch
from ..selection.implementations import Implementation, Variant, absorbers, candidates
from ..workloads.pointwise import pointwise
from .merging import LaunchMerger

Choice = tuple[Implementation, Variant]


class VariantChooser(Protocol):
    """The interface through which the Dispatcher asks an autotuner which kernel variant to use."""

    @property
    def searches(self) -> bool:
        """Whether `choose` may benchmark kernels, rather than only look up saved results."""

    def choose(self, op: FusedOp, dispatcher: Dispatcher) -> Choice | None:
        """The tuned (implementation, variant) for a non-elementwise op; None for the default."""


class _Described(NamedTuple):
    """The launches of one kernel variant for an op, before their programs are compiled."""

    launches: Sequence[Launch]
    absorbs: bool
    """Whether the launches also compute the producer op fused in front, `FusedOp.before`."""


class Dispatcher:
    """Chooses and builds the kernels of a model's fused ops. It is `cl`'s model context.

    When the first op of a plan is built, the launches of all of them are described, and their
    programs handed to the compiler as one batch. Each op then picks up its own. If a built kernel
    allows smaller work-groups than its launch needs, that op falls back to its next variant.
    """

    def __init__(
        self, device: CLDevice, target: CLTarget, cache: ProgramCache, tuner: VariantChooser
    ):
        self.device, self.target = device, target
        self.merger = LaunchMerger(target, device.compiler, cache)
        self._cache, self._tuner = cache, tuner
        self._lock = threading.Lock()
        # A plan may be dropped before its workloads are created, and its ops with it.
        self._pending = weakref.WeakKeyDictionary[FusedOp, None]()
        self._described = weakref.WeakKeyDictionary[FusedOp, _Described]()

    def add(self, ops: Iterable[FusedOp]) -> None:
        """Queue ops whose programs the next `build` compiles in one batch. A no-op when tuning."""
        if not self._tuner.searches:
            with self._lock:
                self._pending.update(dict.fromkeys(ops))

    def build(self, op: FusedOp) -> list[BuiltLaunch]:
        """Build the op's launches with the first variant that fits, or raise DoesNotFit."""
        with self._lock:
            if op in self._pending:
                self._start_batch()
            first = self._described.pop(op, None)
        reasons: list[str] = []
        for described in chain([first] if first else [], self._describe(op, reasons)):
            try:
                return self._build(op, described)
            except DoesNotFit as error:
                reasons.append(str(error))
        raise DoesNotFit("; ".join(dict.fromkeys(reasons)))

    def build_choice(self, op: FusedOp, choice: Choice) -> list[BuiltLaunch]:
        """Compile an op's launches for one (implementation, variant). It may raise DoesNotFit."""
        return self._build(op, _describe_choice(op, choice))

    def build_launches(self, launches: Iterable[Launch]) -> list[BuiltLaunch]:
        """Compile each launch's program. Raises DoesNotFit if its work-group is then too large."""
        compiler = self.device.compiler
        return [BuiltLaunch.of(x, compiler.get(x.program, self._cache)) for x in launches]

    def _start_batch(self) -> None:
        ops, self._pending = list(self._pending), weakref.WeakKeyDictionary()
        launches: list[Launch] = []
        for op in ops:
            # A failure is met again when that op is built, and so is laid to its own layer.
            with contextlib.suppress(Exception):
                for stage in reversed(op.chain):
                    with caused_by(stage.anchor or stage.epilogue[0]):
                        described = self._described[stage] = next(self._describe(stage, []))
                    launches += described.launches
                    if described.absorbs:
                        break
        programs = [launch.program for launch in launches]
        if self.target.lists_launches and launch_list.wants_list(launches):
            programs.append(launch_list.PROGRAM)
        self.device.compiler.start_batch(programs, self._cache)

    def _describe(self, op: FusedOp, reasons: list[str]) -> Iterator[_Described]:
        """Yield the launches of each variant that fits, best first.

        Why each of the others does not fit is appended to `reasons`.
        """
        if op.anchor is None:
            yield _Described(pointwise(op), absorbs=False)
            return
        tuned = self._tuner.choose(op, self)
        for choice in chain([tuned] if tuned else [], choices(op)):
            try:
                yield _describe_choice(op, choice)
            except DoesNotFit as error:
                reasons.append(f"{choice[0].name}: {error}")

    def _build(self, op: FusedOp, described: _Described) -> list[BuiltLaunch]:
        own = self.build_launches(described.launches)
        return [*self.build(op.before), *own] if op.before and not described.absorbs else own


def choices(op: FusedOp) -> Iterator[Choice]:
    """Yield each (implementation, variant) that can run a non-elementwise op, the default first."""
    stages = [(stage.anchor, stage.epilogue) for stage in op.chain]
    together = absorbers(stages, op.target) if op.before else []
    for implementation in together + candidates(op.layer, op.target):
        for variant in implementation.variants(op):
            yield implementation, variant


def _describe_choice(op: FusedOp, choice: Choice) -> _Described:
    implementation, variant = choice
    return _Described(implementation.create(op, **variant), implementation.absorbs is not None)
