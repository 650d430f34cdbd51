"""Exports LSTM and GRU layers to ONNX. Variants that ONNX lacks are unrolled over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..... import layers
from .....graph.layer import Layer
from ..nodes import NodeList, OnnxValue, int64s
from .table import refuse_unless, writes


@writes(layers.Lstm)
def _lstm(add: NodeList, layer: Layer[layers.Lstm], *operands: OnnxValue) -> Sequence[OnnxValue]:
    lstm = layer.descriptor
    plain = layers.Lstm(time_major=lstm.time_major, reverse=lstm.reverse, epsilon=lstm.epsilon)
    refuse_unless(lstm == plain, "LSTM is written with no options")
    x, weights, recurrent, bias, hidden, cell = operands
    # ONNX has the gates in the order input, output, forget, cell.
    rows = np.arange(layer.inputs[3].shape[0]).reshape(4, -1)[[0, 3, 1, 2]].ravel()
    weights, recurrent, bias = (add("Gather", y, int64s(rows)) for y in (weights, recurrent, bias))
    biases = add.pad(bias, [(0, rows.size)])
    return _recurrence(add, layer, "LSTM", x, [weights, recurrent, biases], [hidden, cell])


@writes(layers.Gru)
def _gru(add: NodeList, layer: Layer[layers.Gru], *operands: OnnxValue) -> Sequence[OnnxValue]:
    gru, late = layer.descriptor, layer.descriptor.linear_before_reset
    plain = layers.Gru(time_major=gru.time_major, reverse=gru.reverse, linear_before_reset=late)
    refuse_unless(gru == plain, "GRU is written with no options")
    x, weights, recurrent, bias, recurrent_bias, hidden = operands
    parameters = [weights, recurrent, add("Concat", bias, recurrent_bias, axis=0)]
    return _recurrence(add, layer, "GRU", x, parameters, [hidden], linear_before_reset=late)


def _recurrence(
    add: NodeList,
    layer: Layer[Any],
    operator: str,
    x: OnnxValue,
    parameters: Sequence[OnnxValue],
    state: Sequence[OnnxValue],
    **attributes: Any,
) -> Sequence[OnnxValue]:
    """Add an LSTM or GRU node, and return the output sequence and the final states.

    `parameters` are the node's weights, recurrent weights and bias, and `state` its initial states.
    It adds and removes ONNX's direction axis, and puts time first, as most runtimes require.
    """
    refuse_unless(layer.inputs[0].info.size, f"{operator} needs a step")
    refuse_unless(x.dtype != np.float64, f"few runtimes have {operator} for float64")
    order = [0, 1, 2] if layer.descriptor.time_major else [1, 0, 2]
    parameters, state = (
        [add("Unsqueeze", add.cast(y, x.dtype), int64s([0])) for y in group]
        for group in (parameters, state)
    )
    steps, *last = add.several(
        operator,
        [add.transpose(x, order), *parameters, None, *state],
        [x.dtype] * len(layer.outputs),
        hidden_size=layer.output.shape[2],
        direction="reverse" if layer.descriptor.reverse else "forward",
        **attributes,
    )
    steps = add.transpose(add("Squeeze", steps, int64s([1])), order)
    return [steps, *(add("Squeeze", y, int64s([0])) for y in last)]
