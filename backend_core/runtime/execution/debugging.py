"""Implements `run(debug=...)`, which passes each computed tensor to the user's callback."""

from collections.abc import Callable
from dataclasses import dataclass

from ...graph.constant import Array
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor
from ...optimizer.partition.substitution import Task
from .steps import Observer, StepGroup


@dataclass(frozen=True)
class Intermediate:
    """What the callback of `run(debug=...)` is given: a tensor, its values, and its layer.

    There is one for each tensor that a backend computes, except those inside a fused layer.
    """

    tensor: Tensor
    value: Array
    """A copy of the tensor's values, in dense row-major layout."""
    backend: str
    layer: AnyLayer
    """The layer as the backend runs it. Its `origins` name the nodes of the file."""
    originals: tuple[AnyLayer, ...]
    """The layers that `layer` replaces, as they were when placed on the backend."""

    @property
    def name(self) -> str:
        return self.tensor.name


def debugger(callback: Callable[[Intermediate], object]) -> Observer:
    def observe(group: StepGroup) -> None:
        with group.blamed():
            for step in group.steps:
                step()
            group.stream.finish()
            values = [handle.read(group.stream) for handle in group.outputs]
        if isinstance(task := group.subject, Task):
            for tensor, value in zip(task.layer.outputs, values, strict=True):
                callback(Intermediate(tensor, value, group.backend.id, task.layer, task.originals))

    return observe
