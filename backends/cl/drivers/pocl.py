"""Detects and works around the faults of PoCL's CPU device.

PoCL 3, the version on PyPI, has two faults that no OpenCL call reveals in time. It cannot compile
for a processor newer than its LLVM, and it aborts the process if it cannot link a kernel.
"""

import ctypes
import functools
import os
import platform
import struct
import sys
from pathlib import Path

import pyopencl as cl

from . import host, linker
from .linker import LinkerKind

SPECIALIZATION = "POCL_WORK_GROUP_SPECIALIZATION"
_NO_LINKER = (
    "PoCL needs a linker and the C library's development files, and found none that work. "
    "Install them (Debian: `apt install gcc`), or get a linker with `pip install ziglang`"
)

_DEVICE_STRUCT_BYTES = 1024
"""How many bytes of PoCL's device struct are searched for the name of the target processor."""

# The newest first. Each goes with the variant of PoCL's library that the same features select.
_TARGETS: tuple[tuple[str, set[str]], ...] = (
    ("cascadelake", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512_vnni"}),
    ("skylake-avx512", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}),
    ("haswell", {"avx2", "fma", "bmi2", "f16c", "movbe"}),
    ("sandybridge", {"avx"}),
    ("x86-64", set()),
)
_WITH_AVX512 = {
    *("skylake-avx512", "cannonlake", "cascadelake", "cooperlake", "icelake-client"),
    *("icelake-server", "rocketlake", "tigerlake", "sapphirerapids"),
}
"""The processors that have AVX-512, among those that LLVM 14 knows."""


def is_pocl(device: cl.Device) -> bool:
    """Whether this is PoCL's CPU device."""
    portable = device.platform.name == "Portable Computing Language"
    return portable and bool(device.type & cl.device_type.CPU)


def problem(device: cl.Device, cache: Path) -> str | None:
    """Why a PoCL device cannot compile here and how to fix that; None if it can, or is not PoCL.

    It looks for a misidentified CPU and a missing linker, on Linux only. `cache` is PoCL's cache
    folder.
    """
    if not is_pocl(device) or sys.platform != "linux":
        return None
    if _wrong_target(device) and not (host.allowed("pocl_target") and _target_slot(device)):
        return "this PoCL is too old for the processor. Install a newer one, as from conda-forge"
    found = linker_of(device, cache)
    # Code for each work-group size would be linked in this process, which has no stand-in.
    generic = os.environ.get(SPECIALIZATION, "0" if host.allowed("pocl_specialization") else "1")
    usable = found is LinkerKind.SYSTEM or (
        found is LinkerKind.ZIG and generic == "0" and _has_python()
    )
    return None if usable else _NO_LINKER


def linker_of(device: cl.Device, cache: Path) -> LinkerKind:
    """The linker that a device's kernels are linked with. Only PoCL before 4 on Linux is checked.

    Later versions can carry a linker of their own, and are packaged with what they need.
    """
    old = is_pocl(device) and sys.platform == "linux" and major_version(device) < 4
    return linker.find(cache) if old else LinkerKind.SYSTEM


def name_processor(device: cl.Device) -> None:
    """Make PoCL compile for the host's real CPU, if its LLVM has misidentified that.

    This overwrites the name of the target CPU in PoCL's own memory.
    """
    if not _wrong_target(device) or not (slot := _target_slot(device)):
        return
    if ctypes.c_char_p.from_address(slot).value != (target := _host_target()).encode():
        duplicate = ctypes.CDLL(None).strdup  # PoCL frees the string itself.
        duplicate.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(slot).value = duplicate(target.encode())
        host.announce("pocl_target", f"PoCL now compiles for {target}, not {_wrong_target(device)}")


def _target_slot(device: cl.Device) -> int | None:
    """The address of PoCL's pointer to its target processor's name, or None if it is not found.

    PoCL 3 has no setting for the target, so the name is replaced in its description of the device:
    the string that follows the target triple. Reading through /proc/self/mem makes a wrong guess
    harmless.
    """
    names = (_wrong_target(device) or "").encode(), _host_target().encode()
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:

            def read(address: int, size: int) -> bytes:
                try:
                    memory.seek(address)
                    return memory.read(size) or b""
                except (OSError, ValueError, OverflowError):
                    return b""

            words = struct.iter_unpack("P", read(device.int_ptr, _DEVICE_STRUCT_BYTES))
            texts = [read(word, 32).partition(b"\0")[0] for (word,) in words]
    except (OSError, struct.error):
        return None
    for index in range(1, len(texts)):
        if texts[index - 1].startswith(b"x86_64-") and texts[index] in names:
            return device.int_ptr + 8 * index
    return None


def build_flags(device: cl.Device) -> list[str]:
    """A `-D` flag that names the target CPU, if PoCL's own choice is overridden; else no flags.

    It keeps binaries for different CPUs apart in PoCL's cache, whose keys omit the override.
    """
    if is_pocl(device) and _wrong_target(device):
        return [f"-DHOST_{_host_target().replace('-', '_')}"]
    return []


def compiles_in_other_processes(device: cl.Device) -> bool:
    """Whether this device's programs are compiled in parallel subprocesses.

    That needs PoCL's CPU device with several cores, and `sys.executable` to be a Python.
    """
    return is_pocl(device) and device.max_compute_units > 1 and _has_python()


def _has_python() -> bool:
    return Path(sys.executable or "").name.startswith("python")


def work_group_flags(device: cl.Device) -> list[str]:
    """Extra compiler flags for a kernel with several work-items in a group; none on most devices.

    On PoCL before 4 they turn optimization off, which there makes the build of such a kernel about
    ten times as slow, and miscompiles some.
    """
    return ["-cl-opt-disable"] if is_pocl(device) and major_version(device) < 4 else []


@functools.cache
def processor_features() -> frozenset[str]:
    """The x86 instruction sets in /proc/cpuinfo, such as "avx2"; empty on other hosts."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            return frozenset(next((x for x in lines if x.startswith("flags")), "").split())
    except OSError:
        return frozenset()


def _wrong_target(device: cl.Device) -> str | None:
    """The name that PoCL 3 has for the host's CPU, if that name breaks compiling; otherwise None.

    It does if it is "generic", which LLVM's own front end rejects, or if it disagrees either way
    with the real CPU about having AVX-512, as when Zen 4 is taken for Zen 3. The compiler would
    then abort the process. Only PoCL before version 4, on x86-64 Linux, is checked.
    """
    if sys.platform != "linux" or platform.machine() != "x86_64" or major_version(device) >= 4:
        return None
    _, named, name = str(device.version).rpartition("-gnu-")
    mistaken = (name in _WITH_AVX512) != (_host_target() in _WITH_AVX512)
    return name if named and (name == "generic" or mistaken) else None


def _host_target() -> str:
    return next(name for name, needed in _TARGETS if needed <= processor_features())


def major_version(device: cl.Device) -> int:
    major = device.driver_version.partition(".")[0]
    return int(major) if major.isdigit() else 0
