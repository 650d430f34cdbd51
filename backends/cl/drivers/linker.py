"""Finds out whether PoCL 3 can link a kernel, without letting it abort this process."""

import enum
import functools
import importlib.util
import shlex
import shutil
import subprocess
from pathlib import Path

from . import child

# Run in a process of its own, which PoCL may abort.
_TRIAL = """
import uuid
program = cl._cl._Program(context, "kernel void k%s(global int *x) { *x = 1; }" % uuid.uuid4().hex)
program._build(options=b"", devices=[device])
assert program.get_info(cl.program_info.BINARIES)[0]
"""

# PoCL's kernels need no library, and a machine with no linker has none to name.
_SHIM = """#!/bin/sh
for argument do
    shift
    case $argument in -l*|-L*) ;; *) set -- "$@" "$argument" ;; esac
done
exec {zig} ld.lld "$@"
"""


class LinkerKind(enum.Enum):
    SYSTEM = enum.auto()
    ZIG = enum.auto()
    """Zig's linker, used in place of a missing system `ld`, in compiling subprocesses only."""
    NONE = enum.auto()


@functools.cache
def find(cache: Path) -> LinkerKind:
    """Find which linker PoCL can use on this machine. `cache` is PoCL's cache folder."""
    if _plainly_present():
        return LinkerKind.SYSTEM
    if (zig := _zig()) and _succeeds([str(zig), "ld.lld", "--version"]):
        return LinkerKind.ZIG
    return (
        LinkerKind.SYSTEM
        if _succeeds(child.command(_TRIAL), child.environment(cache))
        else LinkerKind.NONE
    )


def zig_as_ld(cache: Path) -> Path:
    """Write a script named `ld` that runs Zig's linker, and return its folder, to put on PATH."""
    (folder := cache / "zig-linker").mkdir(exist_ok=True)
    (folder / "ld").write_text(_SHIM.format(zig=shlex.quote(str(_zig()))))
    (folder / "ld").chmod(0o700)
    return folder


def _plainly_present() -> bool:
    if (ld := shutil.which("ld")) is None:
        return False
    libraries = ("lib*/gcc/*/*/libgcc.a",), ("lib*/libc.so", "lib/*-linux-gnu/libc.so")
    found = all(any(any(Path("/usr").glob(p)) for p in patterns) for patterns in libraries)
    return found and _succeeds([ld, "--version"])


def _zig() -> Path | None:
    spec = importlib.util.find_spec("ziglang")
    return Path(spec.origin).with_name("zig") if spec and spec.origin else None


def _succeeds(command: list[str], environment: dict[str, str] | None = None) -> bool:
    try:
        done = subprocess.run(command, capture_output=True, timeout=120, env=environment)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return not done.returncode
