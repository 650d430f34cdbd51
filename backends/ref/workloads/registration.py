"""The table of workloads, and the decorators that add a numpy function to it.

Both decorate a function that takes a layer and its input arrays, and returns an array or a tuple
of them. Inputs may be read-only or not contiguous. Overflow and NaN are results here, so numpy's
warnings about them are off.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from backend_core import Layer
from backend_core.layers import Descriptor, Rounding
from backend_core.plugin import FixedPoint, WorkloadTable

from ..numerics import Array, from_real, to_real

F = TypeVar("F", bound=Callable[..., Any])
LayerCheck = Callable[[Layer[Any]], str | None]

table = WorkloadTable()


def on_stored(*types: type[Descriptor], check: LayerCheck | None = None) -> Callable[[F], F]:
    """Register a numpy function for these layer types that sees arrays just as they are stored.

    Nothing is dequantized for it. `check` returns a reason to refuse a layer, or None.
    """

    def register(function: F) -> F:
        @table.function(*types, check=check, quantized=True)
        def run(layer: Layer[Any], *arrays: Array) -> Any:
            with np.errstate(all="ignore"):
                return function(layer, *arrays)

        return function

    return register


def on_real(*types: type[Descriptor]) -> Callable[[F], F]:
    """Register a numpy function for these layer types that computes on dequantized values.

    Quantized and half-precision inputs reach it as float32, and its results are converted to the
    outputs' types. Layers that must compute in fixed point are refused.
    """

    def register(function: F) -> F:
        @on_stored(*types, check=_refuse_fixed_point)
        def run(layer: Layer[Any], *arrays: Array) -> tuple[Array, ...]:
            return through_real(function, layer, *arrays)

        return function

    return register


def through_real(
    function: Callable[..., Any], layer: Layer[Any], *arrays: Array
) -> tuple[Array, ...]:
    """Call `function(layer, *arrays)` on dequantized inputs, and convert to the outputs' types."""
    reals = [to_real(x, tensor.info) for x, tensor in zip(arrays, layer.inputs, strict=True)]
    returned = function(layer, *reals)
    results = returned if isinstance(returned, tuple) else (returned,)
    rounding: Rounding = getattr(layer.descriptor, "rounding", "half_even")
    return tuple(
        from_real(x, tensor.info, rounding)
        for x, tensor in zip(results, layer.outputs, strict=True)
    )


def _refuse_fixed_point(layer: Layer[Any]) -> str | None:
    return "it computes in fixed point" if FixedPoint.of(layer) else None
