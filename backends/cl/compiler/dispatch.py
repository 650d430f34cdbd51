"""Picks an implementation and a variant for a job, and binds its launches to memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from backend_core import Constant, Tensor
from backend_core.plugin import Buffers, Step, Workload

from ..codegen.group import Job
from ..codegen.kernel import Launch, Operand, Scratch
from ..runtime.stream import queue_of
from ..selection.implementations import DoesNotFit, Implementation, Variant, absorbers, candidates
from ..workloads.pointwise import pointwise

Choice = tuple[Implementation, Variant]


def create_workload(job: Job | None) -> Workload:
    if job and job.target.lookahead:
        job.target.lookahead.forget(job)
    launches = _launches(job) if job else []
    outputs = job.outputs if job else ()
    inner = {stage.output: stage.form(stage.output) for stage in job.chain[:-1]} if job else {}
    scratch: dict[Operand, int] = {}
    inputs: list[Tensor | Constant] = []
    for operand in dict.fromkeys(operand for launch in launches for operand in launch.operands):
        if isinstance(operand, Scratch):
            scratch[operand] = operand.nbytes
        elif isinstance(operand, Tensor) and operand in inner:
            scratch[operand] = inner[operand].size * inner[operand].dtype.itemsize
        elif operand not in outputs:
            inputs.append(operand)

    def bind(buffers: Buffers) -> list[Step]:
        keys: list[Operand] = [*inputs, *scratch, *outputs]
        places = [*buffers.inputs, *buffers.scratch, *buffers.outputs]
        handles = dict(zip(keys, places, strict=False))
        return [launch.bind(handles, queue_of(buffers.stream)) for launch in launches]

    return Workload(bind, inputs, list(scratch.values()))


def choices(job: Job) -> Iterator[Choice]:
    """Every way to run a job that has an anchor, the default first."""
    stages = [(stage.anchor, stage.tail) for stage in job.chain]
    together = absorbers(stages, job.target) if job.before else []
    for implementation in together + candidates(job.layer, job.target):
        for variant in implementation.variants(job):
            yield implementation, variant


def launches_for(job: Job, implementation: Implementation, variant: Variant) -> Sequence[Launch]:
    """One of the `choices`, after what must run before it. It may raise DoesNotFit."""
    own = implementation.create(job, **variant)
    return [*_launches(job.before), *own] if job.before and not implementation.absorbs else own


def fits(job: Job, choice: Choice) -> bool:
    try:
        launches_for(job, *choice)
    except DoesNotFit:
        return False
    return True


def _launches(job: Job) -> Sequence[Launch]:
    if job.anchor is None:
        return pointwise(job)
    reasons = []
    tuned = job.target.tuner.choose(job) if job.target.tuner else None
    for implementation, variant in chain([tuned] if tuned else [], choices(job)):
        try:
            return launches_for(job, implementation, variant)
        except DoesNotFit as error:
            reasons.append(f"{implementation.name}: {error}")
    raise DoesNotFit("; ".join(reasons))
