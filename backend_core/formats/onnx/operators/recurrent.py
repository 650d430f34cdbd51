"""Reads ONNX's LSTM, GRU and RNN, as one layer for each direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.layers.elementwise import Activation, ActivationFunction
from ....graph.layers.recurrent import Gru, Lstm
from ....graph.tensor import Tensor
from ..table import MICROSOFT, Floats, reads
from .quantization import quantized_dynamically

Direction = Literal["forward", "reverse", "bidirectional"]

_NOTE = "not the activations ScaledTanh, Softsign and ThresholdedRelu"
_ACTIVATIONS: dict[str, tuple[ActivationFunction, Floats]] = {
    "affine": ("linear", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "tanh": ("tanh", ()),
}
"""For each ONNX activation name, our function and the defaults of its alpha and beta."""


@dataclass(frozen=True)
class _DirectionInputs:
    """Slices the weights, biases and states of one direction out of a recurrent node's inputs."""

    net: Network
    node: Node
    index: int
    directions: int
    units: int
    batch_major: bool

    def part(self, x: Tensor) -> Tensor:
        require(x.shape[:1] == (self.directions,), f"{x.info} is not {self.directions} directions")
        return self.net.slice(x, self.index)

    def biases(self, gates: int) -> Sequence[Tensor]:
        """Return this direction's input bias and recurrent bias, each [gates * units].

        They are zeros if the node has no bias.
        """
        if given := self.node.optional(3):
            return self.net.split(self.part(given), 2, 0)
        return [self.zeros(gates * self.units)] * 2

    def state(self, index: int) -> Tensor:
        if given := self.node.optional(index):
            return self.part(self.net.move_axis(given, int(self.batch_major), 0))
        return self.zeros(self.node.input(0).shape[0 if self.batch_major else 1], self.units)

    def zeros(self, *shape: int) -> Tensor:
        return self.net.fill(shape, 0, self.node.input(0).dtype)


_Cell = Callable[
    [_DirectionInputs, Sequence[Activation], dict[str, Any]], tuple[Lstm | Gru, list[Tensor]]
]
"""A function that returns the Lstm or Gru descriptor for one direction, and its inputs after x.

It is given that direction's inputs, its activations, and the attributes common to LSTM, GRU and
RNN.
"""


def _recurrent(
    net: Network,
    node: Node,
    x: Tensor,
    cell: _Cell,
    units: int,
    activations: Sequence[Activation],
    direction: Direction,
    layout: int,
    clip: float,
) -> list[Tensor]:
    lengths = [length for length in node.inputs[4:5] if length]
    require(x.rank == 3, f"expected steps, a batch and features, not {x.info}")
    directions = _count(direction)
    results = []
    for index in range(directions):
        shared = {
            "time_major": not layout,
            "reverse": index == 1 or direction == "reverse",
            "gate_clip": clip,
            "lengths": bool(lengths),
        }
        own = activations[index * len(activations) // directions :]
        layer, inputs = cell(
            _DirectionInputs(net, node, index, directions, units, bool(layout)), own, shared
        )
        sequence, *last = net.layer(layer, x, *inputs, *lengths)
        if lengths:  # ONNX Runtime ends an empty sequence in zeros, whatever its first state.
            ran = net.compare(reshaped(net, lengths[0], (-1, 1)), 0, "greater")
            last = [net.select(ran, state, 0) for state in last]
        results.append((sequence, *last))
    sequences, *states = zip(*results, strict=True)
    outputs = [net.stack(sequences, 1 + layout), *(net.stack(state, layout) for state in states)]
    return outputs[: len(node.output_names)]


def _count(direction: Direction) -> int:
    return 2 if direction == "bidirectional" else 1


def _activations(
    names: Sequence[str], usual: Sequence[str], alphas: Floats, betas: Floats
) -> list[Activation]:
    """Convert activation names to descriptors, using the names in `usual` if none are given.

    Each function takes the next of the alphas and betas, if it has a use for them.
    """
    require(len(names) in (0, len(usual)), f"expected {len(usual)} activations, not {names}")
    parameters, result = (iter(alphas), iter(betas)), []
    for name in names or usual:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedLayerError(f"the activation {name} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        result.append(Activation(function, *map(next, parameters, defaults)))
    return result


def _units(recurrent_weights: Tensor, hidden_size: int | None) -> int:
    fits = recurrent_weights.rank == 3 and hidden_size in (None, recurrent_weights.shape[2])
    require(fits, f"the recurrent weights {recurrent_weights.info} do not fit hidden_size")
    return recurrent_weights.shape[2]


@reads("LSTM", f"{MICROSOFT}.DynamicQuantizeLSTM", note=_NOTE)
def lstm(
    net: Network,
    node: Node,
    *,
    direction: Direction = "forward",
    input_forget: int = 0,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    clip: float = 0.0,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
) -> list[Tensor]:
    x, matrices = node.input(0), [node.input(1), node.input(2)]
    if node.type != "LSTM":
        # The data is rounded to 8 bits as in ONNX Runtime. The state, unlike there, is not.
        steps, scale, zero = (net.cast(part, x.dtype) for part in quantized_dynamically(net, x))
        x = net.multiply(net.subtract(steps, zero), scale)
        matrices = [_dequantized(net, node, 1, 8), _dequantized(net, node, 2, 10)]

    def gates(stacked: Tensor, order: str) -> Tensor:
        """Reorder the LSTM gates along axis 0 from `order`, such as "iofc", to the layer's.

        That is input, forget, cell, output. With `input_forget`, the forget gate is dropped.
        """
        parts = dict(zip(order, net.split(stacked, len(order), 0), strict=True))
        kept = [gate for gate in ("ico" if input_forget else "ifco") if gate in parts]
        return net.concat([parts[gate] for gate in kept], 0)

    def cell(
        one: _DirectionInputs, functions: Sequence[Activation], shared: dict[str, Any]
    ) -> tuple[Lstm, list[Tensor]]:
        peepholes = [gates(one.part(given), "iof") for given in node.inputs[7:8] if given]
        layer = Lstm(
            coupling="forget_from_input" if input_forget else "none",
            peepholes=bool(peepholes),
            gate_activation=functions[0],
            cell_activation=functions[1],
            output_activation=functions[2],
            **shared,
        )
        weights = [gates(w, "iofc") for w in (*map(one.part, matrices), net.add(*one.biases(4)))]
        return layer, [*weights, one.state(5), one.state(6), *peepholes]

    usual = ("sigmoid", "tanh", "tanh") * _count(direction)
    functions = _activations(activations, usual, activation_alpha, activation_beta)
    units = _units(matrices[1], hidden_size)
    return _recurrent(net, node, x, cell, units, functions, direction, layout, clip)


def _dequantized(net: Network, node: Node, index: int, scale: int) -> Tensor:
    """Dequantize a DynamicQuantizeLSTM's weights at input `index`, and transpose them.

    Their scale and zero point are the inputs `scale` and `scale + 1`. The result is float32
    [directions, gates * units, inputs].
    """
    weights = net.cast(net.transpose(node.input(index), (0, 2, 1)), np.float32)
    scales, zeros = (
        reshaped(net, net.cast(node.input(at), np.float32), (weights.shape[0], -1, 1))
        for at in (scale, scale + 1)
    )
    return net.multiply(net.subtract(weights, zeros), scales)


@reads("GRU", note=_NOTE)
def gru(
    net: Network,
    node: Node,
    *,
    direction: Direction,
    linear_before_reset: int,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    clip: float = 0.0,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
) -> list[Tensor]:
    def cell(
        one: _DirectionInputs, functions: Sequence[Activation], shared: dict[str, Any]
    ) -> tuple[Gru, list[Tensor]]:
        layer = Gru(
            linear_before_reset=bool(linear_before_reset),
            gate_activation=functions[0],
            candidate_activation=functions[1],
            **shared,
        )
        weights = one.part(node.input(1)), one.part(node.input(2))
        return layer, [*weights, *one.biases(3), one.state(5)]

    usual = ("sigmoid", "tanh") * _count(direction)
    functions = _activations(activations, usual, activation_alpha, activation_beta)
    units = _units(node.input(2), hidden_size)
    return _recurrent(net, node, node.input(0), cell, units, functions, direction, layout, clip)


@reads("RNN", note=_NOTE)
def rnn(
    net: Network,
    node: Node,
    *,
    direction: Direction,
    activations: Sequence[str],
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    clip: float = 0.0,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
) -> list[Tensor]:
    """Read RNN as a GRU whose update gate is always 0 and whose reset gate is always 1."""
    units = _units(node.input(2), hidden_size)

    def cell(
        one: _DirectionInputs, functions: Sequence[Activation], shared: dict[str, Any]
    ) -> tuple[Gru, list[Tensor]]:
        # A step from 0 to 1, so steep that no clip keeps the reset gate from opening.
        step = Activation("hard_sigmoid", 1e30, 0.0)
        layer = Gru(gate_activation=step, candidate_activation=functions[0], **shared)
        bias, recurrent_bias = one.biases(1)
        own = one.part(node.input(1)), one.part(node.input(2)), recurrent_bias
        weights, recurrent, recurrent_bias = (
            net.pad(x, [(2 * units, 0)] + [(0, 0)] * (x.rank - 1)) for x in own
        )
        bias = net.pad(net.pad(bias, [(units, 0)], value=1), [(units, 0)])
        return layer, [weights, recurrent, bias, recurrent_bias, one.state(5)]

    usual = ("tanh",) * _count(direction)
    functions = _activations(activations[: len(usual)], usual, activation_alpha, activation_beta)
    return _recurrent(net, node, node.input(0), cell, units, functions, direction, layout, clip)
