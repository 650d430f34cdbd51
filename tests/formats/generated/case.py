"""A generated model, and the judgement of what the engine makes of it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import backend_core as bc

from .draw import is_float

ROUNDING = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 2e-5}
"""A few roundings of each type. Many of the oracles' float64 kernels are no better than float32."""


class NoOracle(Exception):
    """No other engine runs this model."""


@dataclass
class Case:
    description: str
    model: bytes
    feeds: dict
    expected: Callable[[], list]
    """Another engine's outputs."""
    steps: int = 0
    """How far a quantized result may be off, where the order of float operations is open."""
    unit: float = 1.0
    """The magnitude of the terms that a result sums."""


def judge(case, backends, runtime):
    """Returns "agrees", "refused" or "no oracle", and raises for anything else."""
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = case.expected()
    except NoOracle:
        expected = None
    try:
        with (
            warnings.catch_warnings(action="error"),
            bc.load(case.model, backends, runtime=runtime, late_failure="error") as model,
        ):
            actual = list(model.run(case.feeds).values())
    except bc.UnsupportedLayerError:
        return "refused"
    except (bc.ModelError, bc.InputError):
        if expected is not None:
            raise
    if expected is None:
        return "no oracle"
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        _compare(case, f"output {index}", ours, np.asarray(theirs))
    return "agrees"


def _compare(case, name, actual, expected):
    found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
    assert found == wanted, f"{name} is {found}, not {wanted}"
    if is_float(expected.dtype):
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.abs(theirs[np.isfinite(theirs)])
        unit = max(case.unit, min(np.median(finite), 100) if finite.size else 0)
        rounding = ROUNDING[expected.dtype.name]
        right = np.isclose(ours, theirs, rounding, rounding * unit, equal_nan=True)
    else:
        right = np.asarray(abs(actual.astype(object) - expected.astype(object)) <= case.steps)
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        operands = [str(x[at]) for x in case.feeds.values() if x.shape == actual.shape]
        raise AssertionError(
            f"{name} at {at} is {actual[at]}, not {expected[at]}; the inputs there are {operands}; "
            f"{np.count_nonzero(~right)} of {right.size} differ"
        )
