"""A neural-network inference engine whose backends are plugins."""

from typing import TYPE_CHECKING

from . import layers
from .cache.programs import CacheReport
from .errors import (
    BackendError,
    BackendUnavailableError,
    DeviceLostError,
    Error,
    InputError,
    LimitError,
    ModelError,
    OptionError,
    RunTimeoutError,
    UnsupportedLayerError,
)
from .formats.exporting import OnnxSupport, onnx_support, to_onnx
from .graph.builder.network import Network
from .graph.constant import Constant
from .graph.dtypes import load_bfloat16 as _load_bfloat16
from .graph.graph import Graph, SubgraphView
from .graph.layer import Layer
from .graph.tensor import Quantization, Tensor, TensorInfo, TensorSpec
from .graph.visitor import Visitor
from .limits import Limits
from .memory.handles import aligned_empty
from .optimizer.partition.placement import PlacementRow, Refusal
from .registry.registry import BackendStatus
from .runtime.execution.debugging import Intermediate
from .runtime.execution.profile import Profile, ProfileEvent, ProfileRow
from .runtime.io.binding import Binding
from .runtime.io.device_tensor import DeviceTensor
from .runtime.load import load, read
from .runtime.loaded_network import LoadedNetwork
from .runtime.model import Model
from .runtime.plan.plan import Copy
from .runtime.runner import WorkingMemory
from .runtime.runtime import Runtime
from .runtime.selection import OptimizedNetwork, Selection, optimize
from .runtime.session import MemoryReport
from .runtime.state import State

if TYPE_CHECKING:
    bfloat16 = _load_bfloat16()
else:

    def __getattr__(name: str) -> object:
        if name == "bfloat16":
            return _load_bfloat16()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "BackendStatus",
    "BackendUnavailableError",
    "Binding",
    "CacheReport",
    "Constant",
    "Copy",
    "DeviceLostError",
    "DeviceTensor",
    "Error",
    "Graph",
    "InputError",
    "Intermediate",
    "Layer",
    "LimitError",
    "Limits",
    "LoadedNetwork",
    "MemoryReport",
    "Model",
    "ModelError",
    "Network",
    "OnnxSupport",
    "OptimizedNetwork",
    "OptionError",
    "PlacementRow",
    "Profile",
    "ProfileEvent",
    "ProfileRow",
    "Quantization",
    "Refusal",
    "RunTimeoutError",
    "Runtime",
    "Selection",
    "State",
    "SubgraphView",
    "Tensor",
    "TensorInfo",
    "TensorSpec",
    "UnsupportedLayerError",
    "Visitor",
    "WorkingMemory",
    "__version__",
    "aligned_empty",
    "bfloat16",
    "layers",
    "load",
    "onnx_support",
    "optimize",
    "read",
    "to_onnx",
]
