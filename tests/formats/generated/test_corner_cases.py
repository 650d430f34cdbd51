"""Corners of operators that are easy to get wrong, each with the right value written out."""

import numpy as np
import pytest

import backend_core as bc
from tests.formats.onnx.building import by_onnxruntime, fixed, noise, parsed, single
from tests.formats.tflite import building as tflite

MS = "com.microsoft."


@pytest.fixture
def run(runtime):
    def run(model, feeds):
        source = model if isinstance(model, bytes) else model.SerializeToString()
        with bc.load(source, ["ref"], runtime=runtime) as loaded:
            return list(loaded.run(feeds).values())

    return run


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("Shrink", [np.uint8([3, 10, 100])], {"lambd": 5.0, "bias": 2.0}, [0, 8, 98]),
        ("Shrink", [np.int8([-100, 100, 3])], {"lambd": 300.0}, [0, 0, 0]),
        ("Shrink", [np.int32([-65, 0, 7])], {"bias": 0.5}, [-64, 0, 6]),
        ("ThresholdedRelu", [np.float16([1, 0.5])], {"alpha": 0.9999}, [1, 0]),
        ("MeanVarianceNormalization", [np.float16([900, -900])], {"axes": [0]}, [1, -1]),
        ("Sum", [np.float16([n]) for n in (6e4, 6e4, -6e4)], {}, [6e4]),
        (MS + "FusedMatMul", [np.float16([[512]])] * 2, {"alpha": 0.125}, [[32768]]),
        (MS + "BiasGelu", [np.float16([-6e4])] * 2, {}, [0]),
        (
            MS + "SkipLayerNormalization",
            [*[np.float16([[[4e4, -4e4]]])] * 2, np.float16([1, 1])],
            {},
            [[[1, -1]]],
        ),
        ("CenterCropPad", [np.int8([[1, 2, 3]]), np.int32([2, 1])], {}, [[2], [0]]),
        ("Erf", [np.int32([-9, 1, 9])], {"opset": 9}, [-1, 0, 1]),
        ("Clip", [np.float16([np.inf, -3]), fixed(0, "f2")], {}, [65504, 0]),
        ("Clip", [np.float16([np.inf, -3]), np.array(0, "f2")], {}, [65504, 0]),
        (
            "Clip",
            [np.array([np.inf, -3], bc.bfloat16), fixed(0, bc.bfloat16)],
            {},
            [255 * 2.0**120, 0],
        ),
        (
            "ScatterElements",
            [np.array([True, False, False]), np.array([0, 1]), np.array([False, True])],
            {"reduction": "add"},
            [True, True, False],
        ),
    ],
)
def test_types_at_their_edges(run, operator, inputs, attributes, expected):
    (y,) = run(*single(operator, *inputs, outputs=[inputs[0].dtype.name], **attributes))
    assert (y.dtype, y.tolist()) == (inputs[0].dtype, expected)


def test_a_same_transposed_convolution_multiplies_the_size_by_the_stride(run):
    inputs = np.float32([[[1, 2]]]), fixed([[[3.0]]])
    (y,) = run(*single("ConvTranspose", *inputs, strides=[2], auto_pad="SAME_UPPER"))
    assert y.tolist() == [[[3, 0, 6, 0]]]


@pytest.mark.parametrize(("side", "expected"), [("UPPER", [1, 4, 7]), ("LOWER", [0, 3, 6])])
def test_negative_same_padding_skips_elements(run, side, expected):
    options = {"kernel_shape": [1], "strides": [3], "auto_pad": f"SAME_{side}"}
    x = np.arange(9, dtype="f4").reshape(1, 1, 9)
    results = run(*single("AveragePool", x, **options))
    results += run(*single("MaxPool", x, outputs=("f4", "i8"), **options))
    assert [y.ravel().tolist() for y in results] == [expected] * 3


def test_a_quantized_average_counts_what_its_window_overhangs(run):
    unit = fixed(1.0), fixed(0, "u1")
    options = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    inputs = np.uint8([[[2, 4, 10]]]), *unit, *unit
    model, feeds = single(MS + "QLinearAveragePool", *inputs, outputs=["u1"], **options)
    assert (
        run(model, feeds)[0].tolist() == by_onnxruntime(model, feeds)["y0"].tolist() == [[[3, 5]]]
    )


def test_an_empty_sequence_ends_in_zeros(run):
    inputs = noise(2, 2, 3), noise(1, 1, 3), noise(1, 1, 1), None, np.int32([0, 2]), noise(1, 2, 1)
    model, feeds = single("RNN", *inputs, hidden_size=1, outputs=(None, "f4"))
    (state,) = run(model, feeds)
    assert state[0, 0, 0] == 0
    np.testing.assert_allclose(state, by_onnxruntime(model, feeds)["y1"], 1e-5)


def test_a_first_prompt_takes_only_its_first_position(run):
    parts = [noise(1, 4, 16, seed=seed) for seed in range(3)]
    rest = None, None, np.int32([3]), np.array(4, "i4"), *noise(2, 9, 8), np.array([[1, 1, 0, 1]])
    options = {"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1, "outputs": ("f4",) * 3}
    model, feeds = single(MS + "GroupQueryAttention", *parts, *rest, **options)
    for ours, theirs in zip(run(model, feeds), by_onnxruntime(model, feeds).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_wholly_masked_row_in_float16_averages_the_values(run):
    x, weights = np.float16([[[1, 2], [3, 8]]]), np.tile(np.eye(2, dtype="f2"), 3)
    inputs = x, fixed(weights), fixed(np.zeros(6, "f2")), np.int32([[0, 0]])
    options = {"num_heads": 1, "mask_filter_value": -3.4e38, "outputs": ["f2"]}
    (y,) = run(*single(MS + "Attention", *inputs, **options))
    assert y.tolist() == [[[2, 5], [2, 5]]]


@pytest.mark.parametrize(("trips", "expected", "warnings"), [(10, 1024, 1), (3, 8, 0)])
def test_a_loop_warns_where_onnx_runtime_would_stop(run, caplog, trips, expected, warnings):
    model = parsed("""
    g (int64 trips, float x) => (float y) <float five = {5}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float s) => (bool again, float t) {
            t = Add(s, s)
            again = Less(t, five)
        }>
    }""")
    feeds = {"trips": np.array(trips), "x": np.array(1, "f4")}
    assert (run(model, feeds), by_onnxruntime(model, feeds)["y"]) == ([expected], 8)
    assert caplog.text.count("ONNX Runtime stops there") == warnings


@pytest.mark.parametrize(
    ("begin", "end", "stride", "mask", "expected"),
    [(-2, 2, 1, 0, [4, 5]), (3, 2, 1, 1, [0, 1]), (-1, -2, -1, 0, [5, 4]), (1, -2, -1, 0, [1, 0])],
)
def test_a_slice_by_offset_counts_from_its_first_element(run, begin, end, stride, mask, expected):
    operands = [
        tflite.given(np.arange(6.0), "f4"),
        *(tflite.const([n]) for n in (begin, end, stride)),
    ]
    options = {"offset": True, "beginMask": mask}
    graph = tflite.single("STRIDED_SLICE", operands, tflite.out(), "StridedSlice", **options)
    assert run(tflite.build(graph), graph.feed)[0].tolist() == expected


def test_neighbouring_int16_values_are_not_equal(run):
    operands = [tflite.given(np.int16(x), None, 1e-4, 0) for x in ([100, 100], [101, 100])]
    graph = tflite.single("EQUAL", operands, tflite.out("bool"))
    assert run(tflite.build(graph), graph.feed)[0].tolist() == [False, True]


def test_a_quantized_output_after_a_change_of_layout(runtime, backend):
    model = parsed("""
    g (uint8[4, 8] x) => (uint8[8, 4] y) <float scale = {0.5}, uint8 zero = {3}> {
        real = DequantizeLinear(x, scale, zero)
        moved = Transpose(real)
        y = QuantizeLinear(moved, scale, zero)
    }""")
    x = noise(4, 8, dtype="u1")
    with bc.load(model.SerializeToString(), [backend], runtime=runtime) as loaded:
        assert loaded.run({"x": x})["y"].tolist() == x.T.tolist()


@pytest.mark.parametrize(
    "body",
    [
        "x = ConstantOfShape(big) w = ConstantOfShape(half) y = Conv(x, w)",
        "x = Expand(one, big) w = ConstantOfShape(half) y = Conv(x, w)",
        "y = Conv <pads = [9000, 9000, 0, 0], strides = [9000, 9000]> (one, one)",
        "y = MaxPool <pads = [9000, 9000, 0, 0], kernel_shape = [9001, 9001]> (one)",
        "x = Expand(one, long) y = Attention(x, x, x)",
        "x = Expand(one, wide) y = Resize(x, , , long)",
    ],
)
def test_what_a_layer_allocates_for_itself_counts_toward_the_limit(runtime, body):
    sizes = {"big": (3000, 3000), "half": (1500, 1500), "long": (30000, 1), "wide": (1, 30000)}
    shapes = ", ".join(f"int64[4] {name} = {{1, 1, {h}, {w}}}" for name, (h, w) in sizes.items())
    model = parsed(
        f"g (float[1, 1, 1, 1] one) => (float[A, B, C, D] y) <{shapes}> {{ {body} }}", 23
    )
    with pytest.raises(bc.LimitError, match="memory_bytes"):
        bc.load(model, ["ref"], runtime=runtime, limits=bc.Limits(memory_bytes=128 << 20))
