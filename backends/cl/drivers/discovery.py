"""Finds the OpenCL devices of this machine that can run our kernels, best first."""

import logging
import os
import re
import signal
import threading

import pyopencl as cl

from backend_core import BackendUnavailableError

from . import forking, host, pocl, pocl_cache

log = logging.getLogger("backend_core.cl")

_NO_DEVICE = (
    "no OpenCL device was found. Install your GPU's OpenCL driver, or PoCL to run on the CPU: "
    "`pip install pocl-binary-distribution` on x86-64 Linux, or your system's pocl package"
)
_lock = threading.Lock()


def find_devices() -> list[cl.Device]:
    """List each usable device once: discrete GPUs, other GPUs and accelerators, then CPUs.

    Raises BackendUnavailableError, with the reasons, if there is none.
    """
    forking.require_same_process()
    # SIGFPE is left to PoCL, since the host's own kernels may divide an integer by zero.
    with _lock, host.signal_handlers_kept(signal.SIGFPE), pocl_cache.redirected():
        found = _distinct_devices()
    problems = [(device, _problem(device)) for device in found]
    devices = sorted((device for device, problem in problems if not problem), key=_preference)
    reasons = [(device, f"{device.name}: {problem}") for device, problem in problems if problem]
    if not devices:
        raise BackendUnavailableError("; ".join(text for _, text in reasons) or _why_none())
    for device, text in reasons:
        log.log(logging.WARNING if is_gpu(device) else logging.INFO, "Passing over %s", text)
    forking.require_live_driver(devices[0])
    return devices


def is_cpu(device: cl.Device) -> bool:
    """Whether a device is a CPU. Simulators claim to be every type, and count as GPUs."""
    return bool(device.type & cl.device_type.CPU) and not is_gpu(device)


def is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def describe_driver(device: cl.Device) -> str:
    return f"{device.platform.name}, {device.version}, driver {device.driver_version}"


def _distinct_devices() -> list[cl.Device]:
    """List the devices of all OpenCL platforms, without those of a driver registered twice.

    Platforms are duplicates only if their devices' names match too, as Intel's driver has several
    with one name and version. A platform that cannot list its devices is skipped.
    """
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    distinct: dict[tuple[str, ...], list[cl.Device]] = {}
    for platform in platforms:
        try:
            devices = list(platform.get_devices())
        except cl.Error:
            continue
        distinct.setdefault((platform.name, platform.version, *(d.name for d in devices)), devices)
    return [device for devices in distinct.values() for device in devices]


def _problem(device: cl.Device) -> str | None:
    if not device.available or not device.compiler_available:
        return "it is not available, or has no compiler"
    if not device.endian_little:
        return "it is big-endian"
    for fact in ("version", "opencl_c_version"):  # OpenCL 1.0 cannot be asked the second.
        if old := re.match(r"OpenCL (C )?1\.[01]\b", getattr(device, fact, "")):
            return f"it has {old[0]}, and the kernels need 1.2"
    embedded = getattr(device, "profile", "") == "EMBEDDED_PROFILE"
    if embedded and "cles_khr_int64" not in device.extensions.split():
        return "it has no 64-bit integers"
    if "FPGA" in device.platform.name:
        return "it is an FPGA or an emulator of one, for programs that are compiled beforehand"
    if device.type == cl.device_type.CUSTOM:
        return "it runs only its built-in kernels"
    return pocl.problem(device, pocl_cache.folder())


def _why_none() -> str:
    folder = pocl_cache.folder()
    if pocl_cache.VARIABLE in os.environ and not os.access(folder, os.W_OK):
        return f"{_NO_DEVICE}. PoCL also needs to write to {pocl_cache.VARIABLE}, which is {folder}"
    return _NO_DEVICE


def _preference(device: cl.Device) -> tuple[bool, bool]:
    return is_cpu(device), bool(device.host_unified_memory)
