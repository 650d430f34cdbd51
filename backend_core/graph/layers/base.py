"""What all layer types have in common, and the checks that they share."""

from __future__ import annotations

import functools
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from ...errors import ModelError, suggest
from ...sizes import Size, same
from ..tensor import Shape, Tensor, TensorInfo

if TYPE_CHECKING:
    from ..builder.network import Network

Layout = Literal["channels_first", "channels_last"]
"""Where an image's channel axis is: [batch, channels, *spatial] or [batch, *spatial, channels]."""

Padding = tuple[tuple[int, int], ...]
"""The number of elements to add (before, after) each axis."""

Rounding = Literal["half_even", "single", "double"]
"""How a quantized result is rounded.

An integer sum is scaled by `input scale * weight scale / output scale`:

- "half_even" (ONNX) multiplies in float32 and rounds a half to even;
- "single" (TFLite's fully connected) multiplies by a 31-bit fixed-point number and shifts once,
  rounding a half up;
- "double" (TFLite's convolution) rounds the high half of that product, and then the shift.

Sums of 16-bit data need 64 bits. For those, "single" and "double" both round the multiplier to 15
bits and shift once, as TFLite's convolution does.

Under "double", the layers that `FixedPoint` describes compute in integers too.

A layer that computes on real values divides by the output scale in float32, and rounds a half to
even for "half_even" and away from zero for the other two.
"""


@dataclass(frozen=True)
class Descriptor:
    """The attributes of a layer. Its class is the layer's type.

    Subclass it as a frozen dataclass with hashable fields, and write `infer`.
    """

    operands: ClassVar[tuple[int, int | None]] = (1, 1)
    """The minimum and maximum number of inputs. A maximum of None means no limit."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | range | np.ndarray | np.generic):
                object.__setattr__(self, name, _plain(value))

    def resolve(self, inputs: Sequence[TensorInfo]) -> Self:
        """Return the descriptor as backends see it: defaults filled in, and no negative axis.

        By default, it makes a field named `axis` or `axes` non-negative, by the first input's rank.
        """
        attributes = vars(self)
        if "axis" in attributes:
            return self.changed(axis=checked_axis(attributes["axis"], inputs[0].rank))
        if "axes" in attributes:
            return self.changed(axes=checked_axes(attributes["axes"], inputs[0].rank))
        return self

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        """Return each output's shape and type, or raise ModelError if the inputs do not fit."""
        raise NotImplementedError(f"{type(self).__name__} has no rule for its outputs")

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """Add simpler layers to `net` that compute this layer's outputs, and return those.

        Returns None if the layer has no decomposition. Only a `Movement` type gets quantized inputs
        here. For other types, the optimizer dequantizes the inputs and quantizes the results.
        """
        return None

    def decompose_quantized(
        self, net: Network, inputs: Sequence[Tensor], outputs: Sequence[TensorInfo]
    ) -> Sequence[Tensor] | None:
        """Decompose a layer with quantized inputs into simpler layers, without dequantizing.

        It adds them to `net`, and returns tensors that match `outputs`. Override it to keep a
        type's integer arithmetic. If it returns None, as by default, the optimizer tries computing
        the layer in floats where that gives the same result.
        """
        return None

    def changed(self, **attributes: Any) -> Self:
        """Return a copy of this descriptor with the given attributes replaced."""
        kept = all(same(getattr(self, name), value) for name, value in attributes.items())
        return self if kept else replace(self, **attributes)

    def check_choices(self) -> None:
        """Raise ModelError if a field's value does not fit its type annotation.

        Only Literal, int, float and tuple annotations are checked.
        """
        for name, hint in _annotations(typing.cast(Any, type(self))).items():
            value = getattr(self, name)
            if typing.get_origin(hint) is Literal:
                if value not in (choices := typing.get_args(hint)):
                    raise ModelError(f"unknown {name} {value!r}. {suggest(value, choices)}")
            elif not _fits(value, hint):
                raise ModelError(f"{name} takes {_in_words(hint)}, not {value!r}")


@dataclass(frozen=True)
class Arithmetic(Descriptor):
    """The base of layer types that accept quantized inputs and can requantize their output.

    Unless its type says otherwise, such a layer acts as if it dequantized its inputs to float32,
    computed, and quantized the result by `rounding`.
    """

    rounding: Rounding = field(default="half_even", kw_only=True)


@dataclass(frozen=True)
class Movement(Descriptor):
    """The base of layer types that only copy or rearrange elements, of any data type.

    The output has the quantization of the input.
    """


@dataclass(frozen=True, eq=False)
class Precompiled(Descriptor):
    """The descriptor of a layer that a backend has substituted for a subgraph.

    `payload` is whatever the backend made of that subgraph. Only that backend looks at it.
    """

    payload: Any

    def __post_init__(self) -> None:
        pass

    __eq__ = object.__eq__
    __hash__ = object.__hash__


def require(condition: object, message: str) -> None:
    """Raise ModelError unless `condition` holds."""
    if not condition:
        raise ModelError(message)


def checked_axis(axis: int, rank: int) -> int:
    """Return the axis as a non-negative index, or raise ModelError if it is out of range."""
    axis = int(axis) if isinstance(axis, Size) else axis
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Return the axes non-negative and sorted. Raise ModelError for a bad or repeated one."""
    result = sorted(checked_axis(axis, rank) for axis in axes)
    require(len(set(result)) == len(result), f"axes {list(axes)} name an axis twice")
    return tuple(result)


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that `shapes` broadcast to by numpy's rule, or raise ModelError."""
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size is result[axis] or size == 1:
                continue
            if result[axis] == 1:
                result[axis] = size
            elif size != result[axis]:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise ModelError(f"shapes {listed} do not broadcast")
    return tuple(result)


def require_real(*infos: TensorInfo) -> None:
    """Raise ModelError unless each tensor is floating point, or quantized with one scale."""
    for info in infos:
        if not info.is_float and (not info.quantization or info.quantization.axis is not None):
            raise ModelError(f"expected floats, or integers with one scale, not {info}")


def require_float(*infos: TensorInfo) -> None:
    """Raise ModelError unless all tensors have the same floating-point type."""
    require(infos[0].is_float, f"expected floats, not {infos[0].dtype}")
    require_alike(*infos)


def require_alike(*infos: TensorInfo) -> None:
    """Raise ModelError unless the tensors can be operands of one layer.

    Either all are unquantized and of one type, or each is quantized with a single scale.
    """
    if all(info.quantization for info in infos):
        require_real(*infos)
    elif any(info.quantization or info.dtype != infos[0].dtype for info in infos):
        raise ModelError("expected operands of one type, not " + " and ".join(map(str, infos)))


def require_indices(info: TensorInfo) -> None:
    if info.dtype not in (np.int32, np.int64) or info.quantization:
        raise ModelError(f"indices must be int32 or int64, not {info}")


def channel_axis(layout: Layout, rank: int) -> int:
    return 1 if layout == "channels_first" else rank - 1


def split_shape(shape: Shape, layout: Layout) -> tuple[int, int, Shape]:
    """Split an image's shape in `layout` into its batch size, channel count and spatial sizes."""
    require(len(shape) >= 3, f"expected a batch, channels and a spatial axis, not {list(shape)}")
    if layout == "channels_first":
        return shape[0], shape[1], shape[2:]
    return shape[0], shape[-1], shape[1:-1]


def join_shape(batch: int, channels: int, spatial: Sequence[int], layout: Layout) -> Shape:
    """Return an image's shape in `layout` from its batch size, channels and spatial sizes."""
    if layout == "channels_first":
        return (batch, channels, *spatial)
    return (batch, *spatial, channels)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_plain, value)) if type(value) in (list, tuple, range) else value


def _fits(value: Any, hint: Any) -> bool:
    """Whether `value` fits an int, float or tuple annotation. Any other annotation passes."""
    if typing.get_origin(hint) is not tuple:
        return isinstance(value, int | Size | hint) if hint in (int, float) else True
    if not isinstance(value, tuple):
        return False
    items = typing.get_args(hint)
    items = items[:1] * len(value) if items[-1:] == (...,) else items
    return len(value) == len(items) and all(map(_fits, value, items))


def _in_words(hint: Any) -> str:
    if typing.get_origin(hint) is not tuple:
        return "integers" if hint is int else "numbers"
    first, *rest = typing.get_args(hint)
    return _in_words(first) if rest == [...] else f"groups of {len(rest) + 1} {_in_words(first)}"


@functools.cache
def _annotations(kind: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(kind)
    except NameError:  # A plugin's annotations may name things that exist only for type checkers.
        return {}
    return {attribute.name: hints[attribute.name] for attribute in fields(kind)}
