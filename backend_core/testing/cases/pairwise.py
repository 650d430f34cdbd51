"""Conformance cases that cover every pair of a layer's attribute values (all-pairs testing).

Backends choose kernels by combinations, such as a depthwise 3x3 window with a batch of one, and
each kernel can forget something else, such as the stride along one axis. Each table below lists a
layer's factors, and each factor's values under the labels that make up a case's name.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

from ... import layers
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder
from .case import Case, CaseRecipe, each
from .linear import LAST, convolve, multiply, transpose_convolve

Factors = Mapping[str, Mapping[str, Any]]

_CANDIDATES = 20
"""How many random combinations of settings the greedy all-pairs search tries for each it keeps."""
_SIDES = (11, 14)

_IMAGE: Factors = {
    "layout": {"": "channels_first", "last": LAST},
    "batch": {"": 1, "batch": 3},
    "channels": {"c3": 3, "c16": 16, "c34": 34},
    "strides": {"": 1, "s2": 2, "s1x2": (1, 2), "s2x1": (2, 1)},
    "dilations": {"": 1, "d1x2": (1, 2), "d2x1": (2, 1)},
    "padding": {"": 0, "p1": 1, "uneven": ((0, 1), (1, 0))},
}
_WEIGHTS: Factors = {
    "bias": {"": True, "unbiased": False},
    "per_channel": {"": True, "per_tensor": False},
}
_CONVOLUTION: Factors = {
    "window": {"1x1": (1, 1), "3x3": (3, 3), "5x5": (5, 5), "1x4": (1, 4)},
    **_IMAGE,
    **_WEIGHTS,
    "multiplier": {"": 1, "doubled": 2},
}
_TRANSPOSE_CONVOLUTION: Factors = {
    "window": {"2x2": (2, 2), "3x3": (3, 3), "4x3": (4, 3)},
    **_IMAGE,
    **_WEIGHTS,
    "grouped": {"": False, "grouped": True},
}
_POOLING: Factors = {
    "window": {"2x2": 2, "3x3": 3, "2x5": (2, 5)},
    **_IMAGE,
    "ceil_mode": {"": False, "ceiling": True},
}
_MATMUL: Factors = {
    "rows": {"m1": 1, "m4": 4, "m35": 35},
    "depth": {"k3": 3, "k64": 64, "k131": 131},
    "columns": {"n1": 1, "n32": 32, "n67": 67},
    "batches": {"": ((), ()), "batch_a": ((3,), ()), "batch": ((3,), (3,)), "batch_b": ((), (3,))},
    "transpose_a": {"": False, "ta": True},
    "transpose_b": {"": False, "tb": True},
    "constant": {"": True, "run_time": False},
    **_WEIGHTS,
}
_BINARY: Factors = {
    "function": {name: name for name in ("add", "subtract", "multiply", "maximum")},
    "other": {
        "same": (2, 5, 5, 19),
        "scalar": (),
        "channel": (5, 1, 1),
        "row": (19,),
        "sample": (2, 5, 1, 1),
        "plane": (2, 1, 5, 19),
    },
    "swapped": {"": False, "first": True},
    "constant": {"": False, "constant": True},
}
_REDUCE: Factors = {
    "function": {name: name for name in ("sum", "mean", "max")},
    "axes": {"0": (0,), "1": (1,), "3": (3,), "12": (1, 2), "23": (2, 3)},
    "keep_dims": {"": False, "kept": True},
}


def cases() -> Iterator[Case]:
    both = "float32 qint8"
    for kind, types in (("dense", f"{both} quint8"), ("depthwise", both)):
        yield from _family(layers.Convolution, types, _CONVOLUTION, _convolution, kind)
    yield from _family(layers.TransposeConvolution, both, _TRANSPOSE_CONVOLUTION, _transposed)
    for function in ("max", "average"):
        yield from _family(layers.Pooling, both, _POOLING, _pooling, function)
    yield from _family(layers.MatMul, both, _MATMUL, _matmul)
    yield from _family(layers.Binary, both, _BINARY, _binary)
    yield from _family(layers.Reduce, both, _REDUCE, _reduce)


def covering_rows(factors: Factors, seed: str) -> Iterator[dict[str, str]]:
    """Yield combinations of settings until every pair of values of two settings has appeared.

    `factors` maps each setting to its values by label, and a combination maps each to one label.
    The search is greedy: it keeps the best of a few random combinations that hold a missing pair.
    """
    draw = random.Random(seed).random  # Python keeps this one method the same in every release.
    levels = {name: [(name, label) for label in values] for name, values in factors.items()}
    missing = {
        pair
        for two in itertools.combinations(levels.values(), 2)
        for pair in itertools.product(*two)
    }
    while missing:
        needed = dict(min(missing))
        drawn = (
            dict(choices[int(draw() * len(choices))] for choices in levels.values()) | needed
            for _ in range(_CANDIDATES)
        )
        row = max(drawn, key=lambda row: len(missing & {*itertools.combinations(row.items(), 2)}))
        missing -= {*itertools.combinations(row.items(), 2)}
        yield row


def _family(
    layer: type[layers.Descriptor], types: str, factors: Factors, recipe: CaseRecipe, *kind: str
) -> Iterator[Case]:
    """Yield cases of `layer` that cover every pair of the attribute values in `factors`.

    Each data type in `types` gets different combinations, so together they cover many triples too.
    """
    for dtype in types.split():
        for row in covering_rows(factors, " ".join([*kind, dtype])):
            variant = "_".join(filter(None, ["pairs", *kind, *row.values()]))
            values = {name: factors[name][label] for name, label in row.items()}
            yield from each(layer, variant, dtype, recipe, *kind, **values)


def _convolution(
    net: CaseBuilder, kind: str, batch: int, channels: int, multiplier: int, **attributes: Any
) -> Tensor:
    x = net.image((batch, channels, *_SIDES), attributes["layout"])
    groups = channels if kind == "depthwise" else 1
    return convolve(net, x, channels * multiplier, groups=groups, **attributes)


def _transposed(
    net: CaseBuilder, batch: int, channels: int, grouped: bool, **attributes: Any
) -> Tensor:
    x, groups = net.image((batch, 2 * channels, 4, 5), attributes["layout"]), 1 + grouped
    return transpose_convolve(net, x, channels * groups, groups=groups, **attributes)


def _pooling(
    net: CaseBuilder, function: Any, batch: int, channels: int, **attributes: Any
) -> Tensor:
    x = net.image((batch, channels, *_SIDES), attributes["layout"], (-3, 1))
    return net.pooling(x, function, **attributes)


def _matmul(
    net: CaseBuilder,
    rows: int,
    depth: int,
    columns: int,
    batches: tuple[Shape, Shape],
    **attributes: Any,
) -> Tensor:
    a = (depth, rows) if attributes["transpose_a"] else (rows, depth)
    b = (columns, depth) if attributes["transpose_b"] else (depth, columns)
    return multiply(net, net.data(batches[0] + a), batches[1] + b, **attributes)


def _binary(net: CaseBuilder, function: Any, other: Shape, swapped: bool, constant: bool) -> Tensor:
    operands = [net.data(_BINARY["other"]["same"]), net.data(other, (-1.3, 2), constant=constant)]
    a, b = operands[:: -1 if swapped else 1]
    return net.binary(a, b, function, **net.within(-4.5, 6))


def _reduce(net: CaseBuilder, function: Any, axes: Shape, keep_dims: bool) -> Tensor:
    x = net.data((3, 9, 5, 19))
    count = math.prod(x.shape[axis] for axis in axes) if function == "sum" else 1
    results = net.within(-2 * count**0.5, 0.5 * count + 2.5 * count**0.5)
    return net.reduce(x, function, axes, keep_dims, **results)
