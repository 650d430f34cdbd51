"""The program that runs several kernels in one launch: `kernels/merged.cl`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..drivers.nvidia import HOPPER_LOCAL_BYTES
from .program import ProgramSpec, render_template

WORKER_SIZE = 256
"""The work-items of a worker. With no more, each may have all the registers that a kernel can."""
MOST_WAVES = 4
"""A launch that would take the workers more turns is better off alone, with the whole device."""
MOST_BUFFERS = 64
"""The driver charges a quarter of a microsecond for each, before anything runs."""
TABLE_BYTES = 12 << 10
_LOCAL_BYTES = HOPPER_LOCAL_BYTES - TABLE_BYTES - 2048
_FUNCTION = re.compile(r"^\s*INLINE [^(]*?(\w+)\(", re.MULTILINE)
_MACRO = re.compile(r"^\s*#define (\w+)", re.MULTILINE)


def slot_bytes(local_bytes: int) -> int:
    """A work-group's local memory, at the alignment that tensor cores need."""
    return local_bytes + -local_bytes % 1024


def merged_slots(groups: int, group_size: int, local_bytes: int, workers: int) -> int:
    """How many of a launch's work-groups a worker would run side by side; 0 if it is too large."""
    room = _LOCAL_BYTES // max(slot_bytes(local_bytes), 1)
    slots = min(WORKER_SIZE // group_size, room, -(-groups // workers))
    return slots if groups <= MOST_WAVES * workers * slots else 0


class MergedBody(NamedTuple):
    """A kernel as a function of the merged one."""

    program: ProgramSpec
    group_size: int
    uses_local: bool


@dataclass(frozen=True)
class MergedProgramSpec(ProgramSpec):
    """Depends on which kernels occur, and not on their order or their arguments."""

    bodies: tuple[MergedBody, ...] = ()

    @classmethod
    def of(cls, bodies: Sequence[MergedBody], local_bytes: int) -> MergedProgramSpec:
        values = {
            "worker_size": WORKER_SIZE,
            "buffers": MOST_BUFFERS,
            "table_bytes": TABLE_BYTES,
            "local_bytes": max(local_bytes, 16),
            "cpu": False,
        }
        flags = dict.fromkeys(flag for body in bodies for flag in body.program.flags)
        return cls("merged", tuple(values.items()), tuple(flags), tuple(bodies))

    def render(self) -> str:
        bodies = [_rendered(body) for body in self.bodies]
        return render_template(self.template, {**dict(self.values), "bodies": bodies})


def _rendered(body: MergedBody) -> dict[str, Any]:
    """With the names that the kernel defines, which the next one may define differently."""
    values = dict(body.program.values)
    source = render_template(body.program.template, values)
    names = {"functions": _FUNCTION.findall(source), "macros": _MACRO.findall(source)}
    return {**body._asdict(), **names, "source": source, "given": values}
