"""Libraries that were written for ONNX Runtime give the same results here, unmodified."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

import backend_core as bc
from backend_core.ort import patched
from backend_core.testing import check_agreement, model_tolerance
from tests.testing.faulty.arithmetic import Planted

pytestmark = pytest.mark.long

LINES = ("Backends are plugins", "OpenCL 3.0 works")
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def read_page():
    from rapidocr import RapidOCR

    page = Image.new("RGB", (420, 130), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((15, 15 + 55 * row), line, "black", ImageFont.load_default(30))
    reader = RapidOCR(params={"Det.limit_side_len": 128})
    return reader, reader(np.array(page))


def load_voice():
    from piper import PiperVoice

    path, _ = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    return PiperVoice.load(path)


def speak(voice):
    from piper import SynthesisConfig

    (chunk,) = voice.synthesize("Hello there.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return chunk.audio_float_array


def backends_of(session):
    return {row.backend for row in session.model.placement}


def test_rapidocr(runtime):
    _, expected = read_page()
    with patched(["cl", "ref"], runtime=runtime):
        reader, result = read_page()
    assert backends_of(reader.text_rec.session.session) == {"cl"}
    assert result.txts == expected.txts == LINES
    np.testing.assert_array_equal(result.boxes, expected.boxes)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-4)


def test_the_check_inside_rapidocr_names_a_planted_fault(tmp_path):
    options = {"planted": {"node": "Conv.60"}}
    checked = patched([Planted(), "ref"], options, check=True, reproducers=tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)_det_.*first at fault: 'Conv.60'"), checked:
        read_page()
    assert list(tmp_path.rglob("test_*.py"))


def test_piper(runtime):
    """The rule allows for the spread between ONNX Runtime's own plain and optimized kernels."""
    expected = speak(theirs := load_voice())
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    theirs.session = onnxruntime.InferenceSession(theirs.session._model_path, plain)
    spread = float(np.abs(speak(theirs) - expected).max())
    with patched(["cl", "ref"], runtime=runtime):
        audio = speak(voice := load_voice())
    assert "cl" in backends_of(voice.session)
    rule = model_tolerance(bc.TensorInfo(expected.shape, expected.dtype), spread=spread)
    assert (verdict := check_agreement(audio, expected, rule)), verdict
