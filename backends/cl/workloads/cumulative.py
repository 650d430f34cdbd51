"""Running totals."""

from collections.abc import Iterator

from backend_core import layers

from ..codegen.group import Job
from ..codegen.kernel import Kernel, Launch
from ..selection.implementations import Variant, implements


def _teams(job: Job) -> Iterator[Variant]:
    """Teams serve a GPU where the rows are long, and too few to fill it."""
    count = job.output.shape[job.layer.descriptor.axis]
    few = job.output.info.size < 128 * job.target.device.compute_units * count
    if job.target.schedule != "cpu" and few:
        yield from ({"team": team} for team in (256, 64, 16) if count >= 2 * team)
    yield {"team": 1}


@implements(layers.CumulativeSum, variants=_teams)
def cumulative_sum(job: Job, team: int) -> list[Launch]:
    descriptor, x = job.layer.descriptor, job.layer.inputs[0]
    frame = [[descriptor.axis], [axis for axis in job.form(x).order if axis != descriptor.axis]]
    count = x.shape[descriptor.axis]
    kernel = Kernel(job, "cumulative")
    kernel.define(team=team, sum="float" if x.info.is_float else "ulong")
    kernel.integers(count=count, exclusive=descriptor.exclusive, reverse=descriptor.reverse)
    kernel.read("data", x, frame)
    kernel.result(frame)
    rows = x.info.size // count
    return [kernel.launch([rows], [team]) if team > 1 else kernel.launch_over(rows, count)]
