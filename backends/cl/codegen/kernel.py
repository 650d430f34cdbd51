"""Describes one launch of a kernel template, with its fused epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from backend_core import layers
from backend_core.sizes import minimum, typical

from .arguments import KernelArguments
from .epilogue import EpilogueBuilder
from .fused_op import FusedOp
from .launch import DoesNotFit, Launch
from .layout import IndexMap
from .program import ProgramSpec
from .result import Epilogue

_CHUNKS_PER_CORE = 32
"""The most work-groups to launch for each CPU core.

PoCL hands a core half of the remaining work-groups at a time, so a few would not balance.
"""
_CHUNK_COST = 4096
"""About how many operations a CPU work-group needs to repay the cost of starting it."""

Gives = Literal["real", "stored", "sums", "total", "nothing"]


class KernelBuilder(KernelArguments):
    """Collects the arguments and epilogue for `kernels/<template>.cl`, and makes a Launch of them.

    The template starts its kernel with `KERNEL {` and `ARGUMENTS`, after which every pointer and
    scalar declared here is a local of that name. Pass sizes as scalars, not through `define`: each
    distinct set of defined values is another program to build. All scalars travel in one struct, as
    each argument costs time in the driver.
    """

    def __init__(self, op: FusedOp, template: str):
        super().__init__(op)
        self._template = template
        self._assertion: str | None = None

    def result(
        self, index_map: IndexMap, gives: Gives = "real", channel_axis: int = -1
    ) -> Epilogue:
        """Build the op's epilogue, pass it to the template as `result`, and return it.

        The template calls `result.store` to run the fused elementwise layers and write the output.
        `gives` says what value it passes in: "real" numbers, to be quantized if the output is;
        "stored" values; the bare "sums" of a convolution or matmul, to be rescaled after the bias
        is added along `channel_axis`; the "total" of a fixed-point reduction; or "nothing".
        """
        epilogue = self._epilogue(self.op, index_map, gives, channel_axis)
        result = epilogue.finish(self.op.output, self.write("output", self.op.output, index_map))
        self.define(result=result)
        return result

    def inner_result(
        self,
        name: str,
        op: FusedOp,
        index_map: IndexMap,
        gives: Gives = "real",
        channel_axis: int = -1,
    ) -> Epilogue:
        """Like `result`, but for the epilogue of `op`, a producer computed inside this kernel.

        The template gets the epilogue as `name` and calls its `assign`, which leaves the values in
        a variable instead of memory.
        """
        result = self._epilogue(op, index_map, gives, channel_axis).finish(op.output, None)
        self.define(**{name: result})
        return result

    def _epilogue(
        self, op: FusedOp, index_map: IndexMap, gives: Gives, channel_axis: int
    ) -> EpilogueBuilder:
        epilogue = EpilogueBuilder(self, op.output.shape, index_map)
        if gives == "sums":
            epilogue.give_sums(op.layer, channel_axis % op.output.rank)
        elif gives == "total":
            epilogue.give_total(op.layer)
        elif gives != "nothing":
            rounding = getattr(op.layer.descriptor, "rounding", "half_even")
            epilogue.give(op.layer.output, gives == "real", rounding)
        for layer in op.epilogue:
            epilogue.apply(layer)
        last = op.epilogue[-1].descriptor if op.epilogue else None
        clipped = isinstance(last, layers.Activation) and last.function in ("relu", "clip")
        if gives == "sums" and not clipped and self.target.schedule == "cpu":
            epilogue.clip(op.output)
        return epilogue

    def device_assert(self, message: str) -> None:
        """Set the message of the InputError raised if the kernel reaches `FAIL_ASSERTION;`."""
        self._assertion = f"layer {self.op.layer.name!r}: {message}"

    def launch(
        self,
        groups: Sequence[int],
        group: Sequence[int] | None = None,
        flags: Sequence[str] = (),
        *,
        local_bytes: int | None = None,
    ) -> Launch:
        """Return the Launch for a grid of `groups` work-groups, each of size `group` (default 1).

        `flags` are compiler options. Giving `local_bytes`, a work-group's local memory, lets the
        launch be merged with its neighbours into one kernel; the grid must then be one-dimensional,
        and the template declare all local memory through `LOCAL`. Raises DoesNotFit if the
        work-group is too large for the device.
        """
        size = tuple(group or (1,) * len(groups))
        if math.prod(size) > self.target.max_work_group:
            raise DoesNotFit(f"a work-group of {size} is above {self.target.max_work_group}")
        if math.prod(size) > 1:
            flags = (*flags, *self.target.device.work_group_flags)
        return self._mergeable(self._launch(groups, size, flags), local_bytes)

    def launch_over(self, count: int, cost: int = 1) -> Launch:
        """Return a Launch that runs the template's `FOR_EACH(index)` body for `count` indices.

        The grid is chosen to suit the device. `cost` is roughly the operations for one index.
        """
        self.integers(each_count=count)
        if self.target.schedule == "cpu":
            most = _CHUNKS_PER_CORE * self.target.device.compute_units
            return self._launch(
                [minimum(count * minimum(cost, _CHUNK_COST) // _CHUNK_COST, most)], (1,)
            )
        size = min(256, self.target.max_work_group)
        while size > 32 and typical(count) < size * self.target.device.compute_units:
            size //= 2
        launch = self._launch([-(-count // size)], (size,))
        return self._mergeable(replace(launch, any_group_size=True), 0)

    def _mergeable(self, launch: Launch, local_bytes: int | None) -> Launch:
        return replace(launch, local_bytes=local_bytes) if self.target.merges_launches else launch

    def _launch(
        self, groups: Sequence[int], size: tuple[int, ...], flags: Sequence[str] = ()
    ) -> Launch:
        # The wide scalars come first, so that the struct has no gaps.
        scalars = dict(sorted(self._scalars.items(), key=lambda item: "long" not in item[1].kind))
        values = {
            **self._values,
            "kernel_name": self._template.replace("/", "_"),
            "pointers": tuple((name, kind) for name, (kind, _) in self._pointers.items()),
            "numbers": tuple((name, scalar.kind) for name, scalar in scalars.items()),
            "asserts": self._assertion is not None,
            "cpu": self.target.schedule == "cpu",
        }
        flags = (*flags, *(["-cl-fast-relaxed-math"] if self.target.fast_math else []))
        return Launch(
            program=ProgramSpec(self._template, tuple(values.items()), flags),
            groups=tuple(groups),
            group_size=size,
            pointers=tuple(pointer for _, pointer in self._pointers.values()),
            scalars=tuple(scalars.values()),
            assertion=self._assertion,
        )
