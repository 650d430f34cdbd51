"""Times the candidate kernels of one fused op on random inputs, outside any model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from backend_core import Constant, Tensor, TensorInfo
from backend_core.plugin import RunSizes, Step, TensorHandle

from ..codegen.fused_op import FusedOp
from ..codegen.launch import KernelOperand, Scratch, SizedTable
from ..codegen.layout import StridedLayout
from ..runtime.buffer import CLBuffer
from ..runtime.device import CLDevice
from ..runtime.launch import BuiltLaunch

_GUARD = 64
"""How many guard elements follow each tensor, so that an out-of-bounds write shows."""
_POISON = np.full(1, 0xFF, np.uint8)
"""The byte that fills outputs and scratch before a checked run, so that unwritten elements show.

Repeated, it is NaN in every float type.
"""
_EVICTED_BYTES = {True: 2**24, False: 2**26}
"""The bytes to write to evict weights from the caches, keyed by whether the device is a CPU."""
_LAUNCH_MICROSECONDS = 5
"""The host's overhead, added to a candidate's time for each kernel launch after its first.

The device's own timestamps do not include it.
"""


@dataclass(frozen=True)
class BoundCandidate:
    """A kernel variant's launches, ready to run on test buffers, which this object keeps alive."""

    steps: Sequence[Step]
    handles: dict[KernelOperand, TensorHandle]
    written: Sequence[cl.Buffer]


class KernelBench:
    """Runs and times candidate kernels for one op, on its real constants and random inputs."""

    def __init__(self, op: FusedOp, device: CLDevice):
        self._op, self._device = op, device
        self._queue = self._device.stream(profiling=True)
        self._random = np.random.default_rng(0)
        self._made = {tensor for stage in op.chain for tensor in stage.outputs}
        self._tensors: dict[Tensor, cl.Buffer] = {}
        self._originals: dict[Tensor, cl.Buffer] = {}
        self._evictor = self._allocate(_EVICTED_BYTES[self._device.properties.is_cpu])

    def bind(self, launches: Sequence[BuiltLaunch]) -> BoundCandidate:
        operands = dict.fromkeys(x for built in launches for x in built.launch.operands)
        buffers = {operand: self._buffer(operand) for operand in operands}
        handles = {
            operand: TensorHandle(
                self._device.memory, CLBuffer(buffer), 0, TensorInfo((buffer.size,), np.uint8)
            )
            for operand, buffer in buffers.items()
        }
        written = [b for x, b in buffers.items() if isinstance(x, Scratch) or x in self._made]
        return BoundCandidate(
            [launch.bind(handles, self._queue, RunSizes()) for launch in launches], handles, written
        )

    def results(self, trial: BoundCandidate) -> tuple[list[NDArray[Any]], float]:
        """Run a candidate once. Return each output's whole buffer, and the time in microseconds."""
        queue = self._queue.queue
        for buffer in trial.written:
            cl.enqueue_fill_buffer(queue, buffer, _POISON, 0, buffer.size)
        microseconds = self.time(trial)
        layouts = [self._op.layout(tensor) for tensor in self._op.outputs]
        arrays = [np.empty(_extent(layout), layout.dtype) for layout in layouts]
        for tensor, array in zip(self._op.outputs, arrays, strict=True):
            cl.enqueue_copy(queue, array.view(np.uint8), self._buffer(tensor))
        return arrays, microseconds

    def time(self, trial: BoundCandidate) -> float:
        """Time one run in microseconds, as in a model: weights uncached, inputs newly written."""
        queue = self._queue.queue
        cl.enqueue_fill_buffer(queue, self._evictor, np.zeros(16, np.uint32), 0, self._evictor.size)
        for tensor, original in self._originals.items():
            cl.enqueue_copy(queue, self._tensors[tensor], original)
        events: list[Any] = [step() for step in trial.steps]
        self._queue.finish()
        nanoseconds: int = sum(event.profile.end - event.profile.start for event in events)
        return nanoseconds / 1e3 + _LAUNCH_MICROSECONDS * (len(events) - 1)

    def _buffer(self, operand: KernelOperand) -> cl.Buffer:
        assert not isinstance(operand, SizedTable), "only ops of plain sizes are tuned"
        if isinstance(operand, Scratch):
            return self._allocate(operand.nbytes)
        if isinstance(operand, Constant):
            return self._upload(operand.value)
        if operand not in self._tensors:
            layout = self._op.layout(operand)
            if operand.constant:
                self._tensors[operand] = self._upload(operand.value)
            else:
                self._tensors[operand] = self._allocate(_extent(layout) * layout.dtype.itemsize)
                if operand not in self._made:
                    self._originals[operand] = self._upload(self._noise(operand, layout))
        return self._tensors[operand]

    def _noise(self, tensor: Tensor, layout: StridedLayout) -> NDArray[Any]:
        """Return random data to fill an input's buffer, which has the strided layout `layout`.

        Floats lie around 0, quantized values around their zero point, and other integers are 0 or
        1.
        """
        if not (tensor.info.is_float or tensor.quantization):
            return self._random.integers(0, 2, _extent(layout)).astype(layout.dtype)
        values = self._random.standard_normal(_extent(layout), np.float32)
        if tensor.quantization:
            limits = np.iinfo(layout.dtype)
            spread = (limits.max - limits.min) / 16
            wide: NDArray[Any] = values.astype(float) * spread + tensor.quantization.zero_points[0]
            return np.asarray(wide.clip(limits.min, limits.max), layout.dtype)
        return values.astype(layout.dtype)

    def _allocate(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def _upload(self, array: NDArray[Any]) -> cl.Buffer:
        buffer = self._allocate(array.nbytes)
        if array.size:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            cl.enqueue_copy(self._queue.queue, buffer, data)
        return buffer


def _extent(layout: StridedLayout) -> int:
    """How many elements to allocate for a layout, with extra ones to catch out-of-bounds writes."""
    axes = zip(layout.shape, layout.strides, strict=True)
    return layout.offset + sum(max(size - 1, 0) * max(step, 0) for size, step in axes) + 1 + _GUARD
