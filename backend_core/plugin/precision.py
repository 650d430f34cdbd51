"""Lets a backend declare that it computes a layer less precisely than the layer defines."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from ..errors import OptionError, suggest

FloatFormat = Literal["float32", "tf32", "float16", "bfloat16"]
"""The floating-point formats that a backend can declare, from the most precise to the least."""


@dataclass(frozen=True, kw_only=True)
class Precision:
    """How precisely a backend computes a layer, as the hook `layer_precision` returns it.

    It holds the float format, the error in quantization steps, the error of any approximation, and
    whether denormals become zero. `conform`, `fuzz` and `compare` derive their tolerances from it,
    and print it.
    """

    floats: FloatFormat = "float32"
    """The format that real operands and results may be rounded to, whatever the tensors' types.
    Sums are still accumulated in float32."""
    steps: int = 0
    """How many quantization steps a result may be off, as when the backend rounds differently."""
    error: float = 0.0
    """The error of an approximate function or algorithm, such as a lookup table or Winograd's, as
    a share of the result's largest magnitude."""
    flushes_denormals: bool = False
    """Whether operands and results below the smallest normal number may become zero."""

    def __post_init__(self) -> None:
        if self.floats not in (formats := get_args(FloatFormat)):
            raise OptionError(f"unknown format {self.floats!r}. {suggest(self.floats, formats)}")
        if type(self.steps) is not int or self.steps < 0:
            raise OptionError(f"steps must be a whole number from 0 up, not {self.steps!r}")
        if not isinstance(self.error, int | float) or not 0 <= self.error < 1:
            raise OptionError(f"error must be a share from 0 up to 1, not {self.error!r}")

    @classmethod
    def parse(cls, text: str) -> Precision:
        """Parse text such as "float16, steps=1, error=1e-3, flushes_denormals". Inverts `str`."""
        given: dict[str, Any] = {}
        for word in text.split(","):
            name, equals, value = (part.strip() for part in word.partition("="))
            if name in get_args(FloatFormat) and not equals:
                name, parsed = "floats", name
            elif name == "flushes_denormals" and not equals:
                parsed = True  # type: ignore[assignment]
            elif name in ("steps", "error") and equals:
                parsed = _number(value)
            else:
                known = [*get_args(FloatFormat), "steps=N", "error=X", "flushes_denormals"]
                raise OptionError(f"a precision is made of {', '.join(known)}; not {word!r}")
            if name in given:
                raise OptionError(f"the precision {text!r} gives {name} twice")
            given[name] = parsed
        return cls(**given)

    def __str__(self) -> str:
        words = {
            "floats": self.floats,
            "steps": f"steps={self.steps}",
            "error": f"error={self.error:g}",
            "flushes_denormals": "flushes_denormals",
        }
        changed = (words[f.name] for f in fields(self) if getattr(self, f.name) != f.default)
        return ", ".join(changed) or "float32"


def _number(text: str) -> Any:
    """Parse a number, as an int if whole. Other text is returned for `Precision` to reject."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if math.isfinite(number) and number.is_integer() else number


def coarsest(precisions: Iterable[Precision]) -> Precision:
    """Combine `precisions` into one that allows every error that any of them allows."""
    listed = [Precision(), *precisions]
    return Precision(
        floats=max((p.floats for p in listed), key=get_args(FloatFormat).index),
        steps=max(p.steps for p in listed),
        error=max(p.error for p in listed),
        flushes_denormals=any(p.flushes_denormals for p in listed),
    )
