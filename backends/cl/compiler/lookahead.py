"""Finds the programs that a plan is about to need, so that other cores can compile them."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from backend_core.plugin import ProgramCache

from ..runtime.programs import Program, Programs, Recipe

if TYPE_CHECKING:
    from ..codegen.group import Job

_rehearsed: ContextVar[list[Recipe] | None] = ContextVar("rehearsed", default=None)


class Lookahead:
    """At the first program that no cache holds, the remaining workloads are rehearsed.

    They are made with placeholders for programs, and thrown away. A warm start rehearses nothing.
    """

    def __init__(self, programs: Programs, cache: ProgramCache, create: Callable[[Job], object]):
        self._programs, self._cache, self._create = programs, cache, create
        self._expected: weakref.WeakKeyDictionary[Job, None] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def expect(self, job: Job) -> None:
        with self._lock:
            self._expected[job] = None

    def forget(self, job: Job) -> None:
        with self._lock:
            self._expected.pop(job, None)

    def program(self, recipe: Recipe) -> Program:
        if (recipes := _rehearsed.get()) is not None:
            recipes.append(recipe)
            return self._programs.placeholder(recipe)
        return self._programs.get(recipe, self._cache, self._rehearse)

    def _rehearse(self) -> list[Recipe]:
        with self._lock:
            jobs, self._expected = list(self._expected), weakref.WeakKeyDictionary()
        recipes: list[Recipe] = []
        token = _rehearsed.set(recipes)
        try:
            for job in jobs:
                with contextlib.suppress(Exception):  # It is raised again, in its own layer's turn.
                    self._create(job)
        finally:
            _rehearsed.reset(token)
        return recipes
