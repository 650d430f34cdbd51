"""Builds the command and environment of a Python subprocess that compiles on PoCL.

The subprocess opens the device through pyopencl, without importing the engine.
"""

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
    """The command line of a Python that opens a PoCL device, and then runs the source `code`.

    `code` finds `cl`, `sys`, `device` and `context` defined. The device is the first whose version
    string is `device_version`, or the first of all if that is empty.
    """
    folder = str(Path(__file__).parent)
    return [sys.executable, "-P", "-c", _OPENING + code, folder, device_version]


def environment(cache: Path, linker: Path | None = None) -> dict[str, str]:
    """This process's environment variables, adjusted for a subprocess that compiles on PoCL.

    `cache` is PoCL's cache folder. `linker` is a folder with a stand-in `ld`, put first on PATH.
    """
    changed = {"POCL_CACHE_DIR": str(cache), "PYOPENCL_NO_CACHE": "1"}
    if linker:
        changed["PATH"] = os.pathsep.join([str(linker), os.environ.get("PATH", os.defpath)])
    return os.environ | changed
