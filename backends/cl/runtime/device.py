"""An open OpenCL device, and the code generation target for it under a model's options."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

import pyopencl as cl

from backend_core import OptionError
from backend_core.plugin import ProgramCache

from ..codegen.target import CLTarget, DeviceProperties, TensorCores
from ..drivers import nvidia, pocl, pocl_abi
from ..drivers.discovery import is_cpu
from ..drivers.opening import opened
from .compiler import CLCompiler
from .context import open_context
from .memory import CLAllocator
from .probes import probe_tensor_cores, probe_warpgroups
from .stream import CLQueue

log = logging.getLogger("backend_core.cl")


class CLDevice:
    """Opens an OpenCL device, and owns its context, allocator and compiler.

    It also makes command queues and code generation targets. It is `cl`'s backend context, which
    all the models on that device in one runtime share.
    """

    def __init__(self, device: cl.Device, options: Mapping[str, Any]):
        self.context, device = open_context(device, options)
        self.handle = device
        self._workarounds = ExitStack()
        self._workarounds.enter_context(opened(device))
        self._queue: cl.CommandQueue | None = options["queue"]
        # A thread that runs a launch list computes too, so under a limit they must take turns.
        self._core_limit = threading.Lock() if options["threads"] else nullcontext()
        self.memory = CLAllocator(self._new_queue(), device, options["share_host_memory"])
        self.compiler = CLCompiler(self.context, device)
        self.properties = DeviceProperties(
            is_cpu=is_cpu(device),
            compute_units=device.max_compute_units,
            local_bytes=device.local_mem_size,
            max_work_group=device.max_work_group_size,
            max_allocation=self.memory.max_allocation or 0,
            alignment=self.memory.alignment,
            megahertz=device.max_clock_frequency,
            vector_width=min(max(device.native_vector_width_float, 4), 16),
            features=pocl.usable_features(device),
            work_group_flags=tuple(pocl.work_group_flags(device)),
        )

    def close(self) -> None:
        self._workarounds.close()

    def target(self, options: Mapping[str, Any], cache: ProgramCache) -> CLTarget:
        """Return the settings for generating kernels on this device, under one model's options.

        If tensor cores may be used, it runs small test kernels to see whether they work.
        """
        schedule, limit = options["schedule"], self.properties.max_work_group
        tensor_cores = _tensor_cores(self, schedule, cache)
        for_cpu = schedule == "cpu" or (schedule == "auto" and self.properties.is_cpu)
        warpgroups = _has_warpgroups(self, tensor_cores, cache)
        return CLTarget(
            device=self.properties,
            schedule="cpu" if for_cpu else "gpu",
            fp16=options["fp16"],
            fast_math=options["fast_math"],
            max_work_group=max(min(limit, options["max_work_group"] or limit), 1),
            tensor_cores=tensor_cores,
            warpgroups=warpgroups,
            tf32=options["tf32"],
            merges_launches=options["merge_launches"] and warpgroups and tensor_cores == "native",
            lists_launches=options["merge_launches"] and for_cpu and _can_list_launches(self),
        )

    def stream(self, profiling: bool = False) -> CLQueue:
        queue, memory = self._new_queue(profiling), self.memory
        return CLQueue(
            queue, memory.pinned, memory.shared, self.compiler.restore_files, self._core_limit
        )

    def _new_queue(self, profiling: bool = False) -> cl.CommandQueue:
        """Return the caller's queue if there is one, or else a new queue.

        Profiling always gets a new one, since it needs a queue that records times.
        """
        if self._queue is not None and not profiling:
            return self._queue
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
        return cl.CommandQueue(self.context, self.handle, properties)


def _can_list_launches(device: CLDevice) -> bool:
    problem = pocl_abi.problem(device.handle)
    if not (problem or device.memory.shared):
        problem = "that needs memory shared with the host"
    if problem:
        log.info("Launching kernels one by one, and not as a list: %s", problem)
    return problem is None


def _tensor_cores(device: CLDevice, schedule: str, cache: ProgramCache) -> TensorCores:
    if schedule == "emulated_tensor_cores":
        return "emulated"
    if schedule != "tensor_cores" and not (schedule == "auto" and nvidia.is_nvidia(device.handle)):
        return None
    if (problem := probe_tensor_cores(device.context, device.compiler, cache)) is None:
        return "native"
    message = f"{device.handle.name.strip()} has no usable tensor cores: {problem}"
    if schedule != "auto":
        raise OptionError(f"{message}. Set the schedule to 'auto' or 'gpu'")
    log.info(message)
    return None


def _has_warpgroups(device: CLDevice, tensor_cores: TensorCores, cache: ProgramCache) -> bool:
    if tensor_cores != "native":
        return tensor_cores == "emulated"
    if problem := probe_warpgroups(device.context, device.compiler, cache):
        log.info("%s has no usable warpgroups: %s", device.handle.name.strip(), problem)
    return problem is None
