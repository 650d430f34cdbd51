"""Conformance cases that catch an incomplete cache key, with nearly identical layers (siblings).

Siblings have the same shapes and weights, and differ in one setting. If a backend's key for packed
weights or compiled kernels leaves that setting out, the second sibling gets what was made for the
first. `conform` runs each sibling as a model of its own, and a "chain" case holds them all in one
model.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ... import layers
from ...graph.tensor import Quantization, Shape, Tensor, TensorInfo
from .builder import CaseBuilder
from .case import Case, CaseRecipe, each

Changes = Mapping[str, Any]

_IMAGE = (2, 4, 6, 6)
_SCALES: Changes = {"input_scale": 0.03, "input_zero": 20, "output_scale": 0.07, "output_zero": -9}
_PRODUCTS: Changes = {**_SCALES, "weight_scale": 0.003, "rounding": "double"}
_SHIFTED = ((2, 0), (0, 2))


@dataclass(frozen=True)
class SiblingCase(Case):
    """A conformance case with variants, called siblings, that each differ from it in one setting.

    `changes` maps each such setting to its other value. The siblings have the same shapes and
    weights, so they catch a backend whose cache key leaves that setting out.
    """

    changes: Changes = field(repr=False, compare=False)

    def siblings(self) -> Iterator[tuple[str, Case]]:
        """Yield (setting's name, this case with only that changed) for each of `changes`."""
        for name, value in self.changes.items():
            recipe = functools.partial(self.recipe, **{name: value})
            yield name.replace("_", " "), replace(self, recipe=recipe)


def cases() -> Iterator[Case]:
    # The layer, its recipe, what changes in every type, and what changes in the quantized one.
    families: list[tuple[type[layers.Descriptor], CaseRecipe, Changes, Changes | None]] = [
        (layers.Convolution, _convolution, {"padding": _SHIFTED}, _PRODUCTS),
        (layers.MatMul, _matmul, {"transpose_b": False}, _PRODUCTS),
        (layers.Binary, _binary, {"function": "multiply"}, _SCALES),
        (layers.Activation, _activation, {"alpha": 0.6}, _SCALES),
        (layers.Pooling, _pooling, {"count_padding": True}, _SCALES),
        (layers.Softmax, _softmax, {"axis": 2, "beta": 0.5}, None),
        (layers.Transpose, _transpose, {"permutation": (1, 0, 3, 2)}, None),
    ]
    for layer, recipe, common, scales in families:
        by_type = {"float32": common} | ({"qint8": {**common, **scales}} if scales else {})
        for kind, changes in by_type.items():
            yield SiblingCase(layer.__name__, "siblings", kind, False, recipe, changes)
            variant = f"sibling_{layer.__name__.lower()}"
            yield from each("chain", variant, kind, _side_by_side, recipe, changes)


def _side_by_side(net: CaseBuilder, recipe: CaseRecipe, changes: Changes) -> list[Any]:
    outputs = []
    for change in [{}, *({name: value} for name, value in changes.items())]:
        net.random = np.random.default_rng(0)
        outputs.append(recipe(net, **change))
    return outputs


def _input(net: CaseBuilder, shape: Shape, attributes: dict[str, Any]) -> Tensor:
    """Add and return a random input. In a quantized case, this also edits `attributes`.

    It pops the input's and the output's scale and zero point from there, and stores the output's
    under "quantization", for the caller to pass to the layer.
    """
    if not net.quantized:
        return net.data(shape)
    own, attributes["quantization"] = (
        Quantization(attributes.pop(f"{end}_scale", scale), attributes.pop(f"{end}_zero", 5))
        for end, scale in (("input", 0.02), ("output", 0.04))
    )
    return net.drawn(TensorInfo(shape, np.int8, own), lambda r: r.integers(-128, 128, shape))


def _operands(net: CaseBuilder, data: Shape, shape: Shape, attributes: dict[str, Any]) -> Any:
    x, count = _input(net, data, attributes), shape[0]
    if not net.quantized:
        return x, net.data(shape, (-0.3, 0.3), constant=True), net.data((count,), constant=True)
    scale = Quantization(attributes.pop("weight_scale", 0.002))
    weights = net.constant(net.random.integers(-127, 128, shape), np.int8, scale)
    return x, weights, net.constant(net.random.integers(-9000, 9000, count), np.int32)


def _convolution(net: CaseBuilder, padding: Any = 1, **attributes: Any) -> Tensor:
    operands = _operands(net, _IMAGE, (5, 4, 3, 3), attributes)
    return net.convolution(*operands, padding=padding, **attributes)


def _matmul(net: CaseBuilder, transpose_b: bool = True, **attributes: Any) -> Tensor:
    operands = _operands(net, (9, 24), (24, 24), attributes)
    return net.matmul(*operands, transpose_b=transpose_b, **attributes)


def _binary(net: CaseBuilder, function: Any = "add", **attributes: Any) -> Tensor:
    x = _input(net, _IMAGE, attributes)
    return net.binary(x, net.data(_IMAGE[2:], constant=True), function, **attributes)


def _activation(net: CaseBuilder, alpha: float = 0.2, **attributes: Any) -> Tensor:
    x = _input(net, _IMAGE, attributes)
    return net.activation(x, "leaky_relu", alpha, **attributes)


def _pooling(net: CaseBuilder, **attributes: Any) -> Tensor:
    x = _input(net, _IMAGE, attributes)
    return net.pooling(x, "average", 3, strides=1, padding=1, **attributes)


def _softmax(net: CaseBuilder, **attributes: Any) -> Tensor:
    return net.softmax(net.data(_IMAGE), **attributes)


def _transpose(net: CaseBuilder, permutation: Shape = (1, 0, 2, 3)) -> Tensor:
    return net.transpose(net.data(_IMAGE), permutation)
