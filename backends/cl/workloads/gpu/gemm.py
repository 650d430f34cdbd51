"""Convolution and matmul through `kernels/gpu/gemm.cl`."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, layers

from ...codegen.group import Job
from ...codegen.kernel import Launch
from ...codegen.layout import Form
from ...selection.implementations import Variant, implements
from ..products import weight_zero_points
from ..weights import packed_type
from .costs import PORTABLE, ranked
from .product import Product, padded, product_needs, refuse_product
from .tiles import Tile


def _variants(job: Job) -> list[Variant]:
    return [asdict(tile) for tile in ranked(PORTABLE, Product.of(job).sizes, job.target)]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=10,
    check=refuse_product,
    needs=lambda layer, target: product_needs(layer, 4),
    variants=_variants,
)
def gpu_gemm(job: Job, **variant: int) -> list[Launch]:
    return [launch_gemm(Product.of(job), Tile(**variant))]


def launch_gemm(product: Product, tile: Tile) -> Launch:
    job, sizes, weights = product.job, product.sizes, product.job.layer.inputs[1]
    columns = sizes.columns + -sizes.columns % 4
    kernel = product.start("gpu/gemm", tile, 4)
    kernel.define(gathers=product.gathers(4))
    kernel.define(padded=bool(weights.constant) or columns == sizes.columns)
    if weights.constant:
        dtype = packed_type(weights, job.target)
        packed = Constant.derive(_packed, product.matrices(), columns, dtype)
        product.read_packed(kernel, "weights", packed, dtype, sizes.depth, columns)
    else:
        kernel.read("weights", weights, product.weights_frame, product.weights)
    if weights.quantization and any(weights.quantization.zero_points):
        zeros = weight_zero_points(weights, product.groups * sizes.columns)
        table = Constant.derive(_by_group, zeros, product.groups, columns)
        form = Form.dense([product.groups, columns], np.dtype(np.int32))
        kernel.read("weight_zeros", table, [[0], [1]], form.broadcast([sizes.parts, columns]))
    return product.launch(kernel, tile)


def _packed(matrices: NDArray[Any], columns: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return padded(matrices.astype(dtype), columns)


def _by_group(values: NDArray[Any], groups: int, columns: int) -> NDArray[Any]:
    return padded(values.reshape(groups, -1), columns)
