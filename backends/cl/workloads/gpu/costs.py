"""The tiles on offer, and an estimate of each one's time, by which they are tried.

The numbers are least-squares fits to the times of some 150 shapes on an H100. On another GPU they
still weigh a tile's efficiency against filling the compute units, and the tuner can do the rest.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from backend_core.sizes import typical

from ...codegen.target import CLTarget
from .tiles import AnyTile, GemmShape, TensorTile, Tile, WarpgroupTile

TileT = TypeVar("TileT", bound=AnyTile)


class TileCost(NamedTuple):
    """In microseconds, on the busiest compute unit."""

    launch: float
    group: float
    """For each work-group."""
    work: float
    """For each K iteration of each work-group."""
    wait: float
    """For each K iteration of each set of work-groups that run `together`."""
    together: int


def estimate(tile: AnyTile, cost: TileCost, sizes: GemmShape, target: CLTarget) -> float:
    sizes = GemmShape(*map(typical, sizes))
    groups = sizes.parts * -(-sizes.rows // tile.rows) * tile.tiles_in_n(sizes.columns)
    own, k_iterations = -(-groups // target.device.compute_units), -(-sizes.depth // tile.depth)
    each = own * cost.work + -(-own // cost.together) * cost.wait
    return cost.launch + own * cost.group + k_iterations * each


def ranked(tiles: Mapping[TileT, TileCost], sizes: GemmShape, target: CLTarget) -> list[TileT]:
    return sorted(tiles, key=lambda tile: estimate(tile, tiles[tile], sizes, target))


PORTABLE = {
    Tile(16, 8, 8, 4, 1, 2, 2, 1): TileCost(5.12, 1.55, 0.706, 0.16, 2),
    Tile(8, 8, 8, 2, 1, 4, 2, 1): TileCost(6.61, 0.206, 0.045, 0.721, 2),
    Tile(8, 8, 8, 2, 2, 2, 2, 1): TileCost(6.63, 0.531, 0.364, 0.168, 3),
    Tile(4, 8, 8, 2, 4, 2, 2): TileCost(7.69, 0.306, 0.427, 0.0837, 3),
    Tile(16, 8, 4, 1, 1, 4, 2, 1): TileCost(7.55, 0.0933, 0.239, 0.101, 3),
    Tile(32, 4, 4, 1, 1, 8, 2): TileCost(6.51, 0.384, 0.528, 0.21, 5),
    Tile(8, 8, 4, 1, 1, 4, 2): TileCost(6.91, 0.1, 0.104, 0.187, 5),
    Tile(8, 8, 4, 1, 4, 4, 2): TileCost(6.96, 0.155, 0.512, 0.105, 3),
    Tile(4, 8, 4, 1, 8, 2, 2): TileCost(6.56, 0.177, 0.214, 0.188, 2),
    Tile(4, 4, 4, 1, 16, 2, 2): TileCost(6.43, 0.17, 0.321, 0.154, 3),
    Tile(1, 4, 1, 1, 16, 2, 0): TileCost(7.26, 0.00185, 0.0289, 0.671, 12),
    Tile(1, 4, 1, 1, 64, 4, 0): TileCost(4.26, 0, 0.459, 4.12, 16),
}
TENSOR = {
    TensorTile(1, 4, 12, 2, 1, 2, 3): TileCost(7.44, 1.19, 0.504, 0.161, 2),
    TensorTile(4, 1, 4, 4, 1, 1, 0): TileCost(7.32, 0.5, 0.105, 0.323, 4),
    TensorTile(1, 4, 8, 2, 1, 2, 3): TileCost(7.13, 0.864, 0.32, 0.181, 2),
    TensorTile(1, 4, 8, 2, 1, 1, 4): TileCost(8.68, 0.471, 0.144, 0.172, 3),
    TensorTile(2, 2, 8, 2, 1, 1, 4): TileCost(7.98, 0.747, 0.197, 0.141, 3),
    TensorTile(4, 1, 4, 2, 1, 1, 0): TileCost(8.35, 0.283, 0.0942, 0.279, 6),
    TensorTile(1, 2, 4, 2, 2, 2, 4): TileCost(7.72, 0.535, 0.181, 0.253, 3),
    TensorTile(4, 1, 2, 2, 1, 2, 0): TileCost(7.26, 0.132, 0.0864, 0.382, 6),
    TensorTile(2, 1, 2, 2, 1, 2, 0): TileCost(7.61, 0.0493, 0.0469, 0.393, 12),
    TensorTile(1, 1, 4, 2, 8, 2, 0): TileCost(6.98, 0.275, 0.534, 0.345, 2),
    TensorTile(1, 1, 4, 2, 4, 2, 0): TileCost(7.31, 0.168, 0.236, 0.371, 4),
    TensorTile(1, 1, 2, 2, 4, 2, 0): TileCost(7.29, 0.0464, 0.165, 0.343, 8),
    TensorTile(1, 1, 2, 1, 8, 4, 0): TileCost(7.24, 0, 0.445, 0.74, 12),
}
PORTABLE_SEPARABLE = {
    Tile(16, 8, 4, 1, 1, 4, 2, 1): TileCost(8.61, 0, 0.488, 1.71, 5),
    Tile(4, 8, 4, 1, 8, 2, 2): TileCost(6.87, 0.365, 0.303, 1.35, 3),
    Tile(2, 8, 4, 1, 16, 2, 2): TileCost(7.2, 0.129, 0.59, 1.01, 2),
}
TENSOR_SEPARABLE = {
    TensorTile(4, 1, 2, 2, 1, 1, 0): TileCost(7.28, 0.287, 0.188, 2.34, 5),
    TensorTile(1, 1, 2, 6, 4, 1, 0): TileCost(8.19, 0.253, 0.0416, 3.41, 3),
    TensorTile(1, 1, 1, 4, 4, 1, 0): TileCost(8.19, 0.205, 0.078, 1.86, 6),
    TensorTile(1, 1, 1, 2, 8, 1, 0): TileCost(7.08, 0.213, 0.329, 1.51, 4),
}
WARPGROUP = {
    WarpgroupTile(2, 1, 128, 3, 0): TileCost(7.66, 0.766, 0.309, 0.0744, 2),
    WarpgroupTile(1, 2, 128, 2, 0): TileCost(7.31, 0.635, 0.27, 0.251, 3),
    WarpgroupTile(1, 1, 128, 4, 1): TileCost(7.11, 0.591, 0.175, 0.109, 2),
    WarpgroupTile(1, 2, 64, 3, 0): TileCost(7.22, 0.594, 0.168, 0.146, 3),
    WarpgroupTile(1, 1, 128, 3, 0): TileCost(7.82, 0.412, 0.14, 0.135, 3),
    WarpgroupTile(1, 1, 96, 3, 0): TileCost(7.27, 0.388, 0.122, 0.139, 3),
    WarpgroupTile(1, 1, 64, 12, 1): TileCost(6.2, 1.15, 0.231, 0.0211, 2),
}
PORTABLE_PROLOGUE = {t: c._replace(work=c.work * 1.15) for t, c in PORTABLE.items()}
TENSOR_PROLOGUE = {
    t: c._replace(work=c.work * 1.5, wait=c.wait + 0.1) for t, c in TENSOR.items() if not t.stages
}
WARPGROUP_PROLOGUE = {
    t: c._replace(work=c.work * 1.3, wait=c.wait + 0.5)
    for t, c in WARPGROUP.items()
    if t.stages < 5
}
