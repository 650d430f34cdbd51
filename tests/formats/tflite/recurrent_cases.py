"""Models of one LSTM, in floats or integers, with any options."""

import numpy as np

from .building import Draw, const, out, single, state

TANH = 4
OPTIONS = ("coupled", "peepholes", "projection", "normalization", "clips")


def lstm_operands(draw, kind, options, batch, features=5, units=7):
    """The 23 inputs after the data. `kind` is float, hybrid or int8."""
    # LiteRT's integer peepholes take the outputs for the units, and need as many of each.
    square = "projection" not in options or (kind == "int8" and "peepholes" in options)
    outputs = units if square else 6

    def scaled(type, shape, limit):
        scale = limit / np.iinfo(type).max * draw.random.uniform(0.7, 1.3)
        return draw.quantized(type, shape, scale, constant=True)

    def matrix(*shape):
        return draw.weights(*shape) if kind == "float" else scaled("int8", shape, 0.6)

    def vector(limit):
        return scaled("int16", (units,), limit) if kind == "int8" else draw.weights(units)

    def bias(size, limit):
        if kind != "int8":
            return draw.weights(size)
        return const(draw.random.integers(-limit, limit, size), "int32")

    def gates(make, count=4, present=True):
        absent = count if not present else int("coupled" in options)
        return [None] * absent + [make() for _ in range(absent, count)]

    normalized = "normalization" in options
    operands = gates(lambda: matrix(units, features)) + gates(lambda: matrix(units, outputs))
    peephole = (lambda: matrix(units)) if kind == "hybrid" else (lambda: vector(0.6))
    operands += gates(peephole, 3, "peepholes" in options)
    operands += gates(lambda: bias(units, 10**7 if normalized else 5000))
    projects = "projection" in options
    operands += [matrix(outputs, units), bias(outputs, 3000)] if projects else [None, None]
    if kind == "int8":
        operands.append(state(batch, outputs, type="int8", quantization=(0.009, -11)))
        operands.append(state(batch, units, type="int16", quantization=(2.0**-12,)))
    else:
        operands += [state(batch, outputs), state(batch, units)]
    return operands + gates(lambda: vector(1.2), 4, normalized)


def lstm(kind, options=(), shape=(4, 2), time_major=True, activation=TANH, units=7, cell_bits=12):
    """The sequence operator, or the single step where `shape` is only a batch size."""
    draw, batch = Draw(len(options) + units), shape[-1 if time_major else 0]
    operands = lstm_operands(draw, kind, options, batch, units=units)
    fields = {"fusedActivationFunction": activation}
    if "clips" in options:
        fields |= {"cellClip": 0.7, "projClip": 0.3}
    x, y, intermediates = draw.floats(*shape, 5), out(), []
    if kind == "int8":
        operands[18].scale = 2.0**-cell_bits
        x, y = draw.quantized("int8", (*shape, 5), 0.016, 9), out("int8", 0.009, -11)
        intermediates = [out("int16", scale) for scale in (3e-4, 2e-4, 4e-4, 2.5e-4)]
        intermediates.append(
            out("int8", *((0.007, 5) if "projection" in options else (0.009, -11)))
        )
    if len(shape) == 1:
        return single("LSTM", [x, *operands], y, "LSTM", intermediates, **fields)
    name, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    return single(name, [x, *operands], y, table, intermediates, timeMajor=time_major, **fields)


def basic_lstm(quantized, scale=0.02, batch=3, features=9, units=8):
    draw, rows, columns = Draw(), 4 * units, features + units
    if quantized:
        usual = (2.0**-7, 128)
        operands = [
            draw.quantized("uint8", (batch, features), *usual),
            state(batch, units, type="uint8", quantization=usual),
            const(draw.random.integers(80, 160, (rows, columns)), "uint8", scale, 119),
            const(draw.random.integers(-9000, 9000, rows), "int32", np.float32(scale) / 128),
            state(batch, units, type="int16", quantization=(2.0**-11,)),
        ]
        outputs = [out("uint8", *usual), out("int16", 2.0**-11)]
        outputs += [out("uint8", *usual), out("int16", 2.0**-12)]
    else:
        operands = [draw.floats(batch, features), state(batch, units), draw.weights(rows, columns)]
        operands += [draw.weights(rows), state(batch, units)]
        outputs = [out() for _ in range(4)]
    graph = single("LSTM", operands, outputs, "LSTM", fusedActivationFunction=TANH, kernelType=1)
    return graph.returning(*outputs[:3])
