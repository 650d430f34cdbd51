"""Convolution, matmul and attention for CPUs: explicit vectors, register tiles, and no barriers."""

from . import attention, depthwise, gemm, winograd

__all__ = ["attention", "depthwise", "gemm", "winograd"]
