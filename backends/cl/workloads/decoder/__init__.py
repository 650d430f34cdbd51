"""Decoder kernels: few-row and block-quantized matmuls, rotary embedding, KV cache, attention."""

from . import attention, block_cpu, block_quantized, cache, gpu_rows, rotary

__all__ = ["attention", "block_cpu", "block_quantized", "cache", "gpu_rows", "rotary"]
