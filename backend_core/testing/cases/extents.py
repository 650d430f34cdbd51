"""Conformance cases that are large along one dimension at a time, past usual hardware limits.

Counters of 8, 11 and 16 bits, texture sizes and grid sizes all end below these sizes.
"""

from collections.abc import Callable, Iterator

from ... import layers
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder
from .case import Case, each
from .linear import LAST, convolution, matmul

_SIZES = (2053, 65539)
"""The lengths to which one dimension is stretched, just past 11 and 16 bits.

A backend that refuses the larger is still tested on the smaller.
"""
_TYPES = "float32 qint8"
_AXES = ("batch", "channels", "height", "width")

OnImage = Callable[[CaseBuilder, Shape], Tensor]

_ON_IMAGES: dict[tuple[type[layers.Descriptor], str], OnImage] = {
    (layers.Convolution, ""): lambda net, shape: convolution(net, shape, 2, (2, 2)),
    (layers.Convolution, "last_"): lambda net, shape: convolution(net, shape, 2, (2, 2), LAST),
    (layers.Convolution, "depthwise_"): lambda net, shape: convolution(
        net, shape, shape[1], (2, 2), LAST, groups=shape[1]
    ),
    (layers.Pooling, ""): lambda net, shape: net.pooling(net.data(shape), "max", 2, strides=1),
    (layers.Activation, ""): lambda net, shape: net.relu(net.data(shape)),
    (layers.Binary, ""): lambda net, shape: net.add(
        net.data(shape), net.data((shape[1], 1, shape[3])), **net.within(-4, 6)
    ),
    (layers.Transpose, ""): lambda net, shape: net.transpose(net.data(shape), (0, 2, 3, 1)),
}
_ON_MATRICES: dict[type[layers.Descriptor], Callable[[CaseBuilder, Tensor], Tensor]] = {
    layers.Softmax: lambda net, x: net.softmax(x, **net.within(0, min(12 / x.shape[1], 1))),
    layers.Reduce: lambda net, x: net.reduce(x, "max", 1),
    layers.ArgMinMax: lambda net, x: net.arg_min_max(x, "max", 1),
    layers.Concat: lambda net, x: net.concat([x, net.data(x.shape)], 1),
    layers.Pad: lambda net, x: net.pad(x, ((1, 0), (0, 1))),
    layers.Slice: lambda net, x: net.reverse(x, (0, 1)),
    layers.Gather: lambda net, x: net.gather(x, net.indices((x.shape[0],), x.shape[0]), 0),
}


def cases() -> Iterator[Case]:
    for size in _SIZES:
        yield from _images(size)
        yield from _matrices(size)
    yield from _windows()


def _images(size: int) -> Iterator[Case]:
    for axis, name in enumerate(_AXES):
        shape = tuple(size if index == axis else n for index, n in enumerate((1, 2, 2, 2)))
        for (layer, prefix), recipe in _ON_IMAGES.items():
            yield from each(layer, f"{prefix}{name}_{size}", _TYPES, recipe, shape)
    for prefix, layout in (("", "channels_first"), ("last_", LAST)):
        arguments = (convolution, (1, 2, 2, 3), size, (2, 2), layout)
        yield from each(layers.Convolution, f"{prefix}outputs_{size}", _TYPES, *arguments)


def _matrices(size: int) -> Iterator[Case]:
    products = {
        "rows": ((size, 3), (2, 3)),
        "depth": ((2, size), (3, size)),
        "columns": ((2, 3), (size, 3)),
        "batch": ((size, 2, 3), (2, 3)),
    }
    for name, shapes in products.items():
        yield from each(layers.MatMul, f"{name}_{size}", _TYPES, matmul, *shapes, transpose_b=True)
    for name, shape in (("rows", (size, 3)), ("columns", (2, size))):
        for layer in _ON_MATRICES:
            yield from each(layer, f"{name}_{size}", "float32", _on_matrix, layer, shape)


def _on_matrix(net: CaseBuilder, layer: type[layers.Descriptor], shape: Shape) -> Tensor:
    return _ON_MATRICES[layer](net, net.data(shape))


def _windows() -> Iterator[Case]:
    """Yield convolutions and poolings with a window, stride, dilation or padding of 17 on one axis.

    That is too much for a four-bit hardware field. Padding is tried for convolutions only.
    """
    image = (1, 3, 41, 43)
    for name in ("window", "strides", "dilations", "padding"):
        for axis, pair in (("tall", (17, 2)), ("wide", (2, 17))):
            window, more = (pair, {}) if name == "window" else ((2, 2), {name: pair})
            variant = f"{axis}_{name}"
            yield from each(
                layers.Convolution, variant, _TYPES, convolution, image, 4, window, LAST, **more
            )
            if name != "padding":
                yield from each(layers.Pooling, variant, "float32", _pooling, image, window, **more)


def _pooling(net: CaseBuilder, shape: Shape, window: Shape, **more: Shape) -> Tensor:
    return net.apply(layers.Pooling(function="max", window=window, **more), net.data(shape))  # type: ignore[arg-type]
