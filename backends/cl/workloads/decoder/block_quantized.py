"""Kernels for any device that dequantize a block-quantized matrix: whole, or gathered rows.

A matmul dequantizes into scratch memory first. Every kernel reads the packed weights and scales in
the layer's own layout, so tied weights are held once.
"""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backend_core import Layer, Tensor, layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch, Scratch
from ...codegen.layout import StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import (
    Implementation,
    LayoutRequirements,
    Variant,
    candidates,
    implements,
)


@implements(layers.BlockDequantize, needs=lambda layer, target: LayoutRequirements(output_axis=1))
def block_dequantize(op: FusedOp) -> list[Launch]:
    kernel = KernelBuilder(op, "decoder/expand")
    kernel.result([[0], [1]])
    return [_launch_expansion(kernel, op.layer.inputs, *op.output.shape)]


@implements(
    layers.BlockQuantizedGather,
    needs=lambda layer, target: LayoutRequirements(output_axis=layer.output.rank - 1),
)
def block_gather(op: FusedOp) -> list[Launch]:
    indices, *matrix = op.layer.inputs
    kernel = KernelBuilder(op, "decoder/expand")
    kernel.read("indices", indices, [[], range(indices.rank)])
    kernel.integers(limit0=matrix[0].shape[0])
    kernel.device_assert(f"an index is out of range for size {matrix[0].shape[0]}")
    kernel.result([range(indices.rank), [indices.rank]])
    return [_launch_expansion(kernel, matrix, indices.info.size, op.output.shape[-1])]


def _launch_expansion(
    kernel: KernelBuilder, matrix: Sequence[Tensor], rows: int, columns: int
) -> Launch:
    descriptor, width = kernel.op.layer.descriptor, 1 if columns % 8 else 8
    for name, tensor in zip(("codes", "scales", "zeros"), matrix, strict=False):
        kernel.read(name, tensor, [[0], [1]])
    kernel.define(bits=descriptor.bits, width=width, depth=1)
    kernel.integers(block_size=descriptor.block_size, per_row=columns // width)
    return kernel.launch_over(rows * (columns // width), 4 * width)


def _as_matmul(layer: Layer[Any]) -> Layer[Any]:
    """Restate a block-quantized matmul as a plain MatMul, whose weights are a new float tensor."""
    x = layer.inputs[0]
    weights = Tensor(layer.name, x.info.with_shape((layer.output.shape[-1], x.shape[-1])))
    return replace(layer, descriptor=layers.MatMul(transpose_b=True), inputs=(x, weights))


def _needs(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    matmul = _as_matmul(layer)
    needs = candidates(matmul, target)[0].needs(matmul, target)
    return replace(
        needs,
        contiguous={index: axis for index, axis in needs.contiguous.items() if index == 0},
        row_major=[index for index in needs.row_major if index == 0],
        narrow=[index for index in needs.narrow if index == 0],
    )


def _product(op: FusedOp) -> tuple[FusedOp, list[tuple[Implementation, Variant]]]:
    """Restate a block-quantized matmul op as a float one, on weights that are dequantized.

    Returns that op, and every (implementation, variant) that can run it.
    """
    matmul = _as_matmul(op.layer)
    x, weights = matmul.inputs
    layout = StridedLayout.dense(weights.shape, op.layout(x).dtype)
    layouts = ChainMap({weights: layout}, op.layouts)  # type: ignore[arg-type]
    product = replace(op, anchor=matmul, layouts=layouts, before=None)
    found = candidates(matmul, op.target)
    return product, [(each, variant) for each in found for variant in each.variants(product)]


def _variants(op: FusedOp) -> list[Variant]:
    return [{"choice": index} for index, _ in enumerate(_product(op)[1])]


@implements(layers.BlockQuantizedMatMul, needs=_needs, variants=_variants)
def expanded_matmul(op: FusedOp, choice: int) -> list[Launch]:
    """Return launches that dequantize the weights into scratch memory, then run a float matmul.

    `choice` is an index into the (implementation, variant) pairs that can run that matmul.
    """
    product, choices = _product(op)
    (implementation, variant), weights = choices[choice], product.layer.inputs[1]
    layout = product.layout(weights)
    scratch = Scratch(layout.size * layout.dtype.itemsize)
    kernel = KernelBuilder(op, "decoder/expand")
    kernel.write("expanded", scratch, [[0], [1]], layout)
    launches = [_launch_expansion(kernel, op.layer.inputs[1:], *weights.shape)]
    for launch in implementation.create(product, **variant):
        pointers = (
            p._replace(operand=scratch) if p.operand is weights else p for p in launch.pointers
        )
        launches.append(replace(launch, pointers=tuple(pointers)))
    return launches
