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

__all__ = [
    "BackendError",
    "BackendUnavailableError",
    "Constant",
    "Error",
    "Graph",
    "InputError",
    "Layer",
    "LimitError",
    "Limits",
    "ModelError",
    "Network",
    "OptionError",
    "Quantization",
    "SubgraphView",
    "Tensor",
    "TensorInfo",
    "TensorSpec",
    "UnsupportedLayerError",
    "Visitor",
    "bfloat16",
    "layers",
]
