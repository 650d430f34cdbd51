"""Custom operators, complex tensors, and readers that plugins bring."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import backend_core as bc
from backend_core.formats import import_graph
from backend_core.plugin import FileOperator

from .building import XNNPACK, Draw, Graph, build, check, const, given, out, single

SAME, VALID = 1, 2


def flexible(**options):
    return bytes(flexbuffers.Dumps(options))


def run(runtime, graph):
    with bc.load(build(graph), backends=["ref"], runtime=runtime) as model:
        return list(model.run(graph.feed).values())


@pytest.mark.parametrize("lengths", [[4, 8], [2, 4], [8, 16], [1, 8]])
def test_spectrum_and_its_parts(runtime, lengths):
    graph = Graph()
    spectrum = graph.add("RFFT2D", [Draw().floats(2, 4, 8), const(lengths)], out("complex64"))
    flat = graph.add("RESHAPE", [spectrum, const([2, -1])], out("complex64"))
    parts = [graph.add(name, [flat]) for name in ("REAL", "IMAG", "COMPLEX_ABS", "CAST")]
    check(runtime, graph.returning(*parts))


@pytest.mark.parametrize("squared", [False, True])
def test_spectrogram(runtime, squared):
    options = flexible(window_size=30, stride=7, magnitude_squared=squared)
    check(runtime, single("AudioSpectrogram", [Draw().floats(100, 2)], out(), options))


def test_mfcc(runtime):
    options = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    options |= {"filterbank_channel_count": 40, "dct_coefficient_count": 13}
    operands = [Draw().floats(1, 3, 257, low=0, high=9), const([16000])]
    check(runtime, single("Mfcc", operands, out(), flexible(**options)))


@pytest.mark.parametrize(("padding", "window", "size"), [(SAME, 2, 8), (VALID, 3, 9)])
def test_transposed_convolution_with_bias(runtime, padding, window, size):
    """Of LiteRT's kernels, only XNNPACK has it."""
    draw = Draw()
    operands = [draw.floats(1, 4, 4, 3), draw.weights(5, window, window, 3), draw.weights(5)]
    y, options = out(shape=(1, size, size, 5)), struct.pack("<3i", padding, 2, 2)
    check(runtime, single("Convolution2DTransposeBias", operands, y, options), kernels=XNNPACK)


def test_pooling_with_argmax_and_back(runtime):
    graph, options = Graph(), struct.pack("<10i", SAME, 2, 2, 2, 2, *[0] * 5)
    x = given(np.reshape([[1, 5, -3], [2, 5, -1]], (1, 2, 3, 1)), "float32")
    pooled = graph.add("MaxPoolingWithArgmax2D", [x], [out(), out()], options)
    spread = graph.add("MaxUnpooling2D", pooled, out(), options)
    largest, places, unpooled = run(runtime, graph.returning(*pooled, spread))
    assert largest.ravel().tolist() == [5, -1]
    np.testing.assert_allclose(places.ravel(), [1.1, 2.1])
    assert unpooled[0, ..., 0].tolist() == [[0, 5, 0, 0], [0, 0, -1, 0]]


def test_crop_around_landmarks(runtime):
    """The first two points stand upright, so the crop is a quarter turn of a box of 4 by 2."""
    graph, points = Graph(), given([[[3.0, 1, 9], [3, 5, 9], [1, 3, 9], [50, 50, 9]]])
    options = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 1, 2]}
    options |= {"output_height": 2, "output_width": 2, "scale_x": 1.0, "scale_y": 1.0}
    options = flexible(target_rotation_radians=0.0, **options)
    matrix = graph.add("Landmarks2TransformMatrix", [points], out(), options)
    corners = graph.add(
        "TransformLandmarks", [given([[[0.0, 0, 7], [2, 2, 8]]]), matrix], out(), b""
    )
    image = given(np.add.outer(10 * np.arange(4), np.arange(6))[None, ..., None], "float32")
    sizes = flexible(output_height=2, output_width=2)
    crop = graph.add("TransformTensorBilinear", [image, matrix], out(), sizes)
    matrix, corners, crop = run(runtime, graph.returning(matrix, corners, crop))
    expected = [[0, -1, 0, 3], [2, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(matrix[0], expected, atol=1e-5)
    np.testing.assert_allclose(corners[0], [[3, 1, 7], [1, 5, 8]], atol=1e-5)
    # The second column falls on row 3.5, which is past the image's last.
    np.testing.assert_allclose(crop[0, ..., 0], [[17, 0], [16, 0]], atol=1e-4)


def test_resampler_fades_to_zero_outside(runtime):
    image = given(np.reshape([[2, 4], [6, 8]], (1, 2, 2, 1)), "float32")
    places = given([[[[0.5, 0.5], [-0.5, 0]], [[1, 1.75], [9, -9]]]])
    (y,) = run(runtime, single("Resampler", [image, places], out(), b""))
    assert y.ravel().tolist() == [5, 1, 2, 0]


@pytest.mark.parametrize("name", ["Scale", "NEG"])
def test_a_plugins_reader_wins_and_sees_the_options(name):
    options = flexible(by=[1.5, 2], mode="fast") if name == "Scale" else None
    data = build(single(name, [given([1.0])], out(), options))

    def lower(node):
        raise AssertionError("reading a file lowers nothing")

    (operation,) = import_graph(data, [FileOperator("tflite", name, lower)], bc.Limits()).operations
    assert operation.lower is lower
    assert operation.attributes["outputs"][0].dtype == np.float32
    if options:
        assert operation.attributes["custom_options"] == options
        assert (operation.attributes["by"], operation.attributes["mode"]) == ((1.5, 2), "fast")
