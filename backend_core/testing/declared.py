"""Collects the precision that backends declare, and adapts test inputs and tolerances to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import OptionError
from ..graph.constant import Array
from ..graph.dtypes import limits_of
from ..graph.layer import AnyLayer
from ..graph.tensor import FLOATS, DType, TensorInfo, bfloat16
from ..plugin.precision import Precision
from ..plugin.precision import coarsest as coarsest
from ..runtime.selection import OptimizedNetwork
from .agreement import IDENTICAL, Tolerance

Precisions = Mapping[AnyLayer, Precision]
"""The declared precision of each layer. Layers with the default precision are left out."""

EXACT = Precision()
_FLOAT32_MODEL = 1e-4
"""The largest `Precision.error` that a model can have and still be judged as plain float32."""


@dataclass(frozen=True)
class NumberFormat:
    dtype: DType
    """The numpy type that has the same exponent range as this format."""
    fraction_bits: int
    bound: float
    """The error allowed in a layer computed in this format, as a fraction of its largest result.

    It is four or five times the error of one rounding.
    """

    @property
    def roundoff(self) -> float:
        return 2.0 ** -(self.fraction_bits + 1)

    @property
    def largest(self) -> float:
        return float(limits_of(self.dtype).max)


FORMATS = {
    "tf32": NumberFormat(np.dtype(np.float32), 10, 2e-3),
    "float16": NumberFormat(np.dtype(np.float16), 10, 2e-3),
    "bfloat16": NumberFormat(bfloat16, 7, 2e-2),
}


def as_precision(given: Precision | str | None) -> Precision | None:
    """Validate and parse the `precision` argument of `conform`, `fuzz` and `compare`."""
    if not isinstance(given, Precision | str | None):
        raise OptionError(f'precision takes a Precision or text such as "float16", not {given!r}')
    return Precision.parse(given) if isinstance(given, str) else given


def declared(optimized: OptimizedNetwork, imposed: Mapping[str, Precision | None]) -> Precisions:
    """Return the precision that each layer's backend declares, where it is not the default.

    `imposed` maps a backend's id to a precision that overrides what that backend declares.
    """
    answers = (
        (layer, imposed.get(partition.backend.id) or partition.backend.precision(layer))
        for partition in optimized.partitions
        for layer in partition.subgraph
    )
    return {layer: precision for layer, precision in answers if precision != EXACT}


def summarized(precisions: Iterable[tuple[str, Precision]]) -> dict[str, list[str]]:
    """Group (layer type, precision) pairs by precision, as in {"float16": ["MatMul", "Pad"]}."""
    types: dict[str, set[str]] = {}
    for kind, precision in precisions:
        types.setdefault(str(precision), set()).add(kind)
    return {text: sorted(kinds) for text, kinds in sorted(types.items())}


def in_words(summary: Mapping[str, Iterable[str]]) -> list[str]:
    """Format {precision's text: layer types} as report lines, one for each precision."""
    return [f"declared precision: {text} in {', '.join(kinds)}" for text, kinds in summary.items()]


def is_coarse(precision: Precision) -> bool:
    """Whether a precision is too low for a model to meet the usual tolerances of its types.

    It is if its floats are not float32, if it declares an error in quantization steps, or if its
    relative error exceeds 1e-4.
    """
    return precision.floats != "float32" or precision.steps > 0 or precision.error > _FLOAT32_MODEL


def rounded(x: Array, precision: Precision) -> Array:
    """Round floats to the format of `precision`, keeping their dtype. They may overflow."""
    if x.dtype not in FLOATS:
        return x
    form = FORMATS.get(precision.floats)
    with np.errstate(all="ignore"):
        y = x
        if precision.floats == "tf32":
            fraction, exponent = np.frexp(x.astype(np.float64))
            y = np.ldexp(np.rint(fraction * 2**11), exponent - 11)
        elif form:
            y = x.astype(np.float32).astype(form.dtype)
        y = np.asarray(y, np.float64)
        if precision.flushes_denormals:
            y = np.where(np.abs(y) < _floor(x.dtype, precision), 0, y)
        return y.astype(x.dtype)


def representable(x: Array, precision: Precision, *, clamp: bool) -> Array:
    """Round floats to the format of `precision`, without overflowing to infinity.

    With `clamp`, a value too large for it becomes the format's largest power of two, with the same
    sign. Otherwise it is left as it is.
    """
    y = rounded(x, precision)
    if y is x or not (form := FORMATS.get(precision.floats)):
        return y
    largest = min(form.largest, float(limits_of(x.dtype).max))
    wide = x.astype(np.float64)
    overflowed = np.isfinite(wide) & ~np.isfinite(y.astype(np.float64))
    inside = np.copysign(2.0 ** np.floor(np.log2(largest)), wide)
    return np.where(overflowed, inside.astype(x.dtype) if clamp else x, y)


def loosened(rule: Tolerance, info: TensorInfo, precision: Precision) -> Tolerance:
    """Return one layer's tolerance `rule`, loosened to allow for a declared `precision`."""
    if precision == EXACT or rule.cosine is not None:
        return rule
    form = FORMATS.get(precision.floats)
    is_own_type = precision.floats == info.dtype.name
    share = max(form.bound if form and not is_own_type else 0, precision.error, rule.relative)
    if info.quantization:
        steps = max(rule.absolute, precision.steps)
        # A sum of integers has no use for floats, nor a function to approximate.
        return replace(rule, absolute=steps, relative=0.0 if rule == IDENTICAL else share)
    if not info.is_float:
        return rule
    return replace(rule, relative=share, absolute=max(rule.absolute, _floor(info.dtype, precision)))


def _floor(dtype: DType, precision: Precision) -> float:
    """Return the magnitude below which `precision` need not tell a value from zero."""
    form = FORMATS.get(precision.floats)
    if precision.flushes_denormals:
        types = [dtype, form.dtype] if form else [dtype]
        return max(float(limits_of(kind).smallest_normal) for kind in types)
    if not form:
        return 0.0
    return 8 * form.roundoff * float(limits_of(form.dtype).smallest_normal)
