"""Expresses a layer in simpler ones, for a backend that does not support the layer itself."""

from collections.abc import Sequence
from dataclasses import replace

from ...graph.builder.assembly import Folder
from ...graph.builder.network import Network
from ...graph.graph import Graph, live_layers, rewired
from ...graph.layer import AnyLayer
from ...graph.layers.base import Arithmetic, Movement
from ...graph.layers.elementwise import Cast, Dequantize, Quantize
from ...graph.layers.linear import Convolution, MatMul, TransposeConvolution
from ...graph.layers.movement import Reshape
from ...graph.tensor import Tensor
from ..passes.rewriter import adopt


def decompose(layer: AnyLayer, fold: Folder) -> Graph | None:
    """Return a graph of simpler layers that compute the same output tensors, or None."""
    net = Network.folding(fold)
    if any(x.quantization for x in layer.inputs) and not isinstance(layer.descriptor, Movement):
        outputs = [tensor.info for tensor in layer.outputs]
        results = layer.descriptor.decompose_quantized(net, layer.inputs, outputs)
        results = results or _through_floats(net, layer)
    else:
        results = layer.descriptor.decompose(net, layer.inputs)
    if results is None:
        return None
    built = live_layers(net.layers, results)
    adopted, moved = adopt(layer.outputs, results, built)
    parts = [
        replace(
            rewired(part, adopted),
            name=layer.name if len(built) == 1 else f"{layer.name}/{part.name}",
            origins=layer.origins,
        )
        for part in built
    ]
    # An output that is just another tensor must still be made by some layer.
    parts += [
        replace(
            layer,
            name=f"{layer.name}/output{index}",
            descriptor=Reshape(output.shape),
            inputs=(source,),
            outputs=(output,),
        )
        for index, (output, source) in enumerate(moved.items())
    ]
    return Graph(parts, layer.outputs)


def _through_floats(net: Network, layer: AnyLayer) -> Sequence[Tensor] | None:
    """Add dequantize, the float layer and quantize to `net`, and return the output tensors.

    Returns None where that would not be the same layer: for a Cast, Quantize or Dequantize, or for
    a quantized output of a convolution, a matmul, or a type that is not `Arithmetic`.
    """
    descriptor = layer.descriptor
    sums = isinstance(descriptor, Convolution | TransposeConvolution | MatMul)
    if isinstance(descriptor, Cast | Quantize | Dequantize) or (sums and layer.output.quantization):
        return None
    if any(y.quantization for y in layer.outputs) and not isinstance(descriptor, Arithmetic):
        return None
    dtype = next((x.dtype for x in layer.inputs if x.info.is_float), "float32")
    inputs = [net.dequantize(x, dtype) if x.quantization else x for x in layer.inputs]
    return [
        net.quantize(result, y.dtype, y.quantization, rounding=descriptor.rounding)
        if y.quantization
        else result
        for y, result in zip(layer.outputs, net.layer(descriptor, *inputs), strict=True)
    ]
