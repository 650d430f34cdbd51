"""Joins a launch with its built program, and binds it to memory."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyopencl as cl

from backend_core.plugin import Step, TensorHandle

from ..codegen.launch import DoesNotFit, KernelOperand, Launch, ScalarArgument
from .compiler import CLProgram
from .stream import CLQueue

_FORMATS = {"int": "<i", "uint": "<I", "float": "<f", "long": "<q", "ulong": "<Q"}


@dataclass(frozen=True)
class BuiltLaunch:
    """A launch whose program is built, and allows work-groups of its size."""

    launch: Launch
    program: CLProgram

    @classmethod
    def of(cls, launch: Launch, program: CLProgram) -> BuiltLaunch:
        """Raises DoesNotFit if the work-groups are too large for the kernel, and cannot shrink."""
        size, limit = math.prod(launch.group_size), program.max_work_group
        if size <= limit:
            return cls(launch, program)
        if not launch.any_group_size:
            raise DoesNotFit(f"a work-group of {launch.group_size} is above its {limit}")
        groups = -(-launch.groups[0] * size // limit)
        return cls(replace(launch, groups=(groups,), group_size=(limit,)), program)

    def bind(self, handles: Mapping[KernelOperand, TensorHandle], queue: CLQueue) -> Step:
        """The step that runs the launch on this memory."""
        launch, kernel = self.launch, cl.Kernel(self.program.handle, self.program.name)
        buffers = [handles[operand].block.buffer for operand in launch.operands]
        offsets = [handles[x].offset // size + first for x, size, first in launch.pointers]
        if launch.assertion:
            status, code = queue.register_assertion(launch.assertion)
            buffers, offsets = [*buffers, status], [*offsets, code]
        for index, buffer in enumerate(buffers):
            kernel.set_arg(index, buffer)
        kernel.set_arg(len(buffers), pack_arguments(launch.scalars, offsets))
        grid = zip(launch.groups, launch.group_size, strict=True)
        items = tuple(max(count, 1) * each for count, each in grid)
        return queue.launcher(kernel, items, launch.group_size)


def pack_arguments(scalars: Sequence[ScalarArgument], offsets: Sequence[int]) -> bytes:
    """The bytes of the struct `Arguments` in `kernels/prelude.cl`."""
    packed = b"".join(_packed(*scalar) for scalar in scalars)
    packed += struct.pack(f"<{len(offsets)}i", *offsets)
    return packed + bytes(-len(packed) % 8)


def _packed(kind: str, value: float) -> bytes:
    try:
        return struct.pack(_FORMATS[kind], value)
    except OverflowError:  # A double beyond float32's range.
        return struct.pack("<f", math.copysign(math.inf, value))
