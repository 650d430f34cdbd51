"""Through a real sshd. The commands of docs/board.md run through one too."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, all_cases, check_agreement, conform
from tests.backends.remote.far import KILL
from tests.backends.remote.sshd import board
from tests.backends.remote.workers import (
    FAR,
    accumulator,
    eventually,
    far,
    has_ended,
    run,
)
from tests.formats.onnx.building import by_onnxruntime

pytestmark = pytest.mark.long
DIGITS = Path(__file__).parents[3] / "examples/digits/digits.onnx"
SSH = f"ssh board backend-core worker --plugin {FAR}"
ON_CL = {"command": SSH, "backend": "cl"}


@pytest.fixture(scope="module")
def runtime():
    with board() as path, pytest.MonkeyPatch.context() as patch, bc.Runtime() as runtime:
        patch.setenv("PATH", path)
        yield runtime


def test_cl_conforms(runtime):
    """One case of each layer type: the others test `cl` further, and not the link."""
    first = {case.layer: case.name for case in reversed(all_cases()) if case.quick}
    report = conform("remote", options=ON_CL, cases=first.values(), isolate=False)
    assert report.passed, str(report)
    assert report.counts["passed"] > 30
    assert report.environment["backends"]["remote"]["device"].startswith("cl on ")


def test_a_model_is_split_between_a_remote_backend_and_a_local_one(runtime):
    pin = {"Pooling": "ref"}
    with bc.load(DIGITS, ["remote", "ref"], {"remote": ON_CL}, runtime=runtime, pin=pin) as model:
        shape = model.inputs["image"].sample().shape
        inputs = {"image": np.random.default_rng(0).random(shape, np.float32)}
        (actual,) = model.run(inputs).values()
        assert {row.backend for row in model.placement} == {"remote", "ref"}
    (expected,) = by_onnxruntime(DIGITS, inputs).values()
    assert check_agreement(actual, expected, Tolerance(relative=1e-4))


def test_a_planted_fault_is_located_and_reproduced(runtime, tmp_path):
    node = "/0/mix/mix.1/mix.1.0/Conv"
    command = [sys.executable, "-m", "backend_core", "compare", DIGITS, "-b", "far", "--json"]
    command += ["--remote", SSH, "-o", f"far.wrong={node}", "--reproducers", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    (saved,) = tmp_path.glob("*.onnx")
    assert [layer.name for layer in bc.read(saved)] == [node]
    again = subprocess.run(
        [sys.executable, saved.with_suffix(".py")], capture_output=True, text=True
    )
    assert f"at fault: {node!r}" in again.stderr


def test_killing_the_worker_in_mid_run_loses_only_that_run(runtime):
    with bc.load(accumulator(), ["remote"], far(SSH), runtime=runtime) as model:
        assert run(model, 1) == [1, 2]
        with pytest.raises(bc.BackendError, match=r"(?s)`ssh board .* ended.*last words"):
            run(model, KILL)
        assert run(model, 1) == [2, 4]


def test_the_pytest_fixture_takes_the_flag_and_leaves_no_worker(runtime, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import backend_core as bc, pathlib\n"
        "def test_it(backend, assert_backends_agree):\n"
        f"    assert_backends_agree({str(DIGITS)!r}, min_share=0.5)\n"
        "    (opened,) = bc.Runtime().select([backend])\n"
        "    pathlib.Path(backend).write_text(opened.instance.driver)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--backend", "far", "--remote", SSH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    pid = int((tmp_path / "remote@far").read_text().partition(";")[0].removeprefix("process "))
    eventually(lambda: has_ended(pid))
