"""Detects and works around the faults of PoCL's CPU device.

PoCL 3, the version on PyPI, has two faults that no OpenCL call reveals in time. It cannot compile
for a processor newer than its LLVM, and it aborts the process if it cannot link a kernel. For
some other processors it compiles slow code. PoCL 4 to 6 abort on inline assembly.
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
_NOT_INLINING = {
    *("cannonlake", "icelake-client", "rocketlake", "alderlake"),
    *("bdver4", "znver1", "znver2", "znver3"),
}
"""The processors for which LLVM 14 inlines none of PoCL's built-in functions, not even `min`.

PoCL's library is compiled for Haswell or Skylake, and each of these lacks some unused feature of
that processor. A call in a kernel's inner loop spills every vector register.
"""
_MISHANDLING_ASSEMBLY = range(4, 7)
"""The versions that take inline assembly in a kernel for a call that allocates local memory."""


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
    if _cannot_compile(device) and not (host.allowed("pocl_target") and _target_slot(device)):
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
    """Make PoCL compile for a target that suits the host's CPU, if its own choice does not.

    This overwrites the name of the target CPU in PoCL's own memory.
    """
    if not _replaces_target(device) or not (slot := _target_slot(device)):
        return
    if ctypes.c_char_p.from_address(slot).value != (target := _host_target()).encode():
        duplicate = ctypes.CDLL(None).strdup  # PoCL frees the string itself.
        duplicate.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(slot).value = duplicate(target.encode())
        host.announce("pocl_target", f"PoCL now compiles for {target}, not {_own_target(device)}")


def _target_slot(device: cl.Device) -> int | None:
    """The address of PoCL's pointer to its target processor's name, or None if it is not found.

    PoCL 3 has no setting for the target, so the name is replaced in its description of the device:
    the string that follows the target triple. Reading through /proc/self/mem makes a wrong guess
    harmless.
    """
    names = _own_target(device).encode(), _host_target().encode()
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
    """The `-D` flags that this version of PoCL needs for every program; none on other devices.

    One names the target CPU, if PoCL's own choice is overridden. It keeps binaries for different
    CPUs apart in PoCL's cache, whose keys omit the override. The other rules out inline assembly.
    """
    if not is_pocl(device):
        return []
    if _replaces_target(device):
        return [f"-DHOST_{_host_target().replace('-', '_')}"]
    return ["-DNO_INLINE_ASM"] if major_version(device) in _MISHANDLING_ASSEMBLY else []


def usable_features(device: cl.Device) -> frozenset[str]:
    """The processor's instruction sets that this device's kernels can use; none except on PoCL.

    VNNI takes inline assembly, and a target that has it. Distributions build PoCL to compile for
    Skylake, which does not, on every processor with AVX-512.
    """
    if not is_pocl(device):
        return frozenset()
    for_skylake = str(device.version).endswith("skylake-avx512")
    if for_skylake or major_version(device) in _MISHANDLING_ASSEMBLY:
        return processor_features() - {"avx512_vnni"}
    return processor_features()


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


def _own_target(device: cl.Device) -> str:
    """PoCL's name for the host's CPU, before version 4 and on x86-64 Linux; otherwise ""."""
    if sys.platform != "linux" or platform.machine() != "x86_64" or major_version(device) >= 4:
        return ""
    _, named, name = str(device.version).rpartition("-gnu-")
    return name if named else ""


def _cannot_compile(device: cl.Device) -> bool:
    """Whether PoCL's name for the host's CPU would make its compiler fail or abort the process.

    It would if it is "generic", which LLVM's own front end rejects, or if it disagrees either way
    with the real CPU about having AVX-512, as when Zen 4 is taken for Zen 3.
    """
    name = _own_target(device)
    mistaken = (name in _WITH_AVX512) != (_host_target() in _WITH_AVX512)
    return bool(name) and (name == "generic" or mistaken)


def _replaces_target(device: cl.Device) -> bool:
    needed = _cannot_compile(device) or _own_target(device) in _NOT_INLINING
    return needed and host.allowed("pocl_target")


def _host_target() -> str:
    return next(name for name, needed in _TARGETS if needed <= processor_features())


def major_version(device: cl.Device) -> int:
    major = device.driver_version.partition(".")[0]
    return int(major) if major.isdigit() else 0
