"""Counts a layer's arithmetic operations."""

import math

from .layer import AnyLayer
from .layers.base import Movement
from .layers.block_quantized import BlockQuantizedMatMul
from .layers.decoder import CacheUpdate, GroupedQueryAttention
from .layers.linear import Convolution, MatMul, TransposeConvolution
from .layers.normalization import Attention
from .layers.recurrent import Recurrent
from .layers.spatial import Pooling


def count_operations(layer: AnyLayer) -> int:
    """Return the layer's number of arithmetic operations, with a multiply-add as two.

    Convolutions, matmuls, attention and recurrent layers count their products, and pooling its
    windows' elements. `Movement` layers and cache updates count 0. All others count one for each
    element of their outputs, or of their largest input if that is more.
    """
    descriptor, inputs = layer.descriptor, layer.inputs
    size = sum(tensor.info.size for tensor in layer.outputs)
    match descriptor:
        case Convolution():
            return 2 * size * math.prod(inputs[1].shape[1:])
        case TransposeConvolution():
            return 2 * inputs[0].info.size * math.prod(inputs[1].shape[1:])
        case MatMul():
            return 2 * size * inputs[0].shape[-2 if descriptor.transpose_a else -1]
        case BlockQuantizedMatMul():
            return 2 * size * inputs[0].shape[-1]
        case Attention() | GroupedQueryAttention():
            keys, depth = inputs[1].shape[-2:]
            return 2 * math.prod(layer.output.shape[:-1]) * keys * (depth + inputs[2].shape[-1])
        case Recurrent():
            steps, batch, _ = descriptor.sizes(inputs[0].info)
            named = descriptor.named(inputs).items()
            matrices = (x for name, x in named if name.endswith(("weights", "projection")))
            return 2 * steps * batch * sum(x.info.size for x in matrices)
        case Pooling():
            return size * math.prod(descriptor.window)
        case Movement() | CacheUpdate():
            return 0
    return size and max([size, *(tensor.info.size for tensor in inputs)])
