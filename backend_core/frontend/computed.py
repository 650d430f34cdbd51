"""Tensors that depend on the input shapes, and that the host computes before each run.

Examples are the result of a Shape, a range of positions and a table of indices. With static shapes
they would be constants. To the optimizer and to backends each is one more input.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..graph.constant import Array, Constant
from ..graph.instantiation import has_symbolic_size
from ..graph.tensor import Tensor, TensorInfo


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComputedTensor(Tensor):
    """A tensor whose value the host computes in each run, as `function(*arguments)`.

    Symbolic sizes in the arguments take their values in that run.
    """

    function: Callable[..., ArrayLike]
    arguments: tuple[Hashable, ...]
    is_random: bool = False
    """Whether the value is drawn at random, and so differs even between runs of equal sizes."""

    def compute(self) -> Array:
        """Compute the value. The tensor's symbolic sizes must already be replaced by a run's."""
        return _generate(self.info, self.function, *self.arguments)


def generated(
    name: str, info: TensorInfo, function: Callable[..., ArrayLike], *arguments: Hashable
) -> Tensor:
    """A tensor that holds `function(*arguments)`.

    It is a ComputedTensor if any size is symbolic, and otherwise a constant, which plans share.
    """
    if has_symbolic_size((info, arguments)):
        return ComputedTensor(name, info, function=function, arguments=arguments)
    if function is _listed:
        return Tensor(name, info, Constant.of(_generate(info, function, *arguments)))
    return Tensor(name, info, Constant.derive(_generate, info, function, *arguments))


def of_sizes(name: str, info: TensorInfo, sizes: Sequence[int]) -> Tensor:
    """Return a tensor whose elements, in row-major order, are these integers and symbolic sizes.

    An example is the result of a Shape. It is a constant if none of them is symbolic.
    """
    return generated(name, info, _listed, *sizes)


def sizes_in(tensor: Tensor) -> Sequence[int] | None:
    """Return the integers and symbolic sizes in a tensor that `of_sizes` made, or else None.

    It returns None for every constant, which is what `of_sizes` makes if no size is symbolic.
    """
    listed = isinstance(tensor, ComputedTensor) and tensor.function is _listed
    return tensor.arguments if listed else None  # type: ignore[attr-defined]


def _listed(*sizes: int) -> Sequence[int]:
    return sizes


def _generate(info: TensorInfo, function: Callable[..., ArrayLike], *arguments: Hashable) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(function(*arguments)).astype(info.dtype, copy=False).reshape(info.shape)
