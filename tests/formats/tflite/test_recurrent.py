import itertools

import numpy as np
import pytest

import backend_core as bc

from .building import Draw, LiteRT, assert_same, build, check, const, out, single, state
from .recurrent_cases import OPTIONS, TANH, basic_lstm, lstm, lstm_operands

EVERY_CHOICE = [c for count in range(6) for c in itertools.combinations(OPTIONS, count)]


@pytest.mark.parametrize("options", EVERY_CHOICE, ids="+".join)
@pytest.mark.parametrize("kind", ["float", "int8"])
def test_sequence_lstm(runtime, kind, options):
    check(runtime, lstm(kind, options, (9, 3)), runs=3)


@pytest.mark.parametrize("options", [(), OPTIONS], ids="+".join)
@pytest.mark.parametrize("kind", ["float", "int8"])
@pytest.mark.parametrize("shape", [(3,), (2, 5)], ids=["one_step", "batch_major"])
def test_other_forms(runtime, kind, options, shape):
    check(runtime, lstm(kind, options, shape, time_major=False), runs=3)


@pytest.mark.parametrize("cell_bits", range(9, 16))
@pytest.mark.parametrize("options", [(), ("normalization", "peepholes")], ids="+".join)
def test_long_integer_lstm_at_each_cell_scale(runtime, cell_bits, options):
    check(runtime, lstm("int8", options, (60, 2), units=40, cell_bits=cell_bits))


@pytest.mark.parametrize("activation", range(1, 5))
def test_lstm_activations(runtime, activation):
    check(runtime, lstm("float", activation=activation))


@pytest.mark.parametrize("options", [(), OPTIONS], ids="+".join)
def test_int8_weights_under_float_data(runtime, options):
    """LiteRT would quantize the data too, so it is given the weights as floats."""
    graph = lstm("hybrid", options)
    actual = bc.load(build(graph), backends=["ref"], runtime=runtime).run(graph.feed)
    for value in graph.values:
        if value.scale:
            value.data, value.type = value.data * np.float32(value.scale), "float32"
    assert_same(actual, LiteRT(build(graph)).run(graph.feed))


@pytest.mark.parametrize("quantized", [False, True])
def test_basic_lstm(runtime, quantized):
    check(runtime, basic_lstm(quantized), runs=40)


def test_basic_lstm_with_a_second_rounding(runtime):
    """LiteRT has only an optimized kernel, whose matrix library rounds a negative half up."""
    check(runtime, basic_lstm(True, scale=0.003), steps=1)


def test_state_persists_until_reset(runtime):
    graph = lstm("int8", shape=(2, 3), time_major=False)
    litert = LiteRT(build(graph))
    first, second = litert.run(graph.feed), litert.run(graph.feed)
    assert not np.array_equal(*first.values(), *second.values())
    with bc.load(build(graph), backends=["ref"], runtime=runtime) as model:
        assert_same(model.run(graph.feed), first)
        assert_same(model.run(graph.feed, state=model.new_state()), first)
        assert_same(model.run(graph.feed), second)
        model.state.reset()
        assert_same(model.run(graph.feed), first)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("second_input", ["none", "backward", "both"])
def test_bidirectional_lstm(runtime, time_major, second_input):
    draw, shape = Draw(), (4, 2, 5) if time_major else (2, 4, 5)
    forward, backward = (lstm_operands(draw, "float", OPTIONS[1:3], 2) for _ in range(2))
    operands = [draw.floats(*shape), *forward[:17], *backward[:17], *forward[17:19]]
    operands += [*backward[17:19], None if second_input == "none" else draw.floats(*shape)]
    operands += [draw.weights(7, 5) if second_input == "both" else None for _ in range(8)]
    outputs = [out()] if time_major else [out(), out()]
    fields = {"timeMajor": time_major, "mergeOutputs": time_major, "fusedActivationFunction": TANH}
    table = "BidirectionalSequenceLSTM"
    check(
        runtime, single("BIDIRECTIONAL_SEQUENCE_LSTM", operands, outputs, table, **fields), runs=2
    )


@pytest.mark.parametrize("time_major", [False, True])
def test_rnns(runtime, time_major):
    draw, shape = Draw(), (4, 2, 5) if time_major else (2, 4, 5)

    def cell():
        return [draw.weights(3, 5), draw.weights(3, 3), draw.weights(3), state(2, 3)]

    fields = {"fusedActivationFunction": TANH}
    check(runtime, single("RNN", [draw.floats(2, 5), *cell()], out(), "RNN", **fields), runs=2)
    fields["timeMajor"] = time_major
    operands = [draw.floats(*shape), *cell()]
    graph = single("UNIDIRECTIONAL_SEQUENCE_RNN", operands, out(), "SequenceRNN", **fields)
    check(runtime, graph, runs=2)
    second = [draw.floats(*shape), draw.weights(3, 5), draw.weights(3, 5)]
    # In batch-major order, LiteRT overlooks a second input that has no weights.
    for auxiliary in ([None] * 3, second, *[[second[0], None, None]] * time_major):
        name, table = "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN"
        graph = single(name, [*operands, *cell(), *auxiliary], [out(), out()], table, **fields)
        check(runtime, graph, runs=2)


def test_svdf(runtime):
    draw = Draw()
    operands = [draw.floats(2, 5), draw.weights(6, 5), draw.weights(6, 4), draw.weights(3)]
    graph = single("SVDF", [*operands, state(2, 24)], out(), "SVDF", rank=2)
    check(runtime, graph, runs=6)


def test_integer_svdf(runtime):
    draw = Draw()
    operands = [
        draw.quantized("int8", (2, 5), 0.02, 7),
        draw.quantized("int8", (60, 5), 0.005, constant=True),
        const(draw.random.integers(-5000, 5000, (60, 4)), "int16", 1e-4),
        draw.integers(30, low=-(10**7), high=10**7, constant=True),
        state(2, 240, type="int16", quantization=(1.3e-4,)),
    ]
    fields = {"rank": 2, "fusedActivationFunction": 1}
    check(runtime, single("SVDF", operands, out("int8", 0.03, -20), "SVDF", **fields), runs=6)
