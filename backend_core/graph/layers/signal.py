"""The Fourier transform layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..tensor import TensorInfo
from .base import Descriptor, require, require_float


@dataclass(frozen=True)
class Fft(Descriptor):
    """The discrete Fourier transform of `length` points along `axis`.

    The last axis holds a real part and an imaginary part; an input may have the real part alone.
    The input is cut or padded with zeros to fit. Only the inverse divides by `length`.

    With `onesided`, the signal is real and the spectrum has its first `length // 2 + 1` bins.
    """

    axis: int
    length: int
    inverse: bool = False
    onesided: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_float(x)
        fits = self.axis < x.rank - 1 and x.shape[-1] in (1, 2)
        require(fits, f"expected one or two parts in a last axis after axis {self.axis}, not {x}")
        require(self.length > 0, f"length must be positive, not {self.length}")
        shape = [*x.shape[:-1], 1 if self.onesided and self.inverse else 2]
        shape[self.axis] = self.length
        if self.onesided and not self.inverse:
            require(x.shape[-1] == 1, f"a one-sided spectrum needs a real signal, not {x}")
            shape[self.axis] = self.length // 2 + 1
        return [x.with_shape(shape)]
