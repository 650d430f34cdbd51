"""Reads TFLite's operators that reshape, slice, join, pad and fill tensors."""

import numpy as np
from tflite import MirrorPadMode

from ....frontend.imported import Node
from ....graph.builder.movement import Index
from ....graph.constant import Array
from ....graph.layers.base import broadcast, checked_axis, require
from ....graph.layers.movement import PadMode
from ....graph.tensor import DType, Tensor, TensorInfo
from .common import (
    FUSES,
    declared,
    derived,
    every_input,
    fused,
    integer,
    integers,
    option,
    pairs,
    positions,
    scalar,
    scaled,
    with_quantization,
    zero,
)
from .table import operator

_MIRRORS: dict[int, PadMode] = {
    MirrorPadMode.REFLECT: "reflect",
    MirrorPadMode.SYMMETRIC: "symmetric",
}


@operator("DENSIFY")
def densify(node: Node) -> Tensor:
    """Return the input unchanged: sparse constants are already made dense as the file is read."""
    return node.input(0)


@operator("RESHAPE", complex="by_parts")
def reshape(node: Node) -> Tensor:
    given = node.optional(1)
    if given and given.rank == 1:
        shape = integers(node, 1)
    else:
        shape = list(option(node, "new_shape") or ())
        shape = [] if shape == [0] else shape  # How old converters wrote a scalar's.
    x = node.input(0)
    if not x.info.size and -1 in shape and 0 in shape:  # Only the other sizes can settle it.
        rest = np.prod([size for size in x.shape if size]) // np.prod([n for n in shape if n > 0])
        shape[shape.index(-1)] = int(rest)
    return node.network.reshape(x, shape)


@operator("SQUEEZE", complex="by_parts")
def squeeze(node: Node) -> Tensor:
    x = node.input(0)
    named = {checked_axis(axis, x.rank) for axis in option(node, "squeeze_dims") or ()}
    axes = named or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in axes), f"cannot squeeze {sorted(axes)} of {x.info}")
    return node.network.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("EXPAND_DIMS", complex="by_parts")
def expand_dims(node: Node) -> Tensor:
    x = node.input(0)
    axis = checked_axis(integer(node, 1), x.rank + 1)
    return node.network.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@operator("TRANSPOSE", complex="by_parts")
def transpose(node: Node) -> Tensor:
    return node.network.transpose(node.input(0), integers(node, 1))


@operator("REVERSE_V2", complex="by_parts")
def reverse_v2(node: Node) -> Tensor:
    return node.network.reverse(node.input(0), integers(node, 1))


@operator("SLICE", complex="by_parts")
def slice_(node: Node) -> Tensor:
    net, x, sizes = node.network, node.input(0), integers(node, 2)
    fits = node.input(1).shape == (len(sizes),) == (x.rank,)
    require(fits, f"expected a start and a size for each axis of {x.info}")
    if node.constant(1) is None and min(sizes, default=0) >= 0:
        # The start moves from run to run, but the shape does not: one plan can serve them all.
        for axis, size in enumerate(sizes):
            if size != x.shape[axis]:
                first = net.slice(node.input(1), axis)
                x = net.gather(x, net.add(positions(node, size, first.dtype), first), axis)
        return x
    index = []
    for start, size, whole in zip(integers(node, 1), sizes, x.shape, strict=True):
        stop = whole if size == -1 else start + size
        require(0 <= start <= stop <= whole, f"{size} elements from {start} do not fit {whole}")
        index.append(slice(start, stop))
    return net.slice(x, tuple(index))


@operator("STRIDED_SLICE", complex="by_parts")
def strided_slice(node: Node) -> Tensor:
    starts, stops, steps = (integers(node, index) for index in (1, 2, 3))
    require(len(starts) == len(stops) == len(steps), "begin, end and strides differ in length")

    def masked(mask: str, place: int) -> bool:
        return bool(option(node, f"{mask}_mask") >> place & 1)

    def size_at(place: int) -> int:
        """The size of the input axis that entry `place` of begin, end and strides refers to.

        After an ellipsis, entries are matched to axes from the end.
        """
        shape, count = node.input(0).shape, len(starts)
        if any(masked("ellipsis", before) for before in range(place)):
            axis = -sum(not masked("new_axis", after) for after in range(place, count))
        else:
            axis = sum(not masked("new_axis", before) for before in range(place))
        return shape[checked_axis(axis, len(shape))]

    index: list[Index] = []
    for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if masked("ellipsis", place):
            index.append(...)
        elif masked("new_axis", place):
            index.append(None)
        elif masked("shrink_axis", place):
            index.append(0 if masked("begin", place) else start)
        else:
            first = None if masked("begin", place) else start
            last = None if masked("end", place) else stop
            if option(node, "offset") and last is not None:
                require(step, "a stride cannot be 0")
                # The end counts from the first element taken. Below 0, it is before the front.
                last += slice(first, None, step).indices(size_at(place))[0]
                last = last if last >= 0 else None if step < 0 else 0
            index.append(slice(first, last, step))
    return node.network.slice(node.input(0), tuple(index))


@operator("CONCATENATION", options=FUSES, complex="by_parts")
def concatenation(node: Node) -> Tensor:
    return fused(node, node.network.concat(every_input(node), option(node, "axis"), **scaled(node)))


@operator("PACK", complex="by_parts")
def pack(node: Node) -> Tensor:
    return node.network.stack(every_input(node), option(node, "axis"), **scaled(node))


@operator("UNPACK", complex="by_parts")
def unpack(node: Node) -> list[Tensor]:
    net, x = node.network, node.input(0)
    axis, count = checked_axis(option(node, "axis"), x.rank), len(node.output_names)
    require(x.shape[axis] == count, f"axis {axis} of {x.info} does not make {count} outputs")
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [net.reshape(part, shape) for part in net.split(x, count, axis)]


@operator("SPLIT", complex="by_parts")
def split(node: Node) -> tuple[Tensor, ...]:
    return node.network.split(node.input(1), len(node.output_names), integer(node, 0))


@operator("SPLIT_V", complex="by_parts")
def split_v(node: Node) -> tuple[Tensor, ...]:
    x, sizes = node.input(0), integers(node, 1)
    axis = checked_axis(integer(node, 2), x.rank)
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - (sum(sizes) + 1)
    return node.network.split(x, sizes, axis)


@operator("PAD", "PADV2", complex="by_parts")
def pad(node: Node) -> Tensor:
    x = with_quantization(node.network, node.input(0), declared(node).quantization)
    value = 0
    if node.optional(2):
        value = scalar(node, 2)
        if x.quantization:
            value = (value - x.quantization.zero_point) * x.quantization.scale
    return node.network.pad(x, pairs(node, 1), value=value)


@operator("MIRROR_PAD", options={"mode": tuple(_MIRRORS)})
def mirror_pad(node: Node) -> Tensor:
    return node.network.pad(node.input(0), pairs(node, 1), _MIRRORS[option(node, "mode")])


@operator("TILE", complex="by_parts")
def tile(node: Node) -> Tensor:
    return node.network.tile(node.input(0), integers(node, 1))


@operator("BROADCAST_TO", complex="by_parts")
def broadcast_to(node: Node) -> Tensor:
    return node.network.broadcast_to(node.input(0), integers(node, 1))


@operator("BROADCAST_ARGS")
def broadcast_args(node: Node) -> Tensor:
    shape = broadcast(tuple(integers(node, 0)), tuple(integers(node, 1)))
    return node.network.constant(shape, declared(node).dtype)


@operator("FILL")
def fill(node: Node) -> Tensor:
    net = node.network
    return net.broadcast_to(net.reshape(node.input(1), ()), integers(node, 0))


@operator("ZEROS_LIKE")
def zeros_like(node: Node) -> Tensor:
    x = node.input(0)
    return node.network.broadcast_to(zero(node.network, x), x.shape)


@operator("SHAPE", complex="as_pair")
def shape(node: Node) -> Tensor:
    return node.network.constant(node.input(0).shape, declared(node).dtype)


@operator("RANK", complex="as_pair")
def rank(node: Node) -> Tensor:
    return node.network.rank(node.input(0))


@operator("RANGE")
def range_(node: Node) -> Tensor:
    start, stop, step = (scalar(node, index) for index in range(3))
    require(step and (stop - start) * step >= 0, f"cannot go from {start} to {stop} by {step}")
    dtype = declared(node).dtype
    if dtype.kind == "f":
        count = int(np.ceil((dtype.type(stop) - dtype.type(start)) / dtype.type(step)))
    else:
        count = -((start - stop) // step)
    info = TensorInfo((count,), dtype)
    node.limits.check("tensor_bytes", info.nbytes, f"node {node.name!r}")
    return derived(info, _progression, start, step, count, dtype)


def _progression(start: float, step: float, count: int, dtype: DType) -> Array:
    """A range by repeated addition, as in LiteRT. Multiplying the step would round differently."""
    terms = np.full(count, step, dtype)
    terms[:1] = start
    return terms.cumsum(dtype=dtype)
