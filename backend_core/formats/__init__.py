"""Model files, read into templates. A format's reader is imported only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ..collector import no_full_collections
from ..errors import ModelError, OptionError
from ..frontend.imported import NetworkTemplate
from ..limits import Limits
from ..plugin.operators import FileOperator
from .sniffing import sniff

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


@no_full_collections()
def read_template(
    source: Source, operators: Iterable[FileOperator], limits: Limits, signature: str | None = None
) -> NetworkTemplate:
    """Read a path, an `hf://` address or a file's bytes. Nothing refers to the file afterwards."""
    path = _path(source)
    try:
        data = path.read_bytes() if path else bytes(source)  # type: ignore[arg-type]
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    try:
        kind = sniff(data)
        extra = {entry.name: entry.lower for entry in operators if entry.format == kind}
        if kind == "tflite":
            from . import tflite

            return tflite.read(data, signature=signature, operators=extra, limits=limits)
        if signature is not None:
            raise OptionError("only a TFLite model has signatures")
        from . import onnx

        return onnx.read(data, folder=path and path.parent, operators=extra, limits=limits)
    except ModelError as error:
        raise ModelError(f"{path or 'the model'}: {error}") from error.__cause__


def _path(source: Source) -> Path | None:
    if isinstance(source, bytes | bytearray | memoryview):
        return None
    if isinstance(source, str) and source.startswith("hf://"):
        from .hub import fetch

        return fetch(source)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model is a path, bytes or a Network, not {type(source).__name__}")
    return Path(source)
