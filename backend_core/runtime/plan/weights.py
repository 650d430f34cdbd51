"""Lets a static model drop the file's weights, once its backends have their own copies."""

from collections.abc import Iterable, Mapping

from ...frontend.imported import ImportedGraph
from ...graph.constant import SMALL_BYTES, Constant, forget_array, move_array, sources_of
from ...memory.handles import constant_bytes
from ...optimizer.partition.partitioner import PartitionedGraph


class FileWeights:
    """Frees a model file's large constants, once the backends have their own copies.

    Most are views of one buffer that holds the whole file, and any one of them keeps it alive.
    """

    def __init__(self, imported: ImportedGraph, initial: Mapping[str, Constant]):
        self._weights = _sources(tensor.constant for tensor in imported.constants.values())
        self._initial = list(initial.values())

    def detach_kept(self, partitioned: PartitionedGraph) -> None:
        """Copy the weights still needed on the host out of the file's buffer, so it can be freed.

        Nothing is copied if they are half of the weights' bytes or more. Call this before workloads
        take views of them.
        """
        kept = self._weights & self._kept(partitioned)
        if 2 * _nbytes(kept) < _nbytes(self._weights):
            for constant in kept:
                move_array(constant, constant_bytes(constant.value.nbytes))

    def forget_others(self, partitioned: PartitionedGraph) -> None:
        for constant in self._weights - self._kept(partitioned):
            forget_array(constant)

    def _kept(self, partitioned: PartitionedGraph) -> set[Constant]:
        tensors = list(partitioned.graph.outputs)
        for partition in partitioned.partitions:
            if not partition.backend.capabilities.reads_constants_once:
                layers = [*partition.subgraph, *(task.layer for task in partition.tasks)]
                tensors += [tensor for layer in layers for tensor in layer.inputs]
        return _sources([*self._initial, *(tensor.constant for tensor in tensors)])


def _sources(constants: Iterable[Constant | None]) -> set[Constant]:
    """Return the large original constants from which `constants` are derived.

    Small ones are left out, since they are shared with other models.
    """
    sources = {source for constant in set(constants) if constant for source in sources_of(constant)}
    return {source for source in sources if source.value.nbytes > SMALL_BYTES}


def _nbytes(constants: Iterable[Constant]) -> int:
    return sum(constant.value.nbytes for constant in constants)
