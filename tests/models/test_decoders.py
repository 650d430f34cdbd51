"""A small Llama with random weights, in the form of onnxruntime-genai's builder."""

import functools
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import backend_core as bc
from backend_core.testing.locating import load_plugin
from benchmarks.decoder_models import DecoderShape, write_onnx

EXAMPLES = Path(__file__).parents[2] / "examples"
SHAPE = DecoderShape(layers=2, hidden=128, inner=192, heads=4, key_heads=2, vocabulary=300)
PROMPT = [5, 17, 299, 0, 42, 7]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    write_onnx(path := tmp_path_factory.mktemp("llama") / "model.onnx", SHAPE, "float32", True)
    return path


def greedy(run, names, prompt, count):
    """The tokens that follow the prompt, and the logits that each was chosen from."""
    cache = {name: np.zeros((1, 2, 0, 32), np.float32) for name in names if "past" in name}
    tokens, logits, new = [], [], prompt
    for total in range(len(prompt), len(prompt) + count):
        feed = {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64)}
        outputs = run(feed | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        logits.append(outputs["logits"][0, -1])
        tokens += (new := [int(logits[-1].argmax())])
    return tokens, np.array(logits)


@pytest.fixture(scope="module")
def oracle(path):
    session = onnxruntime.InferenceSession(path)
    names = [y.name for y in session.get_outputs()]
    return functools.partial(
        greedy,
        lambda feed: dict(zip(names, session.run(None, feed), strict=True)),
        [x.name for x in session.get_inputs()],
    )


@pytest.fixture(scope="module")
def expected(oracle):
    return oracle(PROMPT, 40)


def check(model, expected):
    tokens, logits = greedy(model.run, model.inputs, PROMPT, 40)
    assert tokens == expected[0]
    np.testing.assert_allclose(logits, expected[1], 0, 1e-4 * np.abs(expected[1]).max())


def test_on_ref(runtime, path, expected):
    with bc.load(path, ["ref"], runtime=runtime) as model:
        check(model, expected)


@pytest.mark.long
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_one_plan_serves_every_token_on_cl(runtime, path, expected, schedule):
    options = {"cl": {"schedule": schedule}}
    with bc.load(path, ["cl"], options, late_failure="error", runtime=runtime) as model:
        check(model, expected)
        assert model.memory_report.plans == 2


@pytest.mark.long
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_carried_cache_grows_in_place_on_cl(runtime, path, expected, schedule):
    keywords = {"carry": {"present.*": "past_key_values.*"}, "late_failure": "error"}
    options = {"cl": {"schedule": schedule}}
    with bc.load(path, ["cl"], options, runtime=runtime, **keywords) as model:
        check(model, expected)
        assert not [copy for copy in model.copies if copy.tensor.startswith("past")]


def test_the_tiny_backend_runs_its_share_through_the_decompositions(runtime, path, expected):
    tiny_backend = load_plugin(str(EXAMPLES / "tiny_backend.py"))

    with bc.load(path, [tiny_backend, "ref"], runtime=runtime) as model:
        check(model, expected)
        assert "MatMul" in {row.type for row in model.placement if row.backend != "ref"}


@pytest.mark.parametrize("backend", ["ref", pytest.param("cl", marks=pytest.mark.long)])
def test_the_example_generates_the_same_tokens_in_interleaved_streams(
    runtime, path, oracle, backend
):
    example = runpy.run_path(str(EXAMPLES / "generate_text.py"))
    prompts = [[*PROMPT[index % 3 :], index] for index in range(8)]
    with bc.load(path, [backend], carry=example["CARRY"], runtime=runtime) as model:
        streams = [example["generate"](model, x, 20, -1, model.new_state()) for x in prompts]
        tokens = np.transpose(list(zip(*streams, strict=True))).tolist()
    assert tokens == [oracle(prompt, 20)[0] for prompt in prompts]
