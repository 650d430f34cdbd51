"""ONNX Runtime's module-level functions."""

from ..errors import OptionError

__version__ = "1.32.0"
"""The ONNX Runtime release that this interface follows, for libraries' minimum-version checks."""

CPU = "CPUExecutionProvider"
"""The only execution provider that sessions report, whichever backends do the work.

It tells libraries that input and output arrays are in host memory.
"""


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    raise OptionError("set_seed is not implemented; give the model's random operators a seed")


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: the engine writes to Python's logger "backend_core"."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: the engine writes to Python's logger "backend_core"."""


def disable_telemetry_events() -> None:
    """Has no effect: the engine has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: the engine has no telemetry."""


def preload_dlls(*arguments: object, **keywords: object) -> None:
    """Has no effect: the engine needs none of CUDA's libraries."""
