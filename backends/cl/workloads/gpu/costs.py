"""The cost model that ranks the GPU's GEMM tiles by their estimated time.

The numbers are in `costs.json`, which `benchmarks/gpu_costs.py` fits on the GPU that it runs on.
For another device they are adjusted by its compute units, its clock and its local memory.
"""

import json
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from backend_core.sizes import typical

from ...codegen.merged import merged_slots
from ...codegen.target import CLTarget
from .tiles import AnyTile, GemmShape, PersistentTile, TensorTile, Tile, WarpgroupTile

TileT = TypeVar("TileT", bound=AnyTile)
FILE = Path(__file__).with_suffix(".json")
_TILE_TYPES = {
    "portable": Tile,
    "tensor": TensorTile,
    "warpgroup": WarpgroupTile,
    "persistent": PersistentTile,
}
_INTERRUPTION = 6.0
"""The microseconds added by a launch that cannot be merged, as it splits a merged kernel in two."""


class TileCostModel(NamedTuple):
    """A linear model of a GEMM launch's time with one tile shape, on the busiest compute unit.

    Each float is the microseconds for one unit of the matching count from `cost_terms`.
    """

    launch: float
    group: float
    """The time for each work-group."""
    wave: float
    """The time for each wave: a set of `together` work-groups that run at once."""
    work: float
    """The time for each K iteration of each work-group."""
    wait: float
    """The time for each K iteration of each wave."""
    load: float
    """The time to load a thousand input values, or a thousand bytes of them on tensor cores."""
    store: float
    """The time to store a thousand values of the output."""
    together: int


class TileCost(NamedTuple):
    """A GEMM tile's two time models: as its own launch, and inside a merged kernel, if any."""

    alone: TileCostModel
    merged: TileCostModel | None


def cost_terms(tile: AnyTile, sizes: GemmShape, units: int, together: int) -> list[float]:
    """The amounts of work that one of `units` compute units does for a GEMM in this tile shape.

    They are, as in TileCostModel's fields: 1 launch, work-groups, waves of `together` work-groups,
    K iterations over all groups and over all waves, and thousands of values loaded and stored.
    """
    own, k_iterations = -(-tile_count(tile, sizes) // units), -(-sizes.depth // tile.depth)
    waves, rows = -(-own // together), sizes.parts * sizes.rows / units / 1e3
    iterations = [k_iterations * own, k_iterations * waves]
    return [1, own, waves, *iterations, rows * sizes.depth, rows * sizes.columns]


def tile_count(tile: AnyTile, sizes: GemmShape) -> int:
    return sizes.parts * -(-sizes.rows // tile.rows) * tile.tiles_in_n(sizes.columns)


def estimate(tile: AnyTile, cost: TileCost, sizes: GemmShape, target: CLTarget) -> float:
    """Estimate the microseconds that a GEMM of `sizes` takes with this tile shape.

    It uses the model for merged kernels if the launch could be part of one.
    """
    sizes, units = GemmShape(*map(typical, sizes)), target.device.compute_units
    slower = _FITTED["megahertz"] / (target.device.megahertz or _FITTED["megahertz"])

    def time(model: TileCostModel) -> float:
        together, local_bytes = model.together, tile.local_bytes(4)
        if local_bytes and not target.tensor_cores:  # NVIDIA declares less than a unit has.
            together = max(min(together, target.device.local_bytes // local_bytes), 1)
        _, *terms = map(operator.mul, cost_terms(tile, sizes, units, together), model)
        return float(model.launch + slower * sum(terms))

    groups = tile_count(tile, sizes)
    groups = min(groups, units) if isinstance(tile, PersistentTile) else groups
    fits = target.merges_launches and merged_slots(groups, tile.items, tile.local_bytes(4), units)
    if fits and cost.merged:
        return time(cost.merged)
    return time(cost.alone) + (_INTERRUPTION if target.merges_launches else 0)


def ranked(tiles: Mapping[TileT, TileCost], sizes: GemmShape, target: CLTarget) -> list[TileT]:
    return sorted(tiles, key=lambda tile: estimate(tile, tiles[tile], sizes, target))


def best_time(tiles: Mapping[TileT, TileCost], sizes: GemmShape, target: CLTarget) -> float:
    """Estimate the microseconds that a GEMM of `sizes` takes with the fastest of `tiles`."""
    return min(estimate(tile, cost, sizes, target) for tile, cost in tiles.items())


def tensor_core_tiles(target: CLTarget) -> Mapping[Any, TileCost]:
    """The tiles of every plain GEMM kernel that the target's tensor cores can run."""
    return {**TENSOR, **WARPGROUP} if target.warpgroups else TENSOR


def _table(name: str) -> dict[Any, TileCost]:
    kind = _TILE_TYPES[name.split("_")[0]]
    return {
        kind(*row["tile"]): TileCost(
            TileCostModel(*row["alone"]), TileCostModel(*row["merged"]) if row["merged"] else None
        )
        for row in _FITTED["tables"][name]
    }


_FITTED = json.loads(FILE.read_text())
TABLES = {name: _table(name) for name in _FITTED["tables"]}
"""The fitted cost models, as {kernel name: {tile shape: TileCost}}.

A name ends in `_prologue` or `_separable` if elementwise layers or a depthwise convolution are
fused in front of the GEMM.
"""
PORTABLE, TENSOR = TABLES["portable"], TABLES["tensor"]
WARPGROUP = TABLES["warpgroup"] | TABLES["persistent"]
