"""Reads TFLite's LSTM, RNN and SVDF operators.

Each overwrites its state inputs, so its reader returns the new state after the outputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Fused
from tflite import LSTMKernelType

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.layers.elementwise import Activation
from ....graph.layers.integer_recurrent import QLstm, QuantizedLstm
from ....graph.layers.recurrent import Lstm, LstmGates
from ....graph.tensor import Quantization, Tensor
from . import fixed_point
from .common import declared, float_weights, option, ranked, real, with_quantization
from .fixed_point import scale_of
from .table import operator

_ACTIVATIONS = {
    Fused.NONE: Activation("linear", 1.0),
    Fused.RELU: Activation("relu"),
    Fused.RELU_N1_TO_1: Activation("clip", -1.0, 1.0),
    Fused.RELU6: Activation("clip", 0.0, 6.0),
    Fused.TANH: Activation("tanh"),
}
_ACTIVATES = {"fused_activation_function": tuple(_ACTIVATIONS)}
_LSTM_NOTE = "float or 8-bit data, with 16-bit gates; no diagonal recurrent weights"


@dataclass(frozen=True)
class _Places:
    """The positions, in an LSTM node's inputs, of the weights and state of one direction.

    It also has those of the normalization scales and the auxiliary weights, or None for none.
    """

    weights: int = 1
    """The index of the first of 17 inputs in a row: matrices, peepholes, biases, projection."""
    state: int = 18
    norm_scales: int | None = 20
    auxiliary_weights: int | None = None


def _activation(node: Node) -> Activation:
    return _ACTIVATIONS[option(node, "fused_activation_function")]


def _lstm_state(options: Mapping[str, Any]) -> Sequence[int]:
    return (1, 4) if options.get("kernel_type") == LSTMKernelType.BASIC else (18, 19)


@operator(
    "LSTM",
    options={**_ACTIVATES, "kernel_type": (LSTMKernelType.FULL, LSTMKernelType.BASIC)},
    updates=_lstm_state,
    note=_LSTM_NOTE,
)
def lstm(node: Node) -> Sequence[Tensor]:
    if option(node, "kernel_type") == LSTMKernelType.BASIC:
        return _basic_lstm(node)
    net, x = node.network, ranked(node, 0, 2)
    _, hidden, cell = _lstm(node, net.reshape(x, (1, *x.shape)), _Places(), time_major=True)
    return hidden, *_stored(node, 18, hidden, cell)


@operator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM", options=_ACTIVATES, updates=lambda _: (18, 19), note=_LSTM_NOTE
)
def unidirectional_sequence_lstm(node: Node) -> Sequence[Tensor]:
    time_major = bool(option(node, "time_major"))
    sequence, *state = _lstm(node, ranked(node, 0, 3), _Places(), time_major)
    return sequence, *_stored(node, 18, *state)


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", options=_ACTIVATES, updates=lambda _: range(35, 39))
def bidirectional_sequence_lstm(node: Node) -> Sequence[Tensor]:
    time_major, (forward_x, backward_x) = bool(option(node, "time_major")), _both(node, 39, 41)
    forward, *first = _lstm(node, forward_x, _Places(1, 35, None, 40), time_major)
    backward, *second = _lstm(node, backward_x, _Places(18, 37, None, 44), time_major, True)
    return *_merged(node, forward, backward), *_stored(node, 35, *first, *second)


def _lstm(
    node: Node, x: Tensor, places: _Places, time_major: bool, reverse: bool = False
) -> Sequence[Tensor]:
    net, first = node.network, places.weights
    skipped = int(not node.optional(first))  # Coupled gates have nothing for the input gate.

    def stacked(start: int, count: int = 4) -> Tensor:
        parts = [node.input(start + gate) for gate in range(skipped, count)]
        return _stack(net, [float_weights(net, p) if x.info.is_float else p for p in parts])

    weights, recurrent_weights = stacked(first), stacked(first + 4)
    if places.auxiliary_weights and node.optional(places.auxiliary_weights + 1):
        weights = _side_by_side(net, weights, stacked(places.auxiliary_weights))
    if recurrent_weights.rank == 1:
        raise UnsupportedLayerError("diagonal recurrent weights are not supported")
    batch = x.shape[int(time_major)]
    inputs = [x, weights, recurrent_weights, stacked(first + 11)]
    inputs += [_state(node, places.state + part, batch) for part in range(2)]
    peepholes, projection = bool(node.optional(first + 9)), node.optional(first + 15)
    if peepholes:
        vectors = stacked(first + 8, 3)
        inputs.append(real(net, vectors) if x.info.is_float else vectors)
    normalizes = bool(places.norm_scales and node.optional(places.norm_scales + 1))
    if places.norm_scales and normalizes:
        inputs.append(stacked(places.norm_scales))
    if projection:
        inputs.append(float_weights(net, projection) if x.info.is_float else projection)
        bias = node.optional(first + 16)
        inputs.append(bias or net.fill(projection.shape[:1], 0, inputs[3].dtype))
    options: dict[str, Any] = {
        "time_major": time_major,
        "reverse": reverse,
        "coupling": "input_from_forget" if skipped else "none",
        "peepholes": peepholes,
        "layer_normalization": normalizes,
        "projection": bool(projection),
        "cell_clip": max(option(node, "cell_clip"), 0.0),
        "projection_clip": max(option(node, "proj_clip"), 0.0) if projection else 0.0,
    }
    descriptor: LstmGates
    if x.info.is_float:
        activation = _activation(node)
        descriptor = Lstm(cell_activation=activation, output_activation=activation, **options)
    else:
        *sums, gated = _intermediates(node)
        scales = [scaled.scale for scaled in sums[skipped:] if scaled] if normalizes else []
        descriptor = QLstm(gate_scales=tuple(scales), gated=gated, **options)
    return net.layer(descriptor, *inputs)


def _intermediates(node: Node) -> list[Quantization | None]:
    """Return the quantization of an integer LSTM node's five intermediate tensors.

    They are the four gates' sums, and then `output gate * tanh(cell)`.
    """
    specs = node.attributes["intermediates"]
    if len(specs) != 5 or node.input(0).dtype != np.int8:
        raise UnsupportedLayerError(
            "an integer LSTM must have int8 data and the five intermediates of 16-bit gates, "
            f"not {node.input(0).dtype} and {len(specs)}"
        )
    if option(node, "fused_activation_function") != Fused.TANH:
        raise UnsupportedLayerError("the activation of an integer LSTM must be tanh")
    require(specs[4].quantization, "its last intermediate has no scale")
    return [spec.quantization for spec in specs]


def _basic_lstm(node: Node) -> Sequence[Tensor]:
    """Read an LSTM with the BASIC kernel, which has one matrix for the input and the hidden state.

    Returns the node's four outputs, then the new values of its two state inputs. The outputs are
    the hidden state, the cell state, and two scratch tensors, of which the second is left as zeros.
    """
    net = node.network
    x, hidden, matrix, bias, cell = (ranked(node, i, 1 if i == 3 else 2) for i in range(5))
    plain = not option(node, "cell_clip") and not option(node, "proj_clip")
    if not plain or option(node, "fused_activation_function") != Fused.TANH:
        raise UnsupportedLayerError("the basic LSTM kernel has tanh and no clips")
    matrix, bias = (
        net.concat([parts[gate] for gate in (0, 2, 1, 3)], 0)
        for parts in (net.split(matrix, 4, 0), net.split(bias, 4, 0))
    )
    weights = net.split(matrix, (x.shape[1], hidden.shape[1]), 1)
    if x.quantization:  # The kernel takes this range for granted, whatever the file says.
        x, hidden = (with_quantization(net, t, Quantization(2.0**-7, 128)) for t in (x, hidden))
    descriptor = QuantizedLstm() if x.quantization else Lstm()
    _, *state = net.layer(descriptor, net.reshape(x, (1, *x.shape)), *weights, bias, hidden, cell)
    scratch = net.fill((x.shape[0], bias.shape[0]), 0, declared(node, 3).dtype)
    kept = _stored(node, 1, state[0]) + _stored(node, 4, state[1])
    return *state, net.concat([x, hidden], 1), scratch, *kept


@operator("RNN", options=_ACTIVATES, updates=lambda _: (4,))
def rnn(node: Node) -> Sequence[Tensor]:
    x = ranked(node, 0, 2)
    _, hidden = _rnn(node, node.network.reshape(x, (1, *x.shape)), 1, time_major=True)
    return hidden, *_stored(node, 4, hidden)


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", options=_ACTIVATES, updates=lambda _: (4,))
def unidirectional_sequence_rnn(node: Node) -> Sequence[Tensor]:
    sequence, hidden = _rnn(node, ranked(node, 0, 3), 1, bool(option(node, "time_major")))
    return sequence, *_stored(node, 4, hidden)


@operator("BIDIRECTIONAL_SEQUENCE_RNN", options=_ACTIVATES, updates=lambda _: (4, 8))
def bidirectional_sequence_rnn(node: Node) -> Sequence[Tensor]:
    time_major, (forward_x, backward_x) = bool(option(node, "time_major")), _both(node, 9, 10)
    forward, first = _rnn(node, forward_x, 1, time_major, node.optional(10))
    backward, second = _rnn(node, backward_x, 5, time_major, node.optional(11), reverse=True)
    return *_merged(node, forward, backward), *_stored(node, 4, first), *_stored(node, 8, second)


def _rnn(
    node: Node,
    x: Tensor,
    first: int,
    time_major: bool,
    auxiliary_weights: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """Unroll one direction of a plain RNN, and return its output sequence and last hidden state.

    The inputs from `first` on are weights, recurrent weights, a bias and the hidden state.
    """
    net, axis = node.network, int(not time_major)
    weights, recurrent_weights = (float_weights(net, ranked(node, first + i, 2)) for i in range(2))
    if auxiliary_weights:
        weights = _side_by_side(net, weights, float_weights(net, auxiliary_weights))
    node.limits.check("layers", 8 * x.shape[axis], f"unrolling node {node.name!r}")
    projected = net.fully_connected(x, weights, node.input(first + 2))
    hidden, outputs = _state(node, first + 3, x.shape[1 - axis]), []
    for step in range(x.shape[axis])[:: -1 if reverse else 1]:
        taken = net.slice(projected, (slice(None),) * axis + (step,))
        total = net.add(taken, net.fully_connected(hidden, recurrent_weights))
        outputs.append(hidden := net.apply(_activation(node), total))
    return net.stack(outputs[:: -1 if reverse else 1], axis) if outputs else projected, hidden


@operator("SVDF", options=_ACTIVATES, updates=lambda _: (4,))
def svdf(node: Node) -> Sequence[Tensor]:
    """Read SVDF, a low-rank filter: project the features, then filter their history over time."""
    net, x, rank = node.network, ranked(node, 0, 2), option(node, "rank")
    by_feature, by_time = (float_weights(net, ranked(node, index, 2)) for index in (1, 2))
    (filters, memory), batch, state = by_time.shape, x.shape[0], node.input(4)
    require(rank > 0 and filters % rank == 0, f"{filters} filters do not make units of {rank}")
    integer = fixed_point.applies(node, x, by_time, state)
    latest = net.fully_connected(
        x, by_feature, quantization=state.quantization, stored_as=state.dtype, rounding="double"
    )
    earlier = net.slice_axis(net.reshape(state, (batch, filters, memory)), 2, 1, None)
    history = net.concat([earlier, net.reshape(latest, (batch, filters, 1))], 2)
    widened = fixed_point.centred if integer else real
    terms = net.multiply(widened(net, history), widened(net, by_time))
    total = net.reduce(net.reshape(terms, (batch, filters // rank, rank * memory)), "sum", 2)
    total = net.add(total, net.cast(bias, total.dtype)) if (bias := node.optional(3)) else total
    if integer:  # Its activation is always ReLU, which LiteRT leaves to the output's range.
        y = fixed_point.in_units(node, total, scale_of(state) * scale_of(by_time))
    else:
        y = net.apply(_activation(node), total)
    return y, *_stored(node, 4, history)


def _both(node: Node, auxiliary: int, its_weights: int) -> tuple[Tensor, Tensor]:
    """Return the input sequences of a bidirectional LSTM or RNN's forward and backward direction.

    `auxiliary` and `its_weights` are the input indices of the auxiliary sequence and its weights.
    If it has weights, it is concatenated to the main input for both directions. Otherwise it is the
    backward direction's input.
    """
    x, second = ranked(node, 0, 3), node.optional(auxiliary)
    if not second or not second.info.size:
        return x, x
    if not node.optional(its_weights):
        return x, ranked(node, auxiliary, 3)
    joined = node.network.concat([x, second], 2)
    return joined, joined


def _merged(node: Node, forward: Tensor, backward: Tensor) -> list[Tensor]:
    both = [forward, backward]
    return [node.network.concat(both, 2)] if option(node, "merge_outputs") else both


def _state(node: Node, index: int, batch: int) -> Tensor:
    state = node.input(index)
    fits = batch and state.info.size % batch == 0
    require(fits, f"the state {state.info} does not fit a batch of {batch}")
    return reshaped(node.network, state, (batch, state.info.size // batch))


def _stored(node: Node, first: int, *values: Tensor) -> list[Tensor]:
    """Give new state values the shape and quantization of the node's inputs from `first` on."""
    net, olds = node.network, map(node.input, range(first, first + len(values)))
    return [
        with_quantization(net, reshaped(net, new, old.shape), old.quantization)
        for new, old in zip(values, olds, strict=True)
    ]


def _stack(net: Network, parts: Sequence[Tensor]) -> Tensor:
    """Concatenate the gates' weights along axis 0, each keeping its own quantization scale."""
    joined = net.concat([with_quantization(net, part, None) for part in parts], 0)
    scaled = [(part.quantization, part.shape[0]) for part in parts if part.quantization]
    if not scaled:
        return joined
    require(not any(own.axis for own, _ in scaled), "the scales of weights must lie along axis 0")
    # LiteRT takes these weights as symmetric, and never reads their zero points.
    scales = np.concatenate([np.resize(own.scales, rows) for own, rows in scaled])
    return with_quantization(net, joined, Quantization(scales, 0, 0))


def _side_by_side(net: Network, weights: Tensor, auxiliary: Tensor) -> Tensor:
    return net.concat([real(net, weights), real(net, auxiliary)], 1)
