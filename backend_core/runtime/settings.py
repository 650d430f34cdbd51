"""The runtime's options, with their defaults and validation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from ..cache.programs import FilePath, Progress
from ..errors import OptionError, suggest
from ..memory.handles import TensorHandleFactory
from ..memory.manager import Allocator
from ..memory.packing import pack_offsets
from ..memory.planning import MemoryStrategy, separate, single_axis
from ..registry.backend import BackendSet

STRATEGIES: dict[str, MemoryStrategy] = {
    "offsets": pack_offsets,
    "single_axis": single_axis,
    "separate": separate,
}


class RuntimeOptions(TypedDict, total=False):
    """The keywords of `Runtime.select`, which `load` takes too."""

    programs: FilePath | None
    """A file of compiled programs from `save_programs`. It is only read."""
    progress: Progress | None
    """Called with the `cache_report` so far whenever a program is compiled or found cached."""
    max_working_memories: int | None
    """How many runs may compute at once. Further ones wait their turn."""
    max_queued: int
    """How many submitted runs may wait to start."""
    hang_timeout: float | None
    """A plan that computes for longer than this many seconds counts as a lost device."""
    memory_strategy: Literal["offsets", "single_axis", "separate"] | MemoryStrategy
    allocators: Mapping[str, Allocator]
    """A custom allocator for a backend's memory, by the backend's id."""


@dataclass(frozen=True)
class RuntimeSettings:
    """`RuntimeOptions`, checked and with defaults."""

    programs: FilePath | None = None
    progress: Progress | None = None
    max_working_memories: int | None = None
    max_queued: int = 64
    hang_timeout: float | None = None
    memory_strategy: str | MemoryStrategy = "offsets"
    allocators: Mapping[str, Allocator] = field(default_factory=dict)

    @classmethod
    def of(cls, options: RuntimeOptions) -> RuntimeSettings:
        for name in options:
            if name not in (known := RuntimeOptions.__annotations__):
                raise OptionError(f"unknown keyword {name!r}. {suggest(name, known)}")
        settings = cls(**options)
        if settings.max_working_memories is not None:
            require_count("max_working_memories", settings.max_working_memories)
        require_count("max_queued", settings.max_queued)
        require_seconds("hang_timeout", settings.hang_timeout)
        if settings.progress is not None and not callable(settings.progress):
            raise OptionError(f"progress must be a function, not {settings.progress!r}")
        strategy = settings.memory_strategy
        if not callable(strategy) and str(strategy) not in STRATEGIES:
            hint = suggest(str(strategy), STRATEGIES)
            raise OptionError(f"there is no memory strategy {strategy!r}. {hint}")
        if not isinstance(settings.allocators, Mapping):
            raise OptionError("allocators maps a backend's id to an allocator")
        return settings

    @property
    def strategy(self) -> MemoryStrategy:
        chosen = self.memory_strategy
        return STRATEGIES[chosen] if isinstance(chosen, str) else chosen

    def allocators_of(self, backends: BackendSet) -> dict[TensorHandleFactory, Allocator]:
        memories = {backend.id: backend.memory for backend in backends}
        found: dict[TensorHandleFactory, Allocator] = {}
        for name, allocator in self.allocators.items():
            if (memory := memories.get(name)) is None:
                raise OptionError(f"{name!r} is not among the chosen backends {list(memories)}")
            if (source := getattr(allocator, "source", None)) not in memory.import_flags:
                raise OptionError(
                    f"the allocator's source is {source!r}, and backend {name!r} imports "
                    f"{sorted(memory.import_flags) or 'no memory'}"
                )
            if found.setdefault(memory, allocator) is not allocator:
                raise OptionError(f"backends that share {memory.name} memory take one allocator")
        return found


def require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise OptionError(f"{name} must be a positive integer, not {value!r}")


def require_seconds(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < 1e9):
        raise OptionError(f"{name} must be a number of seconds or None, not {value!r}")
