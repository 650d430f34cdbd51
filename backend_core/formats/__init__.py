"""Model files, read into imported graphs. A format's reader is imported only when it is needed."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from ..errors import ModelError, OptionError
from ..frontend.imported import ImportedGraph
from ..limits import Limits
from ..plugin.operators import FileOperator
from .sniffing import sniff

if TYPE_CHECKING:
    from onnx import ModelProto

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


def import_graph(
    source: Source, operators: Iterable[FileOperator], limits: Limits, signature: str | None = None
) -> ImportedGraph:
    """Import a model from a path, an `hf://` address, a file's bytes or an `onnx.ModelProto`.

    Changing the source afterwards does not affect the graph. `operators` are custom lowerings,
    which take precedence over the built-in ones. `signature` selects a TFLite model's entry point.
    """
    path, data = _opened(source)
    try:
        kind = sniff(data) if isinstance(data, bytes) else "onnx"
        extra = {entry.name: entry.lower for entry in operators if entry.format == kind}
        if kind == "tflite" and isinstance(data, bytes):
            from . import tflite

            return tflite.read(data, signature=signature, operators=extra, limits=limits)
        if signature is not None:
            raise OptionError("only a TFLite model has signatures")
        from . import onnx

        return onnx.read(data, folder=path and path.parent, operators=extra, limits=limits)
    except ModelError as error:
        raise ModelError(f"{path or 'the model'}: {error}") from error.__cause__


def _opened(source: Source) -> tuple[Path | None, bytes | ModelProto]:
    """Read a model source, downloading it if need be. Return its path, or None, and its content."""
    if isinstance(source, bytes | bytearray | memoryview):
        return None, bytes(source)
    if _is_model_proto(source):
        return None, source
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise ModelError(f"a model is a path, bytes, an onnx.ModelProto or a Network, not {kind}")
    if isinstance(source, str) and source.startswith("hf://"):
        from .hub import fetch

        source = fetch(source)
    path = Path(source)
    try:
        return path, path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _is_model_proto(source: object) -> TypeGuard[ModelProto]:
    # Whoever holds one has imported onnx, and nobody else should pay for that import.
    return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)
