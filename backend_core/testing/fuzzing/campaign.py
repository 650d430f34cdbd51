"""Many random networks on one backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ...errors import OptionError
from ...registry.backend import REFERENCE
from ...runtime.runtime import Runtime
from ..environment import environment
from ..locating import resolve
from .checking import NetworkFault, check_network
from .generation import random_network
from .operands import type_of
from .sample import RandomNetwork


@dataclass(frozen=True)
class Failure:
    """A seed whose network fails, and the smallest part of it that still does."""

    seed: int
    fault: NetworkFault
    smallest: RandomNetwork

    def __str__(self) -> str:
        return f"Seed {self.seed}, {self.fault}\n{self.smallest!r}"


@dataclass(frozen=True)
class FuzzReport:
    """What `fuzz` found."""

    backend: str
    sizes: Sequence[int]
    """The number of layers in each network that was tried."""
    layers: Mapping[str, int]
    """How many layers of each type they held."""
    types: Mapping[str, int]
    """How many results of each data type they held."""
    share: float
    """The part of the layers that the backend ran; `ref` took those that it refused."""
    failures: Sequence[Failure]
    environment: Mapping[str, Any]

    @property
    def passed(self) -> bool:
        """A backend that ran nothing has not passed."""
        return self.share > 0 and not self.failures


def fuzz(
    backend: object,
    options: Mapping[str, Any] | None = None,
    *,
    count: int = 100,
    seed: int = 0,
    max_layers: int = 24,
    max_failures: int = 5,
    runtime: Runtime | None = None,
    progress: Callable[[int], object] | None = None,
) -> FuzzReport:
    """Check the networks of `count` seeds from `seed` on, and shrink those that fail.

    `backend` is an id or a plugin, and `options` are its own. With "ref", only the optimizer's
    passes are under test. `progress` is told each seed before it is tried.
    """
    if min(count, max_failures) < 1:
        raise OptionError(f"count and max_failures must be positive, not {count}, {max_failures}")
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        plugin = resolve(backend)
        name = plugin if isinstance(plugin, str) else runtime.register(plugin)
        backends, settings = list(dict.fromkeys([name, REFERENCE])), {name: options or {}}
        with runtime.select(backends, settings) as selection:
            recorded = environment(selection, seed)

        def check(sample: RandomNetwork, **keywords: Any) -> NetworkFault | None:
            return check_network(sample, backends, settings, runtime=runtime, **keywords)

        placed, kinds, types = Counter[str](), Counter[str](), Counter[str]()
        sizes: list[int] = []
        failures: list[Failure] = []
        for number in range(seed, seed + count):
            if progress:
                progress(number)
            sample = random_network(number, max_layers, runtime=runtime)
            sizes.append(len(sample.network.layers))
            kinds.update(layer.type for layer in sample.network)
            types.update(type_of(layer.output) for layer in sample.network)
            if fault := check(sample, placed=placed):
                failures.append(_shrunk(number, sample, fault, check))
                if len(failures) == max_failures:
                    break
    share = placed[name] / max(placed.total(), 1)
    by_kind, by_type = dict(sorted(kinds.items())), dict(sorted(types.items()))
    return FuzzReport(name, sizes, by_kind, by_type, share, failures, recorded)


def _shrunk(
    seed: int, sample: RandomNetwork, fault: NetworkFault, check: Callable[..., NetworkFault | None]
) -> Failure:
    smallest = sample.shrunk(lambda part: check(part, passes=fault.optimized) is not None)
    return Failure(seed, check(smallest, passes=fault.optimized) or fault, smallest)
