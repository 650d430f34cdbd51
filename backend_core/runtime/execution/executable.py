"""A plan's steps, once they are bound to the buffers of one working memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from ...errors import BackendError, Error, InputError
from ...graph.constant import Array
from ...graph.tensor import DType, Shape, Tensor
from ...memory.handles import TensorHandle
from ...memory.stream import Stream
from ...optimizer.partition.substitution import Task
from ...plugin.workload import Step
from ...registry.backend import Backend
from ...registry.plugin import failure


@dataclass(frozen=True, eq=False)
class StepGroup:
    """The steps of one task, or of one copy."""

    backend: Backend
    stream: Stream
    subject: Task | Tensor
    steps: Sequence[Step] = ()
    outputs: Sequence[TensorHandle] = ()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn an exception into the error that names this work's backend and layer."""
        try:
            yield
        except Exception as error:
            raise _blame(self, error) from error


Observer = Callable[[StepGroup], None]
"""Takes the place of a run's loop: it calls the steps of each work, and finishes their stream."""

HostTransfer = tuple[str, StepGroup, Callable[[Array], object]]
"""The name of an input or output, and what copies its array in or out."""


@dataclass
class Executable:
    """A flat list of steps on actual buffers, with the waits and copies between backends."""

    groups: list[StepGroup] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    owners: list[StepGroup] = field(default_factory=list)
    """For each step."""
    writers: list[HostTransfer] = field(default_factory=list)
    outputs: list[tuple[str, Shape, DType]] = field(default_factory=list)
    readers: list[HostTransfer] = field(default_factory=list)
    unfinished: list[StepGroup] = field(default_factory=list)
    """The last work on each stream that a run must wait for."""
    visible: list[tuple[str, Array]] = field(default_factory=list)
    """Outputs that the host can read where they lie."""
    passed: list[tuple[str, str]] = field(default_factory=list)
    """Outputs that are inputs."""

    def run(self, inputs: Mapping[str, Array], observer: Observer | None) -> dict[str, Array]:
        """Run on checked, contiguous inputs. After an exception, the streams must be drained."""
        outputs = self._observe(inputs, observer) if observer else self._compute(inputs)
        for name, view in self.visible:
            outputs[name][...] = view
        for name, source in self.passed:
            outputs[name][...] = inputs[source]
        return outputs

    def _compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        work = step = None
        try:
            for name, work, write in self.writers:  # noqa: B007
                write(inputs[name])
            for step in self.steps:
                step()
            step = work = None
            outputs = {name: np.empty(shape, dtype) for name, shape, dtype in self.outputs}
            for name, work, read in self.readers:  # noqa: B007
                read(outputs[name])
            for work in self.unfinished:
                work.stream.finish()
        except Exception as error:
            if step is not None:
                work = self.owners[[other is step for other in self.steps].index(True)]
            raise _blame(work, error) from error
        return outputs

    def _observe(self, inputs: Mapping[str, Array], observer: Observer) -> dict[str, Array]:
        for name, work, write in self.writers:
            observer(replace(work, steps=[functools.partial(write, inputs[name])]))
        for work in self.groups:
            observer(work)
        outputs = {name: np.empty(shape, dtype) for name, shape, dtype in self.outputs}
        for name, work, read in self.readers:
            observer(replace(work, steps=[functools.partial(read, outputs[name])]))
        return outputs


def _blame(work: StepGroup | None, error: Exception) -> Error:
    if work is None:
        return BackendError(f"the run failed: {type(error).__name__}: {error}")
    layer = work.subject.layer if isinstance(work.subject, Task) and work.steps else None
    if isinstance(error, InputError):
        return InputError(f"layer {layer.name!r}: {error}" if layer else str(error))
    return failure(work.backend.id, "a run", layer, error)
