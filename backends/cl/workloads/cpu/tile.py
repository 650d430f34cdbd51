"""Chooses register tile shapes for the CPU's GEMM, and passes `kernels/cpu/tile.cl` arguments."""

import math

import numpy as np

from backend_core import Constant, Tensor, layers
from backend_core.sizes import is_symbolic, maximum, typical

from ...codegen.epilogue import sum_type
from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import KernelOperand, Launch
from ...codegen.layout import StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import Variant
from ..products import SlidingWindow, weight_zero_points, zero_point
from .common import pass_weight_zeros, product_width
from .panels import Panels, Weights

_RESIDENT_BYTES = 128 << 10
"""Weights up to this size stay in a core's cache while it walks through the data."""
_NARROW = [(8, 2), (10, 2), (8, 3), (6, 4)]
_WIDE = [(6, 4), (5, 4), (8, 2), (8, 3), (10, 2)]
_SIXTEEN_REGISTERS = [(6, 2), (4, 3), (5, 2)]


def shapes(target: CLTarget, rows: int, vectors: int, spare: int = 0) -> list[Variant]:
    """The register tiles to try for a GEMM output of `rows` rows by `vectors` SIMD vectors.

    Each is `{"height": rows, "vectors": vectors}` of one tile, and the best guess is first. A
    tile's width depends on the columns alone, so that every batch size packs the weights the same
    way. `spare` is how many more registers each row needs.
    """
    roomy = target.device.vector_width == 16
    wide = vectors >= 8 and vectors % 4 == 0
    tiles = list(_SIXTEEN_REGISTERS if not roomy else _WIDE if wide else _NARROW)
    if vectors == 1:
        tiles.insert(0, (8, 1))
    if not is_symbolic(rows) and rows <= 2:
        tiles.insert(0, (1, tiles[0][1]))
    sums = 24 if roomy else 12
    fitted = dict.fromkeys((min(height, sums // (wide + spare)), wide) for height, wide in tiles)
    return [{"height": height, "vectors": wide} for height, wide in fitted]


def variants(op: FusedOp) -> list[Variant]:
    """Return the register tile shapes to try for a convolution or matmul, the best guess first."""
    _, columns = _run_and_columns(op)
    rows = op.layer.output.info.size // (columns * getattr(op.layer.descriptor, "groups", 1))
    width = product_width(op.target, columns, sum_type(op.layer))
    row_sums = interleave(op) == 4 and _has_signed_zeros(op.layer.inputs[1])
    return shapes(op.target, rows, -(-typical(columns) // width), int(row_sums))


def pack(
    kernel: KernelBuilder, op: FusedOp, weights: Weights, vectors: int, sums: str
) -> tuple[Panels, KernelOperand, StridedLayout, list[Launch]]:
    """Pack a GEMM's weights in panels `vectors` vectors wide, and pass `kernel` the zero points.

    `sums` is the accumulators' C type. Returns the panel format, the packed operand, its layout,
    and any launches that must run first to pack weights that are not constant.
    """
    data, columns = op.layer.inputs[0], weights.layout.shape[-1]
    channels = columns * getattr(op.layer.descriptor, "groups", 1)
    panels = Panels(columns, product_width(op.target, columns, sums), vectors, interleave(op))
    kernel.define(sum=sums)
    if panels.interleave == 4:
        vector = StridedLayout.dense([channels], np.dtype(np.int32))
        unsigned_zero = zero_point(data) + (128 if data.dtype == np.int8 else 0)
        kernel.read("corrections", weights.corrections(unsigned_zero), [[0]], vector)
        if _has_signed_zeros(weights.tensor):
            zeros = weight_zero_points(weights.tensor, channels)
            signed = Constant.derive(np.subtract, zeros, _signed_shift(weights.tensor))
            kernel.read("weight_zeros", signed, [[0]], vector)
    else:
        kernel.integers(zero=zero_point(data))
        pass_weight_zeros(kernel, "weight_zeros", weights.tensor, channels)
    return panels, *weights.packed(op, panels)


def pass_panels(
    kernel: KernelBuilder, packed: KernelOperand, layout: StridedLayout, panels: Panels, height: int
) -> None:
    """Pass `kernel` the packed weights, and the shape of its register tile of `height` rows.

    `layout` is that of `packed`: [*batch, panel, element].
    """
    rank = len(layout.shape)
    kernel.read("weights", packed, [range(rank - 2), [rank - 1]], layout)
    kernel.define(height=height, vectors=panels.vectors, width=panels.width)
    kernel.define(interleave=panels.interleave)
    kernel.integers(panel_size=layout.shape[-1])


def pass_fetching(kernel: KernelBuilder, layout: StridedLayout, panels: Panels, tiles: int) -> None:
    """Pass the byte steps by which a GEMM kernel prefetches the next panel of packed weights.

    The prefetch is spread over the `tiles` register tiles that use the current panel; 0 means none.
    """
    line = panels.vectors * panels.width * panels.interleave
    step = (
        -(-line * layout.dtype.itemsize // maximum(tiles, 1)) if is_symbolic(tiles) or tiles else 0
    )
    kernel.integers(fetch_step=step, fetch_tile=step * (layout.shape[-1] // line))


def launch_gemm(
    kernel: KernelBuilder,
    packed: KernelOperand,
    layout: StridedLayout,
    panels: Panels,
    rows: int,
    height: int,
) -> Launch:
    *batch, count, size = layout.shape
    tiles = -(-rows // height)
    resident = (
        typical(count * size) * layout.dtype.itemsize <= _RESIDENT_BYTES and typical(tiles) >= 32
    )
    each = count if resident else 1
    pass_panels(kernel, packed, layout, panels, height)
    pass_fetching(kernel, layout, panels, 0 if resident else tiles)
    kernel.integers(rows=rows, tiles=tiles, columns=panels.columns)
    kernel.integers(blocks=count // each, panels_each=each)
    cost = each * (size // panels.width + 8 * panels.vectors) * height
    return kernel.launch_over(math.prod(batch) * (count // each) * tiles, cost)


def _run_and_columns(op: FusedOp) -> tuple[int, int]:
    layer = op.layer
    if isinstance(layer.descriptor, layers.MatMul):
        run = layer.inputs[0].shape[-2 if layer.descriptor.transpose_a else -1]
        return run, layer.output.shape[-1]
    window = SlidingWindow.of(layer)
    return window.inputs // layer.descriptor.groups, window.outputs // layer.descriptor.groups


def interleave(op: FusedOp) -> int:
    """How many consecutive K elements one multiply-add instruction takes for this op: 4, 2 or 1.

    More than 1 needs 8-bit operands, one constant weight matrix, and a depth that it divides. VNNI
    takes four bytes. AVX2 takes two, widened to 16 bits, as its product of bytes would saturate.
    """
    data, weights = op.layer.inputs[:2]
    run, columns = _run_and_columns(op)
    batched = isinstance(op.layer.descriptor, layers.MatMul) and weights.info.size != run * columns
    in_bytes = data.dtype.itemsize == weights.dtype.itemsize == 1
    if not in_bytes or weights.constant is None or batched or columns < 4:
        return 1
    features = op.target.device.features
    if "avx512_vnni" in features and run % 4 == 0:
        return 4
    pairs = run % 2 == 0 and sum_type(op.layer) == "int" and not data.constant
    return 2 if "avx2" in features and pairs else 1


def _signed_shift(weights: Tensor) -> int:
    return 128 if weights.dtype == np.uint8 else 0


def _has_signed_zeros(weights: Tensor) -> bool:
    """Whether any of the weights has a nonzero zero point, once shifted to int8 for VNNI."""
    zeros = weights.quantization.zero_points if weights.quantization else (0,)
    return set(zeros) != {_signed_shift(weights)}
