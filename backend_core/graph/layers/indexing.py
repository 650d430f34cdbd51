"""Layers that address a tensor by indices from another.

Indices are int32 or int64, and a negative one counts from the end. A backend must raise
InputError for one that is out of range, and touch no memory through it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..tensor import TensorInfo
from .base import Descriptor, Movement, require, require_alike, require_indices

ScatterReduction = Literal["none", "add", "multiply", "maximum", "minimum"]


@dataclass(frozen=True)
class Gather(Movement):
    """Gather slices of the data by index along `axis`, as `numpy.take`.

    The inputs are data and indices. They share their first `batch_dims` axes, and each batch of the
    data is indexed by its own indices.
    """

    operands = (2, 2)
    axis: int = 0
    batch_dims: int = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        data, indices = _checked(inputs)
        count = self.batch_dims
        fits = 0 <= count <= self.axis and data.shape[:count] == indices.shape[:count]
        require(fits, f"{data} and {indices} do not share {count} batch axes before the axis")
        shape = data.shape[: self.axis] + indices.shape[count:] + data.shape[self.axis + 1 :]
        return [data.with_shape(shape)]


@dataclass(frozen=True)
class GatherNd(Movement):
    """Gather elements or slices by coordinates, as ONNX's GatherND.

    The last axis of the indices holds coordinates into the data's axes after `batch_dims`.
    """

    operands = (2, 2)
    batch_dims: int = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        data, indices = _checked(inputs)
        count = self.batch_dims
        require(
            0 <= count < indices.rank
            and data.shape[:count] == indices.shape[:count]
            and count + indices.shape[-1] <= data.rank,
            f"{indices} cannot index {data} with {count} batch axes",
        )
        return [data.with_shape(indices.shape[:-1] + data.shape[count + indices.shape[-1] :])]


@dataclass(frozen=True)
class GatherElements(Movement):
    """Gather one element for each index along `axis`, as `numpy.take_along_axis`."""

    operands = (2, 2)
    axis: int = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        data, indices = _checked(inputs)
        _require_within(data, indices, self.axis)
        return [data.with_shape(indices.shape)]


@dataclass(frozen=True)
class ScatterNd(Descriptor):
    """Copy the data, and write updates into it at the given coordinates: ONNX's ScatterND.

    The inputs are data, indices and updates. Updates apply in row-major order: on a repeated
    index the last one stays, or `reduction` combines each with what is there.
    """

    operands = (3, 3)
    reduction: ScatterReduction = "none"

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return _scattered(inputs, GatherNd().infer(inputs[:2])[0], self.reduction)


@dataclass(frozen=True)
class ScatterElements(Descriptor):
    """Copy the data, and write one update for each index along `axis`: ONNX's ScatterElements.

    The inputs are data, indices and updates. On a repeated index the last update stays, or
    `reduction` combines each with what is there.
    """

    operands = (3, 3)
    axis: int = 0
    reduction: ScatterReduction = "none"

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return _scattered(inputs, GatherElements(self.axis).infer(inputs[:2])[0], self.reduction)


def _checked(inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, TensorInfo]:
    data, indices = inputs
    require_alike(data)
    require_indices(indices)
    return data, indices


def _require_within(data: TensorInfo, indices: TensorInfo, axis: int) -> None:
    fits = data.rank == indices.rank and all(
        other == axis or indices.shape[other] <= size for other, size in enumerate(data.shape)
    )
    require(fits, f"{indices} must fit inside {data} outside axis {axis}")


def _scattered(
    inputs: Sequence[TensorInfo], expected: TensorInfo, reduction: ScatterReduction
) -> Sequence[TensorInfo]:
    data, _, updates = inputs
    require(updates == expected, f"the updates must be {expected}, not {updates}")
    numeric = data.dtype != bool and not data.quantization
    require(numeric or reduction == "none", f"cannot {reduction} into {data}")
    return [data]
