"""Trained TFLite models against LiteRT."""

import functools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import backend_core as bc
from backend_core.testing import check_agreement, model_tolerance
from tests.formats.tflite.building import XNNPACK, LiteRT, pack

CLASSIFIERS = ["mobilenet_v1_025_128_uint8", "mobilenet_v1_025_224_f32", "mobilenet_v2_int8"]
SMALL = [
    "ds_cnn_int16",
    "dtln_lstm_int8",
    "micro_speech_int8",
    "mnist_lstm_f32",
    "person_detect_int8",
    "tiny_ad_int8",
    "tiny_kws_hybrid",
    "tiny_kws_int8",
    "tiny_resnet8_f32",
    "tiny_resnet8_int8",
]
LARGE = ["blazeface_f16", *CLASSIFIERS]
CHOOSING = ["deeplabv3_mnv2_dm05_uint8", "movenet_lightning_int8", "ssd_mobilenet_v1_uint8"]
"""Their outputs follow an ArgMax or detection post-processing."""
QUICK = {"ref": {*SMALL, *LARGE, "ssd_mobilenet_v1_uint8"}, "cl": {"dtln_lstm_int8"}}
HEAVY = {"Convolution", "TransposeConvolution", "MatMul", "Lstm", "QLstm"}


def on(names, *choices):
    return pytest.mark.parametrize(
        ("name", "backends"),
        [
            pytest.param(
                name,
                backends.split("+"),
                id=f"{name}-{backends}",
                marks=() if name in QUICK.get(backends, ()) else pytest.mark.long,
            )
            for name in names
            for backends in choices
        ],
    )


def photo(models, name, spec):
    _, height, width, channels = spec.sample().shape
    image = Image.open(models / f"{name}.png").convert("RGB" if channels == 3 else "L")
    pixels = np.reshape(image.resize((width, height)), (1, height, width, channels)).astype(int)
    scaled = pixels / 127.5 - 1 if spec.dtype.kind == "f" else pixels + np.iinfo(spec.dtype).min
    return scaled.astype(spec.dtype)


def feeds(models, inputs):
    """Both photos, or for audio two inputs of noise. A model with state takes them in turn."""
    ((name, spec),), random = inputs.items(), np.random.default_rng(0)
    info = spec.sample()
    if info.rank == 4 and info.shape[1] == info.shape[2]:
        return [{name: photo(models, subject, spec)} for subject in ("chelsea", "coffee")]
    if info.is_float:
        return [{name: random.normal(size=info.shape).astype(info.dtype)} for _ in range(2)]
    bounds = np.iinfo(info.dtype)
    draw = functools.partial(random.integers, bounds.min // 4, bounds.max // 4, info.shape)
    return [{name: draw(info.dtype)} for _ in range(2)]


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def for_litert(name, data):
    """It refuses the axis that an old converter gave this model's biases."""
    if name != "person_detect_int8":
        return data
    model = unpacked(data)
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return pack(model)


def head_and_tail(data):
    """The model up to its first choices, and from there on."""
    model = unpacked(data)
    graph, model.signatureDefs = model.subgraphs[0], None
    choices = (schema.BuiltinOperator.ARG_MAX, schema.BuiltinOperator.CUSTOM)
    head, tail, chosen = [], [], set()
    for node in graph.operators:
        code = model.operatorCodes[node.opcodeIndex].deprecatedBuiltinCode
        if code in choices or chosen.intersection(node.inputs):
            chosen.update(node.outputs)
            tail.append(node)
        else:
            head.append(node)
    made = {index for node in head for index in node.outputs}
    border = sorted(made.intersection(index for node in tail for index in node.inputs))
    outputs, graph.outputs, graph.operators = graph.outputs, border, head
    first = pack(model)
    graph.inputs, graph.outputs, graph.operators = border, outputs, tail
    return first, pack(model)


def compare(model, data, inputs, arithmetic="float32"):
    """Judge each run by how far LiteRT's own kernels are apart. Return the reference's results."""
    reference, optimized, results = LiteRT(data), LiteRT(data, XNNPACK), []
    for feed in inputs:
        actual, expected, other = (engine.run(feed) for engine in (model, reference, optimized))
        assert list(actual) == list(expected)
        for name, wanted in expected.items():
            spec, spread = model.outputs[name], np.abs(wanted.astype(float) - other[name]).max()
            tolerance = model_tolerance(spec.sample(), arithmetic, spread)
            verdict = check_agreement(actual[name], wanted, tolerance, spec.quantization)
            assert verdict, f"{name}: {verdict}"
        results.append(expected)
    return results


def assert_heavy_layers_on(backend, model):
    assert {row.backend for row in model.placement if row.type in HEAVY} == {backend}


def test_every_model_is_listed(models):
    assert {path.stem for path in models.glob("*.tflite")} == {*SMALL, *LARGE, *CHOOSING}


@on(SMALL + LARGE, "ref", "cl", "cl+ref")
def test_agrees_with_litert(runtime, models, name, backends):
    data = (models / f"{name}.tflite").read_bytes()
    with bc.load(data, backends=backends, runtime=runtime) as model:
        arithmetic = "quantized" if name == "tiny_kws_hybrid" else "float32"
        compare(model, for_litert(name, data), feeds(models, model.inputs), arithmetic)
        assert_heavy_layers_on(backends[0], model)


@on(CHOOSING, "ref", "cl+ref")
def test_agrees_with_litert_on_each_side_of_a_choice(runtime, models, name, backends):
    data = (models / f"{name}.tflite").read_bytes()
    head, tail = head_and_tail(data)
    with bc.load(head, backends=backends, runtime=runtime) as model:
        borders = compare(model, head, inputs := feeds(models, model.inputs))
    with bc.load(tail, backends=backends, runtime=runtime) as model:
        (expected, _) = compare(model, tail, borders)
    with bc.load(data, backends=backends, runtime=runtime) as model:
        shapes = {name: y.shape for name, y in model.run(inputs[0]).items()}
        assert shapes == {name: y.shape for name, y in expected.items()}
        assert_heavy_layers_on(backends[0], model)


@on(CLASSIFIERS, "ref", "cl")
def test_cat_and_espresso(runtime, models, name, backends):
    labels = (models / "imagenet_labels.txt").read_text().splitlines()
    with bc.load(models / f"{name}.tflite", backends=backends, runtime=runtime) as model:
        scores = [y for feed in feeds(models, model.inputs) for y in model.run(feed).values()]
    assert [labels[y.argmax()] for y in scores] == ["Egyptian cat", "espresso"]
