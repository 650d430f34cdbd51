"""The OpenCL devices of this machine, best first."""

import logging
import os

import pyopencl as cl

from backend_core import BackendUnavailableError

from . import pocl

log = logging.getLogger("backend_core.cl")

_PROCESS = os.getpid()
"""This module is imported when a device is first wanted."""
_NO_DEVICE = (
    "no OpenCL device was found. Install your GPU's OpenCL driver, or PoCL to run on the CPU: "
    "`pip install pocl-binary-distribution` on x86-64 Linux, or your system's pocl package"
)


def find_devices() -> list[cl.Device]:
    """Discrete GPUs, then other GPUs and accelerators, then CPUs. Each is listed once."""
    if os.getpid() != _PROCESS:
        raise BackendUnavailableError(
            "OpenCL was opened before this process was forked, and would hang here. Load models "
            "only in the children, or start processes with the 'spawn' or 'forkserver' method"
        )
    devices, problems = [], []
    for device in _distinct_devices():
        if problem := _problem(device):
            problems.append(f"{device.name}: {problem}")
        else:
            devices.append(device)
    if not devices:
        raise BackendUnavailableError("; ".join(problems) or _NO_DEVICE)
    for problem in problems:
        log.info("Leaving out %s", problem)
    return sorted(devices, key=_preference)


def is_cpu(device: cl.Device) -> bool:
    """Simulators claim to be every type of device, and count as GPUs."""
    return bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)


def describe_driver(device: cl.Device) -> str:
    return f"{device.platform.name}, {device.version}, driver {device.driver_version}"


def _distinct_devices() -> list[cl.Device]:
    """A loader may have no platforms, a platform no devices, and a driver be listed twice."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    devices: list[cl.Device] = []
    for platform in {(p.name, p.version): p for p in platforms}.values():
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue
    return devices


def _problem(device: cl.Device) -> str | None:
    if not device.available or not device.compiler_available:
        return "it is not available, or has no compiler"
    if not device.endian_little:
        return "it is big-endian"
    return pocl.prepare(device)


def _preference(device: cl.Device) -> tuple[bool, bool]:
    return is_cpu(device), bool(device.host_unified_memory)
