"""Decides whether a computed result is close enough to the expected one.

`layer_tolerance`, `model_tolerance` and `output_tolerance` return the standard tolerances, or you
can make a `Tolerance` of your own. `check_agreement` compares two arrays under one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import layers
from ..errors import OptionError
from ..graph.constant import Array
from ..graph.graph import live_layers
from ..graph.layer import AnyLayer
from ..graph.tensor import FLOATS, Quantization, Tensor, TensorInfo, bfloat16

ModelArithmetic = Literal["float32", "half", "bfloat16", "quantized"]
"""The kinds of arithmetic that a model can run in, from the most precise to the least."""

_LONG_SUM = 10_000
_ONE_LAYER = {np.dtype(np.float16): 2e-3, bfloat16: 2e-2}
_ROUNDED_DATA = 2e-2
"""The relative tolerance of a matrix product whose float input may be rounded to 8 bits."""
# For a whole model: its relative L2 error, and that of any one element.
_MODEL = {"half": (0.02, 0.05), "bfloat16": (0.05, 0.12), "quantized": (0.1, 0.25)}
_WEIGHTED = (layers.Convolution, layers.TransposeConvolution, layers.MatMul)


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How far a result may be from the expected one. By default, they must be identical.

    An element may be off by the larger of `relative` and `absolute`. `l2` bounds the error of the
    whole array, alone or as well as those; `cosine` replaces all three. NaN and infinity must
    always be in the same places.
    """

    relative: float = 0.0
    """The error allowed per element, as a fraction of the largest finite expected magnitude."""
    absolute: float = 0.0
    """The error allowed per element, in stored units: quantization steps if it is quantized."""
    cosine: float | None = None
    """The minimum cosine similarity of the dequantized values. It ignores their overall scale."""
    top_class: bool = False
    """Whether each sample's argmax must also match the expected one. A tie counts as a match."""
    l2: float | None = None
    """The largest relative L2 error: the norm of the difference over that of the expected result.

    It applies in addition to any bound on elements. When it is set, quantized values are measured
    from their zero point.
    """

    def __post_init__(self) -> None:
        if not (self.relative >= 0 and self.absolute >= 0 and (self.l2 or 0) >= 0):
            raise OptionError(f"a tolerance cannot be negative: {self!r}")
        if self.cosine is not None and (
            self.relative or self.absolute or self.l2 is not None or not self.cosine <= 1
        ):
            raise OptionError(f"give a cosine of at most 1, or else bounds on errors: {self!r}")


IDENTICAL = Tolerance()


@dataclass(frozen=True)
class Agreement:
    """The result of comparing two arrays, with the measured error. It is true if they agree."""

    agrees: bool
    error: float
    """The measured error. Infinite if shapes, types or the places of NaN and infinity differ."""
    allowed: float
    measure: Literal["relative", "absolute", "relative L2", "cosine distance"]
    """The metric of `error` and `allowed`. A cosine distance is 1 minus the similarity."""
    detail: str = ""
    """Where and how the arrays differ. Empty if they agree."""

    def __bool__(self) -> bool:
        return self.agrees

    def __str__(self) -> str:
        text = f"{self.measure} error {self.error:.3g}, allowed {self.allowed:.3g}"
        return f"{text}: {self.detail}" if self.detail else text


def layer_tolerance(layer: AnyLayer, output: int = 0) -> Tolerance:
    """Return the tolerance for output number `output` of one layer.

    It holds when the backend under test and the reference ran the layer on identical inputs.
    """
    info = layer.outputs[output].info
    if _only_moves(layer) or not (info.is_float or info.quantization):
        return IDENTICAL
    if info.quantization:
        return IDENTICAL if _is_integer_arithmetic(layer) else Tolerance(absolute=1)
    if rounds_data(layer):
        return Tolerance(relative=_ROUNDED_DATA)
    long_sum = _terms(layer) > _LONG_SUM
    return Tolerance(relative=_ONE_LAYER.get(info.dtype, 1e-4 if long_sum else 2e-5))


def model_tolerance(
    output: TensorInfo,
    arithmetic: ModelArithmetic = "float32",
    spread: float | None = None,
) -> Tolerance:
    """Return the tolerance for an output of a whole model.

    `arithmetic` is the least precise that is used on the way to that output, where "half" is
    float16 or TF32. The output's own type counts too. `spread` is the largest difference, in stored
    units, between the plain and the optimized kernels of the format's own runtime on the same
    input, if known.
    """
    if not (output.is_float or output.quantization):
        return IDENTICAL
    if output.quantization and spread is not None:
        return Tolerance(absolute=spread + 1)
    if output.quantization or arithmetic == "quantized":
        scores = sum(size > 1 for size in output.shape[1:] or output.shape) == 1
        l2, relative = _MODEL["quantized"]
        return Tolerance(l2=l2, relative=relative, top_class=scores)
    if arithmetic != "float32" or output.dtype in _ONE_LAYER:
        l2, relative = _MODEL[
            "bfloat16" if arithmetic == "bfloat16" or output.dtype == bfloat16 else "half"
        ]
        return Tolerance(l2=l2, relative=relative)
    return Tolerance(relative=1e-4, absolute=4 * (spread or 0))


def output_tolerance(graph: Sequence[AnyLayer], tensor: Tensor) -> Tolerance:
    """Return the strictest tolerance that is valid for `tensor`, as computed by `graph`.

    That is `IDENTICAL` if every layer is exact, the layer's tolerance if one is inexact, and
    otherwise the tolerance for a whole model. Exact layers, such as reshapes and integer
    convolutions, are not counted if they precede the inexact layer or only move its result.
    """
    inexact: list[tuple[AnyLayer, Tolerance]] = []
    tainted: set[Tensor] = set()
    for layer in live_layers(graph, [tensor]):
        rules = [layer_tolerance(layer, index) for index in range(len(layer.outputs))]
        own = next((rule for rule in rules if rule != IDENTICAL), IDENTICAL)
        inherits = not tainted.isdisjoint(layer.inputs)
        if own != IDENTICAL or inherits:
            tainted.update(layer.outputs)
            if not (isinstance(layer.descriptor, layers.Movement) and inherits):
                inexact.append((layer, own))
    if not inexact:
        return IDENTICAL
    if len(inexact) == 1:
        ((layer, own),) = inexact
        return (
            layer_tolerance(layer, layer.outputs.index(tensor)) if tensor in layer.outputs else own
        )
    return model_tolerance(tensor.info, arithmetic_of(layer for layer, _ in inexact))


def arithmetic_of(graph: Iterable[AnyLayer]) -> ModelArithmetic:
    """Return the least precise arithmetic that these layers use, judged by their output types.

    A layer that may round its float input to 8 bits also counts as "quantized".
    """
    listed = list(graph)
    made = [tensor for layer in listed for tensor in layer.outputs]
    if any(tensor.quantization for tensor in made) or any(map(rounds_data, listed)):
        return "quantized"
    types = {tensor.dtype for tensor in made}
    return "bfloat16" if bfloat16 in types else "half" if np.dtype("f2") in types else "float32"


def check_agreement(
    actual: ArrayLike,
    expected: ArrayLike,
    tolerance: Tolerance = IDENTICAL,
    quantization: Quantization | None = None,
) -> Agreement:
    """Compare `actual` with `expected` under a tolerance, and return the verdict and the error.

    Shapes and types must be the same, except that `expected` may have a wider floating-point type.
    For a cosine or an L2 error of quantized results, give their `quantization`.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    floats = {actual.dtype, expected.dtype} <= FLOATS
    comparable = actual.dtype == expected.dtype or (floats and actual.itemsize < expected.itemsize)
    if actual.shape != expected.shape or not comparable:
        detail = f"got {_describe(actual)}, expected {_describe(expected)}"
        return Agreement(False, math.inf, 0, "absolute", detail)
    if floats:
        with np.errstate(invalid="ignore"):  # Memory that was never written may signal.
            got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(got) & np.isfinite(wanted)
        misplaced = ~(finite | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))
        if misplaced.any():
            detail = _worst(got, wanted, misplaced, misplaced)
            return Agreement(False, math.inf, 0, "absolute", detail)
        actual, expected = np.where(finite, got, 0), np.where(finite, wanted, 0)
    if tolerance.l2 is not None:
        verdict = _by_l2(actual, expected, tolerance, quantization)
    elif tolerance.cosine is None:
        verdict = _by_element(actual, expected, tolerance)
    else:
        verdict = _by_cosine(_real(actual, quantization), _real(expected, quantization), tolerance)
    if verdict and tolerance.top_class and not _same_top_class(actual, expected):
        return Agreement(
            False, verdict.error, verdict.allowed, verdict.measure, "another top class"
        )
    return verdict


def _by_element(actual: Array, expected: Array, tolerance: Tolerance) -> Agreement:
    if expected.dtype.kind == "f":
        errors = np.abs(actual - expected)
    else:
        # Unsigned arithmetic wraps to the exact distance, which float64 would lose in 64 bits.
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        errors = np.subtract(high.astype(np.uint64), low.astype(np.uint64))
    error = float(errors.max(initial=0))
    largest = float(np.abs(expected.astype(np.float64)).max(initial=0))
    bound = max(tolerance.absolute, tolerance.relative * largest)
    detail = "" if error <= bound else _worst(actual, expected, errors, errors > bound)
    if bound > tolerance.absolute or (tolerance.relative and not tolerance.absolute and not error):
        return Agreement(not detail, error / (largest or 1), tolerance.relative, "relative", detail)
    return Agreement(not detail, error, bound, "absolute", detail)


def _by_l2(
    actual: Array, expected: Array, tolerance: Tolerance, quantization: Quantization | None
) -> Agreement:
    """Check the relative L2 error and any bound on elements, and return the worse verdict."""
    assert tolerance.l2 is not None
    got, wanted = _real(actual, quantization), _real(expected, quantization)
    difference, norm = float(np.linalg.norm(got - wanted)), float(np.linalg.norm(wanted))
    error = difference / norm if norm else difference and math.inf
    detail = ""
    if error > tolerance.l2:
        errors = np.abs(got - wanted).reshape(expected.shape)
        detail = _worst(actual, expected, errors, errors > 0)
    verdict = Agreement(not detail, error, tolerance.l2, "relative L2", detail)
    if not (tolerance.relative or tolerance.absolute):
        return verdict
    if quantization:
        steps = np.abs(expected - quantization.arrays(expected.ndim)[1]).max(initial=0)
        tolerance = Tolerance(
            absolute=max(tolerance.absolute, tolerance.relative * float(steps), 1)
        )
    by_element = _by_element(actual, expected, tolerance)
    return verdict if by_element else max(verdict, by_element, key=severity)


def severity(verdict: Agreement) -> tuple[bool, float]:
    """Return a sort key that orders results from best to worst: (failed, error / allowed)."""
    excess = verdict.error / verdict.allowed if verdict.allowed else verdict.error and math.inf
    return not verdict, excess


def _by_cosine(actual: Array, expected: Array, tolerance: Tolerance) -> Agreement:
    assert tolerance.cosine is not None
    norms = float(np.linalg.norm(actual) * np.linalg.norm(expected))
    if np.array_equal(actual, expected):
        distance = 0.0
    else:
        distance = max(1 - float(actual @ expected) / norms, 0) if norms else 1.0
    allowed = 1 - tolerance.cosine
    detail = "" if distance <= allowed else f"the cosine similarity is {1 - distance:.6f}"
    return Agreement(not detail, distance, allowed, "cosine distance", detail)


def _same_top_class(actual: Array, expected: Array) -> bool:
    if not expected.size:
        return True
    rows = len(expected) if expected.ndim > 1 else 1
    got, wanted = actual.reshape(rows, -1), expected.reshape(rows, -1)
    shared = (got == got.max(1, keepdims=True)) & (wanted == wanted.max(1, keepdims=True))
    return bool(shared.any(axis=1).all())


def _real(x: Array, quantization: Quantization | None) -> Array:
    scales, zero_points = quantization.arrays(x.ndim) if quantization else (1, 0)
    return np.ravel((x.astype(np.float64) - zero_points) * scales)


def _worst(actual: Array, expected: Array, errors: Array, wrong: Array) -> str:
    place = np.unravel_index(np.argmax(errors), np.shape(errors))
    return (
        f"{np.count_nonzero(wrong)} of {actual.size} elements differ; "
        f"at {list(map(int, place))} got {actual[place]}, expected {expected[place]}"
    )


def _describe(x: Array) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _only_moves(layer: AnyLayer) -> bool:
    """Whether the layer only copies, selects or casts elements, so its result must be exact."""
    match layer.descriptor:
        case layers.Movement() | layers.Select() | layers.Cast() | layers.CacheUpdate():
            return True
        case layers.ScatterNd(reduction="none") | layers.ScatterElements(reduction="none"):
            return True
        case layers.Concat() | layers.Resize(mode="nearest"):
            kinds = {(t.dtype, t.quantization) for t in layer.inputs + layer.outputs}
            return len(kinds) == 1
    return False


def rounds_data(layer: AnyLayer) -> bool:
    """Whether the layer lets a backend round its float input to 8 bits."""
    descriptor = layer.descriptor
    return isinstance(descriptor, layers.BlockQuantizedMatMul) and descriptor.int8_activations


def _is_integer_arithmetic(layer: AnyLayer) -> bool:
    own_decomposition = type(layer.descriptor).decompose_quantized
    return isinstance(layer.descriptor, _WEIGHTED) or (
        own_decomposition is not layers.Descriptor.decompose_quantized
    )


def _terms(layer: AnyLayer) -> int:
    """Return how many terms a layer such as a convolution sums for one output element.

    Long sums are allowed more rounding error. It is 1 for types with no long sum.
    """
    shapes = [tensor.shape for tensor in layer.inputs]
    match layer.descriptor:
        case layers.Convolution():
            return math.prod(shapes[1][1:])
        case layers.TransposeConvolution(groups=groups):
            return shapes[1][0] // groups * math.prod(shapes[1][2:])
        case layers.MatMul(transpose_a=transposed):
            return shapes[0][-2 if transposed else -1]
        case layers.Pooling(function="average" | "l2", window=window):
            return math.prod(window)
        case layers.Reduce(function="sum" | "mean" | "product", axes=axes):
            return math.prod(shapes[0][axis] for axis in axes)
        case layers.Softmax() | layers.L2Normalization() | layers.CumulativeSum() as along:
            return shapes[0][along.axis]
        case layers.LayerNormalization(axis=axis):
            return math.prod(shapes[0][axis:])
        case layers.GroupNormalization(groups=groups):
            return math.prod(shapes[0][1:]) // groups
        case layers.BlockQuantizedMatMul():
            return shapes[0][-1]
        case layers.Attention() | layers.GroupedQueryAttention():
            return max(shapes[1][-2:])
    return 1
