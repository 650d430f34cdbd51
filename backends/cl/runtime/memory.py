"""`CLAllocator`, which provides OpenCL buffers as the memory for the engine's tensors."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pyopencl as cl

from backend_core import TensorInfo, aligned_empty
from backend_core.plugin import HOST, Stream, TensorHandle, TensorHandleFactory

from ..drivers.discovery import is_cpu
from .buffer import CLBuffer
from .staging import Bytes, mapped
from .stream import queue_of

OPENCL = "opencl"
"""The name by which OpenCL memory is imported and exported, as pyopencl buffers."""

_PAGE = 4096
_INDEX_LIMIT = 2**31 - _PAGE
"""The largest buffer in bytes, as kernels address one with 32-bit indices."""


class CLAllocator(TensorHandleFactory):
    """Allocates, copies, maps and imports the OpenCL buffers that hold the engine's tensors.

    Kernels take a whole buffer and an offset, as drivers disagree about sub-buffers.
    """

    name = OPENCL
    alignment = 128

    def __init__(self, queue: cl.CommandQueue, device: cl.Device, share: bool):
        """`queue` is attached to the pyopencl arrays that `unwrap` returns.

        `share` lets a device use host memory in place if it can.
        """
        self._queue, self._context = queue, queue.context
        self.max_allocation = min(device.max_mem_alloc_size, _INDEX_LIMIT)
        self.shared = share and is_cpu(device) and _shares_host_memory(self._context)
        """Whether the device computes in place on the host's memory."""
        self.pinned = not (share and (self.shared or device.host_unified_memory))
        """Whether transfers cross a bus, and so go through pinned memory."""
        # Buffers are of no use in another context, so only the caller's are imported as such.
        own = {f"{OPENCL}:{self._context.int_ptr:x}", *([HOST] if self.shared else [])}
        self.export_flags, self.import_flags = frozenset(own), frozenset({OPENCL, *own})

    def allocate(self, nbytes: int) -> CLBuffer:
        if self.shared:
            return CLBuffer.on_host(self._context, aligned_empty((nbytes,), np.uint8))
        return CLBuffer(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes))

    def free(self, block: CLBuffer) -> None:
        if not block.lent:
            block.buffer.release()
            block.host = None

    def upload(self, handle: TensorHandle, data: Bytes, stream: Stream) -> None:
        queue = queue_of(stream)
        if (host := handle.block.host) is None:
            queue.write(handle.block.buffer, handle.offset, data)
        else:  # Waking the driver's thread would take longer than most copies.
            queue.wait()
            host[handle.offset : handle.offset + data.size] = data

    def download(self, handle: TensorHandle, data: Bytes, stream: Stream) -> None:
        queue_of(stream).read(handle.block.buffer, handle.offset, data)

    def copy(self, source: TensorHandle, destination: TensorHandle, stream: Stream) -> None:
        origin, target = source.block.buffer, destination.block.buffer
        queue_of(stream).copy(origin, source.offset, target, destination.offset, source.nbytes)

    def map(self, handle: TensorHandle, stream: Stream) -> Bytes:
        stream.finish()
        if (shared := handle.host_bytes()) is not None:
            return shared
        return mapped(queue_of(stream).queue, handle.block.buffer, handle.offset, handle.nbytes)

    def unmap(self, handle: TensorHandle, data: Any, written: bool, stream: Stream) -> None:
        if handle.block.host is None:
            data.base.release(queue_of(stream).queue)
            stream.finish()

    def export_block(self, block: CLBuffer, source: str) -> Any:
        return block.host if source == HOST else block.buffer

    def import_block(self, memory: Any, source: str) -> CLBuffer | None:
        if memory.size > _INDEX_LIMIT:
            return None
        if source == HOST:
            aligned = memory.ctypes.data % self.alignment == 0
            return CLBuffer.on_host(self._context, memory) if aligned else None
        return self._block(memory) if memory.context == self._context else None

    def wrap(self, value: Any, declared: TensorInfo | None) -> TensorHandle | None:
        buffer: Any
        if _is_array(value):
            if not value.flags.c_contiguous:
                raise ValueError("a pyopencl array must be contiguous in row-major order")
            buffer, offset = value.base_data, value.offset
            info = TensorInfo(value.shape, value.dtype)
            if not info.size:
                return TensorHandle(self, self.allocate(1), 0, info)
        elif not isinstance(value, cl.MemoryObjectHolder):
            return None
        elif declared is None:
            raise ValueError("a buffer has no shape; give a pyopencl array, or fix the shape")
        elif value.size < declared.nbytes:
            raise ValueError(f"the buffer has {value.size:,} bytes, too few for {declared}")
        else:
            buffer, offset, info = value, 0, declared
        if (
            not isinstance(buffer, cl.MemoryObjectHolder)
            or buffer.type != cl.mem_object_type.BUFFER
        ):
            raise ValueError("only buffers can be used, and not images or shared virtual memory")
        if buffer.context != self._context:
            raise ValueError("it is of another OpenCL context; give that as cl's option `context`")
        # With offsets into the whole buffer, the engine can tell when two tensors overlap.
        if (parent := buffer.associated_memobject) is not None:  # type: ignore[attr-defined]
            buffer, offset = parent, offset + buffer.offset
        if offset + info.nbytes > _INDEX_LIMIT:
            raise ValueError("it lies beyond the first 2 GiB of its buffer")
        return TensorHandle(self, self._block(buffer), offset, info)

    def unwrap(self, handle: TensorHandle) -> Any:
        from pyopencl.array import Array

        handle.block.lent, info = True, handle.info
        buffer = handle.block.buffer
        return Array(self._queue, info.shape, info.dtype, data=buffer, offset=handle.offset)

    def synchronize(self, value: Any) -> None:
        if _is_array(value) and value.events:
            value.finish()

    def _block(self, buffer: Any) -> CLBuffer:
        on_host = self.shared and buffer.flags & cl.mem_flags.USE_HOST_PTR
        host = buffer.get_host_array((buffer.size,), np.uint8) if on_host else None
        own: Any = cl.Buffer.from_int_ptr(buffer.int_ptr)  # A reference that is ours to release.
        return CLBuffer(own, host)


def _is_array(value: object) -> bool:
    """Whether `value` is a pyopencl array. Avoids the slow import of `pyopencl.array`."""
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def _shares_host_memory(context: cl.Context) -> bool:
    """Test whether host and device see each other's writes to a USE_HOST_PTR buffer.

    The flag alone does not promise that: a driver may keep a copy.
    """
    host = aligned_empty((_PAGE,), np.uint8)
    host[:] = 0
    buffer, queue = CLBuffer.on_host(context, host).buffer, cl.CommandQueue(context)
    for value in (1, 2):
        host[:64] = value
        cl.enqueue_copy(queue, buffer, buffer, byte_count=64, dst_offset=64)
        queue.finish()
        if (host[64:128] != value).any():
            return False
    return True
