"""Errors that are both the engine's and ONNX Runtime's, so that handlers for either catch them."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Error, InputError, ModelError, UnsupportedLayerError

MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
"""The name of the module in which ONNX Runtime defines its exception classes."""
NAMES = (
    "EPFail", "EngineError", "Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf",
    "ModelLoaded", "NoModel", "NoSuchFile", "NotImplemented", "RuntimeException",
)  # fmt: skip

_COUNTERPARTS = {
    InputError: "InvalidArgument",
    ModelError: "InvalidGraph",
    UnsupportedLayerError: "NotImplemented",
}


class MissingInputError(InputError, ValueError):
    """An InputError for an input that is left out. It is also a ValueError, as in ONNX Runtime."""


@contextmanager
def translated(name: str | None = None) -> Iterator[None]:
    """Re-raise an engine error from the block as one that is also an ONNX Runtime error.

    `name` is the ONNX Runtime class to add. By default it is the nearest counterpart.
    """
    try:
        yield
    except Error as error:
        kind = type(error)
        theirs = getattr(sys.modules.get(MODULE), name or _COUNTERPARTS.get(kind, "Fail"), None)
        if theirs is None or kind.__module__ == __name__:
            raise
        both = _joined((kind, theirs))(*error.args)  # type: ignore[arg-type]
        raise both.with_traceback(error.__traceback__) from error.__cause__


@functools.cache
def _joined(bases: tuple[type[Error], type[Exception]]) -> type[Error]:
    ours = bases[0]
    # A class that is made here cannot be found by its name, so it is pickled as ours.
    members = {"__module__": __name__, "__reduce__": lambda error: (ours, error.args)}
    return type(ours.__name__, bases, members)
