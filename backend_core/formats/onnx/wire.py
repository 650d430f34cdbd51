"""Parses an ONNX file at protobuf's wire level, to avoid the copy of the weights it would make."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from ...errors import ModelError
from .protos import GraphProto, ModelProto, TensorProto

Initializer = tuple[TensorProto, memoryview | None]
"""A TensorProto stripped of its raw data, and a view of that data in the file's bytes."""

EXACT_DOMAIN = "backend_core"
"""The ONNX domain that marks a model as a Network saved by `to_onnx(exact=True)`."""

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5


def parse(data: bytes) -> tuple[ModelProto, list[Initializer]]:
    """Parse an ONNX file, and return the model and, apart from it, its main graph's initializers.

    Each initializer is a TensorProto without its raw data, paired with a view of that data in
    `data`, or with None if it had none. So the weights are not copied.
    """
    initializers = []
    try:
        rest, graphs = _without(memoryview(data), ModelProto.GRAPH_FIELD_NUMBER)
        model = ModelProto.FromString(rest)
        for graph in graphs:
            rest, tensors = _without(graph, GraphProto.INITIALIZER_FIELD_NUMBER)
            model.graph.MergeFromString(rest)
            for tensor in tensors:
                rest, raw = _without(tensor, TensorProto.RAW_DATA_FIELD_NUMBER)
                initializers.append((TensorProto.FromString(rest), raw[-1] if raw else None))
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"the ONNX file is truncated or damaged: {error}") from None
    if not graphs:
        raise ModelError("the ONNX file holds no graph")
    return model, initializers


def text(value: str | bytes) -> str:
    """Decode a string field, which protobuf gives as bytes where it is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _without(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """Remove the length-delimited field `number` from a serialized protobuf message.

    Returns the remaining bytes, and a view of the content of each occurrence of the field.
    """
    kept, taken, resume = [], [], 0
    for tag, start, content, end in _fields(message):
        if tag == number << 3 | _DELIMITED:
            kept.append(message[resume:start])
            taken.append(message[content:end])
            resume = end
    return b"".join([*kept, message[resume:]]), taken


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Yield each protobuf field's tag, and the offsets of its start, its content and its end."""
    end = 0
    while (start := end) < len(message):
        tag, content = _varint(message, start)
        kind = tag & 7
        if kind == _VARINT:
            end = _varint(message, content)[1]
        elif kind == _DELIMITED:
            length, content = _varint(message, content)
            end = content + length
        elif kind in (_FIXED_64, _FIXED_32):
            end = content + (8 if kind == _FIXED_64 else 4)
        else:
            raise DecodeError(f"a field has the unknown wire type {kind}")
        if end > len(message):
            raise DecodeError(f"a field ends {end - len(message):,} bytes after the data does")
        yield tag, start, content, end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError("a number has no end")
