"""Finds a smaller tensor that broadcasts to the same values, such as a mask before it is spread."""

from ...graph.layers.elementwise import Binary, Cast, Select
from ...graph.layers.movement import BroadcastTo
from ...graph.tensor import Tensor
from .rewriter import Draft, Upstream

_DEPTH = 4
"""The most layers to walk back through, so that passes take linear time."""


def unspread(x: Tensor, upstream: Upstream, net: Draft, depth: int = _DEPTH) -> Tensor:
    """Return a tensor that broadcasts to `x`: `x` itself, or one made without its broadcasts.

    Exporters spread a padding mask over the queries by a BroadcastTo, or by a logical `and` with
    a constant that is true throughout. The elementwise layers after that are repeated in `net`.
    """
    layer = upstream.producer(x, (Binary, BroadcastTo, Cast, Select)) if depth else None
    if not layer or x.quantization:
        return x
    inputs = [unspread(each, upstream, net, depth - 1) for each in layer.inputs]
    if isinstance(layer.descriptor, BroadcastTo):
        return inputs[0]
    if getattr(layer.descriptor, "function", None) == "and" and x.dtype == bool:
        for one, other in (inputs, inputs[::-1]):
            if one.constant and one.value.all():
                return other
    return x if tuple(inputs) == layer.inputs else net.repeat(layer, *inputs)[0]
