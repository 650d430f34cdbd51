"""The order in which implementations are tried, where several can run a layer."""

from enum import IntEnum


class Rank(IntEnum):
    """The highest is tried first. Implementations of one rank never take the same layer."""

    GENERAL = 0
    """Takes any attributes, types and layouts, so it is the last resort for all the others."""
    GLOBAL_REDUCTION = 1
    """A pooling window that covers the input is a reduction, which many work-items can share."""
    TILED = 2
    """Convolution, matmul and attention in tiles, which use each loaded value many times."""
    DEPTHWISE = 3
    """As a matrix product, a depthwise convolution has one column, and would waste its tiles."""
    WINOGRAD = 4
    """Takes fewer multiplications than the tiled product, on the shapes that it offers to run."""
    TENSOR_CORES = 5
    """NVIDIA's matrix instructions for a warp have several times the rate of its plain ones."""
    WARPGROUP = 6
    """Hopper's asynchronous ones are faster again, but offer only tiles that should pay."""
    FEW_ROWS = 7
    """A decoder's step has too few rows to fill any tile, and is bound by reading its operands."""
    MULTI_OP = 8
    """Runs several fused ops as one, which saves a launch and a tensor's trip through memory."""
