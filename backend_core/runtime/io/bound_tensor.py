"""The caller's tensors in a binding: arrays, DeviceTensors, and a backend's own objects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ...errors import InputError
from ...graph.constant import Array
from ...graph.tensor import TensorInfo, TensorSpec
from ...memory.handles import HOST_MEMORY, TensorHandle, as_bytes, typed
from ..execution.resident import ResidentArray, ResidentMemory
from ..scheduling.admission import Ticket
from .device_tensor import Allocations, DeviceTensor
from .inputs import host_array


@dataclass(frozen=True)
class BoundTensor:
    """Reads and writes one input or output of a Binding, whether on the host or on a device.

    `value` is the caller's object. It is accessed as a numpy `array`, a DeviceTensor, or both.
    """

    value: Any
    array: Array | None = None
    tensor: DeviceTensor | None = None
    wait: Callable[[], object] | None = None

    @property
    def like(self) -> Array | DeviceTensor:
        like = self.tensor if self.array is None else self.array
        assert like is not None
        return like

    @property
    def handle(self) -> TensorHandle | None:
        """A handle on the tensor's memory, or None if it is empty, strided or misaligned."""
        if self.array is None:
            return self.tensor._handle if self.tensor and self.tensor._handle.nbytes else None
        if not (self.array.size and self.array.flags.c_contiguous and self.array.flags.aligned):
            return None
        info = TensorInfo(self.array.shape, self.array.dtype)
        return TensorHandle(HOST_MEMORY, as_bytes(self.array), 0, info)

    def read(self) -> Array:
        return np.asarray(self.like, order="C")

    def in_place(self) -> Array:
        """Return the tensor's values without a copy if possible, leaving device memory there."""
        if not (self.tensor and (handle := self.handle)):
            return self.read()
        if (data := handle.host_bytes()) is not None:
            return typed(data, handle.info)
        pool = self.tensor._allocations.session.residents
        memory = ResidentMemory(pool, self.tensor._backend, handle, self.tensor)
        return cast(Array, ResidentArray(memory, handle.info))

    def write(self, values: Any) -> None:
        source, target = getattr(values, "handle", None), self.handle
        if source and target and source.factory is target.factory:
            values.memory.pool.copy(values, target)
            return
        with ExitStack() as stack:
            array = stack.enter_context(self.tensor.map()) if self.tensor else self.array
            assert array is not None
            array[...] = values


def bound_tensor(what: str, value: Any, spec: TensorSpec, allocations: Allocations) -> BoundTensor:
    """Wrap the caller's `value` as a BoundTensor. Raises InputError unless it matches `spec`.

    `what` names the tensor in the error.
    """
    try:
        operand = _recognised(value, spec, allocations)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"{what} cannot be bound: {error}") from error
    like = operand.like
    if like.dtype != spec.dtype or not spec.accepts(like.shape):
        raise InputError(f"{what} must be {spec}, not {like.dtype}{list(like.shape)}")
    return operand


def _recognised(value: Any, spec: TensorSpec, allocations: Allocations) -> BoundTensor:
    if isinstance(value, DeviceTensor):
        admission = value._allocations.session.admission
        run = Ticket(admission)
        try:
            admission.lend(run)
        finally:
            admission.leave(run)
        return BoundTensor(value, tensor=value)
    declared = spec.sample() if spec.is_static else None
    refusals = []
    for backend in allocations.session.backends:
        try:
            handle = backend.memory.wrap(value, declared)
        except ValueError as error:  # Another device of the same kind may take it.
            refusals.append(error)
            continue
        if handle is not None:
            tensor = DeviceTensor(handle, backend, allocations)
            return BoundTensor(
                value, None, tensor, functools.partial(handle.factory.synchronize, value)
            )
    if refusals:
        raise refusals[0]
    if (array := host_array(value)) is None:
        raise TypeError(f"no backend of the model knows the memory of a {type(value).__name__}")
    return BoundTensor(value, array)
