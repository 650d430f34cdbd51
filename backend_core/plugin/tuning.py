"""What a backend that tunes its kernels tells `backend-core tune`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TuningResult:
    """The fastest way found to run one layer.

    A backend that declares the option `on_tuned` is given a function there, and calls it with each.
    """

    layer: str
    implementation: str
    """The name of the winning kernel."""
    variant: Mapping[str, int]
    """Its parameters, such as tile sizes."""
    microseconds: float
    default_microseconds: float
    """The time of the kernel that would have run with no tuning."""
    searched: bool
    """False if the result was saved by an earlier search."""
    file: str | None = None
    """Where the result is saved."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Anything more for `tune --json` to show."""
