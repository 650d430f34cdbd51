"""Recipes for TFLite's convolutions, products, pooling, resizing and recurrences."""

import numpy as np
from flatbuffers import flexbuffers

from tests.formats.tflite import building, recurrent_cases
from tests.formats.tflite.building import const, given, out, state

from .tflite_draw import REALS, recipe

SAME, VALID, TANH = 0, 1, 4


def _weighted(d, shape, axis):
    """Weights whose `axis` counts the output channels, and their bias."""
    if not d.quantized:
        return d.tensor(shape, -1, 1, constant=not d.rarely()), d.tensor(
            [shape[axis]], constant=True
        )
    if d.dtype == np.uint8:
        weights = const(d.anywhere("u1", shape), None, 0.004, d.between(100, 150))
    else:
        scales = d.values("f4", d.pick(1, shape[axis]), 0.001, 0.006)
        weights = const(d.values("i1", shape, -127, 127), None, scales, 0, axis)
    stored = d.values("i8" if d.dtype == np.int16 else "i4", shape[axis], -9000, 9000)
    return weights, const(stored, None, np.float32(weights.scale) * np.float32(d.usual[0]))


def _window(d, axes="HW", dilated=True):
    options = {"padding": d.pick(SAME, VALID), "fusedActivationFunction": d.activation()}
    options |= {f"stride{axis}": d.pick(1, 2, 3) for axis in axes}
    options |= {f"dilation{axis}Factor": d.pick(1, 1, 2) for axis in axes if dilated}
    return [d.between(5, 9) for _ in axes], [d.pick(1, 2, 3) for _ in axes], options


@recipe("CONV_2D", REALS)
def convolution(d):
    (sizes, kernel, options), groups, each = _window(d), d.pick(1, 1, 2), d.size()
    x = d.tensor([d.size(2), *sizes, groups * each])
    operands = [x, *_weighted(d, [groups * d.size(9), *kernel, each], 0)]
    return d.node(operands, d.result(6), "Conv2D", **options)


@recipe("DEPTHWISE_CONV_2D", REALS)
def depthwise_convolution(d):
    (sizes, kernel, options), channels, each = _window(d), d.size(9), d.pick(1, 1, 3)
    operands = [d.tensor([2, *sizes, channels]), *_weighted(d, [1, *kernel, channels * each], 3)]
    return d.node(operands, d.result(6), "DepthwiseConv2D", depthMultiplier=each, **options)


@recipe("CONV_3D", ["float32"])
def convolution_3d(d):
    (sizes, kernel, options), channels = _window(d, "DHW"), d.size(3)
    weights, bias = _weighted(d, [*kernel, channels, d.size()], 4)
    operands = [d.tensor([1, *sizes, channels]), weights, *[bias] * d.flag()]
    return d.node(operands, None, "Conv3D", **options)


@recipe("TRANSPOSE_CONV", REALS)
@recipe("CONV_3D_TRANSPOSE", ["float32"])
def transposed_convolution(d):
    axes = "HW" if d.name == "TRANSPOSE_CONV" else "DHW"
    (sizes, kernel, options), before, after = _window(d, axes, False), d.size(3), d.size(4)
    spans = np.array(sizes) - (np.array(kernel) - 1) * (options["padding"] == VALID)
    x = d.tensor([1, *-(-spans // [options[f"stride{axis}"] for axis in axes]), before])
    shape = ([after, *kernel, before], 0) if axes == "HW" else ([*kernel, after, before], 3)
    weights, bias = _weighted(d, *shape)
    operands = [d.integers([1, *sizes, after]), weights, x, *[bias] * d.flag()]
    return d.node(operands, d.result(6), "TransposeConv" if axes == "HW" else "Conv3D", **options)


@recipe("FULLY_CONNECTED", REALS)
def fully_connected(d):
    shape, d.steps = d.shape(2), int(d.dtype == np.int16)
    weights, bias = _weighted(d, [d.size(20), shape[-1]], 0)
    options = {"keepNumDims": d.flag(), "fusedActivationFunction": d.activation()}
    return d.node(
        [d.tensor(shape), weights, d.maybe(bias)], d.result(6), "FullyConnected", **options
    )


@recipe("BATCH_MATMUL", ("float32", "qint8", "qint16"))
def batch_matmul(d):
    batch, (rows, depth, columns) = d.shape(0, 3), (d.size(9) for _ in range(3))
    options = {"adjX": d.flag(), "adjY": d.flag()}
    a = d.tensor(d.narrower(batch) + [rows, depth][:: 1 - 2 * options["adjX"]])
    shape = d.narrower(batch) + [depth, columns][:: 1 - 2 * options["adjY"]]
    b = d.tensor(shape, scaling=d.scaling(1), constant=d.flag())
    return d.node([a, b], d.result(6), "BatchMatMul", **options)


@recipe("AVERAGE_POOL_2D MAX_POOL_2D", REALS)
@recipe("L2_POOL_2D", ["float32"])
def pooling(d):
    sizes, (height, width), options = _window(d, dilated=False)
    x = d.tensor([d.size(2), *sizes, d.size()])
    return d.node([x], None, "Pool2D", filterHeight=height, filterWidth=width, **options)


@recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", REALS)
def resize(d):
    options = {"alignCorners": d.flag(), "halfPixelCenters": d.flag()}
    if d.name == "RESIZE_BILINEAR" and all(options.values()):
        return None
    d.steps = int(d.name == "RESIZE_BILINEAR" and d.dtype == np.uint8)
    operands = [d.tensor([d.size() for _ in range(4)]), d.integers([d.size(14), d.size(14)])]
    return d.node(operands, None, d.name.title().replace("_", ""), **options)


@recipe("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", ("float32", "qint8"))
def lstm(d):
    options = [name for name in recurrent_cases.OPTIONS if d.flag()]
    shape = [d.size(4) for _ in range(1 if d.name == "LSTM" else 2)]
    kind, activation = ("int8", TANH) if d.quantized else ("float", d.pick(1, 2, 3, TANH))
    return d.graph(
        recurrent_cases.lstm(kind, options, shape, d.flag(), activation, d.between(6, 12))
    )


@recipe("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", ["float32"])
def rnn(d):
    steps, batch, features, units = (d.size() for _ in range(4))
    options = {"fusedActivationFunction": d.pick(0, 1, 2, 3, TANH)}

    def cell():
        shapes = (units, features), (units, units), [units]
        return [*(d.tensor(s, -0.5, 0.5, constant=True) for s in shapes), state(batch, units)]

    if d.name == "RNN":
        return d.node([d.tensor((batch, features)), *cell()], None, "RNN", **options)
    options["timeMajor"] = d.flag()
    x = d.tensor((steps, batch, features) if options["timeMajor"] else (batch, steps, features))
    if d.name.startswith("UNI"):
        return d.node([x, *cell()], None, "SequenceRNN", **options)
    operands, outputs = [x, *cell(), *cell(), None, None, None], [out(), out()][d.flag() :]
    table = "BidirectionalSequenceRNN"
    return d.node(operands, outputs, table, mergeOutputs=len(outputs) == 1, **options)


@recipe("SVDF", ["float32"])
def svdf(d):
    batch, features, units, rank, memory = (d.size(4) for _ in range(5))
    shapes = (units * rank, features), (units * rank, memory), [units]
    weights = [d.tensor(shape, -1, 1, constant=True) for shape in shapes]
    operands = [
        given(d.values("f4", (batch, features))),
        *weights,
        state(batch, units * rank * memory),
    ]
    return d.node(operands, None, "SVDF", rank=rank, fusedActivationFunction=d.activation())


@recipe("BIDIRECTIONAL_SEQUENCE_LSTM", ["float32"])
def bidirectional_lstm(d):
    steps, batch, draw = d.size(4), d.size(3), building.Draw(d.between(0, 999))
    chosen = [name for name in ("coupled", "peepholes", "projection") if d.flag()]
    forward, backward = (recurrent_cases.lstm_operands(draw, "float", chosen, batch) for _ in "fb")
    options = {"timeMajor": d.flag(), "mergeOutputs": d.flag(), "cellClip": d.pick(0.0, 0.7)}
    if options["mergeOutputs"] and not options["timeMajor"] and batch > 1:
        return None  # LiteRT reads beyond the state.
    x = d.tensor((steps, batch, 5) if options["timeMajor"] else (batch, steps, 5))
    operands = [x, *forward[:17], *backward[:17], *forward[17:19], *backward[17:19], *[None] * 9]
    outputs, table = [out(), out()][options["mergeOutputs"] :], "BidirectionalSequenceLSTM"
    return d.node(operands, outputs, table, fusedActivationFunction=TANH, **options)


@recipe("RFFT2D REAL IMAG COMPLEX_ABS", ["float32"])
def spectrum(d):
    """With a part taken, since a complex tensor cannot be a model's output."""
    graph, lengths, d.unit = building.Graph(), [2 ** d.between(0, 3), 2 ** d.between(1, 4)], 30
    complex_ = graph.add("RFFT2D", [d.tensor(d.shape(2, 3)), const(lengths)], out("complex64"))
    graph.add("REAL" if d.name == "RFFT2D" else d.name, [complex_])
    return d.graph(graph)


@recipe("AudioSpectrogram", ["float32"])
def spectrogram(d):
    options = {"window_size": d.between(2, 40), "stride": d.size(9), "magnitude_squared": d.flag()}
    x, d.unit = d.tensor((d.between(40, 99), d.size(2)), -1, 1), 10
    return d.node([x], None, bytes(flexbuffers.Dumps(options)))


@recipe("Mfcc", ["float32"])
def cepstrum(d):
    options = {"lower_frequency_limit": d.between(20, 99), "upper_frequency_limit": 4000}
    options |= {"filterbank_channel_count": d.between(13, 40), "dct_coefficient_count": d.size(13)}
    operands = [d.tensor((1, d.size(), d.pick(129, 257)), 0, 9), const([d.pick(8000, 16000)])]
    return d.node(operands, None, bytes(flexbuffers.Dumps(options)))


@recipe("TFLite_Detection_PostProcess", ["float32"])
def detections(d):
    count, classes = d.between(30, 90), d.between(2, 4)
    options = {"max_detections": d.size(8), "max_classes_per_detection": d.pick(1, 2)}
    options |= {"detections_per_class": d.size(3), "use_regular_nms": d.flag()}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.4, "num_classes": classes}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    if options["use_regular_nms"]:
        options["max_classes_per_detection"] = 1  # LiteRT leaves the further rows unwritten.
    operands = [d.tensor((1, count, 4)), d.tensor((1, count, classes + d.flag()), 0, 1)]
    operands.append(d.tensor((count, 4), 0.05, 0.5, constant=True))
    return d.node(operands, [out() for _ in range(4)], bytes(flexbuffers.Dumps(options)))
