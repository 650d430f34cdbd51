"""`patched`, its check, the subcommand and the fixture."""

import contextlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedBefore

import backend_core as bc
from backend_core import ort
from backend_core.ort import InferenceSession as Ours
from tests.formats.onnx.building import noise, parsed, single
from tests.testing.faulty.arithmetic import Planted, SwappedOperands
from tests.testing.faulty.correct import Correct

ROOT = Path(__file__).parents[2]
FEED = {"x": np.array([[1, 2]], np.float32), "n": np.array(1)}
SCRIPT = """
import sys
import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

providers = onnxruntime.get_available_providers()
session = onnxruntime.InferenceSession("model.onnx", providers=providers)
try:
    session.run(None, {"x": np.ones(3, "f4"), "n": 1})
except InvalidArgument:
    print(session.model.backends, sys.argv[1:], session.run(["y"], {"x": [[1, 2]], "n": 1})[0])
"""


def python(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def run_checked(backend, model, feeds, folder):
    """Like a library that hides errors."""
    with ort.patched([backend, "ref"], check=True, reproducers=folder):
        session = onnxruntime.InferenceSession(model)
        with contextlib.suppress(Exception):
            return [session.run(None, feed)[0] for feed in feeds]


def test_names_are_replaced_everywhere_and_then_restored(path, monkeypatch):
    original = onnxruntime.InferenceSession
    (path.parent / "late_library.py").write_text("from onnxruntime import InferenceSession as S")
    monkeypatch.syspath_prepend(path.parent)
    with contextlib.suppress(KeyError), ort.patched(backends=["ref"]):
        late = importlib.import_module("late_library")
        assert onnxruntime.InferenceSession is ImportedBefore is late.S is Ours
        session = late.S(path)
        raise KeyError
    assert onnxruntime.InferenceSession is ImportedBefore is late.S is original
    assert ort.InferenceSession is Ours is not original
    assert session.run(["y"], FEED)[0].tolist() == original(path).run(["y"], FEED)[0].tolist()


def test_blocks_nest(path):
    with ort.patched(["ref"]):
        with ort.patched([Correct(), "ref"], pin={"shift": "ref"}):
            inner = onnxruntime.InferenceSession(path)
        assert onnxruntime.InferenceSession(path).model.backends == ("ref",)
    inner.run(None, FEED)
    placed = {origin: row.backend for row in inner.model.placement for origin in row.origins}
    assert (placed["weigh"], placed["shift"]) == ("correct", "ref")


def test_a_subclass_from_before_the_patch_gets_a_warning(caplog):
    class Early(onnxruntime.InferenceSession):
        pass

    with ort.patched(["ref"]):
        assert f"{Early} was defined before the patch" in caplog.text


def test_a_backend_that_is_built_on_onnxruntime_gets_the_real_one(path):
    made = []

    class Wrapper(Correct):
        def compute(self, layer, *arrays):
            made.append(type(onnxruntime.InferenceSession(path, onnxruntime.SessionOptions())))
            return super().compute(layer, *arrays)

    with ort.patched([Wrapper(), "ref"]):
        onnxruntime.InferenceSession(path).run(None, FEED)
    assert set(made) == {onnxruntime.InferenceSession}


def test_onnxruntime_need_not_be_installed(path):
    program = f"""
import sys
sys.modules["onnxruntime"] = None
from backend_core.ort import patched
with patched(["ref"]):
    exec({SCRIPT!r})
assert [name for name in sys.modules if name.startswith("onnxruntime")] == ["onnxruntime"]
assert sys.modules["onnxruntime"] is None
"""
    done = python(path.parent, "-c", program)
    assert (done.returncode, done.stdout) == (0, "('ref',) [] [[ 9. 39.]]\n"), done.stderr


def test_the_check_passes_a_sound_backend(path):
    results = run_checked(Correct(), path, [FEED | {"n": n} for n in range(3)], path.parent)
    assert [y.tolist() for y in results] == [[[10 - n, 40 - n]] for n in range(3)]


def test_the_check_allows_for_half_precision(tmp_path):
    class Rounding(Correct):
        def compute(self, layer, *arrays):
            return np.nextafter(super().compute(layer, *arrays), np.float16(np.inf))

    text = "g (float16[50] x) => (float16[50] y) { t = Tanh(x) y = Mul(t, x) }"
    feeds = [{"x": noise(50, dtype="f2", seed=seed) * 10**seed} for seed in range(3)]
    assert len(run_checked(Rounding(), parsed(text).SerializeToString(), feeds, tmp_path)) == 3


def test_the_check_names_the_layer_even_if_the_library_hides_the_error(path, tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)call 1 of .*first at fault: 'shift'"):
        run_checked(SwappedOperands(), path, [FEED], tmp_path / "faults")
    assert list((tmp_path / "faults").rglob("test_*.py"))


def test_the_check_finds_a_fault_that_only_a_later_input_shows(path, tmp_path):
    class WrongAboveHundred(Correct):
        def compute(self, layer, *arrays):
            return np.minimum(super().compute(layer, *arrays), 100)

    with pytest.raises(AssertionError, match=r"(?s)call 2 of .*first at fault: 'weigh'"):
        run_checked(WrongAboveHundred(), path, [FEED, FEED | {"x": FEED["x"] * 9}], tmp_path)


def test_the_check_finds_a_fault_that_a_fresh_load_does_not_have(tmp_path):
    class WearsOut(Correct):
        runs = 0

        def compute(self, layer, *arrays):
            first = vars(self).setdefault("first", layer)
            self.runs += layer is first
            return super().compute(layer, *arrays) + np.float32(layer is first and self.runs > 1)

    model, feed = single("Tanh", FEED["x"])
    with pytest.raises(AssertionError, match=r"(?s)call 2 of .*right on a fresh load"):
        run_checked(WearsOut(), model.SerializeToString(), [feed, feed], tmp_path)


def test_a_model_that_draws_random_numbers_is_checked_layer_by_layer(tmp_path):
    text = "g (float[1, 2] x) => (float[1, 2] y) { r = RandomNormalLike(x) [mix] y = Sub(x, r) }"
    data, feed = parsed(text).SerializeToString(), {"x": FEED["x"]}
    assert run_checked(Correct(), data, [feed], tmp_path)[0].shape == (1, 2)
    with pytest.raises(AssertionError, match="first at fault: 'mix'"):
        run_checked(SwappedOperands(), data, [feed], tmp_path)


def test_the_reference_cannot_be_checked_against_itself(path):
    with ort.patched(["ref"], check=True), pytest.raises(bc.OptionError, match="check needs"):
        onnxruntime.InferenceSession(path)


@pytest.mark.parametrize(
    "how", [["script.py"], pytest.param(["-m", "script"], marks=pytest.mark.long)]
)
def test_the_subcommand_passes_on_arguments_and_the_exit_status(how, path):
    (path.parent / "script.py").write_text(SCRIPT + "sys.exit(7)")
    done = python(path.parent, "-m", "backend_core", "ort", "-b", "ref", *how, "-b", "--help")
    assert (done.returncode, done.stdout) == (7, "('ref',) ['-b', '--help'] [[ 9. 39.]]\n")


@pytest.mark.long
def test_the_subcommand_s_check(path):
    (path.parent / "script.py").write_text(SCRIPT)
    plugin = f"{ROOT / 'tests/testing/faulty/arithmetic.py'}:{Planted.__name__}"
    flags = ["--plugin", plugin, "-b", "planted,ref", "-o", "planted.node=weigh", "--check"]
    done = python(
        path.parent, "-m", "backend_core", "ort", *flags, "--reproducers", ".", "script.py"
    )
    assert done.returncode == 1
    assert re.search(r"first at fault: 'weigh'.*reproduce it: pytest", done.stderr, re.DOTALL)


def test_the_fixture(backend_core_ort, path):
    session = onnxruntime.InferenceSession(path)
    assert session.run(["y"], FEED)[0].tolist() == [[9, 39]]
    assert session.model.backends[0] == backend_core_ort
    assert bool(session._check) == (backend_core_ort != "ref")
