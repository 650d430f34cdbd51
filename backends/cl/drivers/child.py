"""Prepares a child process that runs Python on PoCL's device, without importing the engine."""

import os
import sys
from pathlib import Path

_OPENING = """
import importlib, sys, types
import pyopencl as cl
sys.modules["drivers"] = package = types.ModuleType("drivers")
package.__path__ = [sys.argv[1]]
pocl = importlib.import_module("drivers.pocl")
platforms = (p for p in cl.get_platforms() if "Portable" in p.name)
device = next(d for p in platforms for d in p.get_devices() if sys.argv[2] in ("", d.version))
pocl.name_processor(device)
context = cl.Context([device])
"""


def command(code: str, device_version: str = "") -> list[str]:
    """The command line for `code`, which finds `cl`, `sys`, `device` and `context` defined."""
    folder = str(Path(__file__).parent)
    return [sys.executable, "-P", "-c", _OPENING + code, folder, device_version]


def environment(cache: Path, linker: Path | None = None) -> dict[str, str]:
    """The child's environment. `cache` is PoCL's cache folder; `linker` holds a stand-in `ld`."""
    changed = {"POCL_CACHE_DIR": str(cache), "PYOPENCL_NO_CACHE": "1"}
    if linker:
        changed["PATH"] = os.pathsep.join([str(linker), os.environ.get("PATH", os.defpath)])
    return os.environ | changed
