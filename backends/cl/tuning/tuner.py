"""Looks up each of a model's ops in the tuning file, or tunes it and saves the result."""

from __future__ import annotations

import logging
import threading
from itertools import dropwhile

import pyopencl as cl

from backend_core import OptionError
from backend_core.plugin import TuningResult

from ..codegen.fused_op import FusedOp
from ..codegen.launch import DoesNotFit
from ..codegen.program import generator_digest
from ..compiler.dispatch import Choice, Dispatcher, choices
from . import LEVELS
from .problems import describe
from .records import TuningFile, TuningRecord

log = logging.getLogger("backend_core.cl.tuning")


class Tuner:
    """The autotuner: picks each op's kernel variant from the tuning file, or by benchmarking.

    Unless `level` is "none", it benchmarks an op whose record is missing, stale or from a lower
    level, and saves the winner.
    """

    def __init__(self, device: cl.Device, level: str, path: str, on_tuned: object):
        """Open the tuning file. Raises OptionError if the user named one that cannot be used."""
        if on_tuned is not None and not callable(on_tuned):
            raise OptionError(f"cl's option 'on_tuned' takes a function, not {on_tuned!r}")
        self._on_tuned, self.searches = on_tuned, level != "none"
        self._level, self._driver = level, device.driver_version.strip()
        name = f"{device.name.strip()} ({device.platform.name.strip()})"
        self._file = TuningFile(name, path, writes=level != "none")
        self._lock = threading.RLock()
        self._settled: set[str] = set()
        self._reported_stale = False

    def choose(self, op: FusedOp, dispatcher: Dispatcher) -> Choice | None:
        """The tuned (implementation, variant) for a non-elementwise op; None for the default.

        Results are saved for exact sizes, so an op with symbolic sizes always gets None.
        """
        if self._level == "none" and not self._file.records:
            return None
        if op.has_symbolic_size or len(offered := list(choices(op))) < 2:
            return None
        problem = describe(op)
        # Two searches at once would spoil each other's times. One may start another, for `before`.
        with self._lock:
            record = self._file.records.get(problem)
            known = self._recall(record, offered) if record else None
            if self._level == "none" or problem in self._settled:
                return known
            self._settled.add(problem)
            if record and known and LEVELS.index(record.level) >= LEVELS.index(self._level):
                self._report(op, problem, record, searched=False)
                return known
            return self._search(op, dispatcher, problem, offered)

    def _recall(self, record: TuningRecord, offered: list[Choice]) -> Choice | None:
        """The choice in `offered` that a saved record names, or None if the record is stale.

        It is stale if the driver or the kernels have changed, or its variant is not offered. The
        first stale record is warned of. Nothing that is read from the file reaches a kernel.
        """
        wanted = (record.implementation, record.variant)
        found = next((choice for choice in offered if (choice[0].name, choice[1]) == wanted), None)
        if record.driver != self._driver:
            reason = f"were made with driver {record.driver!r}"
        elif record.kernels != _kernels():
            reason = "were made for other kernels"
        elif found is None:
            reason = f"name a variant that is not offered, of {record.implementation!r}"
        else:
            return found
        if not self._reported_stale:
            tunes = self._level != "none"
            remedy = "Searching again" if tunes else "Using the defaults until you tune again"
            log.warning("Entries in %s are stale: they %s. %s", self._file.path, reason, remedy)
        self._reported_stale = True
        return None

    def _search(
        self, op: FusedOp, dispatcher: Dispatcher, problem: str, offered: list[Choice]
    ) -> Choice | None:
        from .search import EFFORTS, search, shortlist

        effort = EFFORTS[self._level]
        usable = list(dropwhile(lambda choice: not _fits(op, dispatcher, choice), offered))
        if len(candidates := shortlist(usable, effort)) < 2:
            return None
        count, name = len(self._settled), op.layer.name
        log.info("Tuning problem %d, layer %r: %d candidates", count, name, len(candidates))
        try:
            outcome = search(op, dispatcher, candidates, effort)
        except cl.MemoryError as error:
            log.warning("Layer %r is left untuned, for want of memory: %s", name, error)
            return None
        implementation, variant = outcome.winner
        times = (round(outcome.microseconds, 2), round(outcome.default_microseconds, 2))
        record = TuningRecord(
            implementation.name, dict(variant), *times, self._level, self._driver, _kernels()
        )
        self._file.put(problem, record)
        self._report(op, problem, record, searched=True)
        return outcome.winner

    def _report(self, op: FusedOp, problem: str, record: TuningRecord, searched: bool) -> None:
        name, best, default = op.layer.name, record.microseconds, record.default_microseconds
        log.info("Layer %r takes %.1f us, and %.1f us by default", name, best, default)
        if self._on_tuned:
            details = {"problem": problem, "level": record.level}
            details |= {"driver": record.driver, "kernels": record.kernels}
            winner, file = (record.implementation, record.variant), str(self._file.path)
            self._on_tuned(TuningResult(name, *winner, best, default, searched, file, details))


def _fits(op: FusedOp, dispatcher: Dispatcher, choice: Choice) -> bool:
    try:
        dispatcher.build_choice(op, choice)
    except DoesNotFit:
        return False
    return True


def _kernels() -> str:
    return generator_digest()[:16]
