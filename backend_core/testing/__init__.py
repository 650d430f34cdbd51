"""Tools for testing backends.

Each name is imported when it is first used, so that the pytest plugin costs nothing at start-up.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agreement import Agreement as Agreement
    from .agreement import Tolerance as Tolerance
    from .agreement import check_agreement as check_agreement
    from .agreement import layer_tolerance as layer_tolerance
    from .agreement import model_tolerance as model_tolerance
    from .cases import Case as Case
    from .cases import all_cases as all_cases

_MODULES = {
    "Agreement": "agreement",
    "Case": "cases",
    "Tolerance": "agreement",
    "all_cases": "cases",
    "check_agreement": "agreement",
    "layer_tolerance": "agreement",
    "model_tolerance": "agreement",
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
