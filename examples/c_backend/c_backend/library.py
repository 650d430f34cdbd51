"""Builds and loads kernels.c, and mirrors its structures."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from ctypes import c_float, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

from backend_core import BackendUnavailableError
from backend_core.plugin import cache_folder, digest, write_atomically

SOURCE = Path(__file__).with_name("kernels.c")
MAX_RANK = 8
_FLAGS = ("-O2", "-shared", "-fPIC", "-ffp-contract=off", "-fwrapv")


def _structure(*groups: tuple[Any, str]) -> Any:
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


Broadcast = _structure((c_int64, "rank"), (c_int64 * MAX_RANK, "sizes a b"))
Scale = _structure((c_float, "scale"), (c_int32, "zero"))
Epilogue = _structure((c_float, "low high"), (Scale, "x y"), (c_int32, "rounding"))
Axis = _structure((c_int64, "input output window stride dilation before x y"))
Convolution = _structure(
    (c_int64, "batch groups inputs outputs x_batch x_channel y_batch y_channel"),
    (Axis, "rows columns"),
    (Epilogue, "epilogue"),
)
Product = _structure(
    (Broadcast, "batch"),
    (c_int64, "rows columns depth a_row a_depth b_depth b_column"),
    (Epilogue, "epilogue"),
)
Binary = _structure((Broadcast, "shape"), (c_int32, "function rounding"), (Scale, "a b y"))
Unary = _structure(
    (c_int64, "count"), (c_int32, "function rounding"), (c_float, "alpha beta"), (Scale, "x y")
)


def build(source: str, path: Path) -> None:
    """Compile C into a shared library at `path`."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        command = [*compiler, *_FLAGS, "-x", "c", "-", "-o", str(built), "-lm"]
        try:
            done = subprocess.run(command, input=source, capture_output=True, text=True)
        except OSError as error:
            raise BackendUnavailableError(f"{error}. Install a C compiler, or set CC") from error
        if done.returncode:
            raise BackendUnavailableError(f"the kernels do not compile:\n{done.stderr}")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, built.read_bytes(), durable=False)


def load(path: str) -> ctypes.CDLL:
    """The library at `path`, or if that is empty, the one built from kernels.c."""
    if not path:
        source = SOURCE.read_text(encoding="utf-8")
        cached = cache_folder() / "c_backend" / f"{digest(source, *_FLAGS)}.so"
        if not cached.exists():
            build(source, cached)
        path = str(cached)
    library = ctypes.CDLL(os.path.abspath(path))
    library.allocate.argtypes, library.allocate.restype = [c_int64], c_void_p
    library.release.argtypes = [c_void_p]
    library.allocated_bytes.restype = c_int64
    return library
