"""Trained ONNX models, on real inputs, against ONNX Runtime."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

import backend_core as bc
from backend_core.formats.hub import fetch
from backend_core.testing import check_agreement, model_tolerance
from tests.formats.onnx.building import by_onnxruntime

MINILM = "Xenova/all-MiniLM-L6-v2"
HEAVY_LAYERS = {"Attention", "Convolution", "Gru", "Lstm", "MatMul", "TransposeConvolution"}
IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]

everywhere = pytest.mark.parametrize(
    "backends", [["ref"], pytest.param(["cl", "ref"], marks=pytest.mark.long)], ids=",".join
)


def photo(folder, height, width, name="chelsea.png", mode="RGB"):
    """[1, channels, height, width], from 0 to 255."""
    with Image.open(folder / name) as image:
        pixels = np.atleast_3d(np.asarray(image.convert(mode).resize((width, height))))
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def standardized(pixels):
    return ((pixels / 255 - IMAGENET[0]) / IMAGENET[1]).astype(np.float32)


def voice(samples, rate):
    """A vowel: harmonics of a rising pitch."""
    time = np.arange(samples) / rate
    phase = 2 * np.pi * (120 * time + 200 * time**2)
    return sum(np.sin(n * phase) / (3 * n) for n in range(1, 20)).astype(np.float32)


def mobilenet_feeds(folder):
    cat, coffee = (photo(folder, 224, 224, name) for name in ("chelsea.png", "coffee.png"))
    return [{"input": x / 127.5 - 1} for x in (cat, np.concatenate([coffee, cat]))]


FEEDS = {
    "derived_mobilenet_v2_f32": mobilenet_feeds,
    "derived_mobilenet_v2_qdq": mobilenet_feeds,
    "mnist_f32": lambda f: [{"Input3": photo(f, 28, 28, mode="L") / 255}],
    "shufflenet_v2_int8": lambda f: [{"input": standardized(photo(f, 224, 224))}],
    "squeezenet_f16": lambda f: [{"data_0": photo(f, 224, 224).astype(np.float16)}],
    "super_resolution_f32": lambda f: [{"input": photo(f, 224, 224, mode="L") / 255}],
    "ultraface_rfb320_f32": lambda f: [{"input": (photo(f, 240, 320) - 127) / 128}],
    "vittrack_f32": lambda f: [
        {"template": standardized(photo(f, 128, 128)), "search": standardized(photo(f, 256, 256))}
    ],
    "yunet_dynamic_f32": lambda f: [{"input": photo(f, *s)} for s in ((320, 320), (96, 160))],
}


def check(model, path, feeds):
    """Run both engines, and return our outputs."""
    plain, optimized = (by_onnxruntime(path, feeds, optimized) for optimized in (False, True))
    outputs = model.run(feeds)
    assert list(outputs) == list(plain)
    quantized = any(mark in path.stem for mark in ("int8", "qdq", "quantized"))
    for name, expected in plain.items():
        info = bc.TensorInfo(expected.shape, expected.dtype)
        spread = float(np.abs(expected - optimized[name]).max())
        rule = model_tolerance(info, "quantized" if quantized else "float32", spread)
        assert outputs[name].dtype == expected.dtype
        # DynamicQuantizeLinear rounds a zero point, and a last digit can decide which way. That
        # shifts a whole tensor, so ONNX Runtime's own two results may not agree under the rule.
        oracles = [expected]
        if quantized and not check_agreement(optimized[name], expected, rule):
            oracles.append(optimized[name])
        verdicts = [check_agreement(outputs[name], oracle, rule) for oracle in oracles]
        assert any(verdicts), (name, verdicts)
    first = model.backends[0]
    assert any(row.backend == first for row in model.placement)
    assert not [row for row in model.placement if row.type in HEAVY_LAYERS and row.backend != first]
    return outputs


def test_every_model_is_tested(models):
    tested = {*FEEDS, "gtcrn_f32", "silero_vad_f32"}
    present = {path.stem for path in models.glob("*.onnx")}
    assert present == {name for name in tested if models.has(f"{name}.onnx")}


@everywhere
@pytest.mark.parametrize("name", FEEDS)
def test_vision_model(name, backends, models, runtime):
    path = models / f"{name}.onnx"
    with bc.load(path, backends, runtime=runtime) as model:
        for feeds in FEEDS[name](models):
            check(model, path, feeds)


@everywhere
def test_speech_enhancement_carries_its_caches(backends, models, runtime):
    path = models / "gtcrn_f32.onnx"
    with bc.load(path, backends, runtime=runtime) as model:
        feeds = {name: np.zeros(spec.shape, spec.dtype) for name, spec in model.inputs.items()}
        for frame in voice(1536, 16000).reshape(3, 512):
            spectrum = np.fft.rfft(frame * np.hanning(512) ** 0.5).astype(np.complex64)
            feeds["mix"] = spectrum.view(np.float32).reshape(1, 257, 1, 2)
            feeds = dict(zip(model.inputs, check(model, path, feeds).values(), strict=True))


@everywhere
def test_voice_activity_branches_on_its_sample_rate(backends, models, runtime):
    path = models / "silero_vad_f32.onnx"
    with bc.load(path, backends, runtime=runtime) as model:
        for rate, samples, batch in ((16000, 576, 1), (8000, 288, 2)):
            state = np.zeros((2, batch, 128), np.float32)
            for chunk in voice(2 * batch * samples, rate).reshape(2, batch, samples):
                feeds = {"input": chunk, "state": state, "sr": np.array(rate, np.int64)}
                _, state = check(model, path, feeds).values()


@pytest.mark.long
@pytest.mark.parametrize(
    ("file", "backends"),
    [("model", "ref"), ("model", "cl"), ("model_quantized", "ref"), ("model_quantized", "cl,ref")],
)
def test_minilm(file, backends, runtime):
    address = f"hf://{MINILM}/onnx/{file}.onnx"
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    sentences = ["A cat sleeps.", "The orchestra tuned up before the conductor came on stage."]
    ids = np.array([encoding.ids for encoding in tokenizer.encode_batch(sentences)], np.int64)
    with bc.load(address, backends.split(","), runtime=runtime) as model:
        for part in (ids[:1, :6], ids[:, :21], ids):
            mask, types = (part != 0).astype(np.int64), np.zeros_like(part)
            feeds = {"input_ids": part, "attention_mask": mask, "token_type_ids": types}
            check(model, fetch(address), feeds)
