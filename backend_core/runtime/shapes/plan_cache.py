"""The bounded cache of a model's plans, by input shapes and deciding values."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from ...frontend.imported import NetworkTemplate
from ...frontend.specialization import Stage
from ...graph.constant import Array
from ..plan.plan import Plan


@dataclass(eq=False)
class Entry:
    stage: Stage
    plan: Plan
    users: int = 0
    pinned: bool = False


@dataclass(frozen=True)
class Lease:
    """A plan that one caller goes on using."""

    plan: Plan
    deciding: tuple[str, ...] = ()
    """The inputs whose values it was made for."""
    give_back: Callable[[], object] = lambda: None


class PlanCache:
    """Drops the plan that was used longest ago, but never one that is pinned or running."""

    def __init__(self, capacity: int, unload: Callable[[Plan], None]):
        self._capacity, self._unload = capacity, unload
        self._lock = threading.RLock()  # The garbage collector may give a lease back.
        self._planning = threading.Lock()
        self._entries: OrderedDict[tuple[Hashable, ...], Entry] = OrderedDict()
        self._deciding: dict[NetworkTemplate, list[tuple[str, ...]]] = {}

    def acquire(
        self,
        template: NetworkTemplate,
        values: Mapping[str, Array],
        make: Callable[[NetworkTemplate, Mapping[str, Array]], Entry],
    ) -> Entry:
        """The plan for these inputs. While a new one is made, runs on the others go on."""
        if entry := self._find(template, values):
            return entry
        with self._planning:
            if entry := self._find(template, values):
                return entry
            entry = make(template, values)
            entry.users = 1
            with self._lock:
                known = self._deciding.setdefault(template, [])
                if entry.stage.deciding not in known:
                    known.append(entry.stage.deciding)
                self._entries[_key(template, values, entry.stage.deciding)] = entry
                evicted = self._evict()
            for old in evicted:
                self._unload(old.plan)
            return entry

    def release(self, entry: Entry) -> None:
        with self._lock:
            entry.users -= 1

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._deciding.clear()

    def _find(self, template: NetworkTemplate, values: Mapping[str, Array]) -> Entry | None:
        with self._lock:
            for deciding in self._deciding.get(template, ()):
                key = _key(template, values, deciding)
                if entry := self._entries.get(key):
                    self._entries.move_to_end(key)
                    entry.users += 1
                    return entry
        return None

    def _evict(self) -> list[Entry]:
        loose = [key for key, entry in self._entries.items() if not entry.pinned]
        idle = [key for key in loose if not self._entries[key].users]
        evicted = [self._entries.pop(key) for key in idle[: max(len(loose) - self._capacity, 0)]]
        live = {key[0] for key in self._entries}
        self._deciding = {key: names for key, names in self._deciding.items() if key in live}
        return evicted


def _key(
    template: NetworkTemplate, values: Mapping[str, Array], deciding: tuple[str, ...]
) -> tuple[Hashable, ...]:
    shapes = [values[name].shape for name in template.inputs]
    return (template, deciding, *shapes, *[values[name].tobytes() for name in deciding])
