"""Pads convolutions with few input channels, such as RGB, so that tensor cores can run them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Tensor, layers
from backend_core.sizes import is_symbolic, typical

from ...codegen.target import CLTarget
from ...workloads.gpu.pack_pixels import PACKED_CHANNELS, PackPixels
from ...workloads.gpu.product import padded
from ...workloads.gpu.tensor_gemm import operand_kind, refuse_tensor_gemm
from ...workloads.products import SlidingWindow
from .editor import GraphEditor, layer_like

_FEWEST_PRODUCTS = 2**25
"""The fewest multiplications that a convolution must have for its channels to be padded.

In a smaller one, the extra kernel launch for padding costs more than it saves.
"""


def pack_stems(editor: GraphEditor, target: CLTarget) -> None:
    """Pad large float16 convolutions from 2 to 7 input channels to the 8 that tensor cores need.

    It applies to ungrouped ones with several taps, if tensor cores are in use. A PackPixels layer
    pads the input's channels, and the filters are padded to match. With at most four channels and
    an even horizontal stride, it joins neighbouring pixels in pairs.
    """
    for layer in editor.graph:
        if type(layer.descriptor) is layers.Convolution and _is_stem(layer, target):
            _pack(editor, layer)
    editor.commit()


def _is_stem(layer: Layer[Any], target: CLTarget) -> bool:
    (data, weights, *_), descriptor = layer.inputs, layer.descriptor
    if data.constant or descriptor.groups > 1 or descriptor.dilations[-1] > 1:
        return False
    if refuse_tensor_gemm(layer, target) or operand_kind(layer, target) != "f16":
        return False
    window = SlidingWindow.of(layer)
    if weights.quantization or is_symbolic(window.input[2], window.padding[2]):
        return False
    products = typical(window.pixels) * weights.info.size
    return 1 < window.inputs < PACKED_CHANNELS and window.taps > 1 and products >= _FEWEST_PRODUCTS


def _pack(editor: GraphEditor, layer: Layer[Any]) -> None:
    (data, weights, *bias), window = layer.inputs, SlidingWindow.of(layer)
    pixels = 2 if 2 * window.inputs <= PACKED_CHANNELS and window.stride[2] % 2 == 0 else 1
    stride, taps = window.stride[2] // pixels, -(-window.window[2] // pixels)
    length = (window.output[2] - 1) * stride + taps
    packing = PackPixels(window.channel_axis, pixels, window.padding[2], length)
    packed = layer_like(layer, packing, [data])
    filters = Tensor(
        weights.name,
        weights.info.with_shape((window.outputs, PACKED_CHANNELS, *weights.shape[2:-1], taps)),
        Constant.derive(_packed_filters, weights.constant, pixels),
    )
    descriptor = layer.descriptor.changed(
        strides=(*layer.descriptor.strides[:-1], stride),
        padding=(*layer.descriptor.padding[:-1], (0, 0)),
    )
    convolution = layer_like(layer, descriptor, [packed.output, filters, *bias], layer.output)
    editor.replace(layer, {packed: (), convolution: [layer]})


def _packed_filters(filters: NDArray[Any], pixels: int) -> NDArray[Any]:
    outputs, _, *lines, width = filters.shape
    each = PACKED_CHANNELS // pixels
    whole = padded(filters, each, *lines, width + -width % pixels)
    split = whole.reshape(outputs, each, *lines, -1, pixels)
    return np.moveaxis(split, -1, 1).reshape(outputs, PACKED_CHANNELS, *lines, -1)
