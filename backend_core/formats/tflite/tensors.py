"""A file's tensors: their types, their quantization, and the data of the constant ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ...errors import ModelError
from ...graph.constant import Array, Constant
from ...graph.tensor import Quantization, Shape, TensorSpec, as_dtype
from ...limits import Limits
from ..blocks import nibbles
from .schema import Meter, has_newer_fields, member, vector
from .sparse import densify

_PLAIN = "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
DTYPES: dict[str, str] = {
    **{name: name.lower() for name in _PLAIN.split()},
    "BFLOAT16": "bfloat16",
    "INT4": "int8",
    "COMPLEX64": "float32",
}
"""The numpy type for each TFLite type. INT4 is widened, and a complex tensor is two real ones."""
_MAX_RANK = 32
_BLOCKWISE = 2


@dataclass(frozen=True)
class BlockParameters:
    """Where a block-quantized constant's scales and zero points are, and its block size.

    Each block is `size` consecutive values along the constant's last axis.
    """

    scales: int
    """The index, in the subgraph, of the tensor that holds the blocks' scales."""
    zero_points: int
    """The index of the tensor of zero points, or -1 if they are all 0."""
    size: int


@dataclass(frozen=True)
class FileTensor:
    """A tensor as the file declares it, with its data if it is constant."""

    name: str
    """The tensor's name, made unique in its subgraph."""
    type: str
    """The TFLite schema's name for the element type, such as "FLOAT32"."""
    shape: Shape
    """The concrete shape stored in the file. `spec` says which of its dimensions may vary."""
    spec: TensorSpec
    constant: Constant | None
    is_variable: bool
    unsupported: str
    """Why this engine cannot use the tensor, such as its type, or "" if it can."""
    wide_quantization: Quantization | None = None
    """The quantization of an int32 tensor, which only QUANTIZE uses. It is not in `spec`."""
    blocks: BlockParameters | None = None

    @property
    def is_complex(self) -> bool:
        return self.type == "COMPLEX64"

    @property
    def is_handle(self) -> bool:
        return self.type == "RESOURCE"


def beyond(data: bytes, offset: int, size: int) -> Array | None:
    """Return a view of `size` bytes at `offset` in the file: data stored after the flatbuffer.

    Files over 2 GB keep their buffers there. An `offset` of 0 or 1 means that there is no such
    data, and gives None.
    """
    if offset <= 1:
        return None
    if offset + size > len(data):
        raise ModelError(f"{size:,} bytes at {offset:,} lie past its end at {len(data):,}")
    return np.frombuffer(data, np.uint8, size, offset)


class TensorDecoder:
    """Decodes a TFLite file's tensor tables into FileTensors, with the data of the constants.

    Dense tensors with the same buffer, type and shape share one Constant.
    """

    def __init__(self, data: bytes, buffers: Sequence[Any], meter: Meter, limits: Limits):
        self._meter, self._limits = meter, limits
        self._buffers = [self._bytes(data, buffer) for buffer in buffers]
        self._constants: dict[tuple[int, str, Shape], Constant] = {}
        self._copied = 0

    def read(self, tables: Sequence[Any]) -> list[FileTensor]:
        tensors: dict[str, FileTensor] = {}
        for index, table in enumerate(tables):
            name = self._meter.text(table.Name()) or f"tensor{index}"
            while name in tensors:
                name += f"#{index}"
            try:
                tensors[name] = self._tensor(name, table)
            except ModelError as error:
                raise ModelError(f"tensor {name!r}: {error}") from None
        return list(tensors.values())

    def raw(self, index: int) -> bytes:
        """Return a copy of the file's buffer `index`, as for metadata; empty if there is none."""
        if index >= len(self._buffers):
            return b""
        self._meter.spend(self._buffers[index].size)
        return self._buffers[index].tobytes()

    def _bytes(self, data: bytes, buffer: Any) -> Array:
        outside = beyond(data, buffer.Offset(), buffer.Size())
        return vector(buffer, "Data") if outside is None else outside

    def _tensor(self, name: str, table: Any) -> FileTensor:
        kind = member(tflite.TensorType, table.Type())
        shape = self._meter.integers(table, "Shape")
        if min(shape, default=0) < 0 or len(shape) > _MAX_RANK:
            raise ModelError(f"the shape {list(shape[:_MAX_RANK])} is impossible")
        dtype = as_dtype(DTYPES.get(kind, "uint8"))
        constant = self._constant(name, table, kind, shape) if kind in DTYPES else None
        declared = shape if constant else self._declared_shape(table, shape)
        # Converters leave scales on floats, indices and biases, where they change nothing.
        narrow = dtype.kind in "iu" and dtype.itemsize <= 2
        scaled = table.Quantization()
        spec = TensorSpec(declared, dtype, self._quantization(scaled, shape) if narrow else None)
        single = dtype == np.int32 and scaled and scaled.ScaleLength() == 1 and not constant
        wide = self._quantization(scaled, shape) if single else None
        blocks = _blocks(scaled) if constant and kind in ("INT4", "INT8") else None
        unsupported = _unsupported(table, kind, constant, blocks)
        return FileTensor(
            name, kind, shape, spec, constant, table.IsVariable(), unsupported, wide, blocks
        )

    def _declared_shape(self, table: Any, shape: Shape) -> tuple[int | str, ...] | None:
        signature = self._meter.integers(table, "ShapeSignature")
        if len(signature) != len(shape):
            return shape
        if not shape and not table.HasRank():
            return None
        return tuple("?" if open_ < 0 else n for open_, n in zip(signature, shape, strict=True))

    def _quantization(self, table: Any, shape: Shape) -> Quantization | None:
        if table is None:
            return None
        scales, zeros = (self._meter.numbers(table, field) for field in ("Scale", "ZeroPoint"))
        if not scales.any():
            return None
        # Old converters give a vector the axis of the weights that it goes with.
        axis = 0 if len(shape) == 1 else table.QuantizedDimension()
        # A channel of zeros may have the scale 0.
        scales = np.where(scales == 0, np.finfo(np.float32).tiny, scales)
        return Quantization(scales, zeros if zeros.size else 0, axis)

    def _constant(self, name: str, table: Any, kind: str, shape: Shape) -> Constant | None:
        index = table.Buffer()
        if index and index >= len(self._buffers):
            raise ModelError(f"there is no buffer {index} among the {len(self._buffers)}")
        if not index or not (raw := self._buffers[index]).size:
            return None
        if sparsity := table.Sparsity():
            self._reserve(name, math.prod(shape) * as_dtype(DTYPES[kind]).itemsize)
            dense = densify(_elements(raw, kind), shape, sparsity, self._meter)
            return Constant.of(dense, copy=False)
        if kind == "INT4":
            if 2 * raw.size < math.prod(shape):
                raise ModelError(f"{raw.size:,} bytes cannot fill {kind}{list(shape)}")
            if (key := (index, kind, shape)) not in self._constants:
                packed = Constant.of(raw, copy=False)
                self._constants[key] = Constant.derive(
                    nibbles, packed, shape, as_dtype(DTYPES[kind])
                )
        elif (key := (index, kind, shape)) not in self._constants:
            elements = _elements(raw, kind)
            if not np.may_share_memory(elements, raw):
                self._reserve(name, elements.nbytes)
            shape = (*shape, 2) if kind == "COMPLEX64" else shape
            if elements.size < (size := math.prod(shape)):
                raise ModelError(f"{raw.size:,} bytes cannot fill {kind}{list(shape)}")
            self._constants[key] = Constant.of(elements[:size].reshape(shape), copy=False)
        return self._constants[key]

    def _reserve(self, name: str, size: int) -> None:
        self._copied += size
        self._limits.check("tensor_bytes", size, f"tensor {name!r}")
        self._limits.check("memory_bytes", self._copied, "unpacking the file's constants")


def _elements(raw: Array, kind: str) -> Array:
    if kind == "INT4":
        return nibbles(raw, (2 * raw.size,), as_dtype(DTYPES[kind]))
    if kind == "BOOL":
        return raw.astype(bool)
    dtype = as_dtype(DTYPES[kind])
    return np.require(raw[: raw.size - raw.size % dtype.itemsize].view(dtype), requirements="A")


def _blocks(quantization: Any) -> BlockParameters | None:
    """Read a BlockwiseQuantization table by hand, as it is newer than the bindings.

    Returns None if the tensor has none, or if it uses `block_shape`.
    """
    if not quantization or quantization.DetailsType() != _BLOCKWISE:
        return None
    if not (details := quantization.Details()) or details.Offset(10):  # It has a `block_shape`.
        return None
    return BlockParameters(*(details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8)))


def _unsupported(
    table: Any, kind: str, constant: Constant | None, blocks: BlockParameters | None
) -> str:
    if kind not in (*DTYPES, "RESOURCE") or (kind == "INT4" and not constant):
        return f"tensors of type {kind}"
    if (quantization := table.Quantization()) and quantization.DetailsType() and not blocks:
        return "custom quantization, or blocks other than along a constant's last axis"
    if has_newer_fields(table):
        return "weights in an external file"
    return ""
