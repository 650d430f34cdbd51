"""The tiles on offer, and an estimate of each one's time, by which they are tried.

The numbers are least-squares fits to the times of some 150 shapes on an H100. On another GPU they
still weigh a tile's efficiency against filling the compute units, and the tuner can do the rest.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ...device import Target
from .tiles import AnyTile, Sizes, TensorTile, Tile, WarpgroupTile

Kind = TypeVar("Kind", bound=AnyTile)


class Cost(NamedTuple):
    """In microseconds, on the busiest compute unit."""

    launch: float
    group: float
    """For each work-group."""
    work: float
    """For each round of each work-group."""
    wait: float
    """For each round of each set of work-groups that run `together`."""
    together: int


def estimate(tile: AnyTile, cost: Cost, sizes: Sizes, target: Target) -> float:
    groups = sizes.parts * -(-sizes.rows // tile.rows) * tile.count_across(sizes.columns)
    own, rounds = -(-groups // target.device.compute_units), -(-sizes.depth // tile.depth)
    each_round = own * cost.work + -(-own // cost.together) * cost.wait
    return cost.launch + own * cost.group + rounds * each_round


def ranked(tiles: Mapping[Kind, Cost], sizes: Sizes, target: Target) -> list[Kind]:
    return sorted(tiles, key=lambda tile: estimate(tile, tiles[tile], sizes, target))


PORTABLE = {
    Tile(16, 8, 8, 4, 1, 2, 2, 1): Cost(5.22, 1.55, 0.705, 0.16, 2),
    Tile(8, 8, 8, 2, 1, 4, 2, 1): Cost(6.17, 0.231, 0.0477, 0.718, 2),
    Tile(8, 8, 8, 2, 2, 2, 2, 1): Cost(5.66, 0.61, 0.37, 0.164, 3),
    Tile(4, 8, 8, 2, 4, 2, 2): Cost(7.11, 0.351, 0.437, 0.0645, 3),
    Tile(16, 8, 4, 1, 1, 4, 2, 1): Cost(6.76, 0.0868, 0.245, 0.0911, 3),
    Tile(32, 4, 4, 1, 1, 8, 2): Cost(5.88, 0.415, 0.523, 0.227, 5),
    Tile(8, 8, 4, 1, 1, 4, 2): Cost(6.79, 0.103, 0.0952, 0.196, 4),
    Tile(8, 8, 4, 1, 4, 4, 2): Cost(6.08, 0.229, 0.499, 0.118, 3),
    Tile(4, 8, 4, 1, 8, 2, 2): Cost(6.52, 0.169, 0.212, 0.194, 2),
    Tile(4, 4, 4, 1, 16, 2, 2): Cost(6.35, 0.13, 0.34, 0.109, 3),
    Tile(1, 4, 1, 1, 16, 2, 0): Cost(6.49, 0, 0.0375, 0.597, 12),
    Tile(1, 4, 1, 1, 64, 4, 0): Cost(3.96, 0, 0.445, 4.38, 16),
}
TENSOR = {
    TensorTile(1, 4, 8, 4, 1, 2, 3): Cost(6.53, 0.678, 1.18, 0.32, 2),
    TensorTile(4, 1, 4, 4, 1, 1, 0): Cost(6.74, 0.51, 0.108, 0.32, 4),
    TensorTile(1, 4, 8, 2, 1, 2, 3): Cost(6.61, 0.823, 0.337, 0.155, 2),
    TensorTile(2, 2, 8, 2, 1, 1, 4): Cost(7.27, 0.736, 0.221, 0.0867, 3),
    TensorTile(4, 1, 4, 4, 1, 1, 4): Cost(7.47, 0.646, 0.239, 0.118, 3),
    TensorTile(4, 1, 4, 2, 1, 1, 0): Cost(8.09, 0.291, 0.0552, 0.335, 4),
    TensorTile(4, 1, 2, 4, 1, 1, 0): Cost(6.71, 0.188, 0.0706, 0.442, 6),
    TensorTile(2, 2, 4, 2, 1, 2, 3): Cost(7.68, 0.453, 0.245, 0.0958, 3),
    TensorTile(1, 2, 4, 2, 2, 2, 4): Cost(7.55, 0.515, 0.22, 0.133, 3),
    TensorTile(2, 1, 2, 2, 1, 2, 0): Cost(7.14, 0.0577, 0.0512, 0.373, 16),
    TensorTile(1, 1, 4, 2, 8, 2, 0): Cost(7.02, 0.295, 0.635, 0.133, 2),
    TensorTile(1, 1, 4, 2, 4, 2, 0): Cost(6.78, 0.138, 0.256, 0.324, 4),
    TensorTile(1, 1, 2, 1, 8, 4, 0): Cost(6.84, 0, 0.162, 1.05, 3),
}
PORTABLE_SEPARABLE = {
    Tile(16, 8, 4, 1, 1, 4, 2, 1): Cost(8.22, 0, 0.484, 1.75, 5),
    Tile(4, 8, 4, 1, 8, 2, 2): Cost(6.6, 0.358, 0.298, 1.37, 3),
    Tile(2, 8, 4, 1, 16, 2, 2): Cost(7.72, 0.143, 0.603, 0.961, 2),
}
TENSOR_SEPARABLE = {
    TensorTile(4, 1, 2, 2, 1, 1, 0): Cost(6.53, 0.275, 0.308, 2.37, 5),
    TensorTile(1, 1, 2, 6, 4, 1, 0): Cost(6.96, 0.105, 0.059, 4.57, 3),
    TensorTile(1, 1, 1, 4, 4, 1, 0): Cost(7.73, 0.182, 0.161, 1.76, 6),
    TensorTile(1, 1, 1, 2, 8, 1, 0): Cost(7.44, 0.172, 0.56, 1.12, 4),
}
WARPGROUP = {WarpgroupTile(2, 1, 128, 3, 0): Cost(7, 1, 0.3, 0.1, 2)}
