"""The bounded cache of a model's plans, by input shapes and static_inputs values."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from ...frontend.imported import ImportedGraph
from ...frontend.specialization import Stage
from ...graph.constant import Array
from ..plan.plan import Plan


@dataclass(eq=False)
class CachedPlan:
    stage: Stage
    plan: Plan
    users: int = 0
    pinned: bool = False


class PlanCache:
    """Drops the plan that was used longest ago, but never one that is pinned or running."""

    def __init__(self, capacity: int, unload: Callable[[Plan], None]):
        self._capacity, self._unload = capacity, unload
        self._lock = threading.RLock()  # The garbage collector may give a lease back.
        self._planning = threading.Lock()
        self._entries: OrderedDict[tuple[Hashable, ...], CachedPlan] = OrderedDict()
        self._static_inputs: dict[ImportedGraph, list[tuple[str, ...]]] = {}

    def acquire(
        self,
        imported: ImportedGraph,
        values: Mapping[str, Array],
        make: Callable[[ImportedGraph, Mapping[str, Array]], CachedPlan],
    ) -> CachedPlan:
        """The plan for these inputs. While a new one is made, runs on the others go on."""
        if entry := self._find(imported, values):
            return entry
        with self._planning:
            if entry := self._find(imported, values):
                return entry
            entry = make(imported, values)
            entry.users = 1
            with self._lock:
                known = self._static_inputs.setdefault(imported, [])
                if entry.stage.static_inputs not in known:
                    known.append(entry.stage.static_inputs)
                self._entries[_key(imported, values, entry.stage.static_inputs)] = entry
                evicted = self._evict()
            for old in evicted:
                self._unload(old.plan)
            return entry

    def release(self, entry: CachedPlan) -> None:
        with self._lock:
            entry.users -= 1

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._static_inputs.clear()

    def _find(self, imported: ImportedGraph, values: Mapping[str, Array]) -> CachedPlan | None:
        with self._lock:
            for static_inputs in self._static_inputs.get(imported, ()):
                key = _key(imported, values, static_inputs)
                if entry := self._entries.get(key):
                    self._entries.move_to_end(key)
                    entry.users += 1
                    return entry
        return None

    def _evict(self) -> list[CachedPlan]:
        loose = [key for key, entry in self._entries.items() if not entry.pinned]
        idle = [key for key in loose if not self._entries[key].users]
        evicted = [self._entries.pop(key) for key in idle[: max(len(loose) - self._capacity, 0)]]
        live = {key[0] for key in self._entries}
        self._static_inputs = {
            key: names for key, names in self._static_inputs.items() if key in live
        }
        return evicted


def _key(
    imported: ImportedGraph, values: Mapping[str, Array], static_inputs: tuple[str, ...]
) -> tuple[Hashable, ...]:
    shapes = [values[name].shape for name in imported.inputs]
    return (imported, static_inputs, *shapes, *[values[name].tobytes() for name in static_inputs])
