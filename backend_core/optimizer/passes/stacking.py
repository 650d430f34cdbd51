"""Stacks constant matrices without holding their data twice."""

from collections.abc import Sequence

import numpy as np

from ...graph.constant import SMALL_BYTES, Array, Constant, move_array, sources_of
from ...graph.tensor import Tensor
from ...memory.handles import as_bytes, constant_bytes


def stacked(matrices: Sequence[Tensor]) -> Tensor:
    """Concatenate constant matrices along their first axis, without storing the data twice.

    A model with symbolic sizes keeps its file's weights for later plans. So the arrays are first
    moved end to end into one block of memory, of which the result is then a view.
    """
    arrays = [source for x in matrices if (source := _own_array(x))]
    if len(set(arrays)) == len(matrices) and _span([array.value for array in arrays]) is None:
        block, start = constant_bytes(sum(array.value.nbytes for array in arrays)), 0
        for array in arrays:
            move_array(array, block[start : (start := start + array.value.nbytes)])
    first = matrices[0]
    info = first.info.with_shape((sum(x.shape[0] for x in matrices), *first.shape[1:]))
    return Tensor(first.name, info, Constant.derive(_stack, *(x.constant for x in matrices)))


def _own_array(x: Tensor) -> Constant | None:
    """Return the underlying constant if `x` is a view of all of its bytes, or else None.

    Small constants give None, since they are shared with other models.
    """
    assert x.constant
    sources = sources_of(x.constant)
    if len(sources) != 1 or x.info.nbytes <= SMALL_BYTES:
        return None
    (first,) = sources
    is_view = first.value.nbytes == x.info.nbytes and np.may_share_memory(first.value, x.value)
    return first if is_view else None


def _span(arrays: Sequence[Array]) -> Array | None:
    """Return one byte view over all `arrays` if they are adjacent in memory, or else None."""
    block = arrays[0].base
    if not (isinstance(block, np.ndarray) and block.flags.c_contiguous):
        return None
    end = arrays[0].ctypes.data
    for array in arrays:
        if array.base is not block or array.ctypes.data != end or not array.flags.c_contiguous:
            return None
        end += array.nbytes
    return as_bytes(block)[arrays[0].ctypes.data - block.ctypes.data : end - block.ctypes.data]


def _stack(*matrices: Array) -> Array:
    if (span := _span(matrices)) is None:
        return np.concatenate(matrices)
    return span.view(matrices[0].dtype).reshape(-1, *matrices[0].shape[1:])
