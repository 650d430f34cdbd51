"""OpenCL buffers as the engine's tensor memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from backend_core.plugin import HOST, Stream, TensorHandle, TensorHandleFactory

from .drivers.discovery import is_cpu
from .stream import queue_of

Bytes = NDArray[np.uint8]
_PAGE = 4096
_INDEX_LIMIT = 2**31 - _PAGE
"""Kernels address a buffer with 32-bit indices."""


@dataclass(frozen=True)
class Block:
    buffer: cl.Buffer
    host: Bytes | None = None
    """The same memory, where the device shares the host's."""


class DeviceMemory(TensorHandleFactory):
    """Kernels take a whole buffer and an offset, as drivers disagree about sub-buffers."""

    name = "opencl"
    alignment = 128

    def __init__(self, context: cl.Context, device: cl.Device):
        self._context = context
        self.max_allocation = min(device.max_mem_alloc_size, _INDEX_LIMIT)
        self._shared = is_cpu(device) and _shares_host_memory(context)
        if self._shared:
            self.import_flags = self.export_flags = frozenset({HOST})

    def allocate(self, nbytes: int) -> Block:
        if self._shared:
            return _wrap(self._context, _aligned(nbytes))
        return Block(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes))

    def free(self, block: Block) -> None:
        block.buffer.release()

    def upload(self, handle: TensorHandle, data: Any, stream: Stream) -> None:
        queue = queue_of(stream)
        buffer, offset = handle.block.buffer, handle.offset
        queue.hold(cl.enqueue_copy(queue.queue, buffer, data, dst_offset=offset, is_blocking=False))

    def download(self, handle: TensorHandle, data: Any, stream: Stream) -> None:
        queue = queue_of(stream)
        buffer, offset = handle.block.buffer, handle.offset
        queue.hold(cl.enqueue_copy(queue.queue, data, buffer, src_offset=offset, is_blocking=False))

    def export_block(self, block: Block, source: str) -> Bytes | None:
        return block.host

    def import_block(self, memory: Bytes, source: str) -> Block | None:
        aligned = memory.ctypes.data % self.alignment == 0
        return _wrap(self._context, memory) if aligned else None


def _aligned(nbytes: int) -> Bytes:
    padded = np.empty(nbytes + _PAGE, np.uint8)
    start = -padded.ctypes.data % _PAGE
    return padded[start : start + nbytes]


def _wrap(context: cl.Context, host: Bytes) -> Block:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    return Block(cl.Buffer(context, flags, hostbuf=host), host)


def _shares_host_memory(context: cl.Context) -> bool:
    """USE_HOST_PTR may copy anyway, so see whether each side finds what the other wrote."""
    host = _aligned(_PAGE)
    host[:] = 0
    buffer, queue = _wrap(context, host).buffer, cl.CommandQueue(context)
    for value in (1, 2):
        host[:64] = value
        cl.enqueue_copy(queue, buffer, buffer, byte_count=64, dst_offset=64)
        queue.finish()
        if (host[64:128] != value).any():
            return False
    return True
