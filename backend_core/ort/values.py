"""`OrtValue` and `IOBinding`, on memory of the host."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from ..errors import Error, InputError, OptionError, suggest
from ..graph.constant import Array
from ..graph.tensor import DType
from .errors import translated
from .redirection import StandIn

_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: DType) -> str:
    """Return ONNX Runtime's name for a tensor of this type, such as "tensor(float)"."""
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def unwrapped(value: Any) -> Any:
    """The array in an OrtValue, whether ours or ONNX Runtime's. Anything else is left as it is."""
    return value.numpy() if type(value).__name__ == "OrtValue" else value


class OrtValue:
    """A dense tensor in a numpy array's memory. It stands in for `onnxruntime.OrtValue`."""

    def __init__(self, array: Array):
        self._array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        _require_host(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> Self:
        return cls(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        _require_host(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        return self._array

    def update_inplace(self, data: Array | OrtValue) -> None:
        _copy(self._array, unwrapped(data), "the OrtValue")

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        from ..formats.onnx.tensors import type_code

        return type_code(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._array, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


class _Bindable(Protocol):
    def get_outputs(self) -> Sequence[Any]: ...

    def run(self, output_names: Sequence[str], input_feed: Any, run_options: Any) -> Any: ...


class IOBinding(StandIn):
    """Holds a session's inputs and output buffers by name, as `onnxruntime.IOBinding` does.

    It uses host memory only. Each run reads the bound inputs, and copies its results into the bound
    output buffers.
    """

    def __init__(self, session: _Bindable):
        self._names = [output.name for output in session.get_outputs()]
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        """The buffer bound to each output, or None for an output that each run allocates."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self._inputs[name] = _at_address(name, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        if buffer_ptr is None:
            self._bind(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self._bind(name, OrtValue(_at_address(name, element_type, shape, buffer_ptr)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind(name, OrtValue(ortvalue.numpy()))

    def get_outputs(self) -> list[OrtValue]:
        """Return the outputs, in the order in which they were bound."""
        values = {name: given or self._results.get(name) for name, given in self._outputs.items()}
        if missing := [name for name, value in values.items() if value is None]:
            raise Error(f"output {missing[0]!r} has no value before run_with_iobinding")
        return list(filter(None, values.values()))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: inputs are in host memory, so there is no transfer to wait for."""

    def synchronize_outputs(self) -> None:
        """Has no effect: outputs are complete by the time that a run returns."""

    def _bind(self, name: str, value: OrtValue | None) -> None:
        if name not in self._names:
            raise InputError(f"the model has no output {name!r}. {suggest(name, self._names)}")
        self._outputs[name] = value

    def _run(self, session: _Bindable, run_options: Any) -> None:
        if not self._outputs:
            raise InputError("no output is bound; call bind_output first")
        arrays = session.run(list(self._outputs), self._inputs, run_options)
        for (name, given), array in zip(self._outputs.items(), arrays, strict=True):
            if given:
                _copy(given.numpy(), array, f"the buffer of output {name!r}")
            else:
                self._results[name] = OrtValue(array)


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise OptionError(f"memory on the device {device_type!r} is not implemented; use 'cpu'")


def _dtype(element_type: Any) -> DType:
    """Return the numpy dtype for a numpy type or an `onnx.TensorProto.DataType`."""
    from ..formats.onnx.tensors import data_type

    return data_type(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _at_address(name: str, element_type: Any, shape: Sequence[int], address: int) -> Array:
    dtype, sizes = _dtype(element_type), tuple(map(int, shape))
    if not (nbytes := math.prod(sizes) * dtype.itemsize):
        return np.empty(sizes, dtype)
    if not address or min(sizes, default=0) < 0:
        raise InputError(f"cannot bind {name!r} to the address {address} with the shape {sizes}")
    memory = memoryview((ctypes.c_byte * nbytes).from_address(address))
    return np.frombuffer(memory, dtype).reshape(sizes)


@translated()
def _copy(target: Array, source: Array, what: str) -> None:
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        held, given = (f"{x.dtype}{list(x.shape)}" for x in (target, source))
        raise InputError(f"{what} is {held}, and cannot take {given}")
    target[...] = source
