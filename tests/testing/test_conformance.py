import gc
import json
import os
import subprocess
import sys
import weakref
from xml.etree import ElementTree

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import conform
from backend_core.testing.cases import core_cases
from backends.cl.runtime.device import CLDevice
from tests.testing.faulty import arithmetic, assuming, caching, correct, crashing, fusing, memory
from tests.testing.shares import systematic_share

DENSE = "MatMul-fully_connected-float32"
THREE = ["MatMul-fully_connected-*float*"]
"""float32, float16 and bfloat16, in that order."""


@pytest.mark.parametrize(
    ("backend", "cases", "check"),
    [
        (arithmetic.OffByOnePadding, "Convolution-same-*", "results"),
        (arithmetic.SwappedOperands, "Binary-*-float32", "results"),
        (arithmetic.IgnoredDilation, "Convolution-dilated-float32", "results"),
        (arithmetic.WrongRounding, "MatMul-ties*", "results"),
        (arithmetic.IgnoredBias, DENSE, "results"),
        (arithmetic.LostNan, "MatMul-nan-float32", "results"),
        (fusing.BadFusion, "chain-convolution_relu-*", "results"),
        (fusing.SwappedInFusion, "chain-subtract_relu-*", "results"),
        (fusing.OperandsAsInputs, "chain-add_relu-*", "results"),
        (caching.StaleOutput, DENSE, "second run"),
        (memory.ModifiedInput, DENSE, "inputs unchanged"),
        (memory.ModifiedWeights, DENSE, "inputs unchanged"),
        (memory.UnwrittenTail, DENSE, "outputs written"),
        (memory.UnclearedScratch, DENSE, "outputs written"),
        (memory.ForgottenStream, DENSE, "outputs written"),
        (memory.SharedScratch, DENSE, "concurrent runs"),
        (memory.KeptBuffers, DENSE, "frees memory"),
        (memory.DeviceLeak, DENSE, "frees memory"),
        (memory.NativeLeak, DENSE, "frees memory"),
        (crashing.FailsToBuild, DENSE, "builds"),
        (memory.Overrun, DENSE, "stays in bounds"),
        (arithmetic.NarrowAccumulator, "MatMul-sum_25_bits-qint8", "results"),
        (caching.SizeOfFirstPlan, "Activation-sizes_relu-float32", "several sizes"),
        (caching.KeyWithoutBias, DENSE, "other weights"),
        (arithmetic.ReluDropsNan, "Activation-nan-float32", "results"),
        (arithmetic.FlushesDenormals, "Binary-denormal_add-*", "results"),
        (assuming.DepthwiseWithOneDilation, "Convolution-pairs_depthwise_*batch*-qint8", "results"),
        (assuming.NarrowRange, "Binary-both_ends_add-qint8", "results"),
        (assuming.TiesAway, "Binary-ties_half_even_add-qint8", "results"),
        (assuming.LeakyReluAsMaximum, "Activation-steep_leaky_relu-float32", "results"),
        (assuming.UsualAttentionScale, "Attention-own_scale-float32", "results"),
        (assuming.SameScaleIsACopy, "Pooling-other_zero_point_only_max-qint8", "results"),
        (assuming.KeyWithoutScales, "Convolution-siblings-qint8", "other weights"),
    ],
)
def test_each_fault_fails_the_check_that_names_it(backend, cases, check, tmp_path, monkeypatch):
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path))
    report = conform(backend(), cases=cases, isolate=False)
    assert not report
    assert {failure.check for failure in report.failures} == {check}


@pytest.mark.long
@pytest.mark.parametrize(
    "backend",
    [
        arithmetic.OffByOnePadding,
        arithmetic.SwappedOperands,
        arithmetic.IgnoredDilation,
        arithmetic.WrongRounding,
        arithmetic.IgnoredBias,
        fusing.BadFusion,
    ],
)
def test_the_quick_share_finds_wrong_arithmetic_unprompted(backend):
    assert "results" in {failure.check for failure in conform(backend(), quick=True).failures}


@pytest.mark.parametrize(
    "backend", [correct.Correct, correct.OnDevice, correct.HostAtTheEdges, fusing.Precompiling]
)
def test_the_same_backends_pass_without_their_faults(backend):
    cases = [DENSE, "MatMul-ties*", "Convolution-dilated-float32", "chain-convolution_relu-*"]
    report = conform(backend(), cases=cases, isolate=False)
    assert report.passed, str(report)
    assert report.counts["refused"] == 0


def test_a_run_in_this_process_lets_go_of_the_device_at_once(monkeypatch):
    """A GPU's driver allows only so many contexts."""
    opened, close = [], CLDevice.close
    monkeypatch.setattr(CLDevice, "close", lambda x: (opened.append(weakref.ref(x)), close(x)))
    gc.disable()
    try:
        assert conform("cl", cases=core_cases()[0].name, isolate=False).passed
        assert [device() for device in opened] == [None]
    finally:
        gc.enable()


@pytest.mark.long
def test_ref_keeps_the_contract():
    names = [case.name for case in (*core_cases(), *systematic_share(0.1))]
    report = conform("ref", cases=names)
    assert report.counts["passed"] == len(names), str(report)


def test_a_function_of_arrays_says_that_it_cannot_run_on_addresses():
    (failure,) = conform(memory.FunctionsOfAddresses(), cases=DENSE, isolate=False).failures
    assert "needs memory whose `view` is a numpy array, not int" in failure.detail


def test_a_failure_to_build_shows_the_backends_own_line():
    (failure,) = conform(crashing.FailsToBuild(), cases=DENSE, isolate=False).failures
    assert "failed in create_workload for layer 'matmul'" in failure.detail
    assert 'raise RuntimeError("no kernel for this size")' in failure.detail


def test_a_backend_that_claims_nothing_does_not_pass():
    report = conform(correct.ClaimsNothing(), quick=True, isolate=False)
    assert not report.passed
    assert not report.failures
    assert "claims none of the cases" in str(report)
    assert ElementTree.fromstring(report.to_junit())[0].get("failures") == "1"


@pytest.mark.parametrize(
    ("backend", "check", "words"),
    [
        (crashing.Crashes, "crash", ["Segmentation fault", "crashing.py", "in compute"]),
        (crashing.Exits, "crash", ["exit status 3", "the driver gives up"]),
        (crashing.Hangs, "hang", ["no answer in 3 s", "crashing.py", "in compute"]),
    ],
)
def test_a_crash_or_a_hang_fails_one_case_and_the_run_goes_on(backend, check, words):
    report = conform(backend(), cases=THREE, timeout=3)
    assert [result.status for result in report.results] == ["passed", "failed", "passed"]
    (failure,) = report.failures
    assert failure.check == check
    for word in ["during the check 'results'", "for layer 'matmul'", *words]:
        assert word in failure.detail
    assert ElementTree.fromstring(report.to_junit()).find(".//failure").get("type") == check


class DefinedInATest(correct.Correct):
    def __init__(self, log):
        self.log = log

    def workload(self, layer, options):
        with self.log.open("a") as file:
            print(os.getpid(), options["node"], file=file)
        return super().workload(layer, options)


def test_one_worker_serves_all_cases_with_the_plugins_state_and_options(tmp_path):
    assert conform(DefinedInATest(tmp_path / "log"), cases=THREE, options={"node": "given"})
    ((pid, option),) = {tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()}
    assert int(pid) != os.getpid()
    assert option == "given"


def test_a_plugin_that_cannot_travel_says_what_to_do():
    class Local(correct.Correct):
        pass

    with pytest.raises(bc.OptionError, match="isolate=False"):
        conform(Local())


@pytest.mark.parametrize("guarded", [True, False])
def test_a_plugin_in_the_main_script(tmp_path, guarded):
    script = tmp_path / "script.py"
    script.write_text(
        "from backend_core.testing import conform\n"
        "from tests.testing.faulty.correct import Correct\n"
        "class Mine(Correct): pass\n"
        f"if __name__ == '__main__' or {not guarded}: print(conform(Mine(), cases={DENSE!r}))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert ("mine conforms: 1 passed" in done.stdout) == guarded
    assert ("Put the call under" in done.stderr) != guarded


def test_known_failures_are_strict(tmp_path):
    def run(listing):
        cases = [DENSE, "MatMul-no_bias-float32", "Convolution-same-float32"]
        return conform(arithmetic.IgnoredBias(), cases=cases, known_failures=listing, isolate=False)

    (tmp_path / "known.txt").write_text("# A comment.\n\nMatMul-fully_connected-*  # no bias yet\n")
    report = run(tmp_path / "known.txt")
    assert report.passed
    assert report.counts == {"passed": 1, "failed": 0, "known failure": 1, "refused": 1}
    assert "no bias yet" in report.results[1].detail
    (fixed,) = run([DENSE, "MatMul-no_bias-float32"]).failures
    assert (fixed.name, fixed.check) == ("MatMul-no_bias-float32", "known failures")
    report = run({DENSE: "", "Convolution-same-float32": "refused by now"})
    assert not report.passed
    assert "refuses every case of the known failure" in report.problems[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"known_failures": ["MatMul-fuly_connected-float32"]}, f"Did you mean '{DENSE}'"),
        ({"known_failures": "no/such/file"}, "cannot read the list of known failures"),
        ({"cases": "Convolusion"}, "matches no case"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"seed": -1}, "seed must be"),
        ({"options": {"fast": True}}, "has no option 'fast'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(bc.OptionError, match=message):
        conform("ref", isolate=False, **arguments)


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("reff", "Did you mean 'ref'"),
        ("missing.py", "there is no file"),
        (f"{correct.__file__}:Corect", "Did you mean 'Correct'"),
    ],
)
def test_a_backend_that_is_not_there(backend, message):
    with pytest.raises(bc.BackendUnavailableError, match=message):
        conform(backend, isolate=backend == "reff")


def test_a_broken_plugin_is_named_by_its_file(tmp_path):
    (path := tmp_path / "empty.py").touch()
    with pytest.raises(bc.BackendUnavailableError, match=r"empty\.py' is broken"):
        conform(str(path), isolate=False)


def test_reports_by_layer_and_type():
    cases = [DENSE, "MatMul-no_bias-*", "Softmax-*axis-float32"]
    report = conform(arithmetic.IgnoredBias(), cases=cases, seed=7, isolate=False)
    document = json.loads(json.dumps(report.to_json()))
    one_each = {"passed": 1, "failed": 1, "known failure": 0, "refused": 0}
    assert document["layers"]["MatMul"]["float32"] == one_each
    assert document["layers"]["MatMul"]["qint8"]["passed"] == 1
    assert document["cases"][-1]["detail"].startswith("not mine")
    assert document["environment"]["seed"] == 7
    assert document["environment"]["versions"]["numpy"] == np.__version__
    assert document["environment"]["backends"]["ignoredbias"].keys() == {
        "device",
        "driver",
        "options",
    }
    suite = ElementTree.fromstring(report.to_junit())[0]
    assert int(suite.get("tests")) == len(suite.findall("testcase")) == len(report.results)
    assert int(suite.get("skipped")) == len(suite.findall("*/skipped")) == len(report.results) - 3
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == [DENSE]


def test_a_released_name_of_several_functions_still_lists_their_failures():
    name = "Activation-nan-float32"
    report = conform(arithmetic.LostNan(), cases=name, known_failures=[name], isolate=False)
    assert report.passed
    assert report.counts["known failure"] == 14


def test_the_support_matrix_has_a_row_for_each_function():
    cases = ["Activation-relu-*", "Activation-tanh-float32", "Activation-nan_relu-float16"]
    report = conform(arithmetic.ReluDropsNan(), cases=cases, isolate=False)
    report.environment["backends"]["reludropsnan"]["device"] = "<b>|x"
    markdown, page = report.to_markdown(), report.to_html()
    assert "| Layer | float32 | float16 | bfloat16 |" in markdown
    assert "| Activation relu | yes | 1 of 2 fail | yes |" in markdown
    assert "| Activation tanh | no |  |" in markdown
    assert "<td>Activation tanh</td><td>no</td>" in page
    assert ("<b>" in markdown, "<b>" in page) == (False, False)


@pytest.mark.long
def test_onnxs_node_tests_with_refusals_skipped():
    report = conform(
        arithmetic.SwappedOperands(), suite="onnx", cases=["test_add", "test_sub", "Abs"]
    )
    found = {result.name: result.status for result in report.results}
    assert found == {"test_abs": "refused", "test_add": "passed", "test_sub": "failed"}
