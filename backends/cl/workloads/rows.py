"""Row reductions, for softmax, normalization and Reduce: divides rows among work-items.

The template is `kernels/rows.cl`. A team is the work-items that share one row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backend_core import Tensor
from backend_core.plugin import FixedPoint
from backend_core.sizes import is_symbolic, known_factor, typical

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch, Scratch
from ..codegen.layout import IndexMap, StridedLayout
from ..codegen.types import real_type
from ..selection.implementations import Variant
from .sweep import merged_axes, sizes, vector_width

_CPU_HELD = 256
"""The longest softmax row, in vectors, whose exponentials a CPU keeps instead of recomputing."""
_GPU_HELD = 64
"""The most floats of a row that a GPU work-item keeps in registers, to avoid rereading them."""
_MOST_FOLDS = 3
"""The most reduction passes that a kernel makes over a row. Each has an array in local memory."""
_ITEMS_PER_UNIT = 512
"""The work-items that keep a GPU's compute unit busy."""


@dataclass(frozen=True)
class RowReduction:
    """Builds the launch of a kernel that reduces an op's first input over some of its axes.

    It serves softmax, the normalizations, Reduce, ArgMinMax and global pooling. A row is the
    elements that are reduced together. It also proposes how many work-items should share each row.
    """

    op: FusedOp
    layout: StridedLayout
    index_map: IndexMap
    """The tensor axes behind each kernel coordinate: the row, and the position in the row.

    If the innermost axis is not reduced, there is a third coordinate, the column.
    """
    lookup: Sequence[Tensor] = ()
    """The (data, table of row indices) of a fused gather, through which rows are read; or empty."""
    source: Scratch | None = None
    """Floats to reduce in place of the op's first input, with `layout` as their own."""
    prologue: FusedOp | None = None
    """Elementwise layers that make the op's first input, and are computed as it is loaded."""

    @classmethod
    def of(
        cls, op: FusedOp, axes: Sequence[int], layout: StridedLayout | None = None
    ) -> RowReduction:
        layout = layout or op.layout(op.layer.inputs[0])
        order = [axis for axis in layout.order if layout.shape[axis] != 1]
        folded = [axis for axis in order if axis in axes]
        kept = [axis for axis in order if axis not in axes]
        if not order or order[-1] in axes:
            return cls(op, layout, [kept, folded])
        columns = merged_axes([layout], kept)
        return cls(op, layout, [kept[: -len(columns)], folded, columns])

    @property
    def tensor(self) -> Tensor:
        return self.op.layer.inputs[0]

    @property
    def across(self) -> bool:
        return len(self.index_map) == 3

    @property
    def count(self) -> int:
        return sizes(self.layout.shape, self.index_map)[1]

    @property
    def unit_index_map(self) -> IndexMap:
        """The axes behind each kernel coordinate, for a result that has one value for each row."""
        return [self.index_map[0], *self.index_map[2:]]

    def kernel(self, function: str) -> KernelBuilder:
        kernel = KernelBuilder(self.op, "rows")
        kernel.define(function=function, across=self.across, kind=real_type(self.tensor.info))
        return kernel

    def launch(
        self, kernel: KernelBuilder, team: int = 1, group: int = 1, *, revisits: bool = False
    ) -> Launch:
        """Pass the input to `kernel`, and return its Launch.

        `team` work-items share each row, in work-groups of `group` work-items. `revisits` says that
        the kernel reads each row more than once, and so gains from keeping it in private memory.
        """
        target, counts = kernel.target, sizes(self.layout.shape, self.index_map)
        if self.lookup:
            source, table = self.lookup
            kernel.pointer("row_table", table, table.dtype)
            data = kernel.read("data", source, [range(source.rank - 1), [source.rank - 1]])
        elif self.prologue:
            operands = kernel.inner_result(
                "prologue", self.prologue, self.index_map, "nothing"
            ).operands
            kernel.define(rounds=self.tensor.dtype == np.float16)
            data = max(operands, key=lambda x: (x.last == "unit", x.dimensions[1] > 0))
        else:
            data = kernel.read("data", self.source or self.tensor, self.index_map, self.layout)
        kernel.define(looks_up=bool(self.lookup))
        vectors = not FixedPoint.of(self.op.layer) and data.held == "float" and data.last == "unit"
        width = vector_width(target, data, counts[-1]) if vectors else 1
        units, turns = self._work(width)
        steps = -(-turns // team)
        kernel.define(width=width, team=team, group=group)
        kernel.integers(count=self.count, steps=steps, units=units)
        if self.across:
            kernel.integers(columns=counts[2], vectors=-(-counts[2] // width))
        if target.schedule == "cpu":
            kernel.define(held=_CPU_HELD if revisits and steps <= _CPU_HELD else 0)
            return kernel.launch_over(units, turns * width * (4 if revisits else 1))
        holds = revisits and not is_symbolic(steps) and steps * width <= _GPU_HELD
        kernel.define(held=steps if holds else 0)
        shared = _MOST_FOLDS * group * max(4 * width if self.across else 0, 8) if team > 1 else 0
        return kernel.launch([-(-units * team // group)], [group], local_bytes=shared)

    def variants(self) -> Iterator[Variant]:
        """Yield `{"team": work-items per row, "group": work-group size}` to try, best first.

        They go down to one work-item, which fits any device. A CPU gets a single, empty variant.
        """
        target = self.op.target
        if target.schedule == "cpu":
            yield {}
            return
        width = 4 if self.layout.dtype.itemsize >= 4 else 8
        ragged = known_factor(sizes(self.layout.shape, self.index_map)[-1]) % 4
        units, turns = map(typical, self._work(1 if ragged else width))
        team = self._team(units, turns)
        usual = max(team, 256 if self.across else 128)
        pairs = [(team, usual)]
        teams = [t for t in (team, team // 2, team * 2, team // 4, team * 4) if 0 < t < 2 * turns]
        pairs += [(t, size) for t in teams for size in (256, 128, 512, 64) if t <= size]
        pairs += [(min(team, size), size) for size in (256, 128, 64, 32, 16, 8, 4, 2, 1)]
        if usual > target.max_work_group:
            pairs.sort(key=lambda pair: -pair[0] if pair[0] <= team else 0)
        for members, size in dict.fromkeys(pairs):
            if size <= target.max_work_group:
                yield {"team": members, "group": size}

    def _work(self, width: int) -> tuple[int, int]:
        """Return (independent reductions, loads in each), when loading vectors of `width`.

        If the innermost axis is not reduced, one reduction covers a vector of neighbouring rows.
        """
        rows, count, *columns = sizes(self.layout.shape, self.index_map)
        return (rows * -(-columns[0] // width), count) if columns else (rows, -(-count // width))

    def _team(self, units: int, turns: int) -> int:
        busy = _ITEMS_PER_UNIT * self.op.target.device.compute_units
        team = 1
        if self.across:
            # Neighbouring columns must stay in one work-group, for their loads to coalesce.
            while (
                team < 256
                and units * team < (busy if team < 64 else busy / 4)
                and turns >= team * (4 if team < 32 else 16)
            ):
                team *= 2
            return team
        while team < min(turns, 256) and (team < 8 or turns > 6 * team or units * team < busy / 3):
            team *= 2
        return team


def variants_of(rows: Callable[[FusedOp], RowReduction]) -> Callable[[FusedOp], Iterator[Variant]]:
    return lambda op: rows(op).variants()
