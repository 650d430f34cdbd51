"""Fuses spelled-out GELU, SiLU and hard swish, which all have the form `x * gate(x)`."""

import math
from typing import NamedTuple

from ...graph.layer import AnyLayer
from ...graph.layers.elementwise import ActivationFunction, Binary
from ...graph.tensor import Tensor
from .algebra import affine, close, function_of, polynomial, product
from .rewriter import Draft, Rewrite, Upstream, rewrites


class _GatedActivation(NamedTuple):
    """A table entry with the numbers by which an activation is recognised from its formula.

    The formula is `x * (slope * f(polynomial(x)) + offset)`. `f`, such as sigmoid or erf, is the
    entry's key in `_GATES`. The polynomial's coefficients are listed lowest power first.
    """

    activation: ActivationFunction
    slope: float
    offset: float
    polynomial: tuple[float, ...]


_TANH_SCALE = math.sqrt(2 / math.pi)
_GATES = {
    "sigmoid": _GatedActivation("silu", 1, 0, (0, 1)),
    "hard_sigmoid": _GatedActivation("hard_swish", 1, 0, (0.5, 1 / 6)),
    "erf": _GatedActivation("gelu", 0.5, 0.5, (0, math.sqrt(0.5))),
    "tanh": _GatedActivation("gelu_tanh", 0.5, 0.5, (0, _TANH_SCALE, 0, 0.044715 * _TANH_SCALE)),
}


@rewrites(Binary)
def fuse_activations(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace the formulas of GELU (both forms), SiLU and hard swish by one layer each.

    Needs `eliminate_common_subexpressions` before it, so that each use of `x` is one tensor.
    """
    terms = product(layer, upstream)
    if not terms or len(terms.factors) != 2 or terms.divisors:
        return None
    for x, gate in (terms.factors, terms.factors[::-1]):
        matched = list(terms.layers)
        if x.info == layer.output.info and (
            function := _gated(x, gate, terms.coefficient, upstream, matched)
        ):
            return Rewrite(matched, [net.activation(x, function)])
    return None


def _gated(
    x: Tensor, gate: Tensor, coefficient: float, upstream: Upstream, matched: list[AnyLayer]
) -> ActivationFunction | None:
    outer = affine(gate, upstream)
    core = upstream.sole_producer(outer.source)
    function = function_of(core)
    if not core or function not in (*_GATES, "clip"):
        return None
    matched += [*outer.layers, core]
    if (inner := polynomial(core.inputs[0], x, upstream, matched)) is None:
        return None
    slope, descriptor = coefficient * outer.slope, core.descriptor
    if function == "clip":
        if descriptor.alpha or not 0 < descriptor.beta < math.inf:
            return None
        function, slope = "hard_sigmoid", slope * descriptor.beta
        inner = [term / descriptor.beta for term in inner]
    elif function == "hard_sigmoid":
        inner = [term * descriptor.alpha for term in inner]
        inner[0] += descriptor.beta
    known = _GATES[str(function)]
    found = (slope, coefficient * outer.offset, *inner)
    fits = close(found, (known.slope, known.offset, *known.polynomial), x)
    return known.activation if fits else None
