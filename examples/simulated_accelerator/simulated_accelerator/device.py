"""The SIMULATED device and its driver. A vendor replaces this file and `kernels` with an SDK.

The host knows its memory only as addresses, and reaches it only by commands on a queue.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .heap import Heap

Array = NDArray[Any]


@dataclass(frozen=True)
class Operand:
    """A tensor at an offset in one of the buffers that a program is launched with."""

    buffer: int
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Instruction:
    kernel: Callable[..., Array]
    inputs: tuple[Operand, ...]
    output: Operand


class Device:
    def __init__(self, capacity: int):
        self.capacity = capacity
        self.commands: Counter[str] = Counter()
        """How many uploads, downloads and launches there have been."""
        self._memory = np.zeros(capacity, np.uint8)
        self._heap = Heap()
        self._lock = threading.RLock()

    @property
    def used(self) -> int:
        return self._heap.used

    def allocate(self, nbytes: int) -> int:
        with self._lock:
            return self._heap.allocate(nbytes, self.capacity)

    def free(self, address: int) -> None:
        with self._lock:
            self._heap.free(address)


class Queue:
    """Commands return at once, and take effect in order on a thread that plays the device."""

    def __init__(self, device: Device):
        self._device, self._memory = device, device._memory
        self._engine = ThreadPoolExecutor(1, "simulated-accelerator")
        self._pending: list[Future[None]] = []

    def upload(self, address: int, data: Array) -> None:
        self._submit("upload", np.copyto, self._memory[address : address + data.size], data)

    def download(self, address: int, data: Array) -> None:
        self._submit("download", np.copyto, data, self._memory[address : address + data.size])

    def launch(self, program: Sequence[Instruction], buffers: Sequence[int]) -> None:
        self._submit("launch", self._execute, program, buffers)

    def wait(self) -> None:
        """Wait for every command, and then raise the first error among them."""
        errors = [command.exception() for command in self._pending]
        self._pending.clear()
        for error in filter(None, errors):
            raise error

    def close(self) -> None:
        self._engine.shutdown()

    def _submit(self, kind: str, command: Callable[..., None], *arguments: object) -> None:
        with self._device._lock:
            self._device.commands[kind] += 1
        self._pending.append(self._engine.submit(command, *arguments))

    def _execute(self, program: Sequence[Instruction], buffers: Sequence[int]) -> None:
        def at(operand: Operand) -> Array:
            address = buffers[operand.buffer] + operand.offset
            return np.ndarray(operand.shape, operand.dtype, self._memory, address)

        for instruction in program:
            at(instruction.output)[...] = instruction.kernel(*map(at, instruction.inputs))
