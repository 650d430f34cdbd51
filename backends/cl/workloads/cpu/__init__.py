"""Convolution and matmul for CPUs: explicit vectors, register tiles, and no barriers."""

from . import depthwise, gemm

__all__ = ["depthwise", "gemm"]
