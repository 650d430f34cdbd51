"""`Workload`, a compiled layer, and the `Buffers` that it is bound to before it can run."""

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
"""A function that does a layer's work in one run, or queues it on the stream.

It must write every element of every output, and change no input.
"""


@dataclass(frozen=True)
class Buffers:
    """The inputs, outputs, scratch memory and stream that a workload is bound to.

    Each buffer is what `view` of the backend's tensor handle factory returns. In host memory, the
    default, that is a numpy array of the tensor's shape and type; scratch is an array of bytes. The
    buffers hold no data yet when they are bound, and keep none from one run to the next.
    """

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    scratch: Sequence[Any]
    stream: Stream
    sizes: RunSizes = field(default=RunSizes(), kw_only=True)
    """The values of the layer's symbolic sizes, for a backend with `dynamic_shapes`."""


@dataclass(frozen=True)
class Workload:
    """A compiled layer, whose `bind` takes buffers and returns the functions that run it.

    It also lists the inputs and the scratch memory that it needs. The hook `create_workload`
    returns it. All threads share one workload, so anything that a run changes must be created
    inside `bind`.
    """

    bind: Callable[[Buffers], Step | Sequence[Step]]
    """Takes one working memory's Buffers, and returns the step, or list of steps, for each run."""
    inputs: Sequence[Tensor | Constant] | None = None
    """The tensors and constants to bind as `Buffers.inputs`. By default, the layer's inputs.

    It may list any of the layer's inputs, and any constants. Name packed weights here, from
    `Constant.derive`. The engine puts each in the backend's memory once for the whole model, and
    leaves out the constants that are not listed.
    """
    scratch: Sequence[int] = ()
    """The sizes in bytes of the temporary buffers that the steps need."""
    resizes: bool = field(default=False, kw_only=True)
    """Whether the steps adapt to new symbolic sizes themselves, through `Buffers.sizes.watch`.

    Such a workload is bound again only when the memory grows, and a buffer whose shape varies is
    flat, with room for the largest shape. Any other workload is bound again, to buffers of the
    run's own shapes, whenever one of those shapes, or a size that it evaluated, has changed.
    """
    temporary_bytes: int = field(default=0, kw_only=True)
    """The bytes that a step allocates for itself. They count toward `Limits.memory_bytes`."""

    @classmethod
    def of_function(
        cls,
        function: Callable[..., ArrayLike | tuple[ArrayLike, ...]],
        inputs: Sequence[Tensor | Constant] | None = None,
    ) -> Workload:
        """Make a workload in host memory that calls `function(*arrays)` and stores the results.

        `function` returns one array, or a tuple with one for each output. Each must have its
        output's shape, and a type of the same kind.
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
    """Bind a workload to `buffers`, and return the functions to call in order in each run.

    Raises TypeError if `bind` returns something that is not callable.
    """
    bound = workload.bind(buffers)
    steps = list(bound) if isinstance(bound, Sequence) else [bound]
    if not all(map(callable, steps)):
        raise TypeError(f"bind must return a function or a list of them, not {bound!r}")
    return steps
