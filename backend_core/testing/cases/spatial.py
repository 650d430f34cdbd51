"""Conformance cases for pooling and resizing."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import layers
from ...graph.layers.spatial import PoolingFunction
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder, Span
from .case import Case, F, Q, each
from .linear import LAST


def cases() -> Iterator[Case]:
    yield from _poolings()
    yield from _resizes()


def _poolings() -> Iterator[Case]:
    case = functools.partial(each, layers.Pooling)
    image = (_pooling, (2, 5, 9, 10))
    padded: dict[str, Any] = {"strides": 2, "padding": ((1, 0), (1, 2))}
    yield from case("max", f"{F} {Q} float32*", *image, "max", 3, **padded)
    yield from case("average", f"{F} {Q} float32* qint8*", *image, "average", 3, **padded)
    yield from case("l2", "float32 float16 qint8", *image, "l2", 3, **padded)
    yield from case("max_last", "float32 quint8*", *image, "max", (2, 3), layout=LAST)
    yield from case("average_last", "float32", *image, "average", 3, layout=LAST, **padded)
    yield from case("max_negative", "float32 qint8", *image, "max", 3, span=(-3, -1), **padded)
    yield from case("max_integers", "int8 uint8", *image, "max", 3, **padded)
    counted = {**padded, "count_padding": True}
    yield from case("padding_counted", "float32 quint8", *image, "average", 3, **counted)
    yield from case("max_ceiling", "float32*", *image, "max", 3, strides=2, ceil_mode=True)
    yield from case("average_ceiling", "float32", *image, "average", 4, ceil_mode=True, padding=2)
    yield from case("ceiling_counted", "float32", *image, "average", 3, ceil_mode=True, **counted)
    yield from case("max_dilated", "float32", *image, "max", (3, 2), dilations=2, **padded)
    yield from case("average_dilated", "float32", *image, "average", 3, dilations=2, **padded)
    yield from case("stride_past_window", "float32", *image, "max", 2, strides=3)
    yield from case("max_of_padding", "float32 qint8", *image, "max", 2, padding=2)
    yield from case("average_of_padding", "float32", *image, "average", 2, padding=2)
    yield from case("rescaled", "qint8", *image, "max", 2, rescale=True)
    yield from case("global_max", "float32", *image, "max")
    wide = (_pooling, (2, 70, 13, 13), "average")
    yield from case("global_average", "float32* float16 qint8", *wide)
    yield from case("global_average_last", "float32", *wide, layout=LAST)
    yield from case("global_large", "float32 float16", _pooling, (1, 3, 150, 150), "average")
    yield from case("1d", "float32", _pooling, (2, 3, 29), "average", 4, strides=3, padding=1)
    volume = (_pooling, (2, 3, 5, 6, 7))
    yield from case("max_3d", "float32 qint8", *volume, "max", (2, 3, 2), padding=1)
    yield from case("average_3d_last", "float32 float16 quint8", *volume, "average", 2, layout=LAST)
    yield from case("l2_3d", "float32", *volume, "l2", 3, strides=2, ceil_mode=True)
    yield from case("tiles", "float32", _pooling, (1, 67, 45, 47), "max", 3, **padded)
    yield from case("empty", "float32", _pooling, (0, 3, 4, 4), "max", 2)
    yield from case("max_nan", "float32", _pooling_of_nan, "max")
    yield from case("average_nan", "float32", _pooling_of_nan, "average")


def _resizes() -> Iterator[Case]:
    case = functools.partial(each, layers.Resize)
    up, down = (_resize, (2, 3, 5, 4), (2, 3, 8, 11)), (_resize, (1, 3, 12, 10), (1, 3, 5, 4))
    last = (_resize, (2, 5, 4, 3), (2, 10, 8, 3))
    yield from case("nearest", f"{F} {Q} int32 float32*", *up)
    yield from case("linear", f"{F} {Q} float32*", *up, mode="linear")
    yield from case("nearest_last", "float32", *last)
    yield from case("linear_last", "float32 quint8*", *last, mode="linear")
    for coordinates in ("asymmetric", "align_corners"):
        yield from case(f"nearest_{coordinates}", "float32", *up, coordinates=coordinates)
        yield from case(
            f"linear_{coordinates}", "float32 qint8", *up, mode="linear", coordinates=coordinates
        )
    for rule in ("half_up", "half_down", "floor", "ceil"):
        yield from case(f"{rule}_ties", "float32", *last, coordinates="asymmetric", nearest=rule)
    yield from case("nearest_down", "float32", *down)
    yield from case("linear_down", "float32", *down, mode="linear")
    yield from case("own_scales", "float32", *down, mode="linear", scales=(1, 1, 0.45, 0.45))
    linear = functools.partial(_resize, mode="linear")
    yield from case("1d", "float32", linear, (2, 3, 7), (2, 3, 17))
    yield from case("3d", "float32", linear, (1, 2, 3, 4, 5), (1, 2, 5, 7, 4))
    yield from case("from_one_pixel", "float32", linear, (1, 3, 1, 1), (1, 3, 4, 5))
    yield from case(
        "to_one_pixel", "float32", linear, (1, 3, 4, 5), (1, 3, 1, 1), coordinates="align_corners"
    )
    yield from case("long_axis", "float32", linear, (1, 1, 2, 3001), (1, 1, 3, 4099))
    yield from case("rescaled", "qint8", *up, rescale=True)


def _pooling(
    net: CaseBuilder,
    shape: Shape,
    function: PoolingFunction,
    window: int | Shape | None = None,
    layout: layers.Layout = "channels_first",
    span: Span | None = None,
    rescale: bool = False,
    **attributes: Any,
) -> Tensor:
    attributes.update(net.within(-1, 4) if rescale else {})
    return net.pooling(
        net.image(shape, layout, span), function, window, layout=layout, **attributes
    )


def _pooling_of_nan(net: CaseBuilder, function: PoolingFunction) -> Tensor:
    x = net.data((1, 3, 8, 8), special=[np.nan, np.nan, np.inf, -np.inf])
    return net.pooling(x, function, 3, strides=1, padding=1)


def _resize(
    net: CaseBuilder, source: Shape, shape: Shape, rescale: bool = False, **attributes: Any
) -> Tensor:
    options = net.within(-2.5, 4) if rescale else {}
    return net.apply(layers.Resize(shape, **attributes), net.data(source), **options)
