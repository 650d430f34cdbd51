"""`fuzz`, which tests one backend on many random networks, and its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from ...errors import OptionError
from ...optimizer.settings import OptimizerOptions
from ...plugin.precision import Precision
from ...registry.backend import REFERENCE
from ...runtime.runtime import Runtime
from ..declared import as_precision, summarized
from ..environment import environment
from ..isolation import TracedRuntime, WorkerLost, WorkerProcess
from ..locating import resolve
from .checking import PHASES, Checker, NetworkFault, NetworkOutcome
from .generation import random_network
from .operands import type_of
from .sample import RandomNetwork


@dataclass(frozen=True)
class Failure:
    """One failure found by `fuzz`: the network's seed, the fault, and a network that reproduces it.

    That is the smallest failing part found. After a hang, or some crashes, it is the whole network.
    """

    seed: int
    fault: NetworkFault
    smallest: RandomNetwork

    def __str__(self) -> str:
        return f"Seed {self.seed}, {self.fault}\n{self.smallest!r}"


@dataclass(frozen=True)
class FuzzReport:
    """The result of `fuzz`: the failing networks, and statistics on all that were tried."""

    backend: str
    sizes: Sequence[int]
    """The number of layers in each network that was tried."""
    layers: Mapping[str, int]
    """The number of layers of each type, over all the networks."""
    types: Mapping[str, int]
    """The number of layers with each output data type, over all the networks."""
    share: float
    """The fraction of the layers that the backend ran; `ref` took those that it refused."""
    failures: Sequence[Failure]
    environment: Mapping[str, Any]
    precisions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each declared precision that the backend was judged by, with the layer types that have it."""

    @property
    def passed(self) -> bool:
        """Whether no network failed and the backend ran at least one layer."""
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
    precision: Precision | str | None = None,
    isolate: bool = False,
    timeout: float = 120.0,
) -> FuzzReport:
    """Test a backend on `count` random networks, seeded from `seed` up, and shrink any that fail.

    It stops early after `max_failures` failures.
    `backend` is an id or a plugin, and `options` are its own. With "ref", only the optimizer's
    passes are under test. `progress` is told each seed before it is tried. `precision` overrides
    the precision that the backend declares. With `isolate` the backend runs in a child process, and
    a crash, or a stall of `timeout` seconds, is one network's failure.
    """
    if min(count, max_failures) < 1:
        raise OptionError(f"count and max_failures must be positive, not {count}, {max_failures}")
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        arguments = (backend, dict(options or {}), seed, as_precision(precision))
        target = _IsolatedTarget(arguments, timeout) if isolate else _Target(*arguments, runtime)
        name, recorded = cleanup.enter_context(closing(target)).identity()
        precisions: set[tuple[str, Precision]] = set()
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
            outcome = target.check(sample, {})
            placed += outcome.placed
            precisions |= outcome.declared
            if outcome.fault:
                failures.append(_shrunk(number, sample, outcome.fault, target))
                if len(failures) == max_failures:
                    break
    share = placed[name] / max(placed.total(), 1)
    by_kind, by_type = dict(sorted(kinds.items())), dict(sorted(types.items()))
    return FuzzReport(
        name, sizes, by_kind, by_type, share, failures, recorded, summarized(precisions)
    )


class _Target:
    """Opens the backend under test in this process, and checks random networks on it."""

    def __init__(
        self,
        backend: object,
        options: Mapping[str, Any],
        seed: int,
        precision: Precision | None,
        runtime: Runtime | None = None,
    ):
        self._cleanup = ExitStack()
        runtime, plugin = runtime or self._cleanup.enter_context(TracedRuntime()), resolve(backend)
        name = plugin if isinstance(plugin, str) else runtime.register(plugin)
        name = name.removesuffix(":0")
        backends, settings = list(dict.fromkeys([name, REFERENCE])), {name: options}
        with runtime.select(backends, settings) as selection:
            self._identity = name, environment(selection, seed)
        self.check = Checker(runtime, backends, settings, precision).check

    def identity(self) -> tuple[str, Mapping[str, Any]]:
        return self._identity

    def close(self) -> None:
        self._cleanup.close()


class _IsolatedTarget:
    """Checks random networks on a backend in a child process, reporting a crash as a fault."""

    def __init__(self, arguments: Sequence[object], timeout: float):
        self._worker = WorkerProcess(_Target, *arguments, timeout=timeout)

    def identity(self) -> tuple[str, Mapping[str, Any]]:
        name, recorded = self._worker.call("identity")
        return name, recorded

    def check(self, sample: RandomNetwork, optimizer: OptimizerOptions) -> NetworkOutcome:
        try:
            outcome: NetworkOutcome = self._worker.call("check", sample, optimizer)
        except WorkerLost as lost:
            crash = lost.crash
            return NetworkOutcome(NetworkFault(crash.phase == PHASES[True], str(crash), crash))
        return outcome

    def close(self) -> None:
        self._worker.close()


def _shrunk(
    seed: int, sample: RandomNetwork, fault: NetworkFault, target: _Target | _IsolatedTarget
) -> Failure:
    def check(part: RandomNetwork) -> NetworkFault | None:
        return target.check(part, {"passes": fault.optimized}).fault

    if crash := fault.crash:
        # Each further crash costs a process, and each hang the timeout: try just the named layer.
        named = [layer for layer in sample.network if layer.name == crash.layer]
        if named and crash.kind == "crash" and (again := check(alone := sample.part(named))):
            return Failure(seed, again, alone)
        return Failure(seed, fault, sample)
    smallest = sample.shrunk(lambda part: check(part) is not None)
    return Failure(seed, check(smallest) or fault, smallest)
