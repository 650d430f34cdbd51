"""Widens a tolerance by how much the layers' permitted errors grow through a network.

An error of one quantization step in a convolution may be ten after the next, and a rounded weight
may cancel against a bias. No fixed bound fits all networks. So where the fixed one fails, the
layers run again on `ref` with rounded operands and perturbed results, and the tolerance widens by
how far the outputs then move.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import ModelError
from ..graph.builder.assembly import Folder
from ..graph.constant import Array, Constant
from ..graph.graph import live_layers
from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor
from .agreement import IDENTICAL, Agreement, Tolerance, check_agreement, layer_tolerance
from .declared import EXACT, FORMATS, Precisions, coarsest, is_coarse, loosened, rounded

_DIRECTIONS = (0, None, None, 1, -1)
"""The kind of error to inject in each of the runs that emulate an imprecise backend.

0 is rounding alone, and None is random errors. With 1 or -1, every quantized result moves up or
down by the steps that its layer is allowed.
"""
_MARGIN = 2.0
_LARGEST_L2 = 0.5
"""The cap on a widened L2 tolerance. Beyond it a model is useless even on a correct backend."""


@dataclass
class _InheritedError:
    """The largest error that earlier layers caused in a tensor, over all emulated trials."""

    element: float = 0.0
    l2: float = 0.0


class _CannotEmulate(Exception):
    pass


class Allowance:
    """Checks a graph's outputs, allowing for errors that grow in low-precision or quantized layers.

    If the standard tolerance fails, it emulates the graph on `ref` with rounding and injected
    errors, to measure how far a correct backend may drift on these inputs.
    """

    def __init__(
        self,
        graph: Sequence[AnyLayer],
        inputs: Mapping[Tensor, Array],
        outputs: Sequence[Tensor],
        precisions: Precisions,
        fold: Folder,
    ):
        self._layers, self._outputs = live_layers(graph, outputs), outputs
        self._inputs, self._precisions, self._fold = inputs, precisions, fold

    def fixed_rule(self, tensor: Tensor, base: Tolerance) -> Tolerance:
        """Return the tolerance `base`, loosened for the lowest precision upstream of `tensor`.

        It needs no emulated run, and so does not depend on the input values.
        """
        if not self._precisions:
            return base
        before = live_layers(self._layers, [tensor])
        return loosened(base, tensor.info, coarsest(self._precisions.get(x, EXACT) for x in before))

    def judge(
        self, tensor: Tensor, actual: Array, expected: Array, base: Tolerance
    ) -> tuple[Agreement, Tolerance]:
        """Compare `actual` with `expected`, and return the verdict and the tolerance used.

        `base` is the tolerance for full precision. It is first loosened for the declared
        precisions. If that fails, it is widened by the error that earlier layers cause in an
        emulated run.
        """
        rule = self.fixed_rule(tensor, base)
        verdict = check_agreement(actual, expected, rule, tensor.quantization)
        if verdict or not (moved := self._deviations.get(tensor)) or not moved.element:
            return verdict, rule
        rule = _widened(rule, tensor, expected, moved)
        return check_agreement(actual, expected, rule, tensor.quantization), rule

    def overflows(self, tensor: Tensor) -> Array | None:
        """Return a mask of the tensor's elements that become infinite or NaN only in low precision.

        Returns None if the tensor is not a float, no layer declares a format below float32, or
        emulation fails.
        """
        if not tensor.info.is_float or not any(
            p.floats in FORMATS for p in self._precisions.values()
        ):
            return None
        try:
            exact, emulated = self._exact[tensor], self._rounded[tensor]
        except _CannotEmulate:
            return None
        with np.errstate(invalid="ignore"):
            exact, emulated = exact.astype(np.float64), emulated.astype(np.float64)
        return np.asarray(~np.isfinite(emulated) & (emulated != exact) & ~np.isnan(exact))

    @functools.cached_property
    def _exact(self) -> Mapping[Tensor, Array]:
        values = dict(self._inputs)
        for layer in self._layers:
            results = self._evaluate(layer, [_value(x, values) for x in layer.inputs])
            values.update(zip(layer.outputs, results, strict=True))
        return {tensor: _value(tensor, values) for tensor in self._outputs}

    @functools.cached_property
    def _rounded(self) -> Mapping[Tensor, Array]:
        return self._trial(0, np.random.default_rng(0))[1]

    @functools.cached_property
    def _deviations(self) -> Mapping[Tensor, _InheritedError]:
        if not any(map(self._errs, self._layers)):
            return {}
        found, random = {y: _InheritedError() for y in self._outputs}, np.random.default_rng(0)
        try:
            for direction in _DIRECTIONS:
                inherited = self._trial(direction, random)[0]
                for tensor, deviation in found.items():
                    _note(deviation, inherited[tensor], self._exact[tensor], tensor)
        except _CannotEmulate:
            return {}
        return found

    def _errs(self, layer: AnyLayer) -> bool:
        """Whether the layer is permitted a larger error than float32 arithmetic has.

        It is if its backend declares a low precision, or if it rounds its result to a quantized or
        16-bit float type.
        """
        narrow = any(y.quantization or y.dtype.name in FORMATS for y in layer.outputs)
        declares = is_coarse(self._precisions.get(layer, EXACT))
        return declares or (narrow and layer_tolerance(layer) != IDENTICAL)

    def _trial(
        self, direction: int | None, random: np.random.Generator
    ) -> tuple[Mapping[Tensor, Array], Mapping[Tensor, Array]]:
        """Emulate one run with rounding and injected errors, and return the outputs twice.

        The first mapping leaves out the error of each output's own layer, and the second includes
        it. `direction` is 0 for rounding alone, None for random errors, or 1 or -1 to move every
        quantized result up or down.
        """
        values, before = dict(self._inputs), {}
        for layer in self._layers:
            precision = self._precisions.get(layer, EXACT)
            operands = [_value(x, values) for x in layer.inputs]
            if precision != EXACT:
                operands = [rounded(x, precision) for x in operands]
            for index, y in enumerate(self._evaluate(layer, operands)):
                if layer.outputs[index] in self._outputs:
                    before[layer.outputs[index]] = y
                if direction != 0 and self._errs(layer):
                    y = self._perturbed(layer, index, y, direction, random)
                values[layer.outputs[index]] = y if precision == EXACT else rounded(y, precision)
        after = {tensor: _value(tensor, values) for tensor in self._outputs}
        return after | before, after

    def _perturbed(
        self,
        layer: AnyLayer,
        index: int,
        y: Array,
        direction: int | None,
        random: np.random.Generator,
    ) -> Array:
        info, precision = layer.outputs[index].info, self._precisions.get(layer, EXACT)
        own = layer_tolerance(layer, index)
        if info.quantization:
            steps, bounds = int(max(own.absolute, precision.steps)), np.iinfo(y.dtype)
            signs = random.integers(-1, 2, y.shape) if direction is None else direction
            return np.asarray(
                np.clip(y.astype(np.int64) + steps * signs, bounds.min, bounds.max), y.dtype
            )
        if not info.is_float or own == IDENTICAL:
            return y
        forms = [FORMATS.get(name) for name in (precision.floats, y.dtype.name)]
        roundoff = max((form.roundoff for form in forms if form), default=0)
        with np.errstate(all="ignore"):
            wide = y.astype(np.float64)
            size = np.where(np.isfinite(wide), np.abs(wide), 0)
            reach = 2 * roundoff * size + precision.error * size.max(initial=0)
            return np.asarray(wide + reach * random.uniform(-1, 1, y.shape)).astype(y.dtype)

    def _evaluate(self, layer: AnyLayer, operands: Sequence[Array]) -> list[Array]:
        pairs = zip(layer.inputs, operands, strict=True)
        inputs = tuple(Tensor(x.name, x.info, Constant.of(a, copy=False)) for x, a in pairs)
        try:
            if (results := self._fold(replace(layer, inputs=inputs))) is None:
                raise _CannotEmulate
            return [constant.value for constant in results]
        except ModelError:  # A perturbed index may be out of range.
            raise _CannotEmulate from None


def _value(tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
    return tensor.value if tensor.constant else np.asarray(values[tensor])


def _centred(x: Array, tensor: Tensor) -> Array:
    zero_points = tensor.quantization.arrays(x.ndim)[1] if tensor.quantization else 0
    with np.errstate(invalid="ignore"):
        return np.asarray(x.astype(np.float64) - zero_points)


def _note(deviation: _InheritedError, moved: Array, exact: Array, tensor: Tensor) -> None:
    moved, exact = _centred(moved, tensor), _centred(exact, tensor)
    finite = np.isfinite(moved) & np.isfinite(exact)
    errors, norm = moved[finite] - exact[finite], float(np.linalg.norm(exact[finite]))
    deviation.element = max(deviation.element, float(np.abs(errors).max(initial=0)))
    deviation.l2 = max(deviation.l2, float(np.linalg.norm(errors)) / norm if norm else 0)


def _widened(rule: Tolerance, tensor: Tensor, expected: Array, moved: _InheritedError) -> Tolerance:
    """Return `rule` widened to cover the inherited error `moved` plus the layer's own error."""
    own = rule.absolute
    if tensor.info.is_float and rule.l2 is None:
        size = np.abs(_centred(expected, tensor))
        own = max(own, rule.relative / 4 * float(size[np.isfinite(size)].max(initial=0)))
    l2 = rule.l2 and max(rule.l2, min(_MARGIN * moved.l2, _LARGEST_L2))
    return replace(rule, absolute=own + _MARGIN * moved.element, l2=l2, top_class=False)
