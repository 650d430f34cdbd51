"""Cache keys that are the same in every process."""

import dataclasses
import enum
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Set

import numpy as np

from ..graph.constant import Constant
from ..graph.graph import Graph
from ..graph.layer import Layer
from ..graph.tensor import Tensor

_Chunks = Iterator[str | bytes | memoryview]


def digest(*parts: object) -> str:
    """Return a SHA-256 hex digest of `parts` that is the same in every process.

    Use it as a key for `ProgramCache`, as in `digest(subgraph, options, "my compiler 2.1")`.

    A subgraph or layer counts by its structure, attributes, shapes, types and weights, and not by
    any name. Other parts may be numbers, strings, bytes, arrays, and containers or dataclasses of
    them. Anything else is a TypeError, since it may differ from one process to the next.
    """
    return _checksum(_serialized(parts))


def structure_digest(graph: Graph) -> str:
    """Return a hex digest of a graph's layers, attributes, shapes and types.

    Names and the values of weights do not count, so the weights are never read.
    """
    return _checksum(_graph(graph, _without_values))


def _checksum(chunks: _Chunks) -> str:
    checksum = hashlib.sha256()
    for chunk in chunks:
        data = memoryview(chunk.encode(errors="surrogatepass") if isinstance(chunk, str) else chunk)
        checksum.update(data.nbytes.to_bytes(8, "little"))
        checksum.update(data)
    return checksum.hexdigest()


def _serialized(value: object) -> _Chunks:
    if isinstance(value, enum.Enum):
        yield from _serialized((type(value), value.name))
    elif isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            raise TypeError("cannot digest an array of objects")
        yield f"array {value.dtype} {value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif value is None or isinstance(value, int | float | str | np.dtype | slice):
        yield repr(value)
    elif isinstance(value, bytes | bytearray | memoryview):
        yield from ("bytes", bytes(value))
    elif isinstance(value, os.PathLike):
        yield from ("path", os.fspath(value))
    elif isinstance(value, type):
        yield f"type {value.__qualname__}"
    elif isinstance(value, Constant):
        yield from _serialized(value.value)
    elif isinstance(value, Tensor):
        yield from _serialized((value.info, value.constant))
    elif isinstance(value, Layer):
        yield from _graph(Graph([value], value.outputs))
    elif isinstance(value, Graph):
        yield from _graph(value)
    elif dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        yield from _serialized((type(value), *fields))
    elif isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        yield from (f"set of {len(value)}", *sorted(map(digest, items)))
    elif isinstance(value, list | tuple):
        yield f"list of {len(value)}"
        for item in value:
            yield from _serialized(item)
    else:
        raise TypeError(f"cannot digest {value!r}; pass numbers, strings or bytes that describe it")


def _without_values(value: object) -> _Chunks:
    if isinstance(value, Tensor):
        yield ascii((value.info, bool(value.constant)))
    else:
        yield ascii(value)


def _graph(graph: Graph, serialized: Callable[[object], _Chunks] = _serialized) -> _Chunks:
    """Yield the chunks to hash for a graph: its layers in order, then its outputs.

    A tensor is described where it first appears, and is referred to by number after that.
    """
    numbers: dict[Tensor, int] = {}
    yield f"graph of {len(graph)}"
    for layer in graph:
        yield from serialized((layer.descriptor, len(layer.inputs), len(layer.outputs)))
        for tensor in layer.inputs + layer.outputs:
            if tensor not in numbers:
                numbers[tensor] = len(numbers)
                yield from serialized(tensor)
            yield f"tensor {numbers[tensor]}"
    yield from serialized([numbers.get(tensor, tensor) for tensor in graph.outputs])
