"""Generates a persistent kernel (`kernels/merged.cl`) that runs several launches as one.

Its work-groups are called workers. Each stands in for work-groups of the original launches.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..drivers.nvidia import HOPPER_LOCAL_BYTES
from .program import ProgramSpec, render_template

WORKER_SIZE = 256
"""The work-items in a merged kernel's work-group. With more, each would get fewer registers."""
MOST_WAVES = 4
"""The most rounds that a merged kernel may take to run all of one launch's work-groups.

A launch that would need more is not merged.
"""
MOST_BUFFERS = 64
"""The most buffer arguments of a merged kernel. Each costs the driver 0.25 us at every launch."""
TABLE_BYTES = 12 << 10
VARYING_WORDS = 64
"""The 32-bit words that a merged kernel has for arguments that depend on symbolic sizes."""
_LOCAL_BYTES = HOPPER_LOCAL_BYTES - TABLE_BYTES - 2048
_FUNCTION = re.compile(r"^\s*INLINE [^(]*?(\w+)\(", re.MULTILINE)
_MACRO = re.compile(r"^\s*#define (\w+)", re.MULTILINE)


def slot_bytes(local_bytes: int) -> int:
    """A work-group's local memory, rounded up to the alignment that tensor cores need."""
    return local_bytes + -local_bytes % 1024


def merged_slots(groups: int, group_size: int, local_bytes: int, workers: int) -> int:
    """How many of a launch's work-groups fit side by side in one work-group of the merged kernel.

    The merged kernel has `workers` work-groups. Returns 0 if the launch cannot be merged: its
    groups are too large, or would take more than `MOST_WAVES` rounds.
    """
    room = _LOCAL_BYTES // max(slot_bytes(local_bytes), 1)
    slots = min(WORKER_SIZE // group_size, room, -(-groups // workers))
    return slots if groups <= MOST_WAVES * workers * slots else 0


class MergedBody(NamedTuple):
    """One of the original kernels, to be inlined as a function of the merged kernel."""

    program: ProgramSpec
    group_size: int
    uses_local: bool


@dataclass(frozen=True)
class MergedProgramSpec(ProgramSpec):
    """Identifies and renders a program that inlines several kernels into one persistent kernel.

    Their launch order and arguments are not part of it, so many sequences can share the program.
    """

    bodies: tuple[MergedBody, ...] = ()

    @classmethod
    def of(cls, bodies: Sequence[MergedBody], local_bytes: int) -> MergedProgramSpec:
        values = {
            "worker_size": WORKER_SIZE,
            "buffers": MOST_BUFFERS,
            "table_bytes": TABLE_BYTES,
            "varying_words": VARYING_WORDS,
            "local_bytes": max(local_bytes, 16),
            "cpu": False,
        }
        flags = dict.fromkeys(flag for body in bodies for flag in body.program.flags)
        return cls("merged", tuple(values.items()), tuple(flags), tuple(bodies))

    def render(self) -> str:
        bodies = [_rendered(body) for body in self.bodies]
        return render_template(self.template, {**dict(self.values), "bodies": bodies})


def _rendered(body: MergedBody) -> dict[str, Any]:
    """The values that `merged.cl` needs to inline one kernel.

    They include its source, and the names of the functions and macros that it defines, because the
    next inlined kernel may define those differently.
    """
    values = dict(body.program.values)
    source = render_template(body.program.template, values)
    names = {"functions": _FUNCTION.findall(source), "macros": _MACRO.findall(source)}
    awaits = "AWAIT_INPUTS" in source
    return {**body._asdict(), **names, "source": source, "given": values, "awaits": awaits}
