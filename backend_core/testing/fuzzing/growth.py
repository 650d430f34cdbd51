"""The fuzzer's network builder, which evaluates each layer as it is added."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, Unpack, get_args

import numpy as np

from ... import layers
from ...errors import ModelError
from ...graph.builder.assembly import Folder, LayerOptions
from ...graph.builder.network import Network
from ...graph.constant import Array, Constant
from ...graph.layer import AnyLayer
from ...graph.layers.recurrent import Recurrent
from ...graph.tensor import Quantization, Tensor, TensorInfo
from ..cases.builder import CaseBuilder, Sampler, info_of
from .perturbation import Drift, Unfit

T = TypeVar("T")
Below = Callable[[int], int]
"""The source of random choices: given `n`, it returns an integer in `range(n)`.

Lower numbers must make simpler networks, so that shrinking works.
"""

MAX_ELEMENTS = 30_000
_MAGNITUDES = (0.02, 200)
"""The range in which a float result's largest magnitude must lie.

Results that are all tiny are mostly rounding error, and large ones overflow float16.
"""


class Growth(CaseBuilder):
    """Builds a random network for the fuzzer, computing each tensor's value as layers are added.

    `below(n)` supplies each random choice, as an integer in `range(n)`. Adding a layer raises Unfit
    if the layer is too large, or correct backends could disagree on it.
    """

    def __init__(self, below: Below, fold: Folder):
        super().__init__("float32", np.random.default_rng(below(2**32)))
        self.below = below
        self.values: dict[Tensor, Array] = {}
        self.drift = Drift(self._evaluate, self.random)
        self._compute = fold

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def order(self, count: int) -> list[int]:
        """Return a random permutation of `range(count)`."""
        rest = list(range(count))
        return [rest.pop(self.below(len(rest))) for _ in range(count)]

    def attempt(self, step: Callable[[], object]) -> bool:
        """Call `step` and return whether it succeeded. On ModelError or Unfit, undo its layers."""
        count, checkpoints = len(self.layers), len(self.drift.checkpoints)
        values, inexact, names = dict(self.values), dict(self.drift.inexact), self._names.copy()
        try:
            step()
        except (ModelError, Unfit):
            del self.layers[count:], self.drift.checkpoints[checkpoints:]
            self.values, self.drift.inexact, self._names = values, inexact, names
            return False
        return True

    def drawn(self, info: TensorInfo, sampler: Sampler, constant: bool = False) -> Tensor:
        if info.size > 4 * MAX_ELEMENTS:
            raise Unfit
        tensor = super().drawn(info, sampler, constant)
        if not constant:
            self.values[tensor] = (
                np.array(sampler(self.random)).astype(info.dtype).reshape(info.shape)
            )
        return tensor

    def weights(
        self,
        x: Tensor,
        shape: Sequence[int],
        depth: int,
        axis: int | None = None,
        type: str | None = None,
        constant: bool = True,
    ) -> Tensor:
        """Add random weights for `x`.

        If `x` was just dequantized, the weights are usually dequantized integers too, as in a
        quantized model file. So are half of those for which `type` is given.
        """
        last = self.layers[-1] if self.layers else None
        dequantized = last and last.output is x and isinstance(last.descriptor, layers.Dequantize)
        if (dequantized and not self.one_in(4)) or (type and self.one_in(2)):
            return self.dequantize(
                super().weights(x, shape, depth, axis, "qint8", constant), x.dtype
            )
        return super().weights(x, shape, depth, axis, type, constant)

    def within(self, low: float, high: float) -> LayerOptions:
        """Return no quantization, whatever the range: the fuzzer derives it from actual values."""
        return {"quantization": None}

    def layer(
        self, descriptor: layers.Descriptor, *inputs: Tensor, **options: Unpack[LayerOptions]
    ) -> tuple[Tensor, ...]:
        """Add and evaluate a layer, and return its outputs. Raise Unfit if it would be a bad test.

        One time in four, an unquantized composite layer's decomposition is added instead, for the
        optimizer to fuse again. Quantized arithmetic gets a random rounding mode.
        """
        draft = Network()
        draft.layer(descriptor, *inputs, **options)
        (layer,) = draft.layers
        if any(y.info.size > MAX_ELEMENTS or y.rank > 8 for y in layer.outputs):
            raise Unfit
        if _has_decomposition(layer) and self.one_in(4):
            return tuple(layer.descriptor.decompose(self, inputs) or ())
        arrays = [self.value(x) for x in inputs]
        if layer.output.quantization and isinstance(descriptor, layers.Arithmetic):
            options["rounding"] = self.pick(get_args(layers.Rounding))
            if not isinstance(descriptor, layers.Quantize) and not options.get("quantization"):
                options["quantization"] = self._scale_for(layer, arrays)
        outputs = super().layer(descriptor, *inputs, **options)
        results = self._evaluate(self.layers[-1], arrays)
        for tensor, result in zip(outputs, results, strict=True):
            if tensor.info.is_float and not isinstance(descriptor, layers.Movement):
                _require_moderate(result)
        self.drift.follow(self.layers[-1], arrays, results)
        self.values.update(zip(outputs, results, strict=True))
        return outputs

    def value(self, x: Tensor) -> Array:
        return x.value if x.constant else self.values[x]

    def covering(self, x: Tensor, type: str) -> Quantization:
        """Return quantization parameters of `type` whose range roughly covers the values of `x`."""
        return self._covering(_real(self.value(x), x.info), type, least=_MAGNITUDES[0])

    def _scale_for(self, layer: AnyLayer, arrays: Sequence[Array]) -> Quantization | None:
        selects = isinstance(layer.descriptor, layers.Concat | layers.Pooling | layers.Resize)
        clamps = getattr(layer.descriptor, "function", None) in ("relu", "clip")
        if (selects or clamps) and not self.one_in(4):
            return None
        wide = Tensor("wide", TensorInfo(layer.output.shape, np.int32, Quantization(2**-10)))
        (stored,) = self._evaluate(replace(layer, outputs=(wide,)), arrays)
        reals = _real(stored, wide.info)
        _require_moderate(reals)
        # Steps much finer than the inputs' would show float32's own rounding.
        least = float(np.abs(_real(arrays[0], layer.inputs[0].info)).max(initial=1)) / 20
        return self._covering(reals, f"q{layer.output.dtype}", least)

    def _covering(self, reals: Array, type: str, least: float) -> Quantization:
        share = self.pick((1.0, 0.9, 1.3))
        span = share * float(reals.min(initial=0)), share * float(reals.max(initial=least))
        quantization = info_of((), type, span).quantization
        assert quantization
        return quantization

    def _evaluate(self, layer: AnyLayer, arrays: Sequence[Array]) -> Sequence[Array]:
        pairs = zip(layer.inputs, arrays, strict=True)
        inputs = tuple(Tensor(x.name, x.info, Constant.of(array)) for x, array in pairs)
        results = self._compute(replace(layer, inputs=inputs))
        assert results, f"ref cannot compute {layer}"
        return [
            np.array(constant.value, layer.outputs[i].dtype) for i, constant in enumerate(results)
        ]


def _has_decomposition(layer: AnyLayer) -> bool:
    if isinstance(layer.descriptor, Recurrent) or any(x.quantization for x in layer.inputs):
        return False
    return layer.descriptor.decompose(Network(), layer.inputs) is not None


def _real(x: Array, info: TensorInfo) -> Array:
    scales, zero_points = info.quantization.arrays(info.rank) if info.quantization else (1, 0)
    return np.asarray((x.astype(np.float64) - zero_points) * scales)


def _require_moderate(x: Array) -> None:
    least, most = _MAGNITUDES
    if x.size and not least <= np.abs(x.astype(np.float64)).max() <= most:
        raise Unfit
