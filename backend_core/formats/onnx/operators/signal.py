"""Reads DFT, STFT and MelWeightMatrix. HannWindow and the like use their ONNX function bodies."""

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import checked_axis, require
from ....graph.layers.signal import Fft
from ....graph.tensor import Tensor
from ..table import reads
from ..tensors import data_type
from .common import along, generated, iota, number


@reads("DFT")
def dft(net: Network, node: Node, *, inverse: int, onesided: int, axis: int = -2) -> Tensor:
    x = node.input(0)
    axis = checked_axis(int(number(node, 2)) if node.optional(2) else axis, x.rank)
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = int(number(node, 1)) if node.optional(1) else length
    return net.apply(Fft(axis, length, bool(inverse), bool(onesided)), x)


@reads("STFT")
def stft(net: Network, node: Node, *, onesided: int) -> Tensor:
    x, step, window = node.input(0), int(number(node, 1)), node.optional(2)
    x = reshaped(net, x, (*x.shape, 1)) if x.rank == 2 else x
    require(x.rank == 3, f"expected a batch, samples, and one or two parts, not {x.info}")
    length = window.info.size if window else x.shape[1]
    length = int(number(node, 3)) if node.optional(3) else length
    fits = step > 0 and 0 < length <= x.shape[1] and (not window or window.shape == (length,))
    require(fits, f"frames of {length}, {step} apart, do not fit the window and {x.info}")
    starts = net.multiply(iota(node, (x.shape[1] - length) // step + 1), step)
    frames = net.gather(x, net.add(along(net, starts, 0, 2), iota(node, length)), 1)
    frames = net.multiply(frames, along(net, window, 0, 2)) if window else frames
    if onesided and x.shape[2] == 2:
        return net.slice_axis(net.apply(Fft(2, length), frames), 2, 0, length // 2 + 1)
    return net.apply(Fft(2, length, onesided=bool(onesided)), frames)


@reads("MelWeightMatrix")
def mel_weight_matrix(net: Network, node: Node, *, output_datatype: int) -> Tensor:
    bands, length, rate, low, high = (number(node, index) for index in range(5))
    fits = length > 0 and 0 <= low <= high <= rate / 2 and rate > 0
    require(fits, f"the edges {low} and {high} do not fit the sample rate {rate}")
    shape = (int(length) // 2 + 1, int(bands))
    return generated(node, shape, data_type(output_datatype), _mel, bands, length, rate, low, high)


def _mel(bands: int, length: int, rate: int, low: float, high: float) -> Array:
    """The mel filter bank, as [bins, bands].

    Each filter is a triangle whose corners are whole bins, evenly spaced in `log(1 + hertz / 700)`.
    """
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    sides = np.where(bins < centre, centre - left, right - centre)
    return np.asarray(1 - np.abs(bins - centre) / np.maximum(sides, 1)).clip(0)
