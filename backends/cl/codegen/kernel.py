"""Collects one kernel's arguments and compile-time values, and makes its launch."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyopencl as cl

from backend_core import Constant, Tensor, layers
from backend_core.plugin import Step, TensorHandle

from ..drivers import pocl
from ..runtime.programs import Program, Recipe
from ..runtime.stream import Queue
from ..selection.implementations import DoesNotFit
from .access import Access
from .epilogue import Epilogue
from .group import Job
from .layout import Form
from .result import Result
from .types import held_type, stored_type

_CHUNKS_PER_CORE = 32
"""PoCL hands a core half of the remaining work-groups at a time, so a few would not balance."""
_CHUNK_COST = 4096
"""About how many operations make a CPU work-group worth its start."""
_FORMATS = {"int": "i", "uint": "I", "float": "f", "long": "q", "ulong": "Q"}


@dataclass(frozen=True, eq=False)
class Scratch:
    """Temporary memory, which the launches of one workload may share."""

    nbytes: int


Gives = Literal["real", "stored", "sums", "total", "nothing"]
Operand = Tensor | Constant | Scratch
Frame = Sequence[Sequence[int]]
"""For each of a kernel's coordinates, the tensor axes that it counts through, outermost first."""


@dataclass(frozen=True)
class Launch:
    program: Program
    items: tuple[int, ...]
    group: tuple[int, ...]
    pointers: Sequence[tuple[Operand, int, int]]
    """Each operand, with the size of its elements and the offset of its first."""
    numbers: bytes
    complaint: str | None

    @property
    def operands(self) -> list[Operand]:
        return [operand for operand, _, _ in self.pointers]

    def bind(self, handles: Mapping[Operand, TensorHandle], queue: Queue) -> Step:
        kernel = cl.Kernel(self.program.handle, self.program.name)
        buffers = [handles[operand].block.buffer for operand in self.operands]
        offsets = [handles[x].offset // size + first for x, size, first in self.pointers]
        if self.complaint:
            status, code = queue.complaint(self.complaint)
            buffers, offsets = [*buffers, status], [*offsets, code]
        for index, buffer in enumerate(buffers):
            kernel.set_arg(index, buffer)
        packed = self.numbers + struct.pack(f"<{len(offsets)}i", *offsets)
        kernel.set_arg(len(buffers), packed + bytes(-len(packed) % 8))
        return queue.launcher(kernel, self.items, self.group)


class Kernel:
    """One launch of `kernels/<template>.cl`, under construction.

    The template starts its kernel with `KERNEL {` and `ARGUMENTS`, after which every pointer and
    number declared here is a local of that name. Sizes should be numbers, not `define`s: each
    distinct set of `define`s is a program to build. All numbers travel in one struct, as drivers
    charge by the argument.
    """

    def __init__(self, job: Job, template: str):
        self.job, self.target, self._template = job, job.target, template
        self._pointers: dict[str, tuple[str, Operand, int, int]] = {}
        self._numbers: dict[str, tuple[str, float]] = {}
        self._values: dict[str, Hashable] = {}
        self._complaint: str | None = None

    def define(self, **values: Hashable) -> None:
        """Give the template compile-time values: numbers, strings, and tuples of them."""
        self._values.update(values)

    def integers(self, **values: int) -> None:
        self._numbers.update({name: ("int", value) for name, value in values.items()})

    def floats(self, **values: float) -> None:
        self._numbers.update({name: ("float", value) for name, value in values.items()})

    def scalar(self, value: float, kind: str) -> str:
        """Pass a number of any held type, and return the name that it has."""
        name = f"number{len(self._numbers)}"
        self._numbers[name] = (kind if kind in _FORMATS else "int", value)
        return name

    def pointer(
        self, name: str, operand: Operand, dtype: object, offset: int = 0, *, writes: bool = False
    ) -> None:
        """Pass memory that the template addresses by itself, such as packed weights."""
        element = np.dtype(dtype)  # type: ignore[call-overload]
        kind = ("" if writes else "const ") + stored_type(element)
        self._pointers[name] = (kind, operand, element.itemsize, offset)

    def read(self, name: str, operand: Operand, frame: Frame, form: Form | None = None) -> Access:
        """Give the template an Access under `name`. `form` is the tensor's own by default."""
        return self._access(name, operand, frame, form, writes=False)

    def write(self, name: str, operand: Operand, frame: Frame, form: Form | None = None) -> Access:
        """Like `read`, for an output or scratch that is written with no epilogue."""
        return self._access(name, operand, frame, form, writes=True)

    def result(self, frame: Frame, gives: Gives = "real", channel_axis: int = -1) -> Result:
        """Give the template `result`, whose `store` runs the job's tail and writes its output.

        The kernel `gives` the anchor's output as real numbers (the result quantizes them), as
        stored values, or as the bare sums of a convolution or matmul (the result adds the bias
        along `channel_axis`, and rescales), or as the `total` of a reduction in fixed point.
        """
        epilogue = self._epilogue(self.job, frame, gives, channel_axis)
        result = epilogue.finish(self.job.output, self.write("output", self.job.output, frame))
        self.define(result=result)
        return result

    def inner_result(
        self, name: str, job: Job, frame: Frame, gives: Gives = "real", channel_axis: int = -1
    ) -> Result:
        """Like `result`, for an absorbed job. Its `assign` leaves the values in a variable."""
        result = self._epilogue(job, frame, gives, channel_axis).finish(job.output, None)
        self.define(**{name: result})
        return result

    def fresh_name(self, stem: str) -> str:
        """A name for the next pointer."""
        return f"{stem}{len(self._pointers)}"

    def _epilogue(self, job: Job, frame: Frame, gives: Gives, channel_axis: int) -> Epilogue:
        epilogue = Epilogue(self, job.output.shape, frame)
        if gives == "sums":
            epilogue.give_sums(job.layer, channel_axis % job.output.rank)
        elif gives == "total":
            epilogue.give_total(job.layer)
        elif gives != "nothing":
            rounding = getattr(job.layer.descriptor, "rounding", "half_even")
            epilogue.give(job.layer.output, gives == "real", rounding)
        for layer in job.tail:
            epilogue.apply(layer)
        last = job.tail[-1].descriptor if job.tail else None
        clipped = isinstance(last, layers.Activation) and last.function in ("relu", "clip")
        if gives == "sums" and not clipped and self.target.schedule == "cpu":
            epilogue.clip(job.output)
        return epilogue

    def complain(self, message: str) -> None:
        """Let the template's `COMPLAIN;` fail the run with an InputError."""
        self._complaint = f"layer {self.job.layer.name!r}: {message}"

    def launch(
        self, groups: Sequence[int], group: Sequence[int] | None = None, flags: Sequence[str] = ()
    ) -> Launch:
        """Launch that many work-groups of that size; by default, of one item.

        Raises DoesNotFit if the device or the built kernel cannot have such a group.
        """
        size = tuple(group or (1,) * len(groups))
        if math.prod(size) > self.target.max_work_group:
            raise DoesNotFit(f"a work-group of {size} is above {self.target.max_work_group}")
        if math.prod(size) > 1:
            flags = (*flags, *pocl.work_group_flags(self.target.device.handle))
        program = self._build(flags)
        if math.prod(size) > program.max_work_group:
            raise DoesNotFit(f"a work-group of {size} is above its {program.max_work_group}")
        return self._launch(program, groups, size)

    def launch_over(self, count: int, cost: int = 1) -> Launch:
        """Launch a template's `FOR_EACH(index)` over `count` indices of about `cost` operations."""
        self.integers(each_count=count)
        program = self._build(())
        if self.target.schedule == "cpu":
            most = _CHUNKS_PER_CORE * self.target.device.compute_units
            return self._launch(program, [min(count * cost // _CHUNK_COST, most)], (1,))
        size = min(256, program.max_work_group, self.target.max_work_group)
        while size > 32 and count < size * self.target.device.compute_units:
            size //= 2
        return self._launch(program, [-(-count // size)], (size,))

    def _access(
        self, name: str, operand: Operand, frame: Frame, form: Form | None, writes: bool
    ) -> Access:
        tensor = operand if isinstance(operand, Tensor) else None
        if form is None:
            assert tensor, "only a tensor has a form of its own"
            form = self.job.form(tensor)
        self.pointer(name, operand, form.dtype, form.offset, writes=writes)
        coordinates = [form.runs(axes) for axes in frame]
        strides = [stride for _, stride in coordinates[-1]]
        last: Literal["unit", "zero", "any"]
        last = "unit" if strides in ([], [1]) else "zero" if strides == [0] else "any"
        counts = []
        for position, runs in enumerate(coordinates if last == "any" else coordinates[:-1]):
            # With no term for a broadcast coordinate, the compiler can take the load out of a loop.
            moves = any(form.strides[axis] for axis in frame[position])
            counts.append(max(len(runs), 1) if moves else 0)
            for run, (size, stride) in enumerate((runs or [(1, 0)]) if moves else ()):
                self._numbers[f"{name}_stride{position}{run}"] = ("int", stride)
                if run:
                    self._numbers[f"{name}_size{position}{run}"] = ("int", max(size, 1))
        quantization = tensor.quantization if tensor else None
        if quantized := quantization is not None and quantization.axis is None:
            assert quantization
            self.floats(**{f"{name}_scale": quantization.scale})
            self.floats(**{f"{name}_zero": quantization.zero_point})
        is_float = form.dtype.kind in "fV"
        access = Access(
            name,
            form.dtype.name,
            held_type(tensor.info) if tensor else "float" if is_float else stored_type(form.dtype),
            tuple(counts if last == "any" else [*counts, 1]),
            last,
            # CPUs do not care, and would only need more programs for it.
            form.alignment(frame[-1]) if self.target.schedule != "cpu" and last == "unit" else 1,
            quantized,
            saturate=writes and tensor is not None and tensor.dtype != form.dtype,
        )
        self._values[name] = access
        return access

    def _sorted_numbers(self) -> list[tuple[str, tuple[str, float]]]:
        """The wide ones first, so that the struct has no gaps."""
        return sorted(self._numbers.items(), key=lambda item: "long" not in item[1][0])

    def _build(self, flags: Sequence[str]) -> Program:
        target = self.target
        values = {
            **self._values,
            "kernel_name": self._template.replace("/", "_"),
            "pointers": tuple((name, entry[0]) for name, entry in self._pointers.items()),
            "numbers": tuple((name, kind) for name, (kind, _) in self._sorted_numbers()),
            "complains": self._complaint is not None,
            "cpu": target.schedule == "cpu",
        }
        flags = (*flags, *(["-cl-fast-relaxed-math"] if target.fast_math else []))
        return target.program(Recipe(self._template, tuple(values.items()), flags))

    def _launch(self, program: Program, groups: Sequence[int], size: tuple[int, ...]) -> Launch:
        items = tuple(max(count, 1) * each for count, each in zip(groups, size, strict=True))
        numbers = b"".join(_packed(*entry) for _, entry in self._sorted_numbers())
        pointers = [entry[1:] for entry in self._pointers.values()]
        return Launch(program, items, size, pointers, numbers, self._complaint)


def _packed(kind: str, value: float) -> bytes:
    try:
        return struct.pack("<" + _FORMATS[kind], value)
    except OverflowError:  # A double beyond float32's range.
        return struct.pack("<f", math.copysign(math.inf, value))
