"""Shortens chains of reshapes and transposes, by modelling them as nested strided loops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.adapting import reshaped
from ...graph.layer import AnyLayer
from ...graph.layers.movement import Reshape, Transpose
from ...graph.tensor import Shape
from ...sizes import same
from .rewriter import Draft, Rewrite, Upstream, rewrites


class _StridedLoop(NamedTuple):
    """One `for` loop over a flat tensor: `size` iterations, each `stride` elements further on.

    A nest of these describes the order in which reshapes and transposes read their input.
    """

    size: int
    stride: int


_ViewedTranspose = tuple[Shape, Sequence[int]]
"""A reshape followed by a transpose, as (the reshape's shape, the transpose's permutation)."""


@rewrites(Reshape, Transpose)
def simplify_reshape_transpose_chains(
    layer: AnyLayer, upstream: Upstream, net: Draft
) -> Rewrite | None:
    """Replace reshapes and transposes in a row by at most a reshape, a transpose and a reshape.

    Needs no other pass.
    """
    x, earlier = upstream.chain(layer.inputs[0], (Reshape, Transpose))
    chain, shape = [layer, *earlier], layer.output.shape
    transposes = sum(isinstance(link.descriptor, Transpose) for link in chain)
    if not transposes or (x.quantization and x.quantization.axis is not None):
        return None
    if (loops := _loops(chain[::-1])) is None:
        return None
    if len(loops) < 2:
        return Rewrite(chain, [reshaped(net, x, shape)])

    def length(form: _ViewedTranspose) -> int:
        view, order = form
        return 1 + (not same(view, x.shape)) + (not same([view[axis] for axis in order], shape))

    best = min(_forms(loops, x.shape, shape), key=length)
    if (1, length(best)) >= (transposes, len(chain)):
        return None
    return Rewrite(chain, [reshaped(net, net.transpose(reshaped(net, x, best[0]), best[1]), shape)])


def _loops(chain: Sequence[AnyLayer]) -> list[_StridedLoop] | None:
    """Model a chain of reshapes and transposes as nested strided loops over its input.

    Returns the fewest such loops, outermost first, or None if no loop nest gives the output.
    """
    loops = _joined([_StridedLoop(chain[0].output.info.size, 1)])
    for layer in chain:
        if isinstance(layer.descriptor, Transpose):
            if (axes := _by_axis(loops, layer.inputs[0].shape)) is None:
                return None
            loops = _joined([loop for axis in layer.descriptor.permutation for loop in axes[axis]])
    return loops


def _joined(loops: Sequence[_StridedLoop]) -> list[_StridedLoop]:
    result: list[_StridedLoop] = []
    for size, stride in loops:
        if result and result[-1].stride == size * stride:
            size *= result.pop().size
        if size > 1:
            result.append(_StridedLoop(size, stride))
    return result


def _by_axis(loops: Sequence[_StridedLoop], shape: Shape) -> list[list[_StridedLoop]] | None:
    """Divide nested loops among the axes of `shape`, and return each axis's list of loops.

    The sizes in a list multiply to that axis's size. A loop that spans several axes is split.
    Returns None if the sizes do not divide evenly.
    """
    pending, axes = list(reversed(loops)), []
    for rest in shape:
        inside = []
        while rest > 1:
            size, stride = pending.pop()
            if size % rest and rest % size:
                return None
            if size > rest:
                pending.append(_StridedLoop(size // rest, stride))
                size, stride = rest, stride * (size // rest)
            inside.append(_StridedLoop(size, stride))
            rest //= size
        axes.append(inside)
    return axes


def _forms(loops: Sequence[_StridedLoop], source: Shape, result: Shape) -> list[_ViewedTranspose]:
    """List the (shape, permutation) pairs that can replace a chain of reshapes and transposes.

    Each means: reshape to that shape, transpose, and reshape to `result`. `source` is the chain's
    input shape, and `loops` the order in which it reads that input. Pairs that make a reshape
    needless come first.
    """
    forms = [_form(loops)]
    axes = _by_axis(loops, result)
    if axes and all(len(inside) < 2 for inside in axes):
        forms.append(
            _form([inside[0] if inside else _StridedLoop(1, math.prod(source)) for inside in axes])
        )
    strides = [math.prod(source[axis + 1 :]) for axis in range(len(source))]
    order = [
        axis
        for loop in loops
        for axis, size in enumerate(source)
        if size > 1 and loop.stride <= strides[axis] < loop.size * loop.stride
    ]
    if _joined([_StridedLoop(source[axis], strides[axis]) for axis in order]) == list(loops):
        units = [axis for axis, size in enumerate(source) if size == 1]
        places = [axis for axis, size in enumerate(result) if size == 1]
        for place, axis in zip(places if len(places) == len(units) else units, units, strict=True):
            order.insert(place, axis)
        forms.append((source, order))
    return forms[::-1]


def _form(loops: Sequence[_StridedLoop]) -> _ViewedTranspose:
    stored = sorted(range(len(loops)), key=lambda axis: -loops[axis].stride)
    return tuple(loops[a].size for a in stored), [stored.index(a) for a in range(len(loops))]
