"""`new-backend`, `conform` and `compare`."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from backend_core.cli import app

ROOT = Path(__file__).parents[2]
FAULTY = ROOT / "tests/testing/faulty"
DENSE = "MatMul-fully_connected-float32"
NODE = "[red]x[/red]\x1b[2J<b>"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def model(tmp_path):
    proto = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]>'
        "g (float[N, 3] x) => (float[N, 3] y) { a = Add(x, x) y = Abs(a) }"
    )
    proto.graph.node[0].name = NODE
    onnx.save(proto, tmp_path / "model.onnx")
    return "model.onnx"


@pytest.mark.parametrize("name", ["mine", "My-npu2", "json"])
def test_a_new_backend_conforms_as_it_is_written(cli, name):
    assert cli("new-backend", name).exit_code == 0
    project = tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]
    module = project["entry-points"]["backend_core.backends"][name]
    path = Path(name, *module.split(".")).with_suffix(".py")
    result = cli("conform", path, "--in-process", "-k", "Activation-*-float32")
    assert (result.exit_code, f"{name} conforms" in result.stdout) == (0, True), result.output


@pytest.mark.parametrize(
    ("name", "message"),
    [("../out", "cannot name"), ("9x", "cannot name"), ("ref", "installed"), ("old", "exists")],
)
def test_new_backend_refuses_and_changes_nothing(cli, name, message):
    Path("old").mkdir()
    Path("old/README.md").write_text("mine")
    result = cli("new-backend", name)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert [path.read_text() for path in Path().rglob("*.*")] == ["mine"]


@pytest.mark.long
def test_from_nothing_to_a_tested_backend_in_a_fresh_environment(tmp_path):
    def run(*command, cwd=tmp_path):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        program = tmp_path / "venv/bin" / command[0]
        done = subprocess.run(
            [program, *command[1:]], cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout

    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "tests")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    venv.create(tmp_path / "venv", with_pip=True)
    run("pip", "install", source)
    shutil.rmtree(source)
    run("backend-core", "new-backend", "mine")
    run("pip", "install", "./mine")
    assert "mine conforms" in run("backend-core", "conform", "mine")
    assert "The mine backend" in run("backend-core", "backends")
    run("pip", "install", "pytest")
    assert " passed" in run("pytest", "-q", cwd=tmp_path / "mine")


def test_conform_shows_layers_types_and_failures(cli):
    backend = [
        f"{FAULTY}/arithmetic.py:IgnoredBias",
        "--in-process",
        "-k",
        DENSE,
        "-k",
        "MatMul-no_bias-*",
    ]
    result = cli("conform", *backend, "-k", "Softmax", "--junit", "out.xml")
    assert result.exit_code == 1
    for words in ("float32 1/2, qint8 1/1", "Refused altogether: Softmax", f"{DENSE}: failed"):
        assert words in result.stdout
    assert ElementTree.parse("out.xml").getroot()[0].get("failures") == "1"
    Path("known.txt").write_text(DENSE)
    result = cli("conform", *backend, "--known-failures", "known.txt", "-o", "fp16=on", "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["counts"]["known failure"]) == (0, 1)
    assert document["environment"]["backends"]["ignoredbias"]["options"]["fp16"] is True


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["reff"], "Did you mean 'ref'"),
        (["ref", "-o", "fast"], "NAME=VALUE"),
        (["ref", "-o", "fast=1"], "has no option 'fast'"),
        (["ref", "--junit", "no/out.xml"], "no folder"),
    ],
)
def test_conform_cannot_run(cli, words, message):
    result = cli("conform", "--in-process", *words)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_compare_names_the_node_as_text_and_writes_a_test(cli, model):
    planted = ["--plugin", f"{FAULTY}/arithmetic.py:Planted", "-b", "planted,ref", "--in-process"]
    assert cli("compare", model, *planted, "--samples", 3, "--min-share", 1).exit_code == 0
    assert not Path("faults").exists()
    result = cli("compare", model, *planted, "-o", f"planted.node={NODE}")
    assert result.exit_code == 1
    assert f"first at fault: {NODE!r} (Binary) on planted" in result.stdout
    result = cli("compare", model, *planted, "-o", f"planted.node={NODE}", "--json")
    fault = json.loads(result.stdout)["comparisons"][0]["fault"]
    assert fault["nodes"] == [NODE]
    assert [Path(fault["reproducer"])] == list(Path("faults").glob("*.py"))


def test_compare_draws_the_fault(cli, model):
    planted = [
        "--plugin",
        f"{FAULTY}/arithmetic.py:Planted",
        "-b",
        "planted",
        "-o",
        f"planted.node={NODE}",
    ]
    assert cli("compare", model, *planted, "--html", "report.html").exit_code == 1
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.count('"fault":true') == 1
    assert "planted against ref" in page
    assert "[2J<b>" not in page


def test_compare_takes_folders_of_inputs_and_expected_outputs(cli, model):
    for folder, factor in (("in", -1), ("out", 2)):
        Path(folder).mkdir()
        for rows in (1, 2):
            np.save(f"{folder}/{rows}.npy", np.full((rows, 3), factor * rows, np.float32))
    words = ["compare", model, "-b", "ref", "--each", "in", "--expected", "out", "--in-process"]
    result = cli(*words)
    assert (result.exit_code, "expected outputs, on 2 samples" in result.stdout) == (0, True)
    np.save("out/2.npy", np.full((2, 3), 4.1, np.float32))
    assert cli(*words).exit_code == 1
    assert cli(*words, "--absolute", 0.2).exit_code == 0


def test_compare_one_backend_under_two_sets_of_options(cli, model):
    words = [
        "compare",
        model,
        "--plugin",
        f"{FAULTY}/correct.py:Halving",
        "-b",
        "halving",
        "--in-process",
    ]
    result = cli(*words, "--reference", "halving", "-o", "halving.fp16=true")
    assert (result.exit_code, "relative L2" in result.stdout) == (0, True)
    result = cli(*words, "--reference", "halving")
    assert (result.exit_code, "only with itself" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("backend", "kind"),
    [
        ("CrashesAtNode", "crash"),
        pytest.param("CrashesLater", "crash", marks=pytest.mark.long),
        pytest.param("HangsAtNode", "hang", marks=pytest.mark.long),
    ],
)
def test_compare_survives_a_native_crash_or_a_hang(cli, model, backend, kind):
    own = backend.lower()
    planted = ["--plugin", f"{FAULTY}/crashing.py:{backend}", "-b", own, "-o", f"{own}.node={NODE}"]
    result = cli("compare", model, *planted, "--json", "--timeout", 5 if kind == "hang" else 120)
    crash = json.loads(result.stdout)["crash"]
    assert (result.exit_code, crash["kind"], crash["backend"], crash["layer"]) == (
        1,
        kind,
        own,
        NODE,
    )
    assert "in give_up" in crash["stack"]


@pytest.mark.long
def test_fuzz_survives_a_native_crash(cli):
    result = cli("fuzz", f"{FAULTY}/crashing.py:CrashesAtNode", "--max-failures", 1, "--json")
    (failure,) = json.loads(result.stdout)["failures"]
    assert (result.exit_code, failure["crash"]["kind"]) == (1, "crash")
    assert "in give_up" in failure["crash"]["stack"]
    assert [line for line in failure["smallest"] if line.startswith(failure["crash"]["layer"])]


def test_conform_writes_a_matrix_and_takes_a_precision(cli):
    words = [
        "conform",
        f"{FAULTY}/correct.py:Halving",
        "--in-process",
        "-k",
        DENSE,
        "--matrix",
        "a.md",
    ]
    result = cli(*words, "--matrix", "a.html", "--precision", "tf32")
    assert (result.exit_code, "declared precision: tf32 in MatMul" in result.stdout) == (0, True)
    assert "| MatMul | yes |" in Path("a.md").read_text()
    assert "<td>yes</td>" in Path("a.html").read_text()


def test_compare_measures_accuracy_over_a_labelled_folder(cli, model):
    Path("labels.txt").write_text("ant\nTabby cat, tabby\ndog\n")
    for name, best in (("tabby_cat/a", 1), ("tabby_cat/b", 0), ("2/a", 2), ("ant/a", 0)):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"set/{name}.npy", np.eye(3, dtype="f")[best, None])
    words = [
        "compare",
        model,
        "-b",
        f"{FAULTY}/correct.py:Correct",
        "--labelled",
        "set",
        "--in-process",
    ]
    document = json.loads(cli(*words, "--labels", "labels.txt", "--json").stdout)
    assert document["reference_accuracy"] == {"top_1": 0.75, "top_5": 1}
    assert document["comparisons"][0]["accuracy"] == {"top_1": 0.75, "top_5": 1}
    result = cli(*words)
    assert (result.exit_code, "'ant' names no class" in result.stderr) == (2, True)


def test_bench_against_a_baseline(cli, model):
    words = ["bench", model, "-b", "ref", "--runs", 3]
    document = json.loads(cli(*words, "--json").stdout)

    def against(least, median, slow, encoding="utf-8"):
        document["results"][0]["latency_ms"] = {"min": least, "p50": median, "p90": slow}
        Path("old.json").write_text(json.dumps(document), encoding=encoding)
        return cli(*words, "--baseline", "old.json").exit_code

    assert against(1e6, 1e6, 1e6, "utf-16") == 0
    assert against(1e-9, 1e-9, 1e-9) == 1
    assert against(1e-9, 1e-9, 1e6) == 0  # The baseline was that noisy itself.
    document["model"] = "other.onnx"
    assert against(1, 1, 1) == 2


@pytest.mark.long
def test_a_working_copy_stands_beside_its_installed_release(cli, model):
    shutil.copytree(ROOT / "backends/ref", "copy/ref")
    source = Path("copy/ref/workloads/elementwise.py")
    source.write_text(source.read_text().replace('"add": np.add', '"add": np.subtract'))
    words = ["compare", model, "--json"]
    result = json.loads(cli(*words, "-b", "copy/ref/plugin.py").stdout)["comparisons"][0]
    assert (result["backend"], result["fault"]["nodes"]) == ("ref-local", [NODE])
    done = subprocess.run([sys.executable, result["fault"]["reproducer"]], capture_output=True)
    assert b"on ref-local" in done.stderr
    assert (
        "ID=FILE"
        in cli(*words, "--in-process", "--plugin", f"ref={FAULTY}/correct.py:Correct").stderr
    )
    renamed = ["--plugin", f"dev={FAULTY}/correct.py:Correct", "-b", "dev", "--in-process"]
    assert cli(*words, *renamed).exit_code == 0
