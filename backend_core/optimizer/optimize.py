"""The optimizer's entry point, which runs the passes and then the partitioner."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from ..errors import ModelError, UnsupportedLayerError
from ..graph.builder.network import Network
from ..graph.graph import Graph, live_layers
from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor
from ..limits import Limits
from ..registry.backend import BackendSet
from ..sizes.guards import caused_by
from ..sizes.values import NO_SIZES, SizeValues
from .partition.cost_cache import fastest_choices
from .partition.costs import Timer
from .partition.partitioner import PartitionedGraph, Partitioner, Signature, unique_names
from .partition.placement import Placer
from .passes import EARLY, LATE, skipped_passes
from .passes.folding import Folding
from .passes.rewriter import run_passes
from .settings import OptimizerSettings

log = logging.getLogger("backend_core")


def optimize_network(
    network: Network,
    backends: BackendSet,
    settings: OptimizerSettings,
    timer: Timer,
    sizes: SizeValues = NO_SIZES,
) -> PartitionedGraph:
    """Run the passes, and divide the result among the backends.

    If the passes leave a layer that no backend supports, it warns and tries without them. `sizes`
    has the symbolic sizes' values in the run being planned. `timer` measures the candidates for
    `placement="fastest"`.
    """
    try:
        partitioned = _partitioner(network, backends, settings, sizes).partition({})
    except UnsupportedLayerError as error:
        if not settings.passes:
            raise
        # The passes may have made a layer that the backends lack out of some that they have.
        try:
            unrewritten = _partitioner(network, backends, replace(settings, passes=False), sizes)
            partitioned = unrewritten.partition({})
        except UnsupportedLayerError:
            raise error from None
        log.warning("Leaving out the optimizer's passes, since after them %s", error)
    if settings.placement == "fastest" and len(backends.ids) > 1 and len(partitioned.graph):
        partitioner = partitioned.partitioner
        return partitioner.partition(fastest_choices(partitioner, timer), partitioned.failures)
    return partitioned


def _partitioner(
    network: Network, backends: BackendSet, settings: OptimizerSettings, sizes: SizeValues
) -> Partitioner:
    wanted = [*network.outputs.values(), *(entry.update for entry in network.variables.values())]
    folding = Folding(backends, settings.limits)
    layers, results = _rewrite(network, wanted, folding, backends, settings)
    updates = zip(network.variables.items(), results[len(network.outputs) :], strict=True)
    signature = Signature(
        dict(network.inputs),
        dict(zip(network.outputs, results, strict=False)),
        {name: replace(entry, update=update) for (name, entry), update in updates},
    )
    return Partitioner(
        Placer(Graph(layers, results), backends, settings, folding.fold, sizes), signature
    )


def require_outputs(network: Network) -> None:
    if not network.outputs:
        raise ModelError("the network has no output; declare one with `output`")


def _rewrite(
    network: Network,
    outputs: Sequence[Tensor],
    folding: Folding,
    backends: BackendSet,
    settings: OptimizerSettings,
) -> tuple[Sequence[AnyLayer], Sequence[Tensor]]:
    layers: Sequence[AnyLayer] = live_layers(network.layers, outputs)
    _validate(network, layers, outputs, settings.limits)
    skipped = skipped_passes(backends)
    for passes, keep_quantized in ((EARLY, True), (LATE, False)):
        layers, outputs = folding.fold_all(layers, outputs, keep_quantized=keep_quantized)
        if settings.passes:
            chosen = [rewrite for rewrite in passes if rewrite.name not in skipped]
            fold = folding.fold_keeping_quantized if keep_quantized else folding.fold
            layers, outputs = run_passes(chosen, layers, outputs, fold, settings.constraint)
    layers = live_layers(layers, outputs)
    # A rewrite can leave both a layer and something that was made from it.
    named = zip(layers, unique_names(layers), strict=True)
    return [x if x.name == name else replace(x, name=name) for x, name in named], outputs


def _validate(
    network: Network, layers: Sequence[AnyLayer], outputs: Sequence[Tensor], limits: Limits
) -> None:
    limits.check("layers", len(layers), "the model")
    known = {*network.inputs.values(), *(entry.tensor for entry in network.variables.values())}
    for layer in layers:
        for tensor in layer.inputs:
            if not tensor.constant and tensor not in known:
                raise ModelError(f"layer {layer.name!r} reads {tensor} of another network")
        known.update(layer.outputs)
    for tensor in outputs:
        if not tensor.constant and tensor not in known:
            raise ModelError(f"the output {tensor} belongs to another network")
    for tensor in known:
        with caused_by(tensor.name):
            if tensor.info.nbytes > limits.tensor_bytes:
                limits.check("tensor_bytes", tensor.info.nbytes, repr(tensor))
