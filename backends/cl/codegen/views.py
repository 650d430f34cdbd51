"""Layout arithmetic for views: layers such as Reshape and Slice that alias their input's memory."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from backend_core import Layer, layers

from .layout import StridedLayout, innermost

_VIEWS = (layers.Reshape, layers.Transpose, layers.Slice, layers.BroadcastTo, layers.Split)


def is_view(layer: Layer[Any]) -> bool:
    """Whether a layer only re-indexes its input, and so may need no kernel.

    A Cast to the same type counts, as it changes only the quantization parameters.
    """
    relabels = type(layer.descriptor) is layers.Cast and layer.inputs[0].dtype == layer.output.dtype
    return relabels or type(layer.descriptor) in _VIEWS


def output_layouts(layer: Layer[Any], layout: StridedLayout) -> Sequence[StridedLayout] | None:
    """The outputs' layouts, given the input's. None for a reshape that the strides do not allow."""
    match descriptor := layer.descriptor:
        case layers.Reshape():
            reshaped = layout.reshaped(descriptor.shape)
            return None if reshaped is None else [reshaped]
        case layers.Transpose():
            return [layout.transposed(descriptor.permutation)]
        case layers.Slice():
            return [layout.sliced(descriptor.starts, descriptor.steps, descriptor.shape)]
        case layers.BroadcastTo():
            return [layout.broadcast(descriptor.shape)]
        case layers.Split():
            starts = accumulate(descriptor.sizes, initial=0)
            pairs = zip(starts, descriptor.sizes, strict=False)
            return [layout.part(descriptor.axis, start, size) for start, size in pairs]
    return [layout]


def viewed(chain: Sequence[Layer[Any]], layout: StridedLayout) -> StridedLayout | None:
    """Apply a chain of single-output view layers to `layout`. None if one of them needs a copy."""
    for layer in chain:
        if not (layouts := output_layouts(layer, layout)):
            return None
        (layout,) = layouts
    return layout


def order_of_copy(
    source: StridedLayout, shape: Sequence[int], wanted: tuple[int, ...] | None
) -> tuple[int, ...] | None:
    """The order of axes in which to copy `source` to a new `shape`; None for row-major.

    It is the order `wanted` by a reader, or else one in which the source's innermost axis stays
    contiguous. Either must also be able to take the source's shape, for one strided copy to do.
    """

    def seen(order: Sequence[int]) -> StridedLayout | None:
        return StridedLayout.dense(shape, source.dtype, order).reshaped(source.shape)

    if wanted and seen(wanted):
        return wanted
    orders = (innermost(axis, len(shape)) for axis in reversed(range(len(shape))))
    return next((x for x in orders if (y := seen(x)) and y.is_contiguous(source.order[-1])), None)


def is_reversible(layer: Layer[Any]) -> bool:
    """Whether a layer is a Reshape, a Transpose or a Cast to the same type.

    Those are the views that always keep each input element exactly once.
    """
    return is_view(layer) and isinstance(
        layer.descriptor, layers.Reshape | layers.Transpose | layers.Cast
    )


def input_layout(layer: Layer[Any], layout: StridedLayout) -> StridedLayout | None:
    """The input layout with which a Reshape, Transpose or Cast has the output `layout`.

    Returns None for a reshape that the strides do not allow.
    """
    if isinstance(layer.descriptor, layers.Transpose):
        return layout.transposed(np.argsort(layer.descriptor.permutation).tolist())
    return layout.reshaped(layer.inputs[0].shape)


def concat_parts(layer: Layer[layers.Concat], layout: StridedLayout) -> list[StridedLayout]:
    """The layout of each of a Concat's inputs, as a slice of an output that has `layout`."""
    axis = layer.descriptor.axis
    sizes = [tensor.shape[axis] for tensor in layer.inputs]
    pairs = zip(accumulate(sizes, initial=0), sizes, strict=False)
    return [layout.part(axis, start, size) for start, size in pairs]
