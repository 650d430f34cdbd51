"""The two phases of a layer's work: created once for a plan, bound once for a working memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import BackendError
from ..graph.constant import Constant
from ..graph.tensor import Tensor
from ..memory.stream import Stream
from .run_sizes import RunSizes

Step = Callable[[], object]
"""Does a layer's work, or queues it on the stream. It writes every element of every output, and
changes no input."""


@dataclass(frozen=True)
class Buffers:
    """The memory that a workload is bound to.

    Each item is what the backend's tensor handle factory makes of a handle. In host memory, the
    default, that is a numpy array of the tensor's shape and type; scratch is an array of bytes.
    Nothing in them lasts from one run to the next, and they hold nothing yet when bound.
    """

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    scratch: Sequence[Any]
    stream: Stream
    sizes: RunSizes = field(default=RunSizes(), kw_only=True)
    """The values of the layer's symbolic sizes, for a backend with `dynamic_shapes`."""


@dataclass(frozen=True)
class Workload:
    """A compiled layer. It is shared by all threads, so what a run changes belongs to `bind`."""

    bind: Callable[[Buffers], Step | Sequence[Step]]
    """Returns the step to call on each run, or several, or none."""
    inputs: Sequence[Tensor | Constant] | None = None
    """What to bind in place of the layer's inputs: any of those, and constants of any kind.

    Name packed weights here, from `Constant.derive`. The engine puts each in the backend's memory
    once for the whole model, and leaves out the constants that are not listed.
    """
    scratch: Sequence[int] = ()
    """The sizes in bytes of the temporary buffers that the steps need."""
    resizes: bool = field(default=False, kw_only=True)
    """Whether its steps follow symbolic sizes by themselves, through `Buffers.sizes.watch`.

    It is then bound only when the memory grows, and a buffer whose shape varies is flat, with room
    for the largest. Any other workload is bound again, to buffers of the run's own shapes, whenever
    one of those or a size that it evaluated has changed.
    """
    temporary_bytes: int = field(default=0, kw_only=True)
    """What a step allocates for itself, beside its buffers. It counts toward `memory_bytes`."""

    @classmethod
    def of_function(
        cls,
        function: Callable[..., ArrayLike | tuple[ArrayLike, ...]],
        inputs: Sequence[Tensor | Constant] | None = None,
    ) -> Workload:
        """A workload in host memory that calls `function(*arrays)` and stores what it returns.

        It returns one array, or a tuple with one for each output. Each must have its output's
        shape, and a type of the same kind.
        """

        def bind(buffers: Buffers) -> Step:
            if not all(isinstance(output, np.ndarray) for output in buffers.outputs):
                raise BackendError(
                    "a function of arrays needs memory whose `view` is a numpy array, not "
                    f"{type(buffers.outputs[0]).__name__}; write a workload with its own `bind`"
                )

            def step() -> None:
                returned = function(*buffers.inputs)
                results = returned if isinstance(returned, tuple) else (returned,)
                for output, result in zip(buffers.outputs, results, strict=True):
                    if np.shape(result) != output.shape:
                        raise BackendError(
                            f"it returned the shape {list(np.shape(result))}, "
                            f"where {list(output.shape)} was expected"
                        )
                    np.copyto(output, result, casting="same_kind")

            return step

        return cls(bind, inputs)


def steps_of(workload: Workload, buffers: Buffers) -> list[Step]:
    """Bind a workload, and check what it returns."""
    bound = workload.bind(buffers)
    steps = list(bound) if isinstance(bound, Sequence) else [bound]
    if not all(map(callable, steps)):
        raise TypeError(f"bind must return a function or a list of them, not {bound!r}")
    return steps
