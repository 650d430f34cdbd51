"""Judges a backend on a random network."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Unpack

from ...errors import BackendError, InputError, LimitError, ModelError, UnsupportedLayerError
from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.tensor import Tensor
from ...optimizer.settings import OptimizerOptions
from ...registry.backend import REFERENCE
from ...registry.registry import BackendOptions
from ...runtime.load import load
from ...runtime.runtime import Runtime
from ..agreement import IDENTICAL, Tolerance, check_agreement, output_tolerance
from .sample import RandomNetwork


@dataclass(frozen=True)
class NetworkFault:
    """What went wrong on a network."""

    optimized: bool
    """Whether it was with the optimizer's passes, or else layer by layer."""
    detail: str

    def __str__(self) -> str:
        return f"{'optimized' if self.optimized else 'layer by layer'}: {self.detail}"


def check_network(
    sample: RandomNetwork,
    backends: Sequence[object],
    options: BackendOptions | None = None,
    *,
    runtime: Runtime | None = None,
    placed: Counter[str] | None = None,
    **optimizer: Unpack[OptimizerOptions],
) -> NetworkFault | None:
    """Compare `backends`, with the keywords of `load`, against `ref`. None means that they agree.

    It runs twice, unless `passes` says which way. Without passes, every tensor is an output, and
    each layer is judged on its own inputs. With them, the network is as it stands. A backend that
    accepts a layer and then cannot build it is at fault. `placed` counts each backend's layers.
    """
    optimizer.setdefault("late_failure", "error")
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        for passes in [optimizer.pop("passes")] if "passes" in optimizer else [False, True]:
            network = sample.network if passes else _opened(sample.network)
            optimizer["passes"] = passes
            try:
                with load(network, backends, options, runtime=runtime, **optimizer) as model:
                    outputs = model.run(sample.inputs)
                    if placed is not None:
                        placed.update(row.backend for row in model.placement)
                detail = _difference(network, sample.inputs, outputs, runtime)
            except (
                BackendError,
                InputError,
                LimitError,
                ModelError,
                UnsupportedLayerError,
            ) as error:
                detail = f"{type(error).__name__}: {error}"
            if detail:
                return NetworkFault(passes, detail)
    return None


def _opened(network: Network) -> Network:
    tensors = {tensor.name: tensor for layer in network for tensor in layer.outputs}
    return Network.of(network.inputs, network, network.outputs | tensors)


def _difference(
    network: Network, inputs: Mapping[str, Array], outputs: Mapping[str, Array], runtime: Runtime
) -> str | None:
    """The first output that is wrong, given the outputs before it as the backend made them."""
    made = {tensor: index for index, layer in enumerate(network) for tensor in layer.outputs}
    given = {y: Tensor(y.name, y.info) for y in network.outputs.values() if y in made}
    cut = [replace(x, inputs=tuple(given.get(t, t) for t in x.inputs)) for x in network]
    restarts = {y.name: y for y in given.values()}
    reference = Network.of(network.inputs | restarts, cut, network.outputs)
    with load(reference, [REFERENCE], passes=False, runtime=runtime) as model:
        expected = model.run({**inputs, **{name: outputs[name] for name in restarts}})
    for name, y in sorted(network.outputs.items(), key=lambda item: made.get(item[1], -1)):
        tolerance = output_tolerance(cut, y)
        if y.quantization and tolerance != IDENTICAL:
            tolerance = Tolerance(absolute=1)  # The network was made so that no more adds up.
        if not (verdict := check_agreement(outputs[name], expected[name], tolerance)):
            return f"{name}: {verdict}"
    return None
