"""The integer LSTM layers, QLstm and QuantizedLstm, which match LiteRT's kernels bit for bit.

Both take the inputs of `LstmGates`, and so a sequence; a single step is a sequence of one. Biases
are plain int32. A gate's sum is int16 with 12 fractional bits. Its sigmoid or tanh, in gemmlowp's
16-bit fixed-point arithmetic, has 15. Products are rescaled with "double" rounding.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from ..constant import Array
from ..tensor import Quantization, Tensor, TensorInfo
from .base import require
from .recurrent import LstmGates

if TYPE_CHECKING:
    from ..builder.network import Network

_GATE_SCALE = 2.0**-12


@dataclass(frozen=True, kw_only=True)
class _IntegerLstm(LstmGates):
    def decompose_quantized(
        self, net: Network, inputs: Sequence[Tensor], outputs: Sequence[TensorInfo]
    ) -> None:
        """Return None, for no decomposition: no simpler layers round as an integer LSTM does."""


@dataclass(frozen=True, eq=False)
class QLstmFactors:
    """The numbers that `QLstm.factors` derives from an int8 LSTM's quantization and clips.

    Rescaling factors are real numbers, and clip bounds are quantized integers.
    """

    weights: Array
    """For each row of the input weights, the factor from its sum of products to the gate's scale.

    `recurrent_weights` and `peepholes` hold the corresponding factors for those inputs.
    """
    recurrent_weights: Array
    peepholes: Array
    norm_scales: Array
    """For each gate's units, the factors from the layer-normalized values to the gate's scale."""
    least_variances: tuple[int, ...]
    """For each gate, the variance to normalize by where the true one rounds to 0."""
    gated: float
    """The factor that requantizes `output gate * tanh(cell)` to int8, before any projection."""
    gated_zero_point: int
    projection: Array
    cell_bits: int
    """The number of fractional bits in the cell state, whose scale is `2 ** -cell_bits`."""
    cell_bound: int
    projection_bound: int
    """The projection's stored int8 values are clipped to plus or minus this bound.

    The zero point does not shift the range. Here and in `cell_bound`, 0 means no clipping.
    """


@dataclass(frozen=True, kw_only=True)
class QLstm(_IntegerLstm):
    """An LSTM with int8 data and hidden state, and an int16 cell state of scale 2**-15 to 2**-9.

    Matrices are symmetric int8, and peepholes and norm scales symmetric int16, each with one scale
    or one for each row. A bias has the scale `weight scale * data scale`. With layer normalization,
    it has 1/1024 of the quantization scale of `norm_scales` instead.
    """

    gate_scales: tuple[float, ...] = ()
    """With layer normalization, the scale of each gate's int16 sum before it is normalized."""
    gated: Quantization | None = None
    """The int8 quantization of `output gate * tanh(cell)`; by default, the hidden state's."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        given = self.named(inputs)
        outputs = self.output_infos(given)
        _require_scaled(given, np.int8, "x", "hidden")
        _require_scaled(given, np.int16, "cell")
        _require_symmetric(given, np.int8, "weights", "recurrent_weights", "projection")
        _require_symmetric(given, np.int16, "peepholes", "norm_scales", "cell")
        _require_biases(given)
        exponent = math.log2(_quantization(given["cell"]).scale)
        require(
            abs(exponent - round(exponent)) < 1e-3 and -15 <= round(exponent) <= -9,
            f"the cell state's scale must be a power of two from 2**-15 to 2**-9: {given['cell']}",
        )
        count = len(self.gates) * self.layer_normalization
        fits = len(self.gate_scales) == count and all(0 < s < math.inf for s in self.gate_scales)
        require(fits, f"expected {count} positive gate_scales, not {self.gate_scales}")
        if self.gated:
            require(self.gated.axis is None, f"gated must have one scale, not {self.gated}")
            TensorInfo((), np.int8, self.gated)
        return outputs

    def factors(self, inputs: Sequence[TensorInfo]) -> QLstmFactors:
        """Return the rescaling factors and clip bounds that a backend needs to run this layer.

        They are computed in float32, in LiteRT's order, since the last bit can matter.
        """
        given = self.named(inputs)
        x, hidden, cell = (_quantization(given[name]) for name in ("x", "hidden", "cell"))
        gated, units = self.gated or hidden, given["cell"].shape[1]
        cell_bits = -round(math.log2(cell.scale))
        by_gate = np.array(self.gate_scales or [_GATE_SCALE] * len(self.gates), np.float32)
        sums = by_gate.repeat(units)

        def rows(name: str) -> Array:
            if name not in given:
                return np.empty(0, np.float32)
            scales = np.array(_quantization(given[name]).scales, np.float32)
            return np.resize(scales, given[name].shape[0])

        peeping = np.delete(by_gate, self.gates.index("cell")).repeat(units * self.peepholes)
        norm_scales = rows("norm_scales")
        with np.errstate(over="ignore"):
            variances = np.clip(np.float64(10000 * norm_scales[:: units or 1]), 1, 2**31 - 1)
            return QLstmFactors(
                weights=rows("weights") * x.scale / sums,
                recurrent_weights=rows("recurrent_weights") * hidden.scale / sums,
                peepholes=rows("peepholes") * 2.0**-cell_bits / peeping,
                norm_scales=norm_scales / _GATE_SCALE,
                least_variances=tuple(map(int, np.ravel(variances))),
                gated=float(np.float32(2.0**-30 / gated.scale)),
                gated_zero_point=gated.zero_point,
                projection=rows("projection") * gated.scale / hidden.scale,
                cell_bits=cell_bits,
                cell_bound=int(np.fmin(np.float32(self.cell_clip) / cell.scale, 32767)),
                projection_bound=int(np.fmin(np.float32(self.projection_clip) / hidden.scale, 127)),
            )


@dataclass(frozen=True, kw_only=True)
class QuantizedLstm(_IntegerLstm):
    """An LSTM on uint8 data, with no coupling, peepholes, normalization, projection or clip.

    The data and the hidden state have scale 2**-7 and zero point 128, and the cell state is int16
    of scale 2**-11. Both matrices are uint8 with one and the same quantization: their products and
    the bias make one sum, which is rescaled once.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        plain = QuantizedLstm(time_major=self.time_major, reverse=self.reverse)
        require(self == plain, "it has no coupling, peepholes, normalization, projection or clip")
        given = self.named(inputs)
        outputs = self.output_infos(given)
        _require_scaled(given, np.uint8, "x", "hidden", "weights", "recurrent_weights")
        _require_scaled(given, np.int16, "cell")
        _require_biases(given)
        for name, expected in {
            "x": Quantization(2.0**-7, 128),
            "hidden": Quantization(2.0**-7, 128),
            "cell": Quantization(2.0**-11),
            "recurrent_weights": given["weights"].quantization,
        }.items():
            info = given[name]
            require(info.quantization == expected, f"{name} must have {expected}, not {info}")
        return outputs

    def factor(self, inputs: Sequence[TensorInfo]) -> float:
        """Return the factor from the int32 sums of products to the gates' scale of 2**-12."""
        return _quantization(inputs[0]).scale * _quantization(inputs[1]).scale / _GATE_SCALE


def _quantization(info: TensorInfo) -> Quantization:
    assert info.quantization
    return info.quantization


def _require_scaled(given: Mapping[str, TensorInfo], dtype: DTypeLike, *names: str) -> None:
    for name in names:
        info = given[name]
        fits = info.dtype == dtype and info.quantization and info.quantization.axis is None
        require(fits, f"{name} must be {np.dtype(dtype)} with one scale, not {info}")


def _require_symmetric(given: Mapping[str, TensorInfo], dtype: DTypeLike, *names: str) -> None:
    for name in (name for name in names if name in given):
        info, scaled = given[name], given[name].quantization
        fits = info.dtype == dtype and scaled and not scaled.axis and not any(scaled.zero_points)
        require(fits, f"{name} must be symmetric {np.dtype(dtype)}, scaled by row, not {info}")


def _require_biases(given: Mapping[str, TensorInfo]) -> None:
    for name in (name for name in given if name.endswith("bias")):
        info = given[name]
        require(info.dtype == np.int32 and not info.quantization, f"{name} must be int32: {info}")
