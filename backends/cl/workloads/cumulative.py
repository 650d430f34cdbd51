"""CumulativeSum, as a prefix sum by one work-item or one work-group for each row."""

from collections.abc import Iterator

from backend_core import layers
from backend_core.sizes import typical

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch
from ..selection.implementations import Variant, implements


def _teams(op: FusedOp) -> Iterator[Variant]:
    """Yield the variants to try, as `{"team": work-items that share one row}`, best first.

    More than one is offered only on a GPU with few, long rows.
    """
    count = typical(op.output.shape[op.layer.descriptor.axis])
    few = typical(op.output.info.size) < 128 * op.target.device.compute_units * count
    if op.target.schedule != "cpu" and few:
        yield from ({"team": team} for team in (256, 64, 16) if count >= 2 * team)
    yield {"team": 1}


@implements(layers.CumulativeSum, variants=_teams)
def cumulative_sum(op: FusedOp, team: int) -> list[Launch]:
    descriptor, x = op.layer.descriptor, op.layer.inputs[0]
    index_map = [
        [descriptor.axis],
        [axis for axis in op.layout(x).order if axis != descriptor.axis],
    ]
    count = x.shape[descriptor.axis]
    kernel = KernelBuilder(op, "cumulative")
    kernel.define(team=team, sum="float" if x.info.is_float else "ulong")
    kernel.integers(count=count, exclusive=descriptor.exclusive, reverse=descriptor.reverse)
    kernel.read("data", x, index_map)
    kernel.result(index_map)
    rows = x.info.size // count
    return [kernel.launch([rows], [team]) if team > 1 else kernel.launch_over(rows, count)]
