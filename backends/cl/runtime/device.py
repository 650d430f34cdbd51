"""An open device, and a device as one model uses it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pyopencl as cl

from backend_core import OptionError
from backend_core.plugin import ProgramCache

from ..compiler.lookahead import Lookahead
from ..drivers import nvidia, pocl
from ..drivers.discovery import is_cpu
from .context import open_context
from .memory import DeviceMemory
from .probes import probe_tensor_cores, probe_warpgroups
from .programs import Program, Programs, Recipe
from .stream import Queue

if TYPE_CHECKING:
    from ..tuning.tuner import Tuner

log = logging.getLogger("backend_core.cl")
Schedule = Literal["cpu", "gpu"]
TensorCores = Literal["native", "emulated"] | None


class Device:
    """The backend's context: what all models on one device in one runtime share."""

    def __init__(self, device: cl.Device, options: Mapping[str, Any]):
        self.context, device = open_context(device, options)
        self.handle = device
        self._queue: cl.CommandQueue | None = options["queue"]
        self.is_cpu = is_cpu(device)
        self.is_nvidia = nvidia.is_nvidia(device)
        self.compute_units: int = device.max_compute_units
        self.local_bytes: int = device.local_mem_size
        self.vector_width = min(max(device.native_vector_width_float, 4), 16)
        """The floats in a register, for the CPU schedule."""
        self.features = pocl.processor_features() if pocl.is_pocl(device) else frozenset[str]()
        """The instruction sets that kernels may reach through Clang's extensions."""
        self.memory = DeviceMemory(self._new_queue(), device, options["share_host_memory"])
        self.programs = Programs(self.context, device)

    def stream(self, profiling: bool = False) -> Queue:
        return Queue(self._new_queue(profiling), self.memory.pinned)

    def _new_queue(self, profiling: bool = False) -> cl.CommandQueue:
        """The caller's, if there is one. The profiler needs a queue that records times."""
        if self._queue is not None and not profiling:
            return self._queue
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
        return cl.CommandQueue(self.context, self.handle, properties)


@dataclass(frozen=True)
class Target:
    """The model's context: a device, with the options that kernels depend on."""

    device: Device
    cache: ProgramCache
    schedule: Schedule
    fp16: bool
    fast_math: bool
    max_work_group: int
    tensor_cores: TensorCores = None
    """Where there are some, the "gpu" schedule runs what they cannot."""
    warpgroups: bool = False
    """Whether they also take Hopper's instructions for four warps at once."""
    tf32: bool = False
    tuner: Tuner | None = None
    lookahead: Lookahead | None = None

    def program(self, recipe: Recipe) -> Program:
        if self.lookahead:
            return self.lookahead.program(recipe)
        return self.device.programs.get(recipe, self.cache)

    @classmethod
    def of(cls, device: Device, options: Mapping[str, Any], cache: ProgramCache) -> Target:
        schedule = options["schedule"]
        tensor_cores = _tensor_cores(device, schedule, cache)
        limit = device.handle.max_work_group_size
        return cls(
            device=device,
            cache=cache,
            schedule="cpu"
            if schedule == "cpu" or (schedule == "auto" and device.is_cpu)
            else "gpu",
            fp16=options["fp16"],
            fast_math=options["fast_math"],
            max_work_group=max(min(limit, options["max_work_group"] or limit), 1),
            tensor_cores=tensor_cores,
            warpgroups=_has_warpgroups(device, tensor_cores, cache),
            tf32=options["tf32"],
        )


def _tensor_cores(device: Device, schedule: str, cache: ProgramCache) -> TensorCores:
    if schedule == "emulated_tensor_cores":
        return "emulated"
    if schedule != "tensor_cores" and not (schedule == "auto" and device.is_nvidia):
        return None
    if (problem := probe_tensor_cores(device.context, device.programs, cache)) is None:
        return "native"
    message = f"{device.handle.name.strip()} has no usable tensor cores: {problem}"
    if schedule != "auto":
        raise OptionError(f"{message}. Set the schedule to 'auto' or 'gpu'")
    log.info(message)
    return None


def _has_warpgroups(device: Device, tensor_cores: TensorCores, cache: ProgramCache) -> bool:
    if tensor_cores != "native":
        return tensor_cores == "emulated"
    if problem := probe_warpgroups(device.context, device.programs, cache):
        log.info("%s has no usable warpgroups: %s", device.handle.name.strip(), problem)
    return problem is None
