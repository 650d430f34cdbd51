"""Reference workloads for LSTM and GRU in floats, and for the integer LSTMs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from backend_core import Layer, layers

from .. import logistic
from ..fixed_point import scale_twice, shift_half_away
from ..logistic import saturated
from ..numerics import Array, centred, divide_towards_zero
from .elementwise import ACTIVATIONS
from .linear import exact_sums
from .registration import on_real, on_stored


@on_real(layers.Lstm)
def lstm(layer: Layer[layers.Lstm], *arrays: Array) -> tuple[Array, ...]:
    options = layer.descriptor
    given = _in_one_type(options.named(arrays))
    biases = _parts(given["bias"], options.gates)
    scales, peepholes = _optional_parts(options, given.get("norm_scales"), given.get("peepholes"))

    def value(gate: str, total: Array, cell: Array) -> Array:
        if gate in peepholes:
            total = total + peepholes[gate] * cell
        if gate in scales:
            total = total - total.mean(axis=1, keepdims=True)
            variance = np.mean(total * total, axis=1, keepdims=True)
            total = total / np.sqrt(variance + options.epsilon) * scales[gate]
        activation = options.cell_activation if gate == "cell" else options.gate_activation
        return _activate(activation, _clip(total + biases[gate], options.gate_clip))

    def advance(projected: Array, hidden: Array, cell: Array) -> Sequence[Array]:
        sums = _parts(projected + hidden @ given["recurrent_weights"].T, options.gates)
        values = {gate: value(gate, sums[gate], cell) for gate in options.gates[:-1]}
        admit, keep = _coupled(values, 1)
        cell = _clip(keep * cell + admit * values["cell"], options.cell_clip)
        hidden = value("output", sums["output"], cell) * _activate(options.output_activation, cell)
        if options.projection:
            hidden = hidden @ given["projection"].T + given["projection_bias"]
        return _clip(hidden, options.projection_clip), cell

    projected = given["x"] @ given["weights"].T
    return _scan(
        options, advance, projected, [given["hidden"], given["cell"]], given.get("lengths")
    )


@on_real(layers.Gru)
def gru(layer: Layer[layers.Gru], *arrays: Array) -> tuple[Array, ...]:
    options = layer.descriptor
    given = _in_one_type(options.named(arrays))
    gates = ("update", "reset", "candidate")
    weights, biases = (_parts(given[n].T, gates) for n in ("recurrent_weights", "recurrent_bias"))

    def fed(gate: str, hidden: Array) -> Array:
        return np.asarray(hidden @ weights[gate] + biases[gate])

    def advance(projected: Array, hidden: Array) -> Sequence[Array]:
        sums = _parts(projected, gates)
        update, reset = (
            _activate(options.gate_activation, _clip(sums[g] + fed(g, hidden), options.gate_clip))
            for g in gates[:2]
        )
        if options.linear_before_reset:
            total = sums["candidate"] + reset * fed("candidate", hidden)
        else:
            total = sums["candidate"] + fed("candidate", reset * hidden)
        candidate = _activate(options.candidate_activation, _clip(total, options.gate_clip))
        return [(1 - update) * candidate + update * hidden]

    projected = given["x"] @ given["weights"].T + given["bias"]
    return _scan(options, advance, projected, [given["hidden"]], given.get("lengths"))


@on_stored(layers.QLstm)
def qlstm(layer: Layer[layers.QLstm], *arrays: Array) -> tuple[Array, ...]:
    options, infos = layer.descriptor, [tensor.info for tensor in layer.inputs]
    given, info, factors = options.named(arrays), options.named(infos), options.factors(infos)
    biases = _parts(given["bias"], options.gates)
    scales, peepholes = _optional_parts(options, given.get("norm_scales"), given.get("peepholes"))
    scale_factors, peephole_factors = _optional_parts(
        options, factors.norm_scales, factors.peepholes
    )
    least_variances = dict(zip(options.gates, factors.least_variances, strict=False))
    assert info["hidden"].quantization
    hidden_zero_point = info["hidden"].quantization.zero_point

    def value(gate: str, total: Array, cell: Array) -> Array:
        if gate in peepholes:
            total = saturated(total + scale_twice(peepholes[gate] * cell, peephole_factors[gate]))
        if gate in scales and total.size:
            weighted = _normalized(total, least_variances[gate]) * scales[gate] + biases[gate]
            total = saturated(scale_twice(shift_half_away(weighted, 10), scale_factors[gate]))
        return logistic.tanh(total) if gate == "cell" else logistic.sigmoid(total)

    def advance(projected: Array, hidden: Array, cell: Array) -> Sequence[Array]:
        fed = _products(hidden - hidden_zero_point, given["recurrent_weights"])
        total = saturated(projected + scale_twice(fed, factors.recurrent_weights))
        sums = _parts(total, options.gates)
        values = {gate: value(gate, sums[gate], cell) for gate in options.gates[:-1]}
        admit, keep = _coupled(values, logistic.ONE)
        admitted = shift_half_away(admit * values["cell"], 30 - factors.cell_bits)
        cell = _clip(saturated(shift_half_away(keep * cell, 15) + admitted), factors.cell_bound)
        gated = value("output", sums["output"], cell) * logistic.tanh(cell, factors.cell_bits)
        hidden = saturated(scale_twice(gated, factors.gated) + factors.gated_zero_point, 8)
        if options.projection:
            total = _products(hidden - factors.gated_zero_point, given["projection"])
            total = scale_twice(total + given["projection_bias"], factors.projection)
            hidden = _clip(saturated(total + hidden_zero_point, 8), factors.projection_bound)
        return hidden, cell

    sums = _products(centred(given["x"], info["x"]), given["weights"])
    sums += 0 if options.layer_normalization else given["bias"]
    return _scan_integers(layer, advance, saturated(scale_twice(sums, factors.weights)), given)


@on_stored(layers.QuantizedLstm)
def quantized_lstm(layer: Layer[layers.QuantizedLstm], *arrays: Array) -> tuple[Array, ...]:
    options, infos = layer.descriptor, [tensor.info for tensor in layer.inputs]
    given = options.named(arrays)
    x, weights, recurrent_weights = map(centred, arrays[:3], infos)

    def advance(projected: Array, hidden: Array, cell: Array) -> Sequence[Array]:
        total = projected + _products(hidden - 128, recurrent_weights)
        sums = _parts(saturated(scale_twice(total, options.factor(infos))), options.gates)
        admit, keep, show = (logistic.sigmoid(sums[g]) for g in ("input", "forget", "output"))
        admitted = shift_half_away(logistic.product(admit, logistic.tanh(sums["cell"])), 4)
        cell = saturated(admitted + logistic.product(keep, cell))
        gated = logistic.product(show, logistic.tanh(saturated(cell << 1)))
        return saturated(shift_half_away(gated, 8), 8) + 128, cell

    return _scan_integers(layer, advance, _products(x, weights) + given["bias"], given)


def _normalized(x: Array, least_variance: int) -> Array:
    """Normalize each row to zero mean and unit variance, in fixed point with 10 fractional bits.

    `least_variance` stands in for a variance that rounds to zero.
    """
    count = np.array(x.shape[1])
    mean = divide_towards_zero(x.sum(axis=1, keepdims=True) * 1024, count)
    # The reciprocal is rounded down first, so this is exact only for a power of two.
    mean_square = (x * x).sum(axis=1, keepdims=True) * (2**20 // count)
    variance = (mean_square - mean * mean) >> 20
    return logistic.over_root(x * 1024 - mean, np.where(variance < 1, least_variance, variance))


def _scan(
    options: layers.Lstm | layers.Gru | layers.QLstm | layers.QuantizedLstm,
    advance: Callable[..., Sequence[Array]],
    projected: Array,
    state: Sequence[Array],
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    """Run a recurrent layer over time; return the hidden states of all steps, then the last state.

    `projected` is the input sequence times the input weights. `advance(projected_step, *state)`
    returns the next state, whose first array is the hidden state. Past a sample's entry in
    `lengths`, its state is frozen and its outputs are zero.
    """
    outputs = np.empty((*projected.shape[:2], state[0].shape[1]), state[0].dtype)
    inputs, by_step = (a if options.time_major else a.swapaxes(0, 1) for a in (projected, outputs))
    for step in range(len(inputs))[:: -1 if options.reverse else 1]:
        following = advance(inputs[step], *state)
        live = True if lengths is None else step < lengths[:, None]
        by_step[step] = np.where(live, following[0], 0)
        state = [np.where(live, new, old) for new, old in zip(following, state, strict=True)]
    return outputs, *state


def _scan_integers(
    layer: Layer[Any],
    advance: Callable[..., Sequence[Array]],
    projected: Array,
    given: Mapping[str, Array],
) -> tuple[Array, ...]:
    state = [given[name].astype(np.int64) for name in ("hidden", "cell")]
    results = _scan(layer.descriptor, advance, projected, state)
    return tuple(x.astype(tensor.dtype) for x, tensor in zip(results, layer.outputs, strict=True))


def _in_one_type(given: Mapping[str, Array]) -> dict[str, Array]:
    dtype = given["x"].dtype
    return {n: x if n == "lengths" else x.astype(dtype, copy=False) for n, x in given.items()}


def _products(x: Array, weights: Array) -> Array:
    return exact_sums(lambda a, b: np.asarray(a @ b.T), x.shape[-1], x, weights)


def _parts(x: Array, names: Sequence[str]) -> dict[str, Array]:
    return dict(zip(names, np.split(x, len(names), axis=-1), strict=True))


def _optional_parts(
    options: layers.Lstm | layers.QLstm, scales: Array | None, peepholes: Array | None
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return an LSTM's (layer normalization scales, peephole weights), each as a dict by gate name.

    A dict is empty if the LSTM does not have that feature.
    """
    peeping = [gate for gate in options.gates if gate != "cell"]
    return (
        _parts(np.asarray(scales), options.gates) if options.layer_normalization else {},
        _parts(np.asarray(peepholes), peeping) if options.peepholes else {},
    )


def _coupled(values: Mapping[str, Array], one: int) -> tuple[Array, Array]:
    """Return an LSTM's (input gate, forget gate) from `values`, the gates' activations by name.

    With coupled gates, the missing one is `one` minus the other. `one` is 1.0 in the values'
    format.
    """
    admit = values["input"] if "input" in values else one - values["forget"]
    return admit, values["forget"] if "forget" in values else one - admit


def _activate(activation: layers.Activation, x: Array) -> Array:
    return np.asarray(ACTIVATIONS[activation.function](x, activation.alpha, activation.beta))


def _clip(x: Array, bound: float) -> Array:
    return np.asarray(np.clip(x, -bound, bound)) if bound else x
