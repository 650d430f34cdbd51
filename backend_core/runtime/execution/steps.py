"""The steps of one task or copy, and the error that names it when one of them fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...errors import BackendError, Error, InputError
from ...graph.tensor import Tensor
from ...memory.handles import TensorHandle
from ...memory.stream import Stream
from ...optimizer.partition.substitution import Task
from ...plugin.workload import Step
from ...registry.backend import Backend
from ...registry.plugin import failure


@dataclass(eq=False)
class StepGroup:
    """The steps of one task, or of one copy."""

    backend: Backend
    stream: Stream
    subject: Task | Tensor
    steps: Sequence[Step] = ()
    outputs: Sequence[TensorHandle] = ()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn an exception into the error that names this group's backend and layer."""
        try:
            yield
        except Exception as error:
            raise blame(self, error) from error


Observer = Callable[[StepGroup], None]
"""A callback that runs each group in place of the normal loop.

It must call the group's steps and finish its stream.
"""


def blame(group: StepGroup | None, error: Exception) -> Error:
    if group is None:
        return BackendError(f"the run failed: {type(error).__name__}: {error}")
    layer = group.subject.layer if isinstance(group.subject, Task) and group.steps else None
    if isinstance(error, InputError):
        return InputError(f"layer {layer.name!r}: {error}" if layer else str(error))
    return failure(group.backend.id, "a run", layer, error)
