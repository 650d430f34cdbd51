"""Convolution and matmul for CPUs: explicit vectors, register tiles, and no barriers."""

from . import depthwise, gemm, winograd

__all__ = ["depthwise", "gemm", "winograd"]
