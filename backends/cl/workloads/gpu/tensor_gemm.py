"""Matmul and convolution as an implicit GEMM on tensor cores (`kernels/gpu/tensor_gemm.cl`)."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Tensor, layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch, Scratch
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements, Variant, implements
from ...selection.ranks import Rank
from ..products import zero_point
from ..weights import packed_type
from .costs import TENSOR, ranked
from .product import GemmProblem, padded, product_needs, refuse_product
from .tiles import PANEL, GemmShape, TensorTile

CHUNKS = {"f16": 8, "tf32": 4, "s8": 16, "u8": 16}
"""How many values of each PTX type make 16 bytes."""


def operand_kind(layer: Layer[Any], target: CLTarget) -> str | None:
    """The PTX type in which tensor cores would multiply a convolution's or matmul's input.

    It is "f16", "tf32", "s8" or "u8", or None if they cannot take the layer's types.
    """
    data, weights = layer.inputs[:2]
    if data.dtype == weights.dtype == np.float32 and target.tf32 and not target.fp16:
        return "tf32"
    if data.info.is_float:
        return "f16" if is_half(data, target) and is_half(weights, target) else None
    zeros = set(weights.quantization.zero_points) if weights.quantization else {0}
    centred = zeros == {0 if weights.dtype == np.int8 else 128}
    if centred and data.dtype.itemsize == weights.dtype.itemsize == 1:
        return "s8" if data.dtype == np.int8 else "u8"
    return None


def is_half(tensor: Tensor, target: CLTarget) -> bool:
    """Whether a tensor is float16, or may be multiplied as that under the option `fp16`."""
    narrowed = target.fp16 and tensor.dtype == np.float32 and not tensor.constant
    return narrowed or packed_type(tensor, target) == np.float16


def refuse_tensor_gemm(layer: Layer[Any], target: CLTarget) -> str | None:
    if not target.tensor_cores:
        return "it is for tensor cores"
    if not layer.inputs[1].constant:
        return "its weights are not constant"
    return refuse_product(layer, target) or (
        None if operand_kind(layer, target) else "of its types"
    )


def tensor_needs(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    return product_needs(layer, CHUNKS[operand_kind(layer, target) or ""])


@dataclass(frozen=True)
class TensorCoreOperands:
    """Converts a GEMM's sizes and weights to the form that tensor cores take.

    `declare` passes a kernel the operand types, and the correction for the input's zero point.
    """

    product: GemmProblem

    @property
    def kind(self) -> str:
        return operand_kind(self.product.op.layer, self.product.op.target) or ""

    @property
    def sizes(self) -> GemmShape:
        """The GEMM's sizes, with the depth in bytes."""
        sizes = self.product.sizes
        return sizes._replace(depth=sizes.depth * 16 // CHUNKS[self.kind])

    @property
    def columns(self) -> int:
        """The GEMM's N, rounded up to a multiple of PANEL, as the packed weights have it."""
        return self.sizes.columns + -self.sizes.columns % PANEL

    @property
    def steps(self) -> int:
        """The GEMM's K, in steps of 64 bytes. The packed weights have one more, of zeros."""
        return -(-self.sizes.depth // 64)

    @property
    def gathers(self) -> bool:
        product, chunk = self.product, CHUNKS[self.kind]
        other_type = product.data.dtype.itemsize * chunk != 16 and not product.prologue
        return product.gathers(chunk, aligned=True) or other_type

    @property
    def weights(self) -> Constant:
        return Constant.derive(_operands, self.product.matrices(), CHUNKS[self.kind])

    def declare(self, kernel: KernelBuilder, staged: bool) -> None:
        product, chunk = self.product, CHUNKS[self.kind]
        kernel.define(
            kinds=("s8" if chunk == 16 else self.kind, self.kind),
            emulated=kernel.target.tensor_cores == "emulated",
            chunk=chunk,
            rereads=product.window is not None,
        )
        if zero := zero_point(product.op.layer.inputs[0]):
            excess = Constant.derive(_excess, self.weights, zero, self.columns)
            product.read_packed(kernel, "excess", excess, np.int32, self.columns)
            if staged and product.window:
                dtype = product.data.dtype
                kernel.pointer("filler", Constant.of(np.full(16, zero, dtype)), dtype)


def _variants(op: FusedOp) -> list[Variant]:
    operands = TensorCoreOperands(GemmProblem.of(op))
    tiles = ranked(TENSOR, operands.sizes, op.target)
    return [asdict(tile) for tile in tiles if tile.can_gather or not operands.gathers]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=Rank.TENSOR_CORES,
    check=refuse_tensor_gemm,
    needs=tensor_needs,
    variants=_variants,
)
def tensor_gemm(op: FusedOp, **variant: int) -> list[Launch]:
    return [launch_tensor_gemm(GemmProblem.of(op), TensorTile(**variant))]


def launch_tensor_gemm(product: GemmProblem, tile: TensorTile) -> Launch:
    return product.launch(start_tensor_gemm(product, tile), tile)


def start_tensor_gemm(
    product: GemmProblem, tile: TensorTile, fragments: Scratch | None = None
) -> KernelBuilder:
    """Declare the kernel's arguments. Weights that are not constant come packed in `fragments`."""
    operands = TensorCoreOperands(product)
    steps, columns = operands.steps, operands.columns
    kernel = product.start("gpu/tensor_gemm", tile, 4 if tile.item_vectors > 1 else 2)
    operands.declare(kernel, staged=tile.stages > 0)
    kernel.define(together=2 - tile.item_rows % 2, gathers=operands.gathers)
    kernel.define(constant_weights=not fragments)
    kernel.integers(all_steps=steps, all_blocks=columns // 16)
    packed = fragments or Constant.derive(_fragments, operands.weights, steps + 1, columns)
    product.read_packed(kernel, "weights", packed, np.uint8, (steps + 1) * columns * 64)
    return kernel


def _operands(matrices: NDArray[Any], chunk: int) -> NDArray[Any]:
    """Convert weights to the type that tensor cores multiply.

    `chunk`, the number of values in 16 bytes, selects it: 16 is int8, 8 float16, and 4 TF32.
    """
    if chunk == 16:
        return (matrices ^ 128).view(np.int8) if matrices.dtype == np.uint8 else matrices
    if chunk == 8:
        return matrices.astype(np.float16)
    rounded = ((matrices.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return np.where(np.isfinite(rounded) & np.isfinite(matrices), rounded, matrices)


def _fragments(matrices: NDArray[Any], steps: int, columns: int) -> NDArray[np.uint32]:
    """Pack [..., K, N] weights as `mma` fragments, in the order that a warp's lanes load them.

    K is zero-padded to `steps` of 64 bytes, and N to `columns`. Returns a flat array of words.
    """
    whole = padded(matrices, steps * 64 // matrices.itemsize, columns)
    words = np.ascontiguousarray(whole.swapaxes(-1, -2)).view(np.uint32)
    # A column is (panel, lane / 4, block, upper row); a word is (step, lane % 4, half, second).
    split = words.reshape(-1, 8, 2, 2, steps, 4, 2, 2)
    return split.transpose(0, 2, 4, 6, 1, 5, 7, 3).reshape(-1)


def _excess(matrices: NDArray[np.int8], zero: int, columns: int) -> NDArray[np.int32]:
    """`zero` times the sum of each weight column, zero-padded to `columns`.

    It is what an input zero point of `zero` adds to the GEMM's sums, for the kernel to subtract.
    """
    return padded((matrices.sum(-2, np.int64) * zero).astype(np.int32), columns)
