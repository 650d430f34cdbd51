"""An open device, and a device as one model uses it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pyopencl as cl

from backend_core.plugin import ProgramCache

from .drivers import pocl
from .drivers.discovery import is_cpu
from .memory import DeviceMemory
from .programs import Programs

Schedule = Literal["cpu", "gpu"]


class Device:
    """The backend's context: what all models on one device in one runtime share."""

    def __init__(self, device: cl.Device):
        self.handle = device
        self.context = cl.Context([device])
        self.is_cpu = is_cpu(device)
        self.is_nvidia = device.platform.name == "NVIDIA CUDA"
        self.compute_units: int = device.max_compute_units
        self.local_bytes: int = device.local_mem_size
        self.vector_width = min(max(device.native_vector_width_float, 4), 16)
        """The floats in a register, for the CPU schedule."""
        self.features = pocl.processor_features() if pocl.is_pocl(device) else frozenset[str]()
        """The instruction sets that kernels may reach through Clang's extensions."""
        self.memory = DeviceMemory(self.context, device)
        self.programs = Programs(self.context, device)


@dataclass(frozen=True)
class Target:
    """The model's context: a device, with the options that kernels depend on."""

    device: Device
    cache: ProgramCache
    schedule: Schedule
    fp16: bool
    fast_math: bool
    max_work_group: int

    @classmethod
    def of(cls, device: Device, options: Mapping[str, Any], cache: ProgramCache) -> Target:
        schedule = options["schedule"]
        if schedule == "auto":
            schedule = "cpu" if device.is_cpu else "gpu"
        limit = device.handle.max_work_group_size
        return cls(
            device=device,
            cache=cache,
            schedule=schedule,
            fp16=options["fp16"],
            fast_math=options["fast_math"],
            max_work_group=max(min(limit, options["max_work_group"] or limit), 1),
        )
