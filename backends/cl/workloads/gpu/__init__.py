"""Convolution, matmul and attention for GPUs: on any of them, and on NVIDIA's tensor cores."""

from . import (
    attention,
    depthwise,
    gemm,
    normalized,
    pack_pixels,
    prologue,
    run_time_weights,
    separable,
    tensor_gemm,
    warpgroup_gemm,
)

__all__ = [
    "attention",
    "depthwise",
    "gemm",
    "normalized",
    "pack_pixels",
    "prologue",
    "run_time_weights",
    "separable",
    "tensor_gemm",
    "warpgroup_gemm",
]
