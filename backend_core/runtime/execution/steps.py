"""`StepGroup`, the functions that run one layer or copy, and the errors that name it."""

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
    """The functions to call in each run for one layer or one tensor copy, and their stream.

    `subject` is the layer's Task, or the tensor that is copied.
    """

    backend: Backend
    stream: Stream
    subject: Task | Tensor
    steps: Sequence[Step] = ()
    outputs: Sequence[TensorHandle] = ()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Re-raise an exception from the block as an error that names the backend and layer."""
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
