"""`Selection` and `optimize`, with which a user can do the steps of `load` one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Self, Unpack

from ..cache.programs import FilePath
from ..errors import Error, OptionError
from ..graph.builder.network import Network
from ..graph.graph import Graph
from ..optimizer.optimize import require_outputs
from ..optimizer.partition.edges import Edge
from ..optimizer.partition.partitioner import PartitionedGraph
from ..optimizer.partition.placement import PlacementRow
from ..optimizer.partition.substitution import Partition
from ..optimizer.settings import OptimizerOptions, OptimizerSettings
from ..registry.backend import Backend
from .session import Session


class Selection:
    """The backends that `Runtime.select` opened for one model, in order of preference.

    Networks that are optimized for one selection share its weights and working memory.
    """

    def __init__(self, session: Session):
        self._session = session

    @property
    def ids(self) -> Sequence[str]:
        return self._session.backends.ids

    def save_programs(self, path: FilePath) -> None:
        """Write the programs that the selected backends have compiled so far to one file."""
        if self._session.released.is_set():
            raise Error("the model is closed")
        self._session.backends.programs.save(path)

    def close(self, timeout: float | None = None) -> None:
        """Wait for the runs in flight, unload its networks and close the model contexts.

        After `timeout` seconds it fails those runs, and raises RunTimeoutError.
        """
        self._session.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._session.backends)


class OptimizedNetwork:
    """A network whose layers are placed and partitioned, ready for `Runtime.load`.

    Loading does not change it. If a backend then fails on a layer, the loaded network's
    `placement` says where that layer went instead.
    """

    def __init__(self, backends: Selection, partitioned: PartitionedGraph):
        self.backends, self._partitioned = backends, partitioned
        self.inputs = dict(partitioned.signature.inputs)
        self.outputs = dict(partitioned.signature.outputs)

    @property
    def placement(self) -> tuple[PlacementRow, ...]:
        """Which backend runs each layer of `graph`: one row for each layer, in order."""
        return self._partitioned.placement

    @property
    def graph(self) -> Graph:
        """The placed layers, after the passes and before the backends' substitutions."""
        return self._partitioned.graph

    @property
    def partitions(self) -> Sequence[Partition]:
        """The subgraphs given to each backend, in running order."""
        return self._partitioned.partitions

    @property
    def edges(self) -> Sequence[Edge]:
        """The tensors that cross between backends, in running order."""
        return self._partitioned.edges


def optimize(
    network: Network, backends: Selection, **options: Unpack[OptimizerOptions]
) -> OptimizedNetwork:
    """Rewrite a network and divide it among `backends`, from `Runtime.select`."""
    if not isinstance(backends, Selection):
        raise OptionError(f"backends must come from Runtime.select, not be {backends!r}")
    settings = OptimizerSettings.of(options, backends.ids)
    require_outputs(network)
    partitioned = backends._session.optimize(network, settings)
    settings.check_selectors([*network, *partitioned.graph])
    return OptimizedNetwork(backends, partitioned)
