"""Checks and operand passing shared by the block-quantized and the few-row matmul kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_core import Layer, layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.layout import IndexMap
from ...codegen.target import CLTarget
from ...selection.implementations import GroupLayers, LayoutRequirements


def row_count(layer: Layer[Any]) -> int:
    return math.prod(layer.output.shape[:-1])


def has_constant_weights(layer: Layer[Any]) -> bool:
    """Whether a block-quantized matmul's packed weights, scales and zero points are all constants.

    Constants are dense and aligned, so a kernel can read the packed weights as 32-bit words.
    """
    return all(tensor.constant for tensor in layer.inputs[1:])


def rows_contiguous(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    last = layer.output.rank - 1
    return LayoutRequirements(contiguous={0: last}, output_axis=last)


def has_prologue(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    """Whether a few-row matmul's kernel can also compute the op that produces its input.

    `stages` has the (main layer, elementwise layers) of that producer, then of the matmul. The
    producer must be an RMS normalization, or up to three elementwise layers on floats, such as a
    gated activation.
    """
    if len(stages) != 2:
        return False
    first, elementwise = stages[0]
    if first is None:
        kinds = (layers.Activation, layers.Binary, layers.Unary)
        return len(elementwise) <= 3 and all(
            isinstance(x.descriptor, kinds) and x.output.info.is_float for x in elementwise
        )
    return (
        not elementwise
        and type(first.descriptor) is layers.LayerNormalization
        and first.descriptor.rms
        and first.descriptor.axis == first.output.rank - 1
        and len(first.inputs) <= 2
    )


def by_rows(op: FusedOp) -> IndexMap:
    return [range(op.output.rank - 1), [op.output.rank - 1]]


def pass_data(kernel: KernelBuilder, absorbs: bool) -> None:
    """Pass a matmul's activations to its kernel, as `data`.

    With `absorbs`, the kernel computes the activations itself, and gets their producer's operands
    instead: `data`, `epsilon` and any `gain` for an RMS normalization, or the generated code
    `prologue` for elementwise layers.
    """
    op = kernel.op.chain[0] if absorbs else kernel.op
    kernel.define(normalizes=absorbs and op.anchor is not None)
    if op.anchor is None:
        kernel.inner_result("prologue", op, by_rows(op), "nothing")
        return
    x, index_map = op.layer.inputs[0], by_rows(op)
    kernel.read("data", x, index_map)
    if absorbs:
        kernel.floats(epsilon=op.layer.descriptor.epsilon)
        for gain in op.layer.inputs[1:]:
            kernel.read("gain", gain, index_map, op.layout(gain).broadcast(x.shape))


def pass_weights(kernel: KernelBuilder) -> None:
    """Pass a block-quantized matmul's weights and sizes to its kernel, and declare its output.

    The weights are `codes` (the packed integers, as 32-bit words), `scales`, and any `zeros`.
    """
    layer = kernel.op.layer
    x, codes, *by_block = layer.inputs
    kernel.pointer("codes", codes, np.uint32)
    for name, tensor in zip(("scales", "zeros"), by_block, strict=False):
        kernel.read(name, tensor, [[0], [1]])
    kernel.define(bits=layer.descriptor.bits, block_size=layer.descriptor.block_size)
    kernel.integers(rows=row_count(layer), depth=x.shape[-1], columns=codes.shape[0])
    kernel.integers(row_words=codes.shape[1] // 4)
    kernel.result(by_rows(kernel.op))
