"""One model's use of the tuning file: look a job up, or search and save."""

from __future__ import annotations

import logging
import threading
from dataclasses import asdict
from itertools import dropwhile

import pyopencl as cl

from ..codegen.group import Job
from ..compiler.dispatch import Choice, choices, fits
from ..runtime.programs import generator_digest
from . import LEVELS
from .problems import describe
from .records import Record, TuningFile

log = logging.getLogger("backend_core.cl.tuning")


class Tuner:
    def __init__(self, device: cl.Device, level: str, path: str):
        """Raises OptionError for a file that the user named and that cannot be used."""
        self._level, self._driver = level, device.driver_version.strip()
        name = f"{device.name.strip()} ({device.platform.name.strip()})"
        self._file = TuningFile(name, path, writes=level != "none")
        self._lock = threading.RLock()
        self._settled: set[str] = set()
        self._reported_stale = False

    def choose(self, job: Job) -> Choice | None:
        """The best known way to run a job that has an anchor, or None for the default."""
        if self._level == "none" and not self._file.records:
            return None
        if len(offered := list(choices(job))) < 2:
            return None
        problem = describe(job)
        # Two searches at once would spoil each other's times. One may start another, for `before`.
        with self._lock:
            record = self._file.records.get(problem)
            known = self._recall(record, offered) if record else None
            if self._level == "none" or problem in self._settled:
                return known
            self._settled.add(problem)
            if record and known and LEVELS.index(record.level) >= LEVELS.index(self._level):
                self._report(job, problem, record, searched=False)
                return known
            return self._search(job, problem, offered)

    def _recall(self, record: Record, offered: list[Choice]) -> Choice | None:
        """A file only ever selects among what is offered, so its contents reach no kernel."""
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

    def _search(self, job: Job, problem: str, offered: list[Choice]) -> Choice | None:
        from .search import EFFORTS, search, shortlist

        effort = EFFORTS[self._level]
        usable = list(dropwhile(lambda choice: not fits(job, choice), offered))
        if len(candidates := shortlist(usable, effort)) < 2:
            return None
        count, name = len(self._settled), job.layer.name
        log.info("Tuning problem %d, layer %r: %d candidates", count, name, len(candidates))
        try:
            outcome = search(job, candidates, effort)
        except cl.MemoryError as error:
            log.warning("Layer %r is left untuned, for want of memory: %s", name, error)
            return None
        implementation, variant = outcome.winner
        times = (round(outcome.microseconds, 2), round(outcome.default_microseconds, 2))
        record = Record(
            implementation.name, dict(variant), *times, self._level, self._driver, _kernels()
        )
        self._file.put(problem, record)
        self._report(job, problem, record, searched=True)
        return outcome.winner

    def _report(self, job: Job, problem: str, record: Record, searched: bool) -> None:
        """`backend-core tune` makes its table from the `tuned` attribute."""
        name, best, default = job.layer.name, record.microseconds, record.default_microseconds
        facts = {"layer": name, "problem": problem, "searched": searched, "file": self._file.path}
        message = "Layer %r takes %.1f us, and %.1f us by default"
        log.info(message, name, best, default, extra={"tuned": facts | asdict(record)})


def _kernels() -> str:
    return generator_digest()[:16]
