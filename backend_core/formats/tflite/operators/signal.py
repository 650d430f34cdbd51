"""Reads TFLite's FFT and audio operators. A complex tensor is its real and imaginary parts."""

import numpy as np

from ....frontend.imported import Node
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.layers.signal import Fft
from ....graph.tensor import Tensor, TensorInfo
from .common import derived, integer, integers, number, positions, ranked
from .table import operator


@operator("RFFT2D", complex="as_pair")
def rfft2d(node: Node) -> list[Tensor]:
    net, x, lengths = node.network, node.input(0), integers(node, 1)
    require(len(lengths) == 2 and x.rank >= 2, f"cannot take {lengths} points of {x.info}")
    spectrum = _spectrum(net, x, lengths[1])
    if (x.shape[-2], lengths[0]) != (1, 1):
        spectrum = net.apply(Fft(x.rank - 2, lengths[0]), spectrum)
    return [net.slice(spectrum, (..., part)) for part in (0, 1)]


@operator("REAL", "IMAG", complex="as_pair")
def part(node: Node) -> Tensor:
    return node.input(int(node.type == "IMAG"))


@operator("COMPLEX_ABS", complex="as_pair")
def complex_abs(node: Node) -> Tensor:
    net, real, imaginary = node.network, node.input(0), node.input(1)
    return net.unary(net.add(net.multiply(real, real), net.multiply(imaginary, imaginary)), "sqrt")


@operator("AudioSpectrogram", custom=True)
def audio_spectrogram(node: Node) -> Tensor:
    """A Hann-windowed spectrogram, from [samples, channels] to [channels, frames, bins]."""
    net, x = node.network, ranked(node, 0, 2)
    size, stride = number(node, "window_size"), number(node, "stride")
    require(size > 1 and stride > 0, f"cannot take frames of {size} every {stride} samples")
    count = max((x.shape[0] - size) // stride + 1, 0)
    starts = net.reshape(net.multiply(positions(node, count), stride), (count, 1))
    frames = net.gather(net.transpose(x), net.add(starts, positions(node, size)), 1)
    windowed = net.multiply(frames, derived(TensorInfo((size,)), _hann, size))
    spectrum = _spectrum(net, windowed, 2 ** (size - 1).bit_length())
    power = net.reduce(net.multiply(spectrum, spectrum), "sum", -1)
    return power if number(node, "magnitude_squared", False) else net.unary(power, "sqrt")


@operator("Mfcc", custom=True)
def mfcc(node: Node) -> Tensor:
    """Mel-frequency cepstral coefficients, from a spectrogram of squared magnitudes."""
    net, power, rate = node.network, ranked(node, 0, 3), integer(node, 1)
    low, high = (int(number(node, f"{end}_frequency_limit")) for end in ("lower", "upper"))
    bands, kept = number(node, "filterbank_channel_count"), number(node, "dct_coefficient_count")
    require(0 <= low < high and rate > 0, f"cannot take {low} to {high} Hz at a rate of {rate}")
    require(0 < kept <= bands, f"cannot take {kept} coefficients from {bands} bands")
    filters, cosines = TensorInfo((power.shape[2], bands)), TensorInfo((bands, kept))
    node.limits.check("tensor_bytes", max(filters.nbytes, cosines.nbytes), f"node {node.name!r}")
    bank = derived(filters, _mel_filters, *filters.shape, rate, low, high)
    energies = net.maximum(net.matmul(net.unary(power, "sqrt"), bank), 1e-12)
    return net.matmul(net.unary(energies, "log"), derived(cosines, _cosines, bands, kept))


def _spectrum(net: Network, x: Tensor, length: int) -> Tensor:
    return net.apply(Fft(x.rank - 1, length, onesided=True), net.reshape(x, (*x.shape, 1)))


def _hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def _mel_filters(bins: int, bands: int, rate: int, low: int, high: int) -> Array:
    """The mel filter bank, as [bins, bands].

    The filters are triangles, evenly spaced in mels, each from one neighbour's peak to the other's.
    """
    index, width = np.arange(bins)[:, None], rate / 2 / max(bins - 1, 1)
    first, last, mels = (np.log1p(hertz / 700) for hertz in (low, high, index * width))
    distance = np.abs((mels - first) / (last - first) * (bands + 1) - np.arange(1, bands + 1))
    used = (index >= int(1.5 + low / width)) & (index <= high / width)
    return np.asarray(np.maximum(1 - distance, 0) * used, np.float32)


def _cosines(bands: int, kept: int) -> Array:
    angles = np.outer(np.arange(bands) + 0.5, np.arange(kept)) * np.pi / bands
    return np.asarray(np.sqrt(2 / bands) * np.cos(angles), np.float32)
