"""A model as the callable of Ray Data's `map_batches`. Ray comes with the extra `ray`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .errors import BackendUnavailableError, InputError, OptionError, suggest
from .formats import Source
from .graph.constant import Array
from .registry.registry import BackendOptions, BackendStatus
from .runtime.load import load
from .runtime.runtime import Runtime

__all__ = ["Predictor"]

log = logging.getLogger("backend_core")


class Predictor:
    """A callable for `map_batches` that runs a model, loaded once on each Ray worker's GPU.

        dataset.map_batches(Predictor, fn_constructor_args=["model.onnx"], num_gpus=1, ...)

    It takes the arguments of `load`. Each input is the column of its name, with the rows along its
    first axis. Each output becomes a column, beside those that were not inputs.
    """

    def __init__(
        self,
        source: Source,
        backends: Sequence[object] | None = None,
        options: BackendOptions | None = None,
        **keywords: Any,
    ):
        runtime, options = Runtime(), dict(options or {})
        if (gpus := _assigned_gpus()) is not None:
            named = backends or [status.id for status in runtime.backends() if status.available]
            required, backends = bool(backends), []
            for name in named:
                plain = isinstance(name, str) and ":" not in name
                own = _instance(runtime.backends(str(name))[0], gpus) if plain else name
                if own is None:
                    problem = f"backend {name!r} has only GPUs, and Ray gave this worker none"
                    if required:
                        raise BackendUnavailableError(f"{problem}. Ask for one with num_gpus")
                    log.warning("Going on without it: %s", problem)
                    continue
                backends.append(own)
                if plain and name in options:
                    options.setdefault(str(own), options.pop(str(name)))
        self.model = load(source, backends, options, runtime=runtime, **keywords)
        if self.model.state.values:
            raise OptionError("the model has state, and Ray gives batches to workers in any order")
        firsts = {spec.shape[0] if spec.shape else "?" for spec in self.model.inputs.values()}
        self._batch = max((size for size in firsts if isinstance(size, int)), default=None)

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        for name in self.model.inputs:
            if name not in batch:
                raise InputError(f"the data has no column {name!r}. {suggest(name, batch)}")
        inputs = {name: batch[name] for name in self.model.inputs}
        rows = len(next(iter(batch.values())))
        size = self._batch or max(rows, 1)
        parts = [self._run(inputs, start, size, rows) for start in range(0, max(rows, 1), size)]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {name: column for name, column in batch.items() if name not in inputs} | outputs

    def _run(
        self, inputs: Mapping[str, Array], start: int, size: int, rows: int
    ) -> dict[str, Array]:
        """Run the model on a batch of `size` rows from row `start`, and return those rows' outputs.

        A batch that reaches past the last row is filled with zeros, for models with a fixed batch.
        """
        count, values = min(size, rows - start), {}
        for name, column in inputs.items():
            values[name] = np.zeros((size, *column.shape[1:]), column.dtype)
            values[name][:count] = column[start : start + count]
        outputs = self.model.run(values)
        for name, output in outputs.items():
            if output.shape[:1] != (size,):
                raise InputError(f"output {name!r} is {list(output.shape)}, for {size} rows")
        return {name: output[:count] for name, output in outputs.items()}


def _assigned_gpus() -> list[int | str] | None:
    """Return the ids of the GPUs that Ray gave to this worker, or None outside Ray."""
    ray = sys.modules.get("ray")  # A worker has imported it.
    return list(ray.get_gpu_ids()) if ray and ray.is_initialized() else None


def _instance(status: BackendStatus, gpus: Sequence[int | str]) -> str | None:
    """Return the id of the backend's device for a Ray worker that was assigned `gpus`, or None.

    Most drivers show a worker only its own GPUs. Where one shows more, Ray's GPU number picks among
    them. A worker with no GPU gets the first device that is not a GPU, or None if all are.
    """
    if not status.instances:
        return status.id
    if not gpus:
        return next((name for name, found in status.instances.items() if not found.is_gpu), None)
    drivers = {name: instance.driver for name, instance in status.instances.items()}
    alike = [name for name, driver in drivers.items() if driver == drivers[status.id]]
    number = int(gpus[0]) if str(gpus[0]).isdecimal() else 0
    return alike[number % len(alike)] if len(alike) > len(gpus) else status.id
