"""`to_onnx` and its support check. The onnx package is imported only when one is called."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import ModelError, OptionError, UnsupportedLayerError
from ..graph.builder.network import Network
from ..graph.graph import Graph, SubgraphView
from ..graph.layer import AnyLayer
from ..plugin.declarations import Support

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger("backend_core")

_OPSET = 21


@dataclass(frozen=True)
class OnnxSupport(Support):
    """Whether a layer can be written as standard ONNX, and as which operators, or why not.

    `onnx_support` returns it. It is a Support, so `is_layer_supported` may return it too.
    """

    operators: frozenset[str] = frozenset()
    """The ONNX operators that the layer is exported as."""
    rounding: str = ""
    """Why an exported quantized result may be one step off the layer's; empty if it cannot be."""


def to_onnx(
    network: Network | Graph, exact: bool = False, *, opset: int = _OPSET, strict_nan: bool = False
) -> ModelProto:
    """Write a network, or a subgraph such as a backend is given, as an ONNX model.

    By default it writes the standard form, which is for other engines and compilers. It uses the
    operators of `opset`, and raises UnsupportedLayerError for layers that they cannot express. A
    warning names the layers whose rounding is lost. Runtimes differ on what activations, maxima,
    softmax and quantization make of NaN and infinity; `strict_nan` adds nodes so that they act as
    the layers do.

    With `exact`, each layer is saved as it is in a custom node, and `load` and `read` give the same
    network back.

    A subgraph's inputs and outputs keep their order, and its constants go into the model.
    """
    if isinstance(network, Graph):
        network = SubgraphView(network.layers, network.outputs).to_network()
    if not isinstance(network, Network):
        kind = type(network).__name__
        raise ModelError(f"to_onnx takes a Network, as from `read`, or a subgraph; not {kind}")
    if exact:
        from .onnx.exact import write_exact

        if opset != _OPSET or strict_nan:
            raise OptionError("opset and strict_nan apply to the standard form, not the exact one")
        return write_exact(network)
    from .onnx.export import ExportSettings, write_standard

    model, rounded = write_standard(network, ExportSettings(opset, strict_nan))
    for reason, names in rounded.items():
        more = f" and {len(names) - 1} more" if names[1:] else ""
        log.warning("In ONNX, layer %r%s may be a step off: %s.", names[0], more, reason)
    return model


def onnx_support(layer: AnyLayer, *, opset: int = _OPSET, strict_nan: bool = False) -> OnnxSupport:
    """Report whether `to_onnx` can export a layer, and as which operators. No weights are read."""
    from .onnx.export import ExportSettings, translate

    try:
        translation = translate(layer, ExportSettings(opset, strict_nan))
    except UnsupportedLayerError as error:
        return OnnxSupport(False, str(error))
    operators = frozenset(node.operator for node in translation.nodes)
    return OnnxSupport(True, "", operators, translation.rounding)
