"""Helpers for sliding windows over numpy arrays: layout, padding, and strided views."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from backend_core.layers import Layout

from ..numerics import Array


def to_channels_first(x: Array, layout: Layout) -> Array:
    return x if layout == "channels_first" else np.moveaxis(x, -1, 1)


def from_channels_first(x: Array, layout: Layout) -> Array:
    return x if layout == "channels_first" else np.moveaxis(x, 1, -1)


def padded(x: Array, padding: Sequence[tuple[int, int]], value: Any = 0) -> Array:
    """Pad the last axes of `x` with `value`, by one (before, after) pair for each of them.

    Unlike `numpy.pad`, it keeps the order of the axes in memory.
    """
    if not any(map(any, padding)):
        return x
    amounts = [(0, 0)] * (x.ndim - len(padding)) + list(padding)
    axes = list(zip(x.shape, amounts, strict=True))
    result = np.full_like(x, value, shape=[size + sum(amount) for size, amount in axes])
    result[tuple(slice(before, before + size) for size, (before, _) in axes)] = x
    return result


def last_axes(index: Iterable[slice | int]) -> tuple[Any, ...]:
    """Turn an index for an array's last axes into one for the whole array."""
    return (..., *index)


def reach(
    tap: Sequence[int], counts: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[Any, ...]:
    """Return a numpy index that picks, from every sliding window, the element at position `tap`.

    The windows slide over the array's last axes, and `counts` has the number of windows along each.
    """
    axes = zip(tap, counts, strides, dilations, strict=True)
    return last_axes(slice(k * gap, k * gap + count * step, step) for k, count, step, gap in axes)


def slide(
    x: Array, combine: np.ufunc, axis: int, window: int, stride: int = 1, dilation: int = 1
) -> Array:
    """Reduce each sliding window along `axis` with `combine`, such as `np.add`, with no padding."""
    span = (window - 1) * dilation + 1
    views = np.lib.stride_tricks.sliding_window_view(x, span, axis)
    taps = views[(slice(None),) * axis + (slice(None, None, stride),)][..., ::dilation]
    if window > taps.shape[axis]:
        return np.asarray(combine.reduce(taps, axis=-1))
    # Numpy is slow to reduce many short rows.
    result = taps[..., 0].copy(order="K")
    for tap in range(1, window):
        combine(result, taps[..., tap], out=result)
    return result
