"""Runs a backend on one of the fuzzer's random networks, and compares its results with `ref`'s."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Unpack

from ...errors import BackendError, InputError, LimitError, ModelError, UnsupportedLayerError
from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.tensor import Tensor
from ...optimizer.settings import OptimizerOptions
from ...plugin.precision import Precision
from ...registry.backend import REFERENCE
from ...registry.registry import BackendOptions
from ...runtime.inspection import Inspector, constant_folder
from ...runtime.load import load
from ...runtime.runtime import Runtime
from ..agreement import IDENTICAL, Tolerance, check_agreement, output_tolerance
from ..allowance import Allowance
from ..declared import EXACT, Precisions, as_precision, coarsest, declared, is_coarse, representable
from ..isolation import Crash, begin
from .perturbation import is_discontinuous
from .sample import RandomNetwork

PHASES = {False: "the run layer by layer", True: "the optimized run"}
_FAILURES = (BackendError, InputError, LimitError, ModelError, UnsupportedLayerError)


@dataclass(frozen=True)
class NetworkFault:
    """A record of a backend's wrong result, error, crash or hang on a random network."""

    optimized: bool
    """True if the fault arose with the optimizer's passes, False if in the layer-by-layer run."""
    detail: str
    crash: Crash | None = None
    """The crash or hang of the worker process, if that was the fault."""

    def __str__(self) -> str:
        return f"{'optimized' if self.optimized else 'layer by layer'}: {self.detail}"


def check_network(
    sample: RandomNetwork,
    backends: Sequence[object],
    options: BackendOptions | None = None,
    *,
    runtime: Runtime | None = None,
    placed: Counter[str] | None = None,
    precision: Precision | str | None = None,
    **optimizer: Unpack[OptimizerOptions],
) -> NetworkFault | None:
    """Run a random network on `backends` and on `ref`; return the fault, or None if they agree.

    It runs twice, unless `passes` picks one way. Without passes, every tensor is an output, and
    each layer is judged on its own inputs. With them, the network keeps only its own outputs. A
    backend that accepts a layer and then cannot build it is at fault.

    `placed` is updated with the number of layers that each backend ran. `precision` replaces what
    the backends other than `ref` declare. Other keywords are those of `load`.
    """
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        outcome = Checker(runtime, backends, options, as_precision(precision)).check(
            sample, optimizer
        )
    if placed is not None:
        placed.update(outcome.placed)
    return outcome.fault


@dataclass
class NetworkOutcome:
    """The result of checking one random network: any fault, and what the backends did with it.

    `placed` counts the layers that each backend ran, and `declared` has their declared precisions.
    """

    fault: NetworkFault | None = None
    placed: Counter[str] = field(default_factory=Counter)
    declared: set[tuple[str, Precision]] = field(default_factory=set)
    """The (layer type, precision) pairs for which a backend declared a non-default precision."""


@dataclass(frozen=True)
class Checker:
    """Runs random networks on fixed backends and options, and compares the results with `ref`."""

    runtime: Runtime
    backends: Sequence[object]
    options: BackendOptions | None
    precision: Precision | None

    def check(self, sample: RandomNetwork, optimizer: OptimizerOptions) -> NetworkOutcome:
        outcome = NetworkOutcome()
        for passes in [optimizer["passes"]] if "passes" in optimizer else [False, True]:
            begin(PHASES[passes])
            network = sample.network if passes else _exposing(sample.network, _outputs(sample))
            settings: OptimizerOptions = {"late_failure": "error", **optimizer, "passes": passes}
            try:
                detail = self._difference(network, sample.inputs, settings, outcome)
            except _FAILURES as error:
                detail = f"{type(error).__name__}: {error}"
            if detail:
                outcome.fault = NetworkFault(passes, detail)
                break
        return outcome

    def _difference(
        self,
        network: Network,
        inputs: Mapping[str, Array],
        settings: OptimizerOptions,
        outcome: NetworkOutcome,
    ) -> str | None:
        with load(network, self.backends, self.options, runtime=self.runtime, **settings) as model:
            imposed = {name: self.precision for name in model.backends if name != REFERENCE}
            (optimized,) = Inspector(model).networks()
            found = declared(optimized, imposed)
            # In coarse arithmetic a layer whose result jumps must start from what the backend had.
            jumps = {x for layer in network if is_discontinuous(layer) for x in layer.inputs}
            hidden = [y for x in network for y in x.outputs if y in jumps]
            hidden = [y for y in hidden if y not in network.outputs.values()]
            if hidden and is_coarse(coarsest(found.values())):
                return self._difference(_exposing(network, hidden), inputs, settings, outcome)
            for precision in dict.fromkeys(found.values()):
                inputs = {n: representable(x, precision, clamp=True) for n, x in inputs.items()}
            outputs = model.run(inputs)
            outcome.placed.update(row.backend for row in model.placement)
            outcome.declared.update((layer.type, precision) for layer, precision in found.items())
        return _first_difference(network, inputs, outputs, _by_origin(found), self.runtime)


def _outputs(sample: RandomNetwork) -> list[Tensor]:
    return [tensor for layer in sample.network for tensor in layer.outputs]


def _exposing(network: Network, tensors: Sequence[Tensor]) -> Network:
    return Network.of(network.inputs, network, network.outputs | {y.name: y for y in tensors})


def _by_origin(precisions: Precisions) -> dict[str, Precision]:
    """Map the name of each original layer to the lowest precision of the layers made from it.

    The passes rewrite layers, but each keeps the names of those that it came from.
    """
    found: dict[str, Precision] = {}
    for layer, precision in precisions.items():
        found |= {name: coarsest([precision, found.get(name, EXACT)]) for name in layer.origins}
    return found


def _first_difference(
    network: Network,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    by_origin: Mapping[str, Precision],
    runtime: Runtime,
) -> str | None:
    """Describe the first output that disagrees with `ref`, or return None.

    Where a layer reads an earlier output, `ref` is fed the backend's value of that output.
    """
    made = {tensor: index for index, layer in enumerate(network) for tensor in layer.outputs}
    given = {y: Tensor(y.name, y.info) for y in network.outputs.values() if y in made}
    cut = [replace(x, inputs=tuple(given.get(t, t) for t in x.inputs)) for x in network]
    restarts = {y.name: y for y in given.values()}
    reference = Network.of(network.inputs | restarts, cut, network.outputs)
    precisions = {x: coarsest(by_origin.get(name, EXACT) for name in x.origins) for x in cut}
    precisions = {layer: found for layer, found in precisions.items() if found != EXACT}
    arrays = {**inputs, **{name: outputs[name] for name in restarts}}
    values = {tensor: arrays[name] for name, tensor in reference.inputs.items()}
    with load(reference, [REFERENCE], passes=False, runtime=runtime) as model:
        expected, fold = model.run(arrays), constant_folder(Inspector(model).selection)
        for name, y in sorted(network.outputs.items(), key=lambda item: made.get(item[1], -1)):
            tolerance = output_tolerance(cut, y)
            if y.quantization and tolerance != IDENTICAL:
                tolerance = Tolerance(absolute=1)  # The network was made so that no more adds up.
            if precisions or tolerance.l2:
                allowance = Allowance(cut, values, [y], precisions, fold)
                verdict = allowance.judge(y, outputs[name], expected[name], tolerance)[0]
            else:
                verdict = check_agreement(outputs[name], expected[name], tolerance)
            if not verdict:
                return f"{name}: {verdict}"
    return None
