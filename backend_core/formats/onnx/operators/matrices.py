"""Reads ONNX's matrix products, Einsum and Det."""

import math
import re
from collections import Counter
from typing import Literal

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.layers.base import broadcast, require
from ....graph.tensor import Tensor
from ..table import MICROSOFT, reads
from .common import along, iota, present

_Term = tuple[Tensor, list[str]]
"""An operand of Einsum, and the label of each of its axes."""


@reads("MatMul")
def matmul(net: Network, node: Node) -> Tensor:
    return net.matmul(node.input(0), node.input(1))


@reads(f"{MICROSOFT}.FusedMatMul", note="not `transBatchA` or `transBatchB`")
def fused_matmul(
    net: Network,
    node: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Tensor:
    a, b = node.input(0), node.input(1)
    a, b = (a, b) if alpha == 1 else (widened(net, a), widened(net, b))
    product = net.matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    return net.cast(_scaled(net, product, alpha), node.input(0).dtype)


@reads("Gemm")
def gemm(
    net: Network, node: Node, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    a, b, c = node.input(0), node.input(1), node.optional(2) if beta else None
    require(a.rank and b.rank == 2, f"cannot multiply {a.info} by {b.info}, which must be a matrix")
    columns = b.shape[0 if transB else 1]
    bias = None
    if c and alpha == beta == 1 and c.shape in ((columns,), (1, columns)) and c.rank <= a.rank:
        bias, c = reshaped(net, c, (columns,)), None
    elif c or alpha != 1:
        a, b, c = widened(net, a), widened(net, b), c and widened(net, c)
    result = net.matmul(a, b, bias, transpose_a=bool(transA), transpose_b=bool(transB))
    if not result.info.is_float and not (alpha.is_integer() and beta.is_integer()):
        result, c = net.cast(result, np.float64), c and net.cast(c, np.float64)
    result = _scaled(net, result, alpha)
    if c:
        fits = broadcast(result.shape, c.shape) == result.shape
        require(fits, f"{c.info} does not broadcast to the product, {result.info}")
        result = net.add(result, _scaled(net, c, beta))
    return net.cast(result, node.input(0).dtype)


def _scaled(net: Network, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else net.multiply(x, factor)


@reads("Det")
def determinant(net: Network, node: Node) -> Tensor:
    """Compute determinants by Gaussian elimination with partial pivoting, unrolled into layers."""
    x = widened(net, node.input(0))
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"expected square matrices, not {x.info}")
    node.limits.check("layers", 20 * x.shape[-1], f"node {node.name!r}")
    result = net.fill((*x.shape[:-2], 1, 1), 1, x.dtype)
    for size in range(x.shape[-1], 0, -1):
        magnitudes = net.unary(net.slice_axis(x, -1, 0, 1), "abs")
        best = net.arg_min_max(magnitudes, "max", -2, keep_dims=True)
        row = net.gather_elements(x, net.broadcast_to(best, (*x.shape[:-2], 1, size)), -2)
        chosen = net.compare(along(net, iota(node, size), 0, 2), best, "equal")
        rest = net.slice_axis(net.select(chosen, net.slice_axis(x, -2, 0, 1), x), -2, 1, None)
        pivot = net.slice_axis(row, -1, 0, 1)
        signed = net.select(net.compare(best, 0, "equal"), pivot, net.unary(pivot, "neg"))
        result = net.multiply(result, signed)
        divisor = net.select(net.compare(pivot, 0, "equal"), 1, pivot)
        factors = net.divide(net.slice_axis(rest, -1, 0, 1), divisor)
        x = net.slice_axis(net.subtract(rest, net.multiply(factors, row)), -1, 1, None)
    return net.cast(net.reshape(result, result.shape[:-2]), node.input(0).dtype)


@reads("Einsum")
def einsum(net: Network, node: Node, *, equation: str) -> Tensor:
    """Lower Einsum to matrix products, contracting the operands from left to right."""
    operands = [widened(net, x) if len(node.inputs) > 2 else x for x in present(node)]
    terms, output = _parsed(equation.replace(" ", ""), operands)
    result, *rest = (_diagonal(net, term) for term in terms)
    while rest:
        other = rest.pop(0)
        needed = {*output, *(label for _, labels in rest for label in labels)}
        result = _contracted(net, result, other, needed)
    x, labels = _summed(net, result, set(output))
    x = x if labels == output else net.transpose(x, list(map(labels.index, output)))
    return net.cast(x, node.input(0).dtype)


def _parsed(equation: str, operands: list[Tensor]) -> tuple[list[_Term], list[str]]:
    """Parse an Einsum equation into each operand with its axis labels, and the output's labels.

    The axes that an ellipsis stands for get numbers as labels.
    """
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", text) for text in (*texts, right))
    require(valid and len(texts) == len(operands), f"{equation!r} is no equation for the inputs")

    def spelled(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]

    counts = [x.rank - len(text.replace(".", "")) for x, text in zip(operands, texts, strict=True)]
    terms = list(zip(operands, map(spelled, texts, counts), strict=True))
    for x, labels in terms:
        require(len(labels) == x.rank, f"{equation!r} does not fit {x.info}")
    once = sorted(label for label, count in Counter(left).items() if count == 1 and label.isalpha())
    output = spelled(right if arrow else "..." + "".join(once), max(counts))
    known = {label for _, labels in terms for label in labels}
    require(len(known & {*output}) == len(output), f"{equation!r} has an impossible output")
    return terms, output


def _diagonal(net: Network, term: _Term) -> _Term:
    """Take the diagonal over axes that share a label, so that each label occurs once."""
    x, labels = term
    while repeated := [label for label, count in Counter(labels).items() if count > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        size, other = (x.shape[axis] for axis in pair)
        require(size == other, f"the axes {repeated[0]!r} of {x.info} differ in size")
        rest = [axis for axis in range(x.rank) if axis not in pair]
        flat = net.reshape(net.transpose(x, rest + pair), [*(x.shape[a] for a in rest), size**2])
        x = net.slice_axis(flat, -1, None, None, size + 1)
        labels = [*(labels[axis] for axis in rest), repeated[0]]
    return x, labels


def _summed(net: Network, term: _Term, kept: set[str]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return net.reduce(x, "sum", axes) if axes else x, [label for label in labels if label in kept]


def _contracted(net: Network, left: _Term, right: _Term, needed: set[str]) -> _Term:
    """Contract two Einsum operands, each a (tensor, axis labels), by one matrix product.

    It sums over the labels that are not in `needed`, and returns the result with its labels.
    """
    # A label that broadcasts from size 1 is summed on each side alone.
    a_sizes, b_sizes = (dict(zip(labels, x.shape, strict=True)) for x, labels in (left, right))
    for label in a_sizes.keys() & b_sizes.keys():
        broadcast((a_sizes[label],), (b_sizes[label],))
    kept = needed | {label for label, size in a_sizes.items() if b_sizes.get(label) == size}
    (a, a_labels), (b, b_labels) = _summed(net, left, kept), _summed(net, right, kept)
    shared = [label for label in a_labels if label in b_labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in a_labels if label not in shared]
    columns = [label for label in b_labels if label not in shared]

    def matrices(x: Tensor, labels: list[str], first: list[str], second: list[str]) -> Tensor:
        sizes = dict(zip(labels, x.shape, strict=True))
        order = list(map(labels.index, batch + first + second))
        shape = [math.prod(sizes[label] for label in group) for group in (first, second)]
        moved = x if order == sorted(order) else net.transpose(x, order)
        return reshaped(net, moved, [*(sizes[label] for label in batch), *shape])

    a, b = matrices(a, a_labels, rows, inner), matrices(b, b_labels, inner, columns)
    if a.dtype != b.dtype:  # A product of narrow integers came out as int32.
        b = net.cast(b, a.dtype)
    product = net.matmul(a, b)
    outer = [*(a_sizes[label] for label in rows), *(b_sizes[label] for label in columns)]
    return reshaped(net, product, [*product.shape[:-2], *outer]), batch + rows + columns
