"""The optimizer's steps, in order."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from ..collector import no_full_collections
from ..errors import ModelError, OptionError, UnsupportedLayerError
from ..graph.builder.network import Network
from ..graph.graph import Graph, live_layers
from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor
from ..limits import Limits
from ..registry.backend import Selection
from .partition.edges import Edge
from .partition.partitioner import Distribution, Distributor, unique_names
from .partition.placement import PlacementRow, Placer
from .partition.substitution import Partition
from .partition.support import LateFailure
from .passes import EARLY, LATE, skipped_passes
from .passes.folding import Folding
from .passes.rewriter import run_passes
from .settings import OptimizerOptions, Settings

log = logging.getLogger("backend_core")


class OptimizedNetwork:
    """A network whose layers are placed and partitioned, ready for `Runtime.load`."""

    @no_full_collections()
    def __init__(self, network: Network, backends: Selection, settings: Settings):
        self.backends = backends
        self.inputs = dict(network.inputs)
        self._settings = settings
        self._variables = dict(network.variables)
        try:
            self._build(network, settings)
        except UnsupportedLayerError as error:
            if not settings.passes:
                raise
            # The passes may have made a layer that the backends lack out of some that they have.
            try:
                self._build(network, replace(settings, passes=False))
            except UnsupportedLayerError:
                raise error from None
            log.warning("Leaving out the optimizer's passes, since after them %s", error)
        if settings.placement == "fastest" and len(backends.ids) > 1 and len(self.graph):
            self._distribution = self._distributor.distribute(backends._fastest(self))

    @property
    def placement(self) -> tuple[PlacementRow, ...]:
        """A row for each layer of `graph`, in order."""
        return self._distribution.rows

    @property
    def graph(self) -> Graph:
        """The placed layers, after the passes and before the backends' substitutions."""
        return self._distribution.graph

    @property
    def partitions(self) -> Sequence[Partition]:
        """In running order."""
        return self._distribution.partitions

    @property
    def edges(self) -> Sequence[Edge]:
        """The tensors that cross between backends, in running order."""
        return self._distribution.edges

    def _build(self, network: Network, settings: Settings) -> None:
        updates = [variable.update for variable in self._variables.values()]
        folding = Folding(self.backends, settings.limits)
        layers, results = _rewrite(
            network, [*network.outputs.values(), *updates], folding, self.backends, settings
        )
        self.outputs = dict(zip(network.outputs, results, strict=False))
        self._updates = dict(zip(self._variables, results[len(self.outputs) :], strict=True))
        placer = Placer(Graph(layers, results), self.backends, settings, folding.fold)
        self._distributor = Distributor(placer)
        self._distribution = self._distributor.distribute({})

    def _distribute(self, failures: Sequence[LateFailure]) -> None:
        """Place again, after workloads could not be created."""
        self._distributor.placer.offers.withdraw(failures)
        self._distribution.redo()

    def _variant(self, distribution: Distribution) -> OptimizedNetwork:
        """The same network, placed otherwise."""
        variant = copy.copy(self)
        variant._distribution = distribution
        return variant


def optimize(
    network: Network, backends: Selection, **options: Unpack[OptimizerOptions]
) -> OptimizedNetwork:
    """Rewrite a network and divide it among `backends`, from `Runtime.select`."""
    if not isinstance(backends, Selection):
        raise OptionError(f"backends must come from Runtime.select, not be {backends!r}")
    settings = Settings.of(options, backends.ids)
    require_outputs(network)
    optimized = OptimizedNetwork(network, backends, settings)
    settings.check_selectors([*network, *optimized.graph])
    return optimized


def require_outputs(network: Network) -> None:
    if not network.outputs:
        raise ModelError("the network has no output; declare one with `output`")


def _rewrite(
    network: Network,
    outputs: Sequence[Tensor],
    folding: Folding,
    backends: Selection,
    settings: Settings,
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
    if largest := max(known, key=lambda tensor: tensor.info.nbytes, default=None):
        limits.check("tensor_bytes", largest.info.nbytes, repr(largest))
