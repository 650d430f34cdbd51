"""Builds programs, and keeps their binaries."""

from __future__ import annotations

import hashlib
import logging
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pyopencl as cl

from backend_core.plugin import ProgramCache

from ..codegen.program import ProgramSpec, generator_digest
from ..drivers import (
    child,
    compilers,
    host,
    linker,
    nvidia,
    pocl,
    pocl_abi,
    pocl_cache,
    pocl_header,
)

log = logging.getLogger("backend_core.cl")
_PROGRAMS_PER_HELPER, _MOST_HELPERS = 3, 7
"""How many programs justify one more compiler process, and the most such processes.

Starting one takes about as long as compiling two programs, and uses 200 MB.
"""


@dataclass(frozen=True)
class CLProgram:
    """A built OpenCL program of one kernel, with its binary and the key it is cached under."""

    handle: cl.Program
    name: str
    max_work_group: int
    """This kernel's largest work-group size, which can be far below the device's limit."""
    key: str
    binary: bytes
    folder: Path | None
    """The folder into which PoCL unpacked the binary, if any. A launch may load it from there."""


class CLCompiler:
    """Compiles the OpenCL programs of one context, and caches them in memory and as binaries.

    A cached program is found without rendering its source.
    """

    def __init__(self, context: cl.Context, device: cl.Device):
        self._context, self._device = context, device
        self._lock = threading.Lock()
        self._built: dict[ProgramSpec, CLProgram] = {}
        self._compiling: dict[ProgramSpec, Future[bytes]] = {}
        self._functions: dict[str, pocl_abi.WorkGroupFunction] = {}
        # Without -w, PoCL prints a count of warnings on the process's standard error.
        self._flags = [
            "-cl-std=CL1.2",
            "-w",
            *pocl.build_flags(device),
            *nvidia.build_flags(device),
        ]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._flags += ["-cl-fp32-correctly-rounded-divide-sqrt", "-DROUNDED_DIVISION"]
        self._on_pocl = pocl.is_pocl(device)
        self._only_helpers_link = (
            pocl.linker_of(device, pocl_cache.folder()) is linker.LinkerKind.ZIG
        )
        platform = device.platform
        self._identity = (platform.name, platform.version, device.name, device.version)

    def start_batch(self, specs: Iterable[ProgramSpec], cache: ProgramCache) -> None:
        """Start compiling uncached programs in helper processes, without waiting for them.

        `get` collects each result. This does nothing except on PoCL, and there only if helpers
        would gain time or are the only way to link.
        """
        if not (self._only_helpers_link or pocl.compiles_in_other_processes(self._device)):
            return
        with self._lock:
            missing = [
                spec
                for spec in dict.fromkeys(specs)
                if spec not in self._built
                and spec not in self._compiling
                and cache.get(self._key(spec)) is None
            ]
            spare_cores = self._device.max_compute_units - 1
            helpers = min(spare_cores, (len(missing) - 1) // _PROGRAMS_PER_HELPER, _MOST_HELPERS)
            if missing and self._only_helpers_link:
                self._start_helpers(missing, helpers + 1)
            elif helpers > 0:
                self._start_helpers(missing[1:], helpers)  # This process compiles the first.

    def get(self, spec: ProgramSpec, cache: ProgramCache) -> CLProgram:
        """Return the built program for `spec`, compiling it and saving it in `cache` if need be.

        It looks in memory, in `cache`, and for a helper process's result, before compiling here.
        """
        if program := self._built.get(spec):
            cache.keep(program.key, program.binary)
            return program
        with self._lock:
            if spec not in self._built:
                self._built[spec] = self._load(spec, cache)
        return self._built[spec]

    def work_group_function(self, program: CLProgram) -> pocl_abi.WorkGroupFunction:
        """Load the native function that runs one work-group of a PoCL program; or raise OSError."""
        if (function := self._functions.get(program.key)) is None:
            if program.folder is None:
                raise OSError(f"PoCL did not unpack {program.name} into {pocl_cache.folder()}")
            if not program.folder.exists():
                self.restore_files()
            function = pocl_abi.WorkGroupFunction(program.folder, program.name)
            self._functions[program.key] = function
        return function

    def restore_files(self) -> None:
        """Have PoCL unpack again each built program whose folder has been deleted."""
        with self._lock:
            for spec, program in self._built.items():
                if program.folder and not program.folder.exists():
                    self._from_binary(spec, program.key, program.binary)

    def _start_helpers(self, specs: list[ProgramSpec], count: int) -> None:
        pocl_cache.require_writable()
        pocl_cache.remove_all_damaged()
        folder = pocl_cache.folder()
        stand_in = linker.zig_as_ld(folder) if self._only_helpers_link else None
        requests = list(map(self._request, specs))
        environment = child.environment(folder, stand_in)
        futures = compilers.start(self._device.version, requests, count, environment)
        self._compiling.update(zip(specs, futures, strict=True))

    def _flags_of(self, spec: ProgramSpec) -> list[str]:
        return [*self._flags, *spec.flags]

    def _request(self, spec: ProgramSpec) -> compilers.Request:
        source, flags = pocl_header.trimmed(self._device, spec.render(), self._flags_of(spec))
        return source, " ".join(flags)

    def _key(self, spec: ProgramSpec) -> str:
        driver, flags = self._device.driver_version, self._flags_of(spec)
        facts = (self._identity, driver, flags, spec, generator_digest())
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _load(self, spec: ProgramSpec, cache: ProgramCache) -> CLProgram:
        key = self._key(spec)
        if program := self._if_it_loads(spec, key, cache.get(key)):
            return program
        log.info("Compiling %s", spec.template)
        if self._only_helpers_link and spec not in self._compiling:
            self._start_helpers([spec], 1)
        future = self._compiling.pop(spec, None)
        wanted = future and (self._only_helpers_link or not future.cancel())
        binary = future.result() if future and wanted else None
        program = self._if_it_loads(spec, key, binary) or self._from_source(spec, key)
        cache.put(key, program.binary)
        return program

    def _from_source(self, spec: ProgramSpec, key: str) -> CLProgram:
        if self._only_helpers_link:  # Linking here would abort the process.
            raise RuntimeError(f"the kernel {spec.template} did not build in a helper process")
        handle = self._compile(spec)
        (binary,) = cast(list[bytes], handle.get_info(cl.program_info.BINARIES))
        if patched := nvidia.retargeted(binary):
            return self._from_binary(spec, key, patched)
        return self._describe(handle, spec, key, binary)

    def _if_it_loads(self, spec: ProgramSpec, key: str, binary: bytes | None) -> CLProgram | None:
        try:
            program = self._from_binary(spec, key, binary) if binary else None
        except cl.Error as error:
            log.warning("Rebuilding %s, as its cached binary failed: %s", spec.template, error)
            return None
        # PoCL packs whatever its folder holds, so the binary itself may have a damaged file.
        return (
            None if binary and self._on_pocl and pocl_cache.remove_if_damaged(binary) else program
        )

    def _compile(self, spec: ProgramSpec) -> cl.Program:
        source, flags = self._request(spec)
        # Wrapping the bare program keeps it out of pyopencl's own cache, which would repeat ours.
        bare = cl._cl._Program(self._context, source)
        if self._on_pocl:
            pocl_cache.require_writable()
            pocl_cache.remove_all_damaged()
        try:
            with host.signal_handlers_kept():
                bare._build(options=flags.encode(), devices=[self._device])
        except cl.Error as error:
            messages = bare.get_build_info(self._device, cl.program_build_info.LOG)
            text = f"the kernel {spec.template} did not build: {error}\n{messages}"
            raise RuntimeError(text) from error
        return cl.Program(bare)

    def _from_binary(self, spec: ProgramSpec, key: str, binary: bytes) -> CLProgram:
        if self._on_pocl:
            pocl_cache.require_writable()
            pocl_cache.remove_if_damaged(binary)
        bare = cl._cl._Program(self._context, [self._device], [binary])
        bare._build(options=" ".join(self._flags_of(spec)).encode(), devices=[self._device])
        return self._describe(cl.Program(bare), spec, key, binary)

    def _describe(
        self, handle: cl.Program, spec: ProgramSpec, key: str, binary: bytes
    ) -> CLProgram:
        kernel = cl.Kernel(handle, spec.kernel_name)
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        if nvidia.is_nvidia(self._device):
            limit = max(limit, nvidia.required_work_group(binary))
        folder = pocl_cache.unpacked(binary) if self._on_pocl else None
        folder = folder if folder and folder.exists() else None
        return CLProgram(handle, spec.kernel_name, limit, key, binary, folder)
