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
    from .comparison import ComparisonReport as ComparisonReport
    from .comparison import assert_backends_agree as assert_backends_agree
    from .comparison import compare as compare
    from .conformance import ConformanceReport as ConformanceReport
    from .conformance import conform as conform
    from .conformance import conformance_test as conformance_test
    from .fuzzing import FuzzReport as FuzzReport
    from .fuzzing import RandomNetwork as RandomNetwork
    from .fuzzing import check_network as check_network
    from .fuzzing import fuzz as fuzz
    from .fuzzing import random_network as random_network
    from .fuzzing import random_networks as random_networks

_MODULES = {
    "Agreement": "agreement",
    "Case": "cases",
    "ComparisonReport": "comparison",
    "ConformanceReport": "conformance",
    "FuzzReport": "fuzzing",
    "RandomNetwork": "fuzzing",
    "Tolerance": "agreement",
    "all_cases": "cases",
    "assert_backends_agree": "comparison",
    "check_agreement": "agreement",
    "check_network": "fuzzing",
    "compare": "comparison",
    "conform": "conformance",
    "conformance_test": "conformance",
    "fuzz": "fuzzing",
    "layer_tolerance": "agreement",
    "model_tolerance": "agreement",
    "random_network": "fuzzing",
    "random_networks": "fuzzing",
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
