"""Conformance cases for the LSTM layers, float and quantized, and for GRU."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.tensor import Quantization, Tensor, TensorInfo
from .builder import CaseBuilder
from .case import Case, F, each

RecurrentSizes = tuple[int, int, int, int]
"""The sizes of a recurrent layer: (time steps, batch, input features, hidden units)."""

_SIZES = (5, 3, 9, 7)
_OPTIONS: dict[str, dict[str, Any]] = {
    "coupled": {"coupling": "input_from_forget"},
    "peepholes": {"peepholes": True},
    "projection": {"projection": True, "projection_clip": 0.3},
    "projection_unclipped": {"projection": True},
    "normalized": {"layer_normalization": True},
    "cell_clip": {"cell_clip": 0.4},
    "batch_major_reversed": {"time_major": False, "reverse": True},
}
_ALL = {name: value for options in _OPTIONS.values() for name, value in options.items()}
_SHAPES: dict[str, RecurrentSizes] = {
    "one_step": (1, 1, 3, 1),
    "wide": (3, 2, 67, 300),
    "long": (70, 1, 5, 16),
    "no_steps": (0, 2, 3, 4),
    "no_samples": (3, 0, 3, 4),
}
_UNUSUAL = {
    "gate_activation": layers.Activation("hard_sigmoid", 0.3, 0.4),
    "gate_clip": 0.8,
}


def cases() -> Iterator[Case]:
    for kind, types in {layers.Lstm: "float32", layers.QLstm: "qint8"}.items():
        case = functools.partial(each, kind)
        every = F if kind is layers.Lstm else types
        yield from case("plain", f"{every} {types}*", lstm, kind)
        yield from case("all_options", every, lstm, kind, **_ALL)
        for variant, options in _OPTIONS.items():
            yield from case(variant, types, lstm, kind, **options)
        for variant, sizes in _SHAPES.items():
            yield from case(variant, types, lstm, kind, sizes)
        yield from case("wide_all_options", types, lstm, kind, _SHAPES["wide"], **_ALL)
        yield from case("coupled_to_input", types, lstm, kind, coupling="forget_from_input")
        yield from case("run_time_weights", types, lstm, kind, constant=False, **_ALL)

    case = functools.partial(each, layers.Lstm)
    yield from case("int8_weights", "float32 float16", lstm, layers.Lstm, weights="qint8", **_ALL)
    yield from case("epsilon", "float32", lstm, layers.Lstm, layer_normalization=True, epsilon=0.5)
    yield from case("lengths", "float32", lstm, layers.Lstm, lengths=True)
    yield from case("lengths_reversed", "float32", lstm, layers.Lstm, lengths=True, **_ALL)
    yield from case(
        "activations",
        "float32",
        lstm,
        layers.Lstm,
        cell_activation=layers.Activation("relu"),
        output_activation=layers.Activation("leaky_relu", 0.2),
        **_UNUSUAL,
    )
    for bits in (9, 15):
        yield from each(layers.QLstm, f"cell_{bits}", "qint8", lstm, layers.QLstm, cell_bits=bits)

    case = functools.partial(each, layers.QuantizedLstm)
    yield from case("plain", "quint8*", _quantized_lstm)
    yield from case(
        "batch_major_reversed", "quint8", _quantized_lstm, time_major=False, reverse=True
    )
    for variant, sizes in _SHAPES.items():
        yield from case(variant, "quint8", _quantized_lstm, sizes)

    case = functools.partial(each, layers.Gru)
    yield from case("plain", f"{F} float32*", _gru)
    yield from case("linear_before_reset", "float32 float16", _gru, linear_before_reset=True)
    yield from case(
        "lengths_reversed", "float32", _gru, lengths=True, time_major=False, reverse=True
    )
    yield from case("int8_weights", "float32", _gru, weights="qint8")
    yield from case("uint8_weights", "float32", _gru, weights="quint8")
    yield from case("run_time_weights", "float32", _gru, constant=False)
    yield from case(
        "activations", "float32", _gru, candidate_activation=layers.Activation("elu", 1), **_UNUSUAL
    )
    for variant, sizes in _SHAPES.items():
        yield from case(variant, "float32", _gru, sizes)


def lstm(
    net: CaseBuilder,
    kind: type[layers.Lstm] | type[layers.QLstm],
    sizes: RecurrentSizes = _SIZES,
    weights: str | None = None,
    constant: bool = True,
    cell_bits: int = 12,
    outputs: int = 11,
    silent: bool = False,
    **options: Any,
) -> Sequence[Tensor]:
    """Add an LSTM layer of type `kind`, with random inputs and weights, and return its outputs.

    `weights` names the weights' type, `outputs` is the size of any projection, and a quantized cell
    state has the scale `2**-cell_bits`. With `silent`, the input and recurrent weights are zero,
    and the bias is tiny. `options` are the layer's attributes.
    """
    descriptor, (steps, batch, features, units) = kind(**options), sizes
    rows, outputs = len(descriptor.gates) * units, outputs if descriptor.projection else units
    x = _sequence(net, descriptor.time_major, sizes)

    def matrix(*shape: int) -> Tensor:
        return net.weights(x, shape, shape[1], 0, weights, constant)

    def vector(size: int) -> Tensor:
        return net.data((size,), (-1, 1), "qint16" if net.quantized else None, constant=constant)

    # A QLstm's projection clip bounds stored values, so it wants a zero point of 0.
    given = {
        "x": x,
        "weights": matrix(rows, features),
        "recurrent_weights": matrix(rows, outputs),
        "hidden": net.data((batch, outputs), (-1 if descriptor.projection_clip else -0.9, 1)),
    }
    if descriptor.peepholes:
        given["peepholes"] = vector(rows - units)
    if descriptor.layer_normalization:
        given["norm_scales"] = vector(rows)
    if descriptor.projection:
        given["projection"] = matrix(outputs, units)
        given["projection_bias"] = net.bias(given["hidden"], given["projection"], outputs, constant)
    if options.get("lengths"):
        given["lengths"] = _lengths(net, steps, batch)
    if net.quantized and descriptor.layer_normalization:
        given["bias"] = net.data((rows,), (-(2**24), 2**24), "int32", constant=constant)
    else:
        given["bias"] = net.bias(x, given["weights"], rows, constant)
    if silent:
        for name in ("weights", "recurrent_weights", "bias"):
            like = given[name]
            values = np.zeros(like.shape) if name != "bias" else net.random.integers(-2, 3, rows)
            given[name] = net.constant(values, like.dtype, like.quantization)
    if isinstance(descriptor, layers.QLstm):
        given["cell"] = _cell(net, batch, units, cell_bits)
        scales = (2e-4, 3e-4, 2.5e-4, 1.5e-4)[: len(descriptor.gates)]
        descriptor = descriptor.changed(
            gate_scales=scales * descriptor.layer_normalization,
            gated=Quantization(0.008, 3) if descriptor.projection else None,
        )
    else:
        given["cell"] = net.data((batch, units))
    return net.layer(descriptor, *(given[name] for name in descriptor.input_names))


def _quantized_lstm(
    net: CaseBuilder, sizes: RecurrentSizes = _SIZES, **options: Any
) -> Sequence[Tensor]:
    descriptor, (steps, batch, features, units) = layers.QuantizedLstm(**options), sizes

    def stored(quantization: Quantization, *shape: int, constant: bool = False) -> Tensor:
        info = TensorInfo(shape, np.uint8, quantization)
        return net.drawn(info, lambda random: random.integers(0, 256, shape), constant)

    usual, small = Quantization(2**-7, 128), Quantization(0.02 / (features + units) ** 0.5, 121)
    x = stored(usual, *(steps, batch)[:: 1 if descriptor.time_major else -1], features)
    matrices = [stored(small, 4 * units, depth, constant=True) for depth in (features, units)]
    bias, hidden = net.bias(x, matrices[0], 4 * units), stored(usual, batch, units)
    return net.layer(descriptor, x, *matrices, bias, hidden, _cell(net, batch, units, 11))


def _gru(
    net: CaseBuilder,
    sizes: RecurrentSizes = _SIZES,
    weights: str | None = None,
    constant: bool = True,
    **options: Any,
) -> Sequence[Tensor]:
    descriptor, (steps, batch, features, units) = layers.Gru(**options), sizes
    x = _sequence(net, descriptor.time_major, sizes)
    inputs = [
        net.data((3 * units, depth), (-0.3, 0.4), weights, constant=constant)
        if weights == "quint8"
        else net.weights(x, (3 * units, depth), depth, 0, weights, constant)
        for depth in (features, units)
    ]
    inputs += [net.bias(x, matrix, 3 * units, constant) for matrix in inputs]
    inputs.append(net.data((batch, units), (-1, 1)))
    inputs += [_lengths(net, steps, batch)] if descriptor.lengths else []
    return net.layer(descriptor, x, *inputs)


def _sequence(net: CaseBuilder, time_major: bool, sizes: RecurrentSizes) -> Tensor:
    steps, batch, features, _ = sizes
    return net.data((steps, batch, features) if time_major else (batch, steps, features))


def _lengths(net: CaseBuilder, steps: int, batch: int) -> Tensor:
    """Add an input of each sample's sequence length: in turn below `steps`, zero, and above it."""
    return net.given(np.resize([steps - 2, 0, steps + 9], batch), "int32")


def _cell(net: CaseBuilder, batch: int, units: int, bits: int) -> Tensor:
    """Add a random int16 LSTM cell state input, of shape [batch, units] and scale `2**-bits`.

    Its values are heavy-tailed: mostly small, with some at the type's limits.
    """
    info = TensorInfo((batch, units), np.int16, Quantization(2.0**-bits))
    return net.drawn(
        info, lambda random: np.clip(random.standard_cauchy(info.shape) * 2**bits, -32768, 32767)
    )
