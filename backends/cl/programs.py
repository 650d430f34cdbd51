"""Renders kernel templates, builds them, and keeps the binaries."""

from __future__ import annotations

import functools
import hashlib
import logging
import threading
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pyopencl as cl

from backend_core.plugin import ProgramCache

from .drivers import nvidia, pocl

if TYPE_CHECKING:
    import jinja2

log = logging.getLogger("backend_core.cl")
_PACKAGE = Path(__file__).parent


@dataclass(frozen=True)
class Recipe:
    """All that a program's source depends on. Its repr is the same in every process."""

    template: str
    values: tuple[tuple[str, Hashable], ...]
    flags: tuple[str, ...] = ()

    @property
    def kernel_name(self) -> str:
        return self.template.replace("/", "_")

    def render(self) -> str:
        environment, values = _environment(), dict(self.values)
        parts = ("prelude", self.template)
        return "\n".join(environment.get_template(f"{part}.cl").render(values) for part in parts)


@dataclass(frozen=True)
class Program:
    """One built kernel."""

    handle: cl.Program
    name: str
    max_work_group: int
    """The built kernel's own limit, which can be far below the device's."""
    key: str
    binary: bytes


class Programs:
    """The programs of one context. A cached one is found without rendering its source."""

    def __init__(self, context: cl.Context, device: cl.Device):
        self._context, self._device = context, device
        self._lock = threading.Lock()
        self._built: dict[Recipe, Program] = {}
        # Without -w, PoCL prints a count of warnings on the process's standard error.
        self._flags = [
            "-cl-std=CL1.2",
            "-w",
            *pocl.build_flags(device),
            *nvidia.build_flags(device),
        ]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._flags.append("-cl-fp32-correctly-rounded-divide-sqrt")
        platform = device.platform
        self._identity = (platform.name, platform.version, device.name, device.version)

    def get(self, recipe: Recipe, cache: ProgramCache) -> Program:
        if program := self._built.get(recipe):
            cache.keep(program.key, program.binary)
            return program
        with self._lock:
            if recipe not in self._built:
                self._built[recipe] = self._load(recipe, cache)
        return self._built[recipe]

    def _load(self, recipe: Recipe, cache: ProgramCache) -> Program:
        flags = [*self._flags, *recipe.flags]
        facts = (self._identity, self._device.driver_version, flags, recipe, generator_digest())
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        if binary := cache.get(key):
            try:
                return self._from_binary(recipe, flags, key, binary)
            except cl.Error as error:
                log.warning("Rebuilding %s, as its cached form failed: %s", recipe.template, error)
        log.info("Compiling %s", recipe.template)
        handle = self._compile(recipe, flags)
        (binary,) = cast(list[bytes], handle.get_info(cl.program_info.BINARIES))
        if patched := nvidia.retargeted(binary):
            program = self._from_binary(recipe, flags, key, patched)
        else:
            program = self._describe(handle, recipe, key, binary)
        cache.put(key, program.binary)
        return program

    def _compile(self, recipe: Recipe, flags: list[str]) -> cl.Program:
        # Wrapping the bare program keeps it out of pyopencl's own cache, which would repeat ours.
        bare = cl._cl._Program(self._context, recipe.render())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                bare.build(" ".join(flags).encode())
        except cl.Error as error:
            raise RuntimeError(f"the kernel {recipe.template} did not build: {error}") from error
        return cl.Program(bare)

    def _from_binary(self, recipe: Recipe, flags: list[str], key: str, binary: bytes) -> Program:
        bare = cl._cl._Program(self._context, [self._device], [binary])
        bare._build(options=" ".join(flags).encode(), devices=[self._device])
        return self._describe(cl.Program(bare), recipe, key, binary)

    def _describe(self, handle: cl.Program, recipe: Recipe, key: str, binary: bytes) -> Program:
        kernel = cl.Kernel(handle, recipe.kernel_name)
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        return Program(handle, recipe.kernel_name, limit, key, binary)


@functools.cache
def generator_digest() -> str:
    """Changes with any template, and with the code that templates call."""
    digest = hashlib.sha256()
    for path in sorted([*_PACKAGE.glob("kernels/**/*.cl"), *_PACKAGE.glob("codegen/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PACKAGE / "kernels"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
