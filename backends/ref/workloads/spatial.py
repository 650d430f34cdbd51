"""Reference workloads for pooling and resizing."""

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array, extremes
from .registration import on_real, on_stored, through_real
from .windows import from_channels_first, padded, slide, to_channels_first


@on_real(layers.Pooling)
def pooling(layer: Layer[layers.Pooling], x: Array) -> Array:
    descriptor = layer.descriptor
    x = to_channels_first(x, descriptor.layout)
    counts = descriptor.positions(x.shape[2:], descriptor.window, descriptor.ceil_mode)
    padding = descriptor.padding
    spans = descriptor.spans(descriptor.window)

    def pooled(values: Array, combine: np.ufunc, outside: float) -> Array:
        """Reduce each pooling window with `combine`, one spatial axis after another.

        `values` is already padded. Windows that still overhang its end read `outside` there.
        """
        for axis, (count, span, window, stride, dilation) in enumerate(
            zip(
                counts,
                spans,
                descriptor.window,
                descriptor.strides,
                descriptor.dilations,
                strict=True,
            ),
            2,
        ):
            extent = (count - 1) * stride + span
            overhang = (0, max(extent - values.shape[axis], 0))
            values = padded(values, [overhang] + [(0, 0)] * (values.ndim - axis - 1), outside)
            values = values[(slice(None),) * axis + (slice(extent),)]
            values = slide(values, combine, axis, window, stride, dilation)
        return values

    if descriptor.function == "max":
        lowest = extremes(x.dtype)[0]
        y = pooled(padded(x, padding, lowest), np.maximum, lowest)
    else:
        terms = x * x if descriptor.function == "l2" else x
        counted = padded(np.ones((1, 1, *x.shape[2:])), padding, descriptor.count_padding)
        totals = pooled(padded(terms.astype(np.float64), padding), np.add, 0)
        y = totals / np.maximum(pooled(counted, np.add, 0), 1)
        y = (np.sqrt(y) if descriptor.function == "l2" else y).astype(x.dtype)
    return from_channels_first(y, descriptor.layout)


@on_stored(layers.Resize)
def resize(layer: Layer[layers.Resize], x: Array) -> Array | tuple[Array, ...]:
    unscaled = layer.inputs[0].info.with_shape(()) == layer.output.info.with_shape(())
    if unscaled and layer.descriptor.mode == "nearest":
        return _sample(layer, x)
    return through_real(_sample, layer, x)


def _sample(layer: Layer[layers.Resize], x: Array) -> Array:
    for axis, size in enumerate(x.shape):
        places = layer.descriptor.source_positions(axis, size)
        if np.array_equal(places, np.arange(size)):
            continue
        below = x.take(np.floor(places).astype(np.intp), axis)
        if layer.descriptor.mode == "nearest":
            x = below
        else:
            above = x.take(np.ceil(places).astype(np.intp), axis)
            share = (places % 1).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = below * (1 - share) + above * share
    return x
