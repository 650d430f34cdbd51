"""The backends that `compare` tests, and which of the `load` keywords apply to each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import OptionError
from ...registry.backend import REFERENCE, Backend
from ...registry.plugin import Plugin
from ...registry.registry import BackendOptions
from ...runtime.runtime import Runtime
from ..locating import RenamedPlugin, resolve


class Candidate:
    """One backend, or preference list of backends, that `compare` tests as a unit.

    It resolves the plugins, adds `ref` last for the layers that they refuse, and picks out the
    `load` keywords that apply to them.
    """

    def __init__(self, entry: object):
        choices = list(map(resolve, entry if isinstance(entry, list | tuple) else [entry]))
        if not choices:
            raise OptionError("an order of preference among the backends is empty")
        named = {_id(choice): choice for choice in choices}
        self.suspects = [name for name in named if name != REFERENCE] or [REFERENCE]
        """The ids of the backends that are under test."""
        renamed = (choice for choice in choices if isinstance(choice, RenamedPlugin))
        self._former = {choice.original.id: _id(choice) for choice in renamed}
        named.setdefault(REFERENCE, REFERENCE)
        self.ids, self.order = list(named), list(named.values())

    def keywords(self, given: Mapping[str, Any], everyone: Sequence[Candidate]) -> dict[str, Any]:
        """Return the `load` keywords `given`, adapted to this candidate.

        Entries of `options`, `exclude` and `pin` are dropped if they name a backend that only other
        candidates in `everyone` use. `late_failure` defaults to "error".
        """
        others = {name for other in everyone for name in other.ids}.difference(self.ids)
        own = {"late_failure": "error", **given}
        if self._former and isinstance(options := given.get("options"), Mapping):
            # A working copy takes the options of its own id, unless it is given others.
            inherited = {new: options[old] for old, new in self._former.items() if old in options}
            given = {**given, "options": {**inherited, **options}}
        for key in ("options", "exclude"):
            if isinstance(given.get(key), Mapping):
                own[key] = {name: value for name, value in given[key].items() if name not in others}
        if isinstance(given.get("pin"), Mapping):
            own["pin"] = {layers: to for layers, to in given["pin"].items() if to not in others}
        return own

    def is_same(self, reference: Backend, options: BackendOptions | None, runtime: Runtime) -> bool:
        """Whether this candidate is just the reference backend, with the same options."""
        if self.suspects != [reference.id]:
            return False
        with runtime.select(self.order, options) as selection:
            return next(iter(selection)).options == reference.options


def candidates(backends: Sequence[object] | None, runtime: Runtime) -> list[Candidate]:
    if backends is None:
        with runtime.select() as selection:
            backends = selection.ids
    if isinstance(backends, str) or not isinstance(backends, Sequence) or not backends:
        raise OptionError(f"backends must be a list such as ['cl', 'ref'], not {backends!r}")
    return list(map(Candidate, backends))


def _id(choice: object) -> str:
    if isinstance(choice, str):
        return choice.removesuffix(":0")
    return Plugin(choice, getattr(choice, "__name__", type(choice).__name__)).info.id
