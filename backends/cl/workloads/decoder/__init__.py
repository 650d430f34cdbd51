"""Decoder kernels: block-quantized weights, rotary embedding, the KV cache, and attention."""

from . import attention, block_cpu, block_gpu, block_quantized, cache, rotary

__all__ = ["attention", "block_cpu", "block_gpu", "block_quantized", "cache", "rotary"]
