"""The order in which implementations are tried, where several can run a layer."""

from enum import IntEnum


class Rank(IntEnum):
    """The priority of a kernel implementation. The highest that accepts a layer is tried first.

    No two implementations of one rank accept the same layer.
    """

    GENERAL = 0
    """Takes any attributes, types and layouts, so it is the last resort for all the others."""
    GLOBAL_REDUCTION = 1
    """Global pooling as a reduction, which many work-items can share."""
    TILED = 2
    """Convolution, matmul and attention in tiles, which use each loaded value many times."""
    DEPTHWISE = 3
    """Depthwise convolution, which as a matrix product has one column and would waste its tiles."""
    WINOGRAD = 4
    """Winograd convolution, which takes fewer multiplications than the tiled product."""
    TENSOR_CORES = 5
    """Kernels on NVIDIA's per-warp matrix instructions, several times as fast as its plain ones."""
    WARPGROUP = 6
    """Kernels on Hopper's asynchronous matrix instructions, where estimated to be faster."""
    FEW_ROWS = 7
    """Kernels for a decoder's step, which has too few rows to fill a tile and is memory-bound."""
    MULTI_OP = 8
    """Runs several fused ops as one, which saves a launch and a tensor's trip through memory."""
    FEW_ROWS_MULTI_OP = 9
    """A few-row matmul fused with the op that makes its input.

    It outranks MULTI_OP, where a tiled matmul could fuse the same pair.
    """
