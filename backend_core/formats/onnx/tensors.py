"""Converts ONNX's data types, tensors and type declarations to this engine's."""

from pathlib import Path

import numpy as np

from ...errors import UnsupportedLayerError
from ...frontend.specialization import MAX_RANK
from ...graph.constant import Array, Constant
from ...graph.layers.base import require
from ...graph.tensor import INTEGERS, DType, Tensor, TensorInfo, TensorSpec, as_dtype
from ...limits import Limits
from ...memory.handles import constant_bytes
from ..blocks import nibbles
from . import external
from .protos import SparseTensorProto, TensorProto, TypeProto
from .wire import text

_CODES: dict[str, int] = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    **{
        name: TensorProto.DataType.Value(name.upper())
        for name in ("float16", "bfloat16", "bool", *(dtype.name for dtype in INTEGERS))
    },
}
_NAMES = {code: name for name, code in _CODES.items()}
_FOUR_BIT: dict[int, DType] = {
    TensorProto.INT4: np.dtype(np.int8),
    TensorProto.UINT4: np.dtype(np.uint8),
}
_FIELDS = {
    "float32": ("float_data", np.float32),
    "float64": ("double_data", np.float64),
    "int64": ("int64_data", np.int64),
    "uint32": ("uint64_data", np.uint64),
    "uint64": ("uint64_data", np.uint64),
}
"""By data type, the TensorProto field that lists the values, and that field's own type.

All other types are in `int32_data`.
"""


def type_code(dtype: DType) -> int:
    """The `TensorProto.DataType` for a numpy type."""
    return _CODES[dtype.name]


def data_type(code: int) -> DType:
    """The numpy type for a `TensorProto.DataType`."""
    if code in _NAMES:
        return as_dtype(_NAMES[code])
    require(code and code in TensorProto.DataType.values(), f"{code} is not a data type")
    name = TensorProto.DataType.Name(code).lower()
    raise UnsupportedLayerError(f"the type {name} is not supported")


def declared(proto: TypeProto) -> TensorSpec | None:
    """The shape and type that a TypeProto declares, or None if it has no element type.

    Raises UnsupportedLayerError for anything but a tensor, such as a sequence or a map.
    """
    kind = proto.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        name = kind.removesuffix("_type").replace("_", " ")
        raise UnsupportedLayerError(
            f"a model's inputs and outputs must be tensors, not {name} values"
        )
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return None
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else text(size.dim_param) or "?"
        for size in tensor.shape.dim
    )
    require(len(shape) <= MAX_RANK, f"a tensor cannot have {len(shape)} axes")
    return TensorSpec(shape if tensor.HasField("shape") else None, data_type(tensor.elem_type))


class FourBitTensor(Tensor):
    """An int4 or uint4 initializer. Its value is widened to int8 or uint8 when it is read."""


def constant(name: str, array: Array) -> Tensor:
    """A constant tensor that takes ownership of `array`, without copying it."""
    return Tensor(name, TensorInfo(array.shape, array.dtype), Constant.of(array, copy=False))


class TensorReader:
    """Reads the tensors of one file, and counts them against the limits before it allocates."""

    def __init__(self, folder: Path | None, limits: Limits):
        self._folder = folder
        self._limits = limits
        self._total = 0

    def tensor(self, name: str, proto: TensorProto, raw: memoryview | None = None) -> Tensor:
        """Read a TensorProto as a constant tensor. An int4 or uint4 one becomes a FourBitTensor.

        `raw`, if given, is used in place of the message's own raw data.
        """
        if (dtype := _FOUR_BIT.get(proto.data_type)) is None:
            return constant(name, self.dense(proto, raw))
        info = self._admitted(TensorInfo(proto.dims, dtype))
        data = self._bytes(proto, raw, TensorInfo([-(-info.size // 2)], np.uint8))
        values = Constant.derive(nibbles, Constant.of(data, copy=False), info.shape, dtype)
        return FourBitTensor(name, info, values)

    def dense(self, proto: TensorProto, raw: memoryview | None = None) -> Array:
        """Read a TensorProto into an array that shares no memory with the message or with `raw`.

        `raw`, if given, is used in place of the message's own raw data.
        """
        info = self._admitted(TensorInfo(proto.dims, data_type(proto.data_type)))
        data = self._bytes(proto, raw, info)
        values = data != 0 if info.dtype == bool else data.view(info.dtype)
        return values.reshape(info.shape)

    def _bytes(self, proto: TensorProto, raw: memoryview | None, info: TensorInfo) -> Array:
        require(not proto.HasField("segment"), "a tensor in segments cannot be read")
        if proto.data_location == TensorProto.EXTERNAL:
            data = external.load(proto, info.nbytes, self._folder)
        elif raw is not None or proto.HasField("raw_data"):
            raw = memoryview(proto.raw_data) if raw is None else raw
            data = constant_bytes(len(raw))
            data[:] = np.frombuffer(raw, np.uint8)
        else:
            data = _listed(proto, info.dtype).view(np.uint8)
        require(data.size == info.nbytes, f"{info} needs {info.nbytes:,} bytes, not {data.size:,}")
        return data

    def sparse(self, proto: SparseTensorProto) -> Array:
        """Read a sparse tensor into a dense array."""
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        info = self._admitted(TensorInfo(proto.dims, values.dtype))
        shapes = {(values.size,): (info.size,), (values.size, info.rank): info.shape}
        require(
            values.ndim == 1 and indices.dtype.kind == "i" and indices.shape in shapes,
            f"indices of the shape {list(indices.shape)} cannot place {values.size} values",
        )
        result = np.zeros(shapes[indices.shape], info.dtype)
        inside = (indices >= 0) & (indices < result.shape)
        require(info.rank and inside.all(), f"a sparse index lies outside {info}")
        result[tuple(np.atleast_2d(indices.T))] = values
        return result.reshape(info.shape)

    def _admitted(self, info: TensorInfo) -> TensorInfo:
        require(info.rank <= MAX_RANK, f"a tensor cannot have {info.rank} axes")
        # An empty tensor counts as if it were not, as numpy cannot index its other axes either.
        extent = info.with_shape(size or 1 for size in info.shape).nbytes
        self._limits.check("tensor_bytes", extent, f"the constant {info}")
        self._total += info.nbytes
        self._limits.check("memory_bytes", self._total, "the model's constant data")
        return info


def _listed(proto: TensorProto, dtype: DType) -> Array:
    """Read a TensorProto's values from its typed field, such as `float_data`, not `raw_data`."""
    field, storage = _FIELDS.get(dtype.name, ("int32_data", np.int32))
    values: Array = np.array(getattr(proto, field), storage)
    # Narrow types, half floats among them, are kept as their bits in a wider integer.
    return values if values.dtype == dtype else values.astype(f"u{dtype.itemsize}")
