"""Finds out whether PoCL can link a kernel, without letting it abort this process."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

from . import child

_FIX = (
    "PoCL needs a linker and the C library's development files, and found none that work. "
    "Install them (Debian: `apt install gcc`), or get a linker with `pip install ziglang`"
)

# Run in a process of its own, which PoCL may abort.
_TRIAL = """
import uuid
name = "k" + uuid.uuid4().hex
program = cl.Program(context, "kernel void %s(global int *x) { *x = 1; }" % name).build()
queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
cl.Kernel(program, name)(queue, (1,), (1,), buffer).wait()
"""

# PoCL's kernels need no library, and a machine with no linker has none to name.
_SHIM = """#!/bin/sh
for argument do
    shift
    case $argument in -l*|-L*) ;; *) set -- "$@" "$argument" ;; esac
done
exec {zig} ld.lld "$@"
"""
_SHIM_PREFIX = "backend-core-linker-"


def ensure() -> str | None:
    """None if kernels can be linked, after putting Zig's linker on PATH if that takes it."""
    if _plainly_present() or _use_zig() or _trial_passes():
        return None
    return _FIX


def _plainly_present() -> bool:
    if (ld := shutil.which("ld")) is None:
        return False
    if Path(ld).parent.name.startswith(_SHIM_PREFIX):
        return True
    libraries = ("lib*/gcc/*/*/libgcc.a",), ("lib*/libc.so", "lib/*-linux-gnu/libc.so")
    found = all(any(any(Path("/usr").glob(p)) for p in patterns) for patterns in libraries)
    return found and _succeeds([ld, "--version"])


def _use_zig() -> bool:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        return False
    try:
        folder = Path(tempfile.mkdtemp(prefix=_SHIM_PREFIX))
        weakref.finalize(ensure, _remove, folder, os.getpid())
        shim = folder / "ld"
        shim.write_text(_SHIM.format(zig=shlex.quote(str(Path(spec.origin).with_name("zig")))))
        shim.chmod(0o755)
    except OSError:
        return False
    if not _succeeds([str(shim), "--version"]):
        return False
    os.environ["PATH"] = os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)])
    return True


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _trial_passes() -> bool:
    return _succeeds(child.command(_TRIAL))


def _succeeds(command: list[str]) -> bool:
    try:
        return not subprocess.run(command, capture_output=True, timeout=120, check=False).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
