"""Identifies a program by its template and compile-time values, and renders its source."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class ProgramSpec:
    """An OpenCL program's template name, compile-time values and compiler flags.

    It renders the source, and serves as a cache key: its repr is the same in every process.
    """

    template: str
    values: tuple[tuple[str, Hashable], ...]
    flags: tuple[str, ...] = ()

    @property
    def kernel_name(self) -> str:
        return self.template.replace("/", "_")

    def render(self) -> str:
        parts, values = ("prelude", self.template), dict(self.values)
        return "\n".join(render_template(part, values) for part in parts)


def render_template(name: str, values: Mapping[str, object]) -> str:
    return _environment().get_template(f"{name}.cl").render(values)


@functools.cache
def generator_digest() -> str:
    """A hash of the kernel templates and `codegen` modules, which invalidates stale caches."""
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
