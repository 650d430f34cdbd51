"""Tile shapes: how the GPU's GEMM kernels divide a matrix product among work-groups.

The sizes on offer are in `costs.json`, fitted from the candidates in `benchmarks/gpu_tiles.py`.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

PANEL = 32
"""Weights for tensor cores are packed in blocks of this many columns, the last one padded."""


class GemmShape(NamedTuple):
    """The sizes of a batched GEMM: `parts` products of [rows, depth] by [depth, columns]."""

    parts: int
    rows: int
    depth: int
    columns: int


@dataclass(frozen=True)
class Tile:
    """A tile shape for the portable GPU GEMM: how a work-group divides its part of the output.

    It has `threads_m` x `threads_n` x `split_k` work-items, each with `item_rows` rows of
    `item_vectors` vectors of four columns. `kernels/gpu/gemm.cl` explains the other fields.
    """

    threads_m: int
    threads_n: int
    item_rows: int
    item_vectors: int
    split_k: int
    steps: int
    stages: int
    transposed: int = 0
    """Whether the data in local memory is contiguous along its rows (M) instead of along k."""

    @property
    def items(self) -> int:
        return self.threads_m * self.threads_n * self.split_k

    @property
    def rows(self) -> int:
        return self.threads_m * self.item_rows

    @property
    def columns(self) -> int:
        return self.threads_n * self.item_vectors * 4

    @property
    def depth(self) -> int:
        """How many elements along K a work-group consumes in each iteration of its main loop."""
        return self.split_k * self.steps * 4

    def tiles_in_n(self, columns: int) -> int:
        return -(-columns // self.columns)

    def local_bytes(self, sum_bytes: int) -> int:
        """The bytes of local memory that a work-group needs, with accumulators of `sum_bytes`.

        Staging buffers and split-K sums use the same memory in turn.
        """
        shares = self.split_k * self.rows * self.columns * sum_bytes if self.split_k > 1 else 0
        return max(shares, self.stages * self._stage_bytes(sum_bytes))

    def _stage_bytes(self, sum_bytes: int) -> int:
        padding = 4 * (self.depth if self.transposed else self.rows)
        return ((self.rows + self.columns) * self.depth + padding) * sum_bytes


@dataclass(frozen=True)
class TensorTile(Tile):
    """A tile shape for `gpu/tensor_gemm.cl`: its threads are warps, and `depth` is in bytes."""

    @property
    def items(self) -> int:
        return super().items * 32

    @property
    def rows(self) -> int:
        return super().rows * 8

    @property
    def columns(self) -> int:
        return super().columns * 4

    @property
    def depth(self) -> int:
        return super().depth * 16

    @property
    def can_gather(self) -> bool:
        return not self.stages and self.steps * self.item_rows <= 4

    def tiles_in_n(self, columns: int) -> int:
        """How many tiles cover `columns`, once padded to a multiple of PANEL, as weights are."""
        return super().tiles_in_n(columns + -columns % PANEL)

    def _stage_bytes(self, sum_bytes: int) -> int:
        return self.rows * self.depth


@dataclass(frozen=True)
class HopperTile:
    """A tile shape for Hopper's warpgroup instructions, with `depth` (K per iteration) in bytes.

    It is shared by `threads_m` warpgroups, each computing `item_rows` x 64 rows by `lines` columns.
    """

    threads_m: int
    item_rows: int
    lines: int
    stages: int

    depth: ClassVar[int] = 128

    @property
    def items(self) -> int:
        return self.threads_m * 128

    @property
    def rows(self) -> int:
        return self.threads_m * self.item_rows * 64

    @property
    def columns(self) -> int:
        return self.lines

    def tiles_in_n(self, columns: int) -> int:
        return -(-columns // self.lines)

    def local_bytes(self, sum_bytes: int) -> int:
        """A work-group's local memory: both operands' tiles for each stage, and their signals."""
        return self.stages * ((self.rows + self.lines) * self.depth + 16) + 16


@dataclass(frozen=True)
class WarpgroupTile(HopperTile):
    """A tile shape for `gpu/warpgroup_gemm.cl`, where a work-group computes one tile."""

    overlap: int


@dataclass(frozen=True)
class PersistentTile(HopperTile):
    """A tile shape for `gpu/warpgroup_persistent.cl`, where a compute unit has one work-group.

    That is a warpgroup that loads, and one or two `teams` that take its tiles in turns.
    """

    teams: int

    @property
    def items(self) -> int:
        return self.teams * super().items + 128


AnyTile = Tile | HopperTile
