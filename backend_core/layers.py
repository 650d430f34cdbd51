"""The layer types. Each class holds a layer's attributes and says what it computes."""

from .graph.layers.base import Arithmetic, Descriptor, Layout, Movement, Precompiled, Rounding
from .graph.layers.block_quantized import (
    BlockDequantize,
    BlockQuantizedGather,
    BlockQuantizedMatMul,
)
from .graph.layers.blocks import (
    BatchToSpace,
    ChannelShuffle,
    DepthToSpace,
    SpaceToBatch,
    SpaceToDepth,
)
from .graph.layers.decoder import CacheUpdate, GroupedQueryAttention, RotaryEmbedding
from .graph.layers.elementwise import (
    Activation,
    Binary,
    Cast,
    Comparison,
    Dequantize,
    Prelu,
    Quantize,
    Select,
    Unary,
)
from .graph.layers.indexing import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd
from .graph.layers.integer_recurrent import QLstm, QuantizedLstm
from .graph.layers.linear import Convolution, MatMul, TransposeConvolution
from .graph.layers.movement import BroadcastTo, Concat, Pad, Reshape, Slice, Split, Transpose
from .graph.layers.normalization import (
    Attention,
    BatchNormalization,
    GroupNormalization,
    L2Normalization,
    LayerNormalization,
    LocalResponseNormalization,
    Softmax,
)
from .graph.layers.recurrent import Gru, Lstm
from .graph.layers.reduction import ArgMinMax, CumulativeSum, Reduce
from .graph.layers.selection import DetectionPostProcess, NonMaxSuppression, NonZero, TopK
from .graph.layers.signal import Fft
from .graph.layers.spatial import Pooling, Resize

__all__ = [
    "Activation",
    "ArgMinMax",
    "Arithmetic",
    "Attention",
    "BatchNormalization",
    "BatchToSpace",
    "Binary",
    "BlockDequantize",
    "BlockQuantizedGather",
    "BlockQuantizedMatMul",
    "BroadcastTo",
    "CacheUpdate",
    "Cast",
    "ChannelShuffle",
    "Comparison",
    "Concat",
    "Convolution",
    "CumulativeSum",
    "DepthToSpace",
    "Dequantize",
    "Descriptor",
    "DetectionPostProcess",
    "Fft",
    "Gather",
    "GatherElements",
    "GatherNd",
    "GroupNormalization",
    "GroupedQueryAttention",
    "Gru",
    "L2Normalization",
    "LayerNormalization",
    "Layout",
    "LocalResponseNormalization",
    "Lstm",
    "MatMul",
    "Movement",
    "NonMaxSuppression",
    "NonZero",
    "Pad",
    "Pooling",
    "Precompiled",
    "Prelu",
    "QLstm",
    "Quantize",
    "QuantizedLstm",
    "Reduce",
    "Reshape",
    "Resize",
    "RotaryEmbedding",
    "Rounding",
    "ScatterElements",
    "ScatterNd",
    "Select",
    "Slice",
    "Softmax",
    "SpaceToBatch",
    "SpaceToDepth",
    "Split",
    "TopK",
    "Transpose",
    "TransposeConvolution",
    "Unary",
]
