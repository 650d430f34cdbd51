"""Renders kernel templates, builds them, and keeps the binaries."""

from __future__ import annotations

import functools
import hashlib
import logging
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pyopencl as cl

from backend_core.plugin import ProgramCache

from ..drivers import compilers, nvidia, pocl

if TYPE_CHECKING:
    import jinja2

log = logging.getLogger("backend_core.cl")
_PACKAGE = Path(__file__).parents[1]
_PROGRAMS_PER_HELPER, _MOST_HELPERS = 3, 7
"""A process that compiles costs about two programs to start, and 200 MB."""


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
        self._compiling: dict[Recipe, Future[bytes]] = {}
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

    def get(
        self, recipe: Recipe, cache: ProgramCache, upcoming: Callable[[], Iterable[Recipe]] = tuple
    ) -> Program:
        """If this one must be compiled, other processes start on those that `upcoming` gives."""
        if program := self._built.get(recipe):
            cache.keep(program.key, program.binary)
            return program
        with self._lock:
            if recipe not in self._built:
                self._built[recipe] = self._load(recipe, cache, upcoming)
        return self._built[recipe]

    def placeholder(self, recipe: Recipe) -> Program:
        """Enough to make a launch that is never bound."""
        limit = self._device.max_work_group_size
        return Program(cast(cl.Program, None), recipe.kernel_name, limit, "", b"")

    def _flags_of(self, recipe: Recipe) -> list[str]:
        return [*self._flags, *recipe.flags]

    def _key(self, recipe: Recipe) -> str:
        driver, flags = self._device.driver_version, self._flags_of(recipe)
        facts = (self._identity, driver, flags, recipe, generator_digest())
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _load(
        self, recipe: Recipe, cache: ProgramCache, upcoming: Callable[[], Iterable[Recipe]]
    ) -> Program:
        key = self._key(recipe)
        if program := self._if_it_loads(recipe, key, cache.get(key)):
            return program
        log.info("Compiling %s", recipe.template)
        self._compile_elsewhere([other for other in upcoming() if other != recipe], cache)
        future = self._compiling.pop(recipe, None)
        binary = future.result() if future and not future.cancel() else None
        program = self._if_it_loads(recipe, key, binary) or self._from_source(recipe, key)
        cache.put(key, program.binary)
        return program

    def _from_source(self, recipe: Recipe, key: str) -> Program:
        handle = self._compile(recipe, self._flags_of(recipe))
        (binary,) = cast(list[bytes], handle.get_info(cl.program_info.BINARIES))
        if patched := nvidia.retargeted(binary):
            return self._from_binary(recipe, key, patched)
        return self._describe(handle, recipe, key, binary)

    def _if_it_loads(self, recipe: Recipe, key: str, binary: bytes | None) -> Program | None:
        try:
            return self._from_binary(recipe, key, binary) if binary else None
        except cl.Error as error:
            log.warning("Rebuilding %s, as its cached form failed: %s", recipe.template, error)
            return None

    def _compile_elsewhere(self, recipes: Iterable[Recipe], cache: ProgramCache) -> None:
        missing = [
            recipe
            for recipe in dict.fromkeys(recipes)
            if recipe not in self._built
            and recipe not in self._compiling
            and cache.get(self._key(recipe)) is None
        ]
        spare_cores = self._device.max_compute_units - 1
        if helpers := min(spare_cores, len(missing) // _PROGRAMS_PER_HELPER, _MOST_HELPERS):
            requests = [(recipe.render(), " ".join(self._flags_of(recipe))) for recipe in missing]
            futures = compilers.start(self._device.version, requests, helpers)
            self._compiling.update(zip(missing, futures, strict=True))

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

    def _from_binary(self, recipe: Recipe, key: str, binary: bytes) -> Program:
        bare = cl._cl._Program(self._context, [self._device], [binary])
        bare._build(options=" ".join(self._flags_of(recipe)).encode(), devices=[self._device])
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
