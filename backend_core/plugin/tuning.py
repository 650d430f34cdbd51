"""The results that a backend's autotuner reports to the command `backend-core tune`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TuningResult:
    """The fastest kernel that a backend's autotuner found for one layer.

    A backend that declares the option `on_tuned` is given a function as that option's value, and
    calls it with each result.
    """

    layer: str
    implementation: str
    """The name of the winning kernel."""
    variant: Mapping[str, int]
    """The winning kernel's parameters, such as tile sizes."""
    microseconds: float
    default_microseconds: float
    """The time of the kernel that would have run with no tuning."""
    searched: bool
    """Whether the kernels were timed now. False if an earlier search's result was reused."""
    file: str | None = None
    """The path of the file in which the result is saved, if any."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Anything more for `tune --json` to show."""
