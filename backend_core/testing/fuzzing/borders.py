"""Fuzzer steps that add a model's inputs and outputs, with quantized values as plain integers.

That is how model files hold them. A backend must give those tensors the caller's layout, whatever
it prefers inside.
"""

from collections.abc import Callable, Sequence

from ... import layers
from ...graph.tensor import Tensor
from ..cases.builder import info_of
from . import computing, moving
from .growth import Growth
from .operands import QUANTIZED, among, converted, new_shape

_NARROW = ("uint8", "int8", "int16", "float16", "bfloat16", "bool")
_MOVEMENTS: Sequence[Callable[[Growth, Tensor], Tensor]] = (
    moving.transpose,
    moving.reshape,
    moving.take_slice,
    moving.concat,
    moving.split,
    moving.pad,
    moving.repeat,
    moving.depth_blocks,
    moving.batch_blocks,
)
_LAYOUT_CHANGES = (*_MOVEMENTS, computing.convolution, computing.convolution, computing.pooling)


def stored_input(net: Growth) -> Tensor:
    """Add an 8-bit integer input, cast it to a quantized type, and return the result.

    A transpose may come before the cast, and a random data movement after it.
    """
    scaled = info_of((), net.pick(QUANTIZED[:2]))
    x = net.data(new_shape(net), (0, 100), scaled.dtype.name)
    x = moving.transpose(net, x) if net.one_in(2) else x
    x = net.apply(layers.Cast(x.dtype, scaled.quantization), x)
    return net.pick(_MOVEMENTS)(net, x) if net.one_in(2) else x


def narrow_output(net: Growth, x: Tensor) -> Tensor:
    """Convert `x` to a quantized or narrow type and change its layout, to serve as an output.

    A quantized result is usually cast to plain integers, which drops its quantization parameters.
    """
    if net.one_in(4):
        return _rearranged(net, converted(net, x, net.pick(_NARROW)))
    y = _rearranged(net, among(net, x, QUANTIZED))
    if net.one_in(4):
        return y
    y = net.apply(layers.Cast(y.dtype), y)
    return moving.transpose(net, y) if net.one_in(3) else y


def _rearranged(net: Growth, x: Tensor) -> Tensor:
    for _ in range(1 + net.below(2)):
        x = net.pick(_LAYOUT_CHANGES)(net, x)
    return x
