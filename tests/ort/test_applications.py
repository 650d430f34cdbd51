"""Libraries that were written for ONNX Runtime give the same results here, unmodified."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

from backend_core.ort import patched
from backend_core.testing import Tolerance, check_agreement
from tests.testing.faulty import Planted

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


def speak():
    from piper import PiperVoice, SynthesisConfig

    path, _ = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    voice = PiperVoice.load(path)
    (chunk,) = voice.synthesize("Hello there.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return voice, chunk.audio_float_array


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
    options = {"planted": {"node": "MatMul.5"}}
    checked = patched([Planted(), "ref"], options, check=True, reproducers=tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)_rec_.*first at fault: 'MatMul.5'"), checked:
        read_page()
    assert list(tmp_path.rglob("test_*.py"))


def test_piper(runtime):
    _, expected = speak()
    with patched(["cl", "ref"], runtime=runtime):
        voice, audio = speak()
    assert "cl" in backends_of(voice.session)
    assert (verdict := check_agreement(audio, expected, Tolerance(relative=1e-4))), verdict
