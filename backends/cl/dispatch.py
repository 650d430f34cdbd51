"""Picks an implementation and a variant for a job, and binds its launches to memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from backend_core import Constant, Tensor
from backend_core.plugin import Buffers, Step, Workload

from .codegen.kernel import Launch, Operand, Scratch
from .implementations import DoesNotFit, Implementation, Variant, candidates
from .job import Job
from .stream import queue_of
from .workloads.pointwise import pointwise


def create_workload(job: Job | None) -> Workload:
    launches = _launches(job) if job else []
    outputs = job.outputs if job else ()
    operands = dict.fromkeys(operand for launch in launches for operand in launch.operands)
    scratch = [operand for operand in operands if isinstance(operand, Scratch)]
    inputs = [x for x in operands if isinstance(x, Tensor | Constant) and x not in outputs]

    def bind(buffers: Buffers) -> list[Step]:
        keys: list[Operand] = [*inputs, *scratch, *outputs]
        places = [*buffers.inputs, *buffers.scratch, *buffers.outputs]
        handles = dict(zip(keys, places, strict=False))
        return [launch.bind(handles, queue_of(buffers.stream)) for launch in launches]

    return Workload(bind, inputs, [entry.nbytes for entry in scratch])


def choices(job: Job) -> Iterator[tuple[Implementation, Variant]]:
    """Every way to run a job that has an anchor, the default first."""
    for implementation in candidates(job.layer, job.target):
        for variant in implementation.variants(job):
            yield implementation, variant


def _launches(job: Job) -> Sequence[Launch]:
    if job.anchor is None:
        return pointwise(job)
    reasons = []
    for implementation, variant in choices(job):
        try:
            return implementation.create(job, **variant)
        except DoesNotFit as error:
            reasons.append(f"{implementation.name}: {error}")
    raise DoesNotFit("; ".join(reasons))
