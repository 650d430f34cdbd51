"""The reference workload for Fourier transforms."""

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array
from .registration import on_real


@on_real(layers.Fft)
def fft(layer: Layer[layers.Fft], x: Array) -> Array:
    descriptor = layer.descriptor
    if not x.size:
        return np.zeros(layer.output.shape, x.dtype)
    complex_type = np.result_type(x, np.complex64)
    values = (np.ascontiguousarray(x).view(complex_type) if x.shape[-1] == 2 else x)[..., 0]
    if descriptor.onesided:
        transform = np.fft.irfft if descriptor.inverse else np.fft.rfft
    else:
        transform = np.fft.ifft if descriptor.inverse else np.fft.fft
    y = transform(values, descriptor.length, descriptor.axis)
    return np.stack([y.real, y.imag][: layer.output.shape[-1]], -1).astype(x.dtype)
