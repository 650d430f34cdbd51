"""Parses a TFLite flatbuffer into plain records, checking every index in it."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tflite
from flatbuffers import number_types

from ...errors import LimitError, ModelError
from ...limits import Limits
from .schema import Meter, fields, flexible_map, has_newer_fields, member, union, vector
from .tensors import FileTensor, TensorDecoder, beyond

T = TypeVar("T")
ABSENT = -1
"""The tensor index by which a TFLite node marks an optional input as left out."""


@dataclass(frozen=True)
class FileNode:
    """An operator node of a TFLite subgraph. It refers to tensors by index in that subgraph."""

    type: str
    """The operator's name: a builtin one such as "CONV_2D", or a custom operator's own."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]
    custom: bool
    newer_options: bool


@dataclass(frozen=True)
class Subgraph:
    """A TFLite graph's tensors, nodes, inputs and outputs.

    It is an entry point of the model, or a graph that a node calls, such as a branch or loop body.
    """

    tensors: Sequence[FileTensor]
    nodes: Sequence[FileNode]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def node_name(self, node: FileNode) -> str:
        """Return the name of the node's first output, as TFLite's nodes have no names."""
        return self.tensors[node.outputs[0]].name if node.outputs else node.type.lower()


@dataclass(frozen=True)
class SignatureDef:
    """A TFLite signature: a subgraph to enter, with names for its input and output tensors."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True)
class File:
    """A parsed TFLite file: its subgraphs, its signatures and its metadata."""

    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, SignatureDef]
    metadata: Mapping[str, bytes]


def parse(data: bytes, limits: Limits) -> File:
    """Parse a TFLite file's bytes into a File. The weights are not copied, but view `data`.

    Raises ModelError if the file is damaged or is not TFLite.
    """
    if data[4:8] != b"TFL3":
        raise ModelError("this is not a TFLite file: it lacks the identifier TFL3")
    try:
        return _Parser(data, limits).file()
    except ModelError as error:
        raise ModelError(f"the TFLite file is damaged: {error}") from None
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ModelError(
            f"the TFLite file is truncated or damaged: an offset leads outside its "
            f"{len(data):,} bytes"
        ) from error
    except MemoryError:
        raise LimitError("the TFLite file's constants do not fit in memory") from None


def pick(items: Sequence[T], index: int, what: str) -> T:
    """`items[index]`, raising ModelError if that index, read from the file, is out of range."""
    if not 0 <= index < len(items):
        raise ModelError(f"there is no {what} {index} among the {len(items)} of the file")
    return items[index]


class _Parser:
    """Decodes a flatbuffer's tables into a `File`, within the limits on decoded bytes."""

    def __init__(self, data: bytes, limits: Limits):
        self._data = data
        self._meter = Meter(len(data))
        self._model = tflite.Model.GetRootAs(data)
        self._codes = [self._code(code) for code in self._tables(self._model, "OperatorCodes")]
        buffers = self._tables(self._model, "Buffers")
        self._tensors = TensorDecoder(data, buffers, self._meter, limits)

    def file(self) -> File:
        if (version := self._model.Version()) != 3:
            raise ModelError(f"its schema version is {version}, not 3")
        subgraphs = [self._subgraph(table) for table in self._tables(self._model, "Subgraphs")]
        if not subgraphs:
            raise ModelError("it has no subgraph")
        signatures = {
            self._meter.text(table.SignatureKey()): self._signature(table, subgraphs)
            for table in self._tables(self._model, "SignatureDefs")
        }
        metadata = {
            self._meter.text(table.Name()): self._tensors.raw(table.Buffer())
            for table in self._tables(self._model, "Metadata")
        }
        return File(subgraphs, signatures, metadata)

    def _tables(self, table: Any, field: str) -> list[Any]:
        return list(self._meter.tables(table, field))

    def _code(self, table: Any) -> tuple[str, bool]:
        # Codes outgrew their byte. Old files set only that, and new ones cap it at 127.
        wide = table._tab.GetSlot(10, 0, number_types.Int32Flags)
        name = member(tflite.BuiltinOperator, max(wide, table.DeprecatedBuiltinCode()))
        if name == "CUSTOM":
            return self._meter.text(table.CustomCode()), True
        return (name if name.isupper() else f"builtin {name}"), False

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = self._tensors.read(self._tables(table, "Tensors"))
        nodes = [self._node(node, tensors) for node in self._tables(table, "Operators")]
        inputs, outputs = (self._indices(table, side, tensors) for side in ("Inputs", "Outputs"))
        return Subgraph(tensors, nodes, inputs, outputs)

    def _indices(
        self, table: Any, field: str, tensors: Sequence[FileTensor], optional: bool = False
    ) -> tuple[int, ...]:
        indices = self._meter.integers(table, field)
        for index in indices:
            if index != ABSENT or not optional:
                pick(tensors, index, "tensor")
        return indices

    def _node(self, table: Any, tensors: Sequence[FileTensor]) -> FileNode:
        name, custom = pick(self._codes, table.OpcodeIndex(), "operator code")
        builtin = union(
            tflite.BuiltinOptions, table.BuiltinOptionsType(), table.BuiltinOptions()
        ) or union(tflite.BuiltinOptions2, table.BuiltinOptions2Type(), table.BuiltinOptions2())
        if custom:
            raw = self._custom_options(table)
            options = {**flexible_map(raw), "custom_options": raw}
        else:
            options = fields(builtin, self._meter) if builtin else {}
        return FileNode(
            name,
            self._indices(table, "Inputs", tensors, optional=True),
            self._indices(table, "Outputs", tensors),
            self._indices(table, "Intermediates", tensors),
            options,
            custom,
            newer_options=bool(builtin) and has_newer_fields(builtin),
        )

    def _custom_options(self, table: Any) -> bytes:
        large = beyond(self._data, table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        raw = vector(table, "CustomOptions") if large is None else large
        self._meter.spend(raw.size)
        return raw.tobytes()

    def _signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> SignatureDef:
        subgraph = pick(subgraphs, table.SubgraphIndex(), "subgraph")
        inputs, outputs = (
            {self._meter.text(e.Name()): e.TensorIndex() for e in self._tables(table, side)}
            for side in ("Inputs", "Outputs")
        )
        for index in (*inputs.values(), *outputs.values()):
            pick(subgraph.tensors, index, "tensor")
        return SignatureDef(table.SubgraphIndex(), inputs, outputs)
