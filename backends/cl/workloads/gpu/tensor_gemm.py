"""Convolution and matmul through `kernels/gpu/tensor_gemm.cl`."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers

from ...codegen.kernel import Launch
from ...device import Target
from ...implementations import Needs, Variant, implements
from ...job import Job
from ..products import zero_point
from ..weights import packed_type
from .costs import TENSOR, ranked
from .product import Product, padded, product_needs, refuse_product
from .tiles import PANEL, TensorTile

_CHUNKS = {"f16": 8, "tf32": 4, "s8": 16, "u8": 16}
"""How many values of each PTX type make 16 bytes."""


def operand_kind(layer: Layer[Any], target: Target) -> str | None:
    """The PTX type of the data, if tensor cores can take the layer."""
    data, weights = layer.inputs[:2]
    if data.dtype == weights.dtype == np.float32 and target.tf32 and not target.fp16:
        return "tf32"
    if data.info.is_float:
        narrow = data.dtype == np.float16 or (target.fp16 and data.dtype == np.float32)
        return "f16" if narrow and packed_type(weights, target) == np.float16 else None
    zeros = set(weights.quantization.zero_points) if weights.quantization else {0}
    centred = zeros == {0 if weights.dtype == np.int8 else 128}
    if centred and data.dtype.itemsize == weights.dtype.itemsize == 1:
        return "s8" if data.dtype == np.int8 else "u8"
    return None


def refuse_tensor_gemm(layer: Layer[Any], target: Target) -> str | None:
    if not target.tensor_cores:
        return "it is for tensor cores"
    if not layer.inputs[1].constant:
        return "its weights are not constant"
    return refuse_product(layer, target) or (
        None if operand_kind(layer, target) else "of its types"
    )


def _needs(layer: Layer[Any], target: Target) -> Needs:
    return product_needs(layer, _CHUNKS[operand_kind(layer, target) or ""])


def _gathers(product: Product, chunk: int) -> bool:
    return product.gathers(chunk, aligned=True) or product.data.dtype.itemsize * chunk != 16


def _variants(job: Job) -> list[Variant]:
    product, chunk = Product.of(job), _CHUNKS[operand_kind(job.layer, job.target) or ""]
    tiles = TENSOR
    if _gathers(product, chunk):
        tiles = {tile: cost for tile, cost in tiles.items() if tile.can_gather}
    sizes = product.sizes._replace(depth=product.sizes.depth * 16 // chunk)
    return [asdict(tile) for tile in ranked(tiles, sizes, job.target)]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=20,
    check=refuse_tensor_gemm,
    needs=_needs,
    variants=_variants,
)
def tensor_gemm(job: Job, **variant: int) -> list[Launch]:
    return [launch_tensor_gemm(Product.of(job), TensorTile(**variant))]


def launch_tensor_gemm(product: Product, tile: TensorTile) -> Launch:
    job = product.job
    kind = operand_kind(job.layer, job.target) or ""
    sizes, chunk = product.sizes, _CHUNKS[kind]
    steps, columns = -(-sizes.depth // (chunk * 4)), sizes.columns + -sizes.columns % PANEL
    kernel = product.start("gpu/tensor_gemm", tile, 4 if tile.item_vectors > 1 else 2)
    kernel.define(
        kinds=("s8" if chunk == 16 else kind, kind),
        emulated=job.target.tensor_cores == "emulated",
        chunk=chunk,
        together=2 if tile.item_rows % 2 == 0 else 1,
        gathers=_gathers(product, chunk),
        rereads=product.window is not None,
    )
    kernel.integers(all_steps=steps, all_blocks=columns // 16)
    operands = Constant.derive(_operands, product.matrices(), chunk)
    packed = Constant.derive(_fragments, operands, steps + 1, columns)
    product.read_packed(kernel, "weights", packed, np.uint8, (steps + 1) * columns * 64)
    if zero := zero_point(job.layer.inputs[0]):
        excess = Constant.derive(_excess, operands, zero, columns)
        product.read_packed(kernel, "excess", excess, np.int32, columns)
        if tile.stages and product.window:
            dtype = product.data.dtype
            kernel.pointer("filler", Constant.of(np.full(16, zero, dtype)), dtype)
    return product.launch(kernel, tile)


def _operands(matrices: NDArray[Any], chunk: int) -> NDArray[Any]:
    """The weights in the type that tensor cores multiply."""
    if chunk == 16:
        return (matrices ^ 128).view(np.int8) if matrices.dtype == np.uint8 else matrices
    if chunk == 8:
        return matrices.astype(np.float16)
    rounded = ((matrices.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return np.where(np.isfinite(rounded) & np.isfinite(matrices), rounded, matrices)


def _fragments(matrices: NDArray[Any], steps: int, columns: int) -> NDArray[np.uint32]:
    """In the order that the kernel's lanes load them."""
    whole = padded(matrices, steps * 64 // matrices.itemsize, columns)
    words = np.ascontiguousarray(whole.swapaxes(-1, -2)).view(np.uint32)
    # A column is (panel, lane / 4, block, upper row); a word is (step, lane % 4, half, second).
    split = words.reshape(-1, 8, 2, 2, steps, 4, 2, 2)
    return split.transpose(0, 2, 4, 6, 1, 5, 7, 3).reshape(-1)


def _excess(matrices: NDArray[np.int8], zero: int, columns: int) -> NDArray[np.int32]:
    """What the data's zero point adds to each column's sum."""
    return padded((matrices.sum(-2, np.int64) * zero).astype(np.int32), columns)
