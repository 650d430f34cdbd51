"""The fused operators that ONNX Runtime's optimizer leaves in files, other than attention."""

from typing import Literal

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import widened
from ....graph.builder.network import Network
from ....graph.layers.elementwise import ActivationFunction
from ....graph.tensor import Tensor
from ..table import MICROSOFT, Floats, Ints, reads
from ..tensors import data_type
from .common import iota, wants, wide_sum
from .convolution import convolved, kernel
from .matrices import gemm
from .normalization import rms_normalization, statistics
from .window import AutoPad, WindowAttributes

FusedResults = Literal["Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "Tanh", "Clip"]
_FUNCTIONS: dict[FusedResults, ActivationFunction] = {
    "Relu": "relu", "LeakyRelu": "leaky_relu", "Sigmoid": "sigmoid", "HardSigmoid": "hard_sigmoid",
    "Tanh": "tanh", "Clip": "clip",
}  # fmt: skip


@reads(f"{MICROSOFT}.Gelu", f"{MICROSOFT}.BiasGelu", f"{MICROSOFT}.FastGelu")
def bias_gelu(net: Network, node: Node) -> Tensor:
    x = wide_sum(net, node.input(0), bias) if (bias := node.optional(1)) else node.input(0)
    y = net.activation(x, "gelu_tanh" if node.type.endswith("FastGelu") else "gelu")
    return net.cast(y, node.input(0).dtype)


@reads(f"{MICROSOFT}.FusedConv")
def fused_convolution(
    net: Network,
    node: Node,
    *,
    activation: FusedResults,
    activation_params: Floats = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x, weights = node.input(0), node.input(1)
    sizes = kernel(weights, kernel_shape)
    window = WindowAttributes.of(node, x.shape[2:], sizes, strides, dilations, pads, auto_pad)
    y = convolved(net, x, weights, node.optional(2), window, group)
    y = net.add(y, residual) if (residual := node.optional(3)) else y
    return net.activation(y, _FUNCTIONS[activation], *activation_params)


@reads(f"{MICROSOFT}.FusedGemm")
def fused_gemm(
    net: Network,
    node: Node,
    *,
    activation: FusedResults,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(net, node, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return net.activation(y, _FUNCTIONS[activation], activation_alpha, activation_beta)


@reads("SimplifiedLayerNormalization", note="ONNX Runtime's own, in the default domain")
def simplified_layer_normalization(
    net: Network, node: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    y = rms_normalization(net, node, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if not wants(node, 1):
        return [y]
    _, inverse = statistics(net, node.input(0), axis, epsilon, rms=True)
    return [y, net.cast(inverse, data_type(stash_type))]


@reads(f"{MICROSOFT}.SkipLayerNormalization", f"{MICROSOFT}.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(
    net: Network, node: Node, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    rms = "Simplified" in node.type
    offset, bias = (None, node.optional(3)) if rms else (node.optional(3), node.optional(4))
    total = wide_sum(net, node.input(0), bias, node.input(1))
    y = _normalized(net, total, node.input(2), offset, epsilon, rms)
    stored = net.cast(total, y.dtype)
    if not (wants(node, 1) or wants(node, 2)):
        return [y, None, None, stored]
    mean, inverse = statistics(net, total, -1, epsilon, rms)
    return [y, net.cast(mean, np.float32), net.cast(inverse, np.float32), stored]


@reads(f"{MICROSOFT}.EmbedLayerNormalization")
def embed_layer_normalization(
    net: Network, node: Node, *, epsilon: float = 1e-12, mask_index_type: int = 1
) -> list[Tensor]:
    """Sum the word, position and segment embeddings, and apply layer normalization.

    `mask_index_type` is ignored: it only says whether the mask's lengths will be used.
    """
    ids = node.input(0)
    positions = node.optional(8) or iota(node, ids.shape[1])
    segments = (given := node.optional(1)) and net.gather(node.input(4), given)
    words, places = net.gather(node.input(2), ids), net.gather(node.input(3), positions)
    total = wide_sum(net, words, places, segments)
    mask = node.optional(7) or net.fill(ids.shape, 0, np.int32)
    lengths = net.reduce(net.cast(net.compare(mask, 1, "equal"), np.int32), "sum", 1)
    y = _normalized(net, total, node.input(5), node.input(6), epsilon)
    return [y, lengths, net.cast(total, y.dtype)]


def _normalized(
    net: Network,
    total: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    epsilon: float,
    rms: bool = False,
) -> Tensor:
    """Apply layer normalization, or RMS normalization with `rms`, to the last axis of `total`.

    `total` is at least float32, and the result is cast to the type of `scale`.
    """
    affine = widened(net, scale), offset and widened(net, offset)
    return net.cast(net.layer_normalization(total, *affine, -1, epsilon, rms), scale.dtype)
