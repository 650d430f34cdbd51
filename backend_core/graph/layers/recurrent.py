"""The floating-point LSTM and GRU layers, and the base classes of all recurrent layers.

The data is [steps, batch, features], or [batch, steps, features] without `time_major`, and the
first output is laid out alike. The state goes in and comes out as ordinary tensors, [batch, size].
The gates' weights are stacked along axis 0. Weight matrices may be quantized, with one scale or
one for each row. float16 and bfloat16 are computed in float32, the state between steps too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from ..adapting import widened
from ..tensor import Shape, Tensor, TensorInfo
from .base import Descriptor, require, require_float
from .elementwise import Activation

if TYPE_CHECKING:
    from ..builder.network import Network

T = TypeVar("T")
Coupling = Literal["none", "input_from_forget", "forget_from_input"]
"""Whether an LSTM's input or forget gate is one minus the other, and so has no weights."""

MATRICES = ("weights", "recurrent_weights", "projection")
_Advance = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
"""A function that adds the layers of one time step, and returns the next state.

It takes that step's input times the input weights, and the state, with the hidden state first.
"""


@dataclass(frozen=True, kw_only=True)
class Recurrent(Descriptor):
    """The base class of the LSTM and GRU layers.

    With `reverse` the steps run from last to first; each output stays in its input's place.
    """

    operands = (1, None)
    time_major: bool = True
    reverse: bool = False

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the layer's inputs, in order. They depend on its attributes."""
        raise NotImplementedError

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        """Return a dict from input name to item, given a tensor or other item for each input."""
        names = self.input_names
        expected = f"{len(names)} inputs ({', '.join(names)})"
        require(len(inputs) == len(names), f"expected {expected}, not {len(inputs)}")
        return dict(zip(names, inputs, strict=True))

    def sizes(self, x: TensorInfo) -> tuple[int, int, int]:
        """Return the input sequence's (time steps, batch size, features), in either layout."""
        require(x.rank == 3, f"expected data with steps, a batch and features, not {x}")
        first, second, features = x.shape
        return (first, second, features) if self.time_major else (second, first, features)


@dataclass(frozen=True, kw_only=True)
class LstmGates(Recurrent):
    """The attributes and inputs that the float and the integer LSTM layers share.

    | input | shape | |
    |---|---|---|
    | x | see the module | |
    | weights | [gates * units, features] | input, forget, cell and output gate, in that order |
    | recurrent_weights | [gates * units, outputs] | |
    | bias | [gates * units] | |
    | hidden | [batch, outputs] | `outputs` is `units` unless there is a projection |
    | cell | [batch, units] | |
    | peepholes | [(gates - 1) * units] | with `peepholes`; the cell gate has none |
    | norm_scales | [gates * units] | with `layer_normalization` |
    | projection | [outputs, units] | with `projection` |
    | projection_bias | [outputs] | with `projection` |

    The outputs are each step's hidden state, the last hidden state and the last cell state.
    A clip of 0 is no clip.
    """

    coupling: Coupling = "none"
    peepholes: bool = False
    layer_normalization: bool = False
    projection: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0

    @property
    def gates(self) -> tuple[str, ...]:
        """The names "input", "forget", "cell" and "output", in the order of the weights' rows.

        With `coupling`, the input or forget gate is one minus the other, and is left out.
        """
        absent = self.coupling.partition("_")[0]
        return tuple(gate for gate in ("input", "forget", "cell", "output") if gate != absent)

    @property
    def input_names(self) -> tuple[str, ...]:
        return (
            ("x", "weights", "recurrent_weights", "bias", "hidden", "cell")
            + ("peepholes",) * self.peepholes
            + ("norm_scales",) * self.layer_normalization
            + ("projection", "projection_bias") * self.projection
        )

    def output_infos(self, given: Mapping[str, TensorInfo]) -> Sequence[TensorInfo]:
        """Check the shapes of the inputs, given by name, and return the outputs' infos.

        The outputs are the sequence of hidden states, the last hidden state and the last cell
        state.
        """
        x, hidden, cell = given["x"], given["hidden"], given["cell"]
        _, batch, features = self.sizes(x)
        require(hidden.rank == cell.rank == 2, f"expected matrices as state, not {hidden}, {cell}")
        require(min(self.cell_clip, self.projection_clip) >= 0, "a clip cannot be negative")
        require(self.projection or not self.projection_clip, "projection_clip needs a projection")
        units = cell.shape[1]
        rows, outputs = len(self.gates) * units, hidden.shape[1] if self.projection else units
        require_shapes(
            given,
            weights=(rows, features),
            recurrent_weights=(rows, outputs),
            bias=(rows,),
            hidden=(batch, outputs),
            cell=(batch, units),
            peepholes=(rows - units,),
            norm_scales=(rows,),
            projection=(outputs, units),
            projection_bias=(outputs,),
            lengths=(batch,),
        )
        return [hidden.with_shape((*x.shape[:2], outputs)), hidden, cell]


@dataclass(frozen=True, kw_only=True)
class Lstm(LstmGates):
    """Long short-term memory. See `LstmGates` for its inputs and outputs. At each step:

        sum(gate) = weights @ x + recurrent_weights @ hidden + peephole * cell
        value(gate) = activation(clip(normalized(sum(gate)) + bias, gate_clip))
        cell = clip(value(forget) * cell + value(input) * value(cell gate), cell_clip)
        hidden = value(output) * output_activation(cell)
        hidden = clip(projection @ hidden + projection_bias, projection_clip)

    The output gate's peephole sees the new cell state. `normalized` gives a gate's units zero
    mean and unit variance, and multiplies them by `norm_scales`. The cell gate has
    `cell_activation`, and the others `gate_activation`.

    With `lengths`, a last input, int32 [batch], gives each sequence's length. Steps beyond it
    output zeros and leave the state alone.
    """

    gate_activation: Activation = Activation("sigmoid")  # noqa: RUF009
    cell_activation: Activation = Activation("tanh")  # noqa: RUF009
    output_activation: Activation = Activation("tanh")  # noqa: RUF009
    gate_clip: float = 0.0
    epsilon: float = 1e-8
    lengths: bool = False

    @property
    def input_names(self) -> tuple[str, ...]:
        return super().input_names + ("lengths",) * self.lengths

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        given = self.named(inputs)
        activations = self.gate_activation, self.cell_activation, self.output_activation
        _check_floats(given, activations, self.gate_clip)
        return self.output_infos(given)

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        given = self.named([widened(net, x) for x in inputs])
        # The bias comes after the normalization, if there is one.
        early_bias = None if self.layer_normalization else given["bias"]
        projected = net.fully_connected(given["x"], given["weights"], early_bias)
        state = [given["hidden"], given["cell"]]
        results = _unroll(net, self, projected, state, self._advance(net, given), given)
        return [net.cast(result, inputs[0].dtype) for result in results]

    def _advance(self, net: Network, given: Mapping[str, Tensor]) -> _Advance:
        by_gate = functools.partial(_parts, net)
        peeping = [gate for gate in self.gates if gate != "cell"]
        peepholes = by_gate(given["peepholes"], peeping) if self.peepholes else {}
        scales = by_gate(given["norm_scales"], self.gates) if self.layer_normalization else {}
        biases = by_gate(given["bias"], self.gates) if self.layer_normalization else {}

        def value(gate: str, total: Tensor, cell: Tensor) -> Tensor:
            if gate in peepholes:
                total = net.add(total, net.multiply(cell, peepholes[gate]))
            if gate in scales:
                total = net.layer_normalization(total, scales[gate], biases[gate], -1, self.epsilon)
            activation = self.cell_activation if gate == "cell" else self.gate_activation
            return net.apply(activation, _clipped(net, total, self.gate_clip))

        def advance(projected: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
            hidden, cell = state
            recurrent = net.fully_connected(hidden, given["recurrent_weights"])
            sums = by_gate(net.add(projected, recurrent), self.gates)
            values = {gate: value(gate, sums[gate], cell) for gate in self.gates[:-1]}
            admit = values.get("input") or net.subtract(1, values["forget"])
            keep = values.get("forget") or net.subtract(1, admit)
            cell = net.add(net.multiply(keep, cell), net.multiply(admit, values["cell"]))
            cell = _clipped(net, cell, self.cell_clip)
            shown = net.apply(self.output_activation, cell)
            hidden = net.multiply(value("output", sums["output"], cell), shown)
            if self.projection:
                hidden = net.fully_connected(hidden, given["projection"], given["projection_bias"])
            return _clipped(net, hidden, self.projection_clip), cell

        return advance


@dataclass(frozen=True, kw_only=True)
class Gru(Recurrent):
    """A gated recurrent unit.

    The inputs are x, weights [3 * units, features], recurrent_weights [3 * units, units], bias
    and recurrent_bias [3 * units], hidden [batch, units], and `lengths` as for `Lstm`. The gates
    are update, reset and candidate. The outputs are each step's hidden state, and the last one.
    With `given(gate) = weights @ x + bias`, and `fed(gate, h)` its recurrent counterpart:

        update, reset = gate_activation(given(gate) + fed(gate, hidden))
        candidate = candidate_activation(given(candidate) + fed(candidate, reset * hidden))
        hidden = (1 - update) * candidate + update * hidden

    With `linear_before_reset`, the candidate takes `reset * fed(candidate, hidden)`. `gate_clip`,
    unless 0, bounds the argument of each activation.
    """

    linear_before_reset: bool = False
    gate_activation: Activation = Activation("sigmoid")  # noqa: RUF009
    candidate_activation: Activation = Activation("tanh")  # noqa: RUF009
    gate_clip: float = 0.0
    lengths: bool = False

    @property
    def input_names(self) -> tuple[str, ...]:
        always = ("x", "weights", "recurrent_weights", "bias", "recurrent_bias", "hidden")
        return always + ("lengths",) * self.lengths

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        given = self.named(inputs)
        _check_floats(given, (self.gate_activation, self.candidate_activation), self.gate_clip)
        x, hidden = given["x"], given["hidden"]
        _, batch, features = self.sizes(x)
        require(hidden.rank == 2, f"expected a matrix as state, not {hidden}")
        units = hidden.shape[1]
        require_shapes(
            given,
            weights=(3 * units, features),
            recurrent_weights=(3 * units, units),
            bias=(3 * units,),
            recurrent_bias=(3 * units,),
            hidden=(batch, units),
            lengths=(batch,),
        )
        return [hidden.with_shape((*x.shape[:2], units)), hidden]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        given = self.named([widened(net, x) for x in inputs])
        projected = net.fully_connected(given["x"], given["weights"], given["bias"])
        results = _unroll(net, self, projected, [given["hidden"]], self._advance(net, given), given)
        return [net.cast(result, inputs[0].dtype) for result in results]

    def _advance(self, net: Network, given: Mapping[str, Tensor]) -> _Advance:
        units = given["hidden"].shape[1]
        sizes = (2 * units, units)
        gate_weights, candidate_weights = net.split(given["recurrent_weights"], sizes, 0)
        gate_bias, candidate_bias = net.split(given["recurrent_bias"], sizes, 0)

        def activated(activation: Activation, a: Tensor, b: Tensor) -> Tensor:
            return net.apply(activation, _clipped(net, net.add(a, b), self.gate_clip))

        def advance(projected: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
            (hidden,) = state
            for_gates, for_candidate = net.split(projected, sizes, 1)
            fed = net.fully_connected(hidden, gate_weights, gate_bias)
            update, reset = net.split(activated(self.gate_activation, for_gates, fed), 2, 1)
            source = hidden if self.linear_before_reset else net.multiply(reset, hidden)
            fed = net.fully_connected(source, candidate_weights, candidate_bias)
            fed = net.multiply(reset, fed) if self.linear_before_reset else fed
            candidate = activated(self.candidate_activation, for_candidate, fed)
            renewed = net.multiply(net.subtract(1, update), candidate)
            return [net.add(renewed, net.multiply(update, hidden))]

        return advance


def require_shapes(given: Mapping[str, TensorInfo], **shapes: Shape) -> None:
    """Raise ModelError if an input in `given` does not have the shape listed under its name."""
    for name, shape in shapes.items():
        if info := given.get(name):
            require(info.shape == shape, f"{name} must have the shape {list(shape)}, not {info}")


def _check_floats(
    given: Mapping[str, TensorInfo], activations: Sequence[Activation], gate_clip: float
) -> None:
    for name, info in given.items():
        if name == "lengths":
            plain = info.dtype == np.int32 and not info.quantization
            require(plain, f"lengths must be int32, not {info}")
        elif name in MATRICES and info.quantization:
            require(not info.quantization.axis, f"the scales of {name} must lie along axis 0")
        else:
            require_float(given["x"], info)
    for activation in activations:
        require(isinstance(activation, Activation), f"expected an Activation, not {activation!r}")
        activation.check_choices()
    require(gate_clip >= 0, "a clip cannot be negative")


def _parts(net: Network, x: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    return dict(zip(names, net.split(x, len(names), -1), strict=True))


def _clipped(net: Network, x: Tensor, bound: float) -> Tensor:
    return net.activation(x, "clip", -bound, bound) if bound else x


def _unroll(
    net: Network,
    layer: Recurrent,
    projected: Tensor,
    state: Sequence[Tensor],
    advance: _Advance,
    given: Mapping[str, Tensor],
) -> list[Tensor]:
    """Add layers for each time step. Return the stacked hidden states, then the final state.

    `projected` is the whole input sequence times the input weights, and `advance` adds one step's
    layers. Of the layer's named inputs, `given`, only `lengths` is read.
    """
    steps, batch, width = layer.sizes(projected.info)
    if not steps:
        empty = net.fill((*projected.shape[:2], state[0].shape[1]), 0, projected.dtype)
        return [empty, *(net.reshape(part, part.shape) for part in state)]
    axis = 0 if layer.time_major else 1
    lengths = net.reshape(given["lengths"], (batch, 1)) if "lengths" in given else None
    outputs = {}
    for step in range(steps)[:: -1 if layer.reverse else 1]:
        taken = net.reshape(net.slice_axis(projected, axis, step, step + 1), (batch, width))
        following = advance(taken, state)
        outputs[step] = following[0]
        if lengths:
            live = net.compare(lengths, step, "greater")
            outputs[step] = net.select(live, following[0], 0)
            following = [net.select(live, *pair) for pair in zip(following, state, strict=True)]
        state = following
    return [net.stack([outputs[step] for step in range(steps)], axis), *state]
