"""Converts the inputs and expected outputs that `compare` accepts into dicts of arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from ...errors import InputError, OptionError, suggest
from ...graph.constant import Array
from ...runtime.model import Model
from ..arrays import NamedSpecs, read_arrays
from ..default_inputs import default_inputs

Sample = Mapping[str, Any] | str | PathLike[str]
"""One set of inputs or outputs: arrays by name, or the path of a .npz file of them.

A .npy file will do if the model has only one input, or only one output.
"""
Samples = Sample | Iterable[Sample] | Callable[[NamedSpecs], Iterable[Sample]]


@dataclass(frozen=True)
class SamplesOfModel:
    """Callbacks that make `compare`'s input samples, and their true classes, from the Model."""

    make: Callable[[Model], Iterable[Sample]]
    classes: Callable[[Model], Sequence[int]] | None = None


def input_samples(
    given: Samples | SamplesOfModel | None, model: Model, count: int, seed: int
) -> list[Mapping[str, Any]]:
    """Return a dict of input arrays for each sample.

    If `given` is None, `count` samples are generated, and sample `i` has the seed `seed + i`.
    """
    if given is None:
        return [default_inputs(model.inputs, seed + i, model=model) for i in range(count)]
    made = given.make(model) if isinstance(given, SamplesOfModel) else given
    return gather(made, model.inputs, "input")


def gather(given: Samples, specs: NamedSpecs, what: str) -> list[Mapping[str, Any]]:
    """Load `given` as a dict of arrays for each sample. `what` is "input" or "output"."""
    given = given(specs) if callable(given) else given
    single = isinstance(given, Mapping | str | PathLike | np.ndarray)
    listed: Any = [given] if single else given
    samples = [_named(sample, specs, what) for sample in listed]
    if not samples:
        raise OptionError(f"the list of {what}s is empty, so there is nothing to compare")
    return samples


def _named(sample: Sample, specs: NamedSpecs, what: str) -> Mapping[str, Any]:
    arrays = _read(sample, specs, what) if isinstance(sample, str | PathLike) else sample
    if not isinstance(arrays, Mapping):
        kind = type(arrays).__name__
        raise InputError(f"{what}s must be a dict with the names {list(specs)}, not {kind}")
    if what == "output":  # `run` checks the inputs.
        if unknown := [name for name in arrays if name not in specs]:
            raise InputError(
                f"the model has no output {unknown[0]!r}. {suggest(unknown[0], specs)}"
            )
        if not arrays:
            raise InputError(f"the expected outputs name none of {list(specs)}")
    return arrays


def _read(path: str | PathLike[str], specs: NamedSpecs, what: str) -> Mapping[str, Array]:
    if isinstance(loaded := read_arrays(path, specs, what), dict):
        return loaded
    if len(specs) != 1:
        raise InputError(f"{path} holds one array, and the {what}s are {list(specs)}; use .npz")
    return dict.fromkeys(specs, loaded)
