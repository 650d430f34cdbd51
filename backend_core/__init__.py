"""A neural-network inference engine whose backends are plugins."""

from . import layers
from .errors import (
    BackendError,
    BackendUnavailableError,
    Error,
    InputError,
    LimitError,
    ModelError,
    OptionError,
    UnsupportedLayerError,
)
from .graph.constant import Constant
from .graph.graph import Graph, SubgraphView
from .graph.layer import Layer
from .graph.network import Network
from .graph.tensor import Quantization, Tensor, TensorInfo, TensorSpec, bfloat16
from .graph.visitor import Visitor
from .limits import Limits
from .optimizer.optimize import OptimizedNetwork, optimize
from .optimizer.placement import PlacementRow, Refusal
from .registry.backend import Selection
from .registry.registry import BackendStatus
from .runtime.loaded import LoadedNetwork
from .runtime.loading import load, read
from .runtime.model import Model
from .runtime.runtime import Runtime
from .runtime.state import State

__all__ = [
    "BackendError",
    "BackendStatus",
    "BackendUnavailableError",
    "Constant",
    "Error",
    "Graph",
    "InputError",
    "Layer",
    "LimitError",
    "Limits",
    "LoadedNetwork",
    "Model",
    "ModelError",
    "Network",
    "OptimizedNetwork",
    "OptionError",
    "PlacementRow",
    "Quantization",
    "Refusal",
    "Runtime",
    "Selection",
    "State",
    "SubgraphView",
    "Tensor",
    "TensorInfo",
    "TensorSpec",
    "UnsupportedLayerError",
    "Visitor",
    "bfloat16",
    "layers",
    "load",
    "optimize",
    "read",
]
