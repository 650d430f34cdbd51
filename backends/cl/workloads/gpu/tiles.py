"""The tiles that the GPU's matrix products come in, and which to try first for a shape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ...device import Target

PANEL = 32
"""The columns that are shuffled among themselves for tensor cores."""


class Sizes(NamedTuple):
    """So many products of [rows, depth] by [depth, columns]."""

    parts: int
    rows: int
    depth: int
    columns: int


@dataclass(frozen=True)
class Tile:
    """A work-group of `gpu/gemm.cl`, whose opening comment explains the fields."""

    down: int
    across: int
    item_rows: int
    item_vectors: int
    slices: int
    steps: int
    stages: int
    transposed: int = 0

    @property
    def items(self) -> int:
        return self.down * self.across * self.slices

    @property
    def rows(self) -> int:
        return self.down * self.item_rows

    @property
    def columns(self) -> int:
        return self.across * self.item_vectors * 4

    @property
    def depth(self) -> int:
        """How much of k one round takes."""
        return self.slices * self.steps * 4

    def count_across(self, columns: int) -> int:
        return -(-columns // self.columns)

    def local_bytes(self, sum_bytes: int) -> int:
        """The stages, and the slices' sums after them, use the same memory."""
        shares = self.slices * self.rows * self.columns * sum_bytes if self.slices > 1 else 0
        return max(shares, self.stages * self._stage_bytes(sum_bytes))

    def _stage_bytes(self, sum_bytes: int) -> int:
        padding = 4 * (self.depth if self.transposed else self.rows)
        return ((self.rows + self.columns) * self.depth + padding) * sum_bytes


@dataclass(frozen=True)
class TensorTile(Tile):
    """A work-group of `gpu/tensor_gemm.cl`. Its depth is in bytes."""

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

    def count_across(self, columns: int) -> int:
        """Columns are shuffled within each panel, so all of the last one is needed."""
        return super().count_across(columns + -columns % PANEL)

    def _stage_bytes(self, sum_bytes: int) -> int:
        return self.rows * self.depth


AnyTile = TypeVar("AnyTile", bound=Tile)


def ranked(tiles: Mapping[AnyTile, float], sizes: Sizes, target: Target) -> list[AnyTile]:
    def estimate(tile: AnyTile) -> float:
        groups = sizes.parts * -(-sizes.rows // tile.rows) * -(-sizes.columns // tile.columns)
        turns = -(-groups // max(target.device.compute_units, 64))
        rounds = -(-sizes.depth // tile.depth) + 2
        return rounds * (turns * tile.depth * (tile.rows + 32) * (tile.columns + 32) + tiles[tile])

    return sorted(tiles, key=estimate)


PORTABLE_TILES = dict.fromkeys(
    [
        Tile(16, 16, 8, 2, 1, 2, 2, 1),
        Tile(16, 8, 8, 2, 1, 2, 2, 1),
        Tile(16, 8, 4, 2, 1, 4, 2),
        Tile(16, 8, 4, 1, 1, 4, 2),
        Tile(8, 8, 4, 1, 1, 4, 2),
        Tile(8, 8, 4, 1, 4, 4, 2),
        Tile(4, 4, 4, 1, 16, 2, 2),
        Tile(1, 4, 1, 1, 64, 2, 0),
        Tile(1, 4, 1, 1, 16, 2, 0),
    ],
    5e4,
)
TENSOR_TILES = dict.fromkeys(
    [
        TensorTile(1, 4, 16, 2, 1, 2, 2),
        TensorTile(1, 4, 8, 2, 1, 2, 3),
        TensorTile(2, 2, 8, 2, 1, 2, 2),
        TensorTile(4, 1, 4, 2, 1, 1, 0),
        TensorTile(2, 1, 2, 2, 1, 1, 0),
        TensorTile(1, 1, 4, 2, 4, 2, 0),
        TensorTile(1, 1, 2, 1, 8, 4, 0),
    ],
    2e5,
)
