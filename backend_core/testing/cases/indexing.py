"""Conformance cases for the gather and scatter layers."""

import functools
from collections.abc import Iterator

from ... import layers
from ...graph.layers.indexing import ScatterReduction
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder
from .case import ANY, WIDTHS, Case, each

_SHAPE = (3, 4, 5, 6)


def cases() -> Iterator[Case]:
    case = functools.partial(each, layers.Gather)
    yield from case("inner_axis", f"{ANY} float32*", _gather, (2, 7), 1)
    yield from case("first_axis", "float32", _gather, (5,), 0, index_type="int64")
    yield from case("last_axis", "float32", _gather, (9,), -1)
    yield from case("scalar_index", "float32", _gather, (), 2)
    yield from case("batch_dims", "float32", _gather, (3, 2), 2, batch_dims=1)
    yield from case("two_batch_dims", "float32", _gather, (3, 4, 7), 2, batch_dims=2)
    yield from case("constant_indices", "float32", _gather, (7,), 1, constant=True)
    yield from case("no_indices", "float32", _gather, (0,), 1)
    yield from case("embedding", "float32 float16 qint8", _embedding)

    case = functools.partial(each, layers.GatherNd)
    yield from case("slices", WIDTHS, _gather_nd, (2, 5), 2)
    yield from case("elements", "float32", _gather_nd, (11,), 4, index_type="int64")
    yield from case("one_element", "float32", _gather_nd, (), 4)
    yield from case("batch_dims", "float32", _gather_nd, (3, 7), 2, batch_dims=1)

    case = functools.partial(each, layers.GatherElements)
    yield from case("inner_axis", WIDTHS, _gather_elements, (3, 7, 5, 6), 1)
    yield from case("smaller_indices", "float32", _gather_elements, (2, 3, 4, 9), -1)

    # There are more updates than places, so indices repeat.
    case = functools.partial(each, layers.ScatterNd)
    yield from case("slices", WIDTHS, _scatter_nd, (2, 5), 2, "none")
    yield from case("elements", "float32", _scatter_nd, (500,), 4, "none")
    yield from case("no_updates", "float32", _scatter_nd, (0,), 2, "none")
    yield from case("add", "float32 float16 int32", _scatter_nd, (17,), 2, "add")
    yield from case("multiply", "float32", _scatter_nd, (17,), 2, "multiply")
    yield from case("maximum", "float32", _scatter_nd, (17,), 2, "maximum")
    yield from case("minimum", "float32", _scatter_nd, (17,), 2, "minimum")
    case = functools.partial(each, layers.ScatterElements)
    yield from case("inner_axis", WIDTHS, _scatter_elements, (3, 7, 5, 6), 1, "none")
    yield from case("add", "float32 int64", _scatter_elements, (2, 3, 4, 9), -1, "add")
    yield from case("minimum", "int32", _scatter_elements, (5, 4, 2, 3), 0, "minimum")
    yield from case("maximum", "float32", _scatter_elements, (5, 4, 2, 3), 0, "maximum")
    yield from case("multiply", "float32", _scatter_elements, (5, 4, 2, 3), 0, "multiply")


def _gather(
    net: CaseBuilder,
    shape: Shape,
    axis: int,
    batch_dims: int = 0,
    index_type: str = "int32",
    constant: bool = False,
) -> Tensor:
    data, indices = net.data(_SHAPE), net.indices(shape, _SHAPE[axis], index_type, constant)
    return net.gather(data, indices, axis, batch_dims)


def _embedding(net: CaseBuilder) -> Tensor:
    return net.gather(net.data((1000, 67), constant=True), net.indices((2, 45), 1000, "int64"))


def _gather_nd(
    net: CaseBuilder, shape: Shape, depth: int, batch_dims: int = 0, index_type: str = "int32"
) -> Tensor:
    sizes = _SHAPE[batch_dims : batch_dims + depth]
    data, indices = net.data(_SHAPE), net.indices((*shape, depth), sizes, index_type)
    return net.gather_nd(data, indices, batch_dims)


def _gather_elements(net: CaseBuilder, shape: Shape, axis: int) -> Tensor:
    return net.gather_elements(net.data(_SHAPE), net.indices(shape, _SHAPE[axis], "int64"), axis)


def _scatter_nd(net: CaseBuilder, shape: Shape, depth: int, reduction: ScatterReduction) -> Tensor:
    data, indices = net.data(_SHAPE), net.indices((*shape, depth), _SHAPE[:depth], "int64")
    return net.scatter_nd(data, indices, net.data(shape + _SHAPE[depth:]), reduction)


def _scatter_elements(
    net: CaseBuilder, shape: Shape, axis: int, reduction: ScatterReduction
) -> Tensor:
    data, indices = net.data(_SHAPE), net.indices(shape, _SHAPE[axis])
    return net.scatter_elements(data, indices, net.data(shape), axis, reduction)
