"""Looks up the ONNX standard's operator schemas, and returns them as plain data.

They come from the `onnx` package, and are kept on disk so that a later process need not import it.
"""

import functools
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, TypeVar, cast

from ...cache.digests import digest
from ...cache.disk import DiskCache

F = TypeVar("F", bound=Callable[..., Any])

_FORMAT = 1
_MOST_ANSWERS = 1024
"""The most schema look-ups that one process caches.

It is far more than a model needs, and keeps a file from filling the disk with operator names.
"""
_ALREADY_IMPORTED = "onnx" in sys.modules
"""Whether `onnx` was imported before this module, in which case the disk cache is not used.

The cache would save no time, and the program may have registered operators of its own.
"""


class Definition(TypedDict):
    """The schema of one version of an ONNX operator, as plain data that can be cached as JSON.

    It holds the numbers of inputs and outputs, the attributes, and any definition in terms of other
    operators. Protobuf messages are serialized as hex strings.
    """

    version: int
    inputs: list[int]
    """The minimum and the maximum number of inputs."""
    outputs: list[int]
    kinds: dict[str, int]
    """The `AttributeProto.AttributeType` of each attribute."""
    required: list[str]
    defaults: list[str]
    """The default values of the attributes that have one, as hex-serialized AttributeProtos."""
    function: str | None
    """The hex-serialized FunctionProto that defines the operator in terms of others.

    It is None if there is none, or if the function depends on the node's attributes or input types.
    """
    has_typed_function: bool


def _remembered(ask: F) -> F:
    """Decorate a query of onnx's schemas so that its results are cached in memory and on disk.

    The disk entries hold only for the same installation of onnx.
    """

    @functools.lru_cache(maxsize=_MOST_ANSWERS)
    @functools.wraps(ask)
    def answer(*arguments: str | int) -> Any:
        if _ALREADY_IMPORTED or answer.cache_info().misses > _MOST_ANSWERS:
            return ask(*arguments)
        disk, key = DiskCache("schemas"), digest(_FORMAT, _installation(), ask.__name__, arguments)
        if (data := disk.get("onnx", key)) is not None:
            return json.loads(data)
        disk.put("onnx", key, json.dumps(value := ask(*arguments)).encode())
        return value

    return cast(F, answer)


@functools.cache
def _installation() -> str:
    """A fingerprint of the installed onnx package: its path, and its files' sizes and times."""
    spec = importlib.util.find_spec("onnx")
    assert spec
    assert spec.origin
    with os.scandir(os.path.dirname(spec.origin)) as entries:
        files = {entry.name: entry.stat() for entry in entries if entry.is_file()}
    return repr(
        [spec.origin, sorted((name, x.st_size, x.st_mtime_ns) for name, x in files.items())]
    )


@_remembered
def newest_opset() -> int:
    """The last opset of the default domain that onnx knows."""
    from onnx import defs

    return int(defs.onnx_opset_version())


@_remembered
def exists(domain: str, operator: str) -> bool:
    """Whether any opset of `domain` in the installed onnx package defines the operator."""
    from onnx import defs

    return bool(defs.has(operator, domain))


@_remembered
def definition(domain: str, operator: str, opset: int) -> Definition | None:
    """The operator's definition in `opset`, or None if that opset lacks the operator."""
    from onnx import defs

    if not defs.has(operator, opset, domain):
        return None
    schema: Any = defs.get_schema(operator, opset, domain)
    attributes, function = schema.attributes, None
    if versions := schema.function_opset_versions:
        function = schema.get_function_with_opset_version(_in_force(versions, opset)).hex()
    defaults = (attribute.default_value for attribute in attributes.values())
    return Definition(
        version=schema.since_version,
        inputs=[schema.min_input, schema.max_input],
        outputs=[schema.min_output, schema.max_output],
        kinds={name: int(attribute.type) for name, attribute in attributes.items()},
        required=[name for name, attribute in attributes.items() if attribute.required],
        defaults=[value.SerializeToString().hex() for value in defaults if value.name],
        function=function,
        has_typed_function=bool(schema.has_context_dependent_function),
    )


def typed_function(
    domain: str, operator: str, opset: int, node: bytes, types: Sequence[bytes]
) -> bytes:
    """Return the serialized FunctionProto that defines an operator in terms of simpler ones.

    This is for operators whose function body depends on the node. `node` is a serialized NodeProto,
    and `types` has a serialized TypeProto for each of its inputs.
    """
    from onnx import defs

    schema: Any = defs.get_schema(operator, opset, domain)
    version = _in_force(schema.context_dependent_function_opset_versions, opset)
    return bytes(schema.get_context_dependent_function_with_opset_version(version, node, types))


def _in_force(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
