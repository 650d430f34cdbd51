"""Options of sessions and runs. Most tune ONNX Runtime's own machinery, and have no effect here."""

import enum
import logging
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..errors import Error, OptionError
from .redirection import StandIn

log = logging.getLogger("backend_core")

_REFUSED_ENTRIES = (
    "optimization.enable_gelu_approximation",
    "session.model_external_initializers_file_folder_path",
    "ep.context_enable",
)
"""Session configuration entries that are refused unless "0": they change results or need a file."""


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions(StandIn):
    """Stands in for `onnxruntime.SessionOptions`. Most settings are accepted, with no effect."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix a symbolic size in all inputs that have it."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: the dimension stays symbolic, and takes its size from each run."""

    def add_initializer(self, *arguments: object) -> NoReturn:
        _refuse("SessionOptions.add_initializer", "put the values in the model")

    def add_external_initializers(self, *arguments: object) -> NoReturn:
        _refuse("SessionOptions.add_external_initializers", "load the model by its path")

    def add_external_initializers_from_files_in_memory(self, *arguments: object) -> NoReturn:
        name = "SessionOptions.add_external_initializers_from_files_in_memory"
        _refuse(name, "load the model by its path")

    def register_custom_ops_library(self, *arguments: object) -> NoReturn:
        advice = "a backend can bring operators with the file_operators hook"
        _refuse("SessionOptions.register_custom_ops_library", advice)


@dataclass(eq=False)
class RunOptions(StandIn):
    """Stands in for `onnxruntime.RunOptions`, the settings of one call of `run`.

    Setting `terminate` stops runs that have not yet started.
    """

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, *arguments: object) -> NoReturn:
        _refuse("RunOptions.add_active_adapter", "merge the adapter into the model")


def check_session_options(options: Any) -> None:
    """Raise OptionError for a session option that is not implemented.

    `options` may be ONNX Runtime's own object too.
    """
    if not hasattr(options, "get_session_config_entry"):
        raise TypeError(f"sess_options must be SessionOptions, not {type(options).__name__}")
    if options.optimized_model_filepath:
        _refuse("SessionOptions.optimized_model_filepath", "compiled programs are cached anyway")
    for key in _REFUSED_ENTRIES:
        try:
            value = options.get_session_config_entry(key)
        except RuntimeError:
            continue
        if value not in ("", "0"):
            _refuse(f"the session option {key}", "leave it out")
    if options.enable_profiling:
        log.warning("enable_profiling writes no file here; see `backend-core profile`")


def check_run_options(options: Any) -> None:
    if options is not None and options.terminate:
        raise Error("the run was stopped, as RunOptions.terminate is set")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration entry {key!r}")
    return entries[key]


def _refuse(name: str, advice: str) -> NoReturn:
    raise OptionError(f"{name} is not implemented by backend_core.ort; {advice}")
