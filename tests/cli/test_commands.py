"""backends, run, bench, profile and cache."""

import io
import json
import logging
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rich.console import Console
from typer.testing import CliRunner

from backend_core.cache.disk import DiskCache
from backend_core.cli import app
from backend_core.cli.labels import fitted, read_labels
from backend_core.cli.output import Output
from tests.runtime.fakes import onnx_model

PLUGIN = """
from backend_core.plugin import Option
from tests.runtime.fakes import Fake

backend = Fake(options=[Option("fast", bool, False, "[bold]Hurry"), Option("level", int, 0, "")])
"""
SUM = """m (float[N, 3] a, float[N, 3] b) => (float[N, 3] y) {
    ["[/red]add"] s = Add(a, b)
    y = Relu(s)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sum.onnx").write_bytes(onnx_model(SUM))
    (tmp_path / "gadget.py").write_text(PLUGIN)
    np.save("a.npy", np.array([[1, 5, -3]], np.float32))
    return tmp_path


def command(line, code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def document(line, code=0):
    return json.loads(command(f"{line} --json", code).stdout, parse_constant=pytest.fail)


def identity(folder, kind):
    (folder / "same.onnx").write_bytes(
        onnx_model(f"m ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    )


def test_backends_lists_devices_and_options():
    listed = {
        entry["id"]: entry for entry in document("backends --plugin gadget.py:backend")["backends"]
    }
    assert list(listed) == ["remote", "cl", "fake", "ref"]
    assert listed["cl"]["devices"][0]["driver"]
    assert [option["name"] for option in listed["fake"]["options"]] == ["fast", "level"]
    assert "[bold]Hurry" in command("backends --plugin gadget.py:backend").stdout


def test_run_shows_the_placement_and_the_best_class(folder):
    (folder / "labels.txt").write_text("zero\n[one]\ntwo\n")
    line = "run sum.onnx --plugin gadget.py:backend -b fake,ref -i a.npy -i b=0 --labels labels.txt"
    shown = command(f"{line} --layers").stdout
    assert "[/red]add" in shown
    assert "fake: only add, multiply and reshape" in shown
    assert "1  5.0000  [one]" in shown
    result = document(f"{line} --exclude fake=Binary")
    assert [row["backend"] for row in result["placement"]] == ["ref", "ref"]
    assert result["outputs"]["y"]["top"][0] == {"index": 1, "score": 5, "label": "[one]"}


def test_random_input_is_seeded_announced_and_follows_the_given_sizes():
    np.save("a.npy", np.zeros((4, 3), np.float32))
    line = "run sum.onnx -b ref -i a=a.npy"
    assert "seeded random input for 'b': float32[4, 3]" in command(line).stderr
    results = [document(f"{line} --seed {seed}")["outputs"] for seed in (1, 1, 2)]
    assert results[0] == results[1] != results[2]
    assert document("run sum.onnx -b ref --shape a=7x3")["outputs"]["y"]["shape"] == [7, 3]


def test_archives_in_and_out():
    a, b = np.ones((2, 3), np.float32), np.full((2, 3), np.inf, np.float32)
    np.savez("named.npz", b=b, a=a)
    np.savez("plain.npz", a, a)
    assert document("run sum.onnx -b ref -i named.npz")["outputs"]["y"]["max"] == "inf"
    command("run sum.onnx -b ref -i plain.npz --save out.npz")
    command("run sum.onnx -b ref -i a=named.npz -i b=[[1,2,3],[4,5,6]] --save out.npy")
    assert_array_equal(np.load("out.npz")["y"], 2 * a)
    assert_array_equal(np.load("out.npy"), [[2, 3, 4], [5, 6, 7]])


@pytest.mark.parametrize(
    ("kind", "flags", "pixel"),
    [
        ("float[1, 3, 4, 5]", "", [1, -0.6, -1]),
        ("float[1, 4, 5, 3]", "--normalize unit --bgr", [0, 0.2, 1]),
        ("float[N, 3, H, W]", "--mean 5,1,0 --std 2", [125, 25, 0]),
        ("float[2, 3, 4, 5]", "--normalize imagenet --resize crop", [2.2489, -1.1429, -1.8044]),
        ("uint8[4, 5, 3]", "", [255, 51, 0]),
        ("int8[1, 4, 5, 3]", "", [127, -77, -128]),
        ("float[1, 1, 4, 5]", "--normalize none", [106]),
        ("float[1, 4, 5]", "--normalize none", [106]),
    ],
)
def test_images(folder, kind, flags, pixel):
    identity(folder, kind)
    Image.new("RGBA", (7, 9), (255, 51, 0, 255)).save("picture.png")
    command(f"run same.onnx -b ref -i picture.png {flags} --save out.npy")
    values = np.load("out.npy")
    channels = np.moveaxis(values, values.shape.index(len(pixel)), -1).reshape(-1, len(pixel))
    assert_allclose(channels, [pixel] * len(channels), atol=1e-4)


def test_a_photo_is_turned_upright_and_padded(folder):
    identity(folder, "uint8[1, 2, 3, 1]")
    (exif := Image.Exif())[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.array([[10, 20]], np.uint8)).save("photo.png", exif=exif)
    result = document("run same.onnx -b ref -i photo.png --resize pad")
    assert np.squeeze(result["outputs"]["y"]["values"]).tolist() == [[0, 10, 0], [0, 20, 0]]


@pytest.mark.parametrize(
    "content",
    [
        b"cat\ndog, hound\n",
        b"\xef\xbb\xbfcat\r\ndog, hound\r\n\r\n",
        "cat\ndog, hound".encode("utf-16"),
        b"0 cat\n1  dog, hound\n",
        b"1: dog, hound\n0: cat\n",
        b'id,name\n0,cat\n1,"dog, hound"\n',
        b"n01440764 cat\nn01443537 dog, hound\n",
        b'["cat", "dog, hound"]',
        b'{"0": ["n01", "cat"], "1": ["n02", "dog, hound"]}',
        b'{"id2label": {"0": "cat", "1": "dog, hound"}, "layers": 3}',
        b'{"dog, hound": 1, "cat": 0}',
        b"{0: 'cat',\n 1: 'dog, hound'}",
        b'item {\n name: "/m/1"\n id: 0\n display_name: "cat"\n}\nitem {id:1 name: "dog, hound"}',
    ],
    ids=range(13),
)
def test_labels_as_they_are_published(folder, content):
    (folder / "labels").write_bytes(content)
    assert read_labels(folder / "labels") == {0: "cat", 1: "dog, hound"}


def test_labels_that_are_digits_or_lack_the_background(folder):
    (folder / "labels").write_text("7\n\n747 jet\n")
    assert read_labels(folder / "labels") == {0: "7", 1: "", 2: "747 jet"}
    names = {index: f"class {index}" for index in range(1000)}
    assert fitted(names, 1001)[1] == "class 0"
    assert fitted(fitted(names, 1001), 1000) == names
    assert fitted(names, 10) is None
    assert "fit no output" in command("run sum.onnx -b ref --labels gadget.py").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.onnx -b ref", "cannot read missing.onnx"),
        ("a.npy -b ref", "but a numpy array"),
        ("sum.onnx -b reff", "Did you mean 'ref'"),
        ("sum.onnx -b ref -o fp16", "takes ID.NAME=VALUE"),
        ("sum.onnx -b ref -o cl.fp61=true", "Did you mean 'fp16'"),
        ("sum.onnx -b ref -o lc.fp16=true", "unknown backend 'lc'"),
        ("sum.onnx -b cl -o cl.fp16=maybe", "takes bool, not 'maybe'"),
        ("sum.onnx -b ref --plugin nothing.py", "nothing.py"),
        ("sum.onnx -b ref --pin Binary", "takes LAYERS=ID"),
        ("sum.onnx -b ref --shape a=1,-3", "takes NAME=SIZES"),
        ("sum.onnx -b ref --shape a=1,4", "cannot be [1, 4]"),
        ("sum.onnx -b ref --limit tensor_bytes=4", "above the limit"),
        ("sum.onnx -b ref --programs a.npy", "not a file of saved programs"),
        ("sum.onnx -b ref -i aa=a.npy", "Did you mean 'a'"),
        ("sum.onnx -b ref -i nothing.npy", "cannot read the input nothing.npy"),
        ("sum.onnx -b ref -i gadget.py", "is not a .npy file, a .npz file or an image"),
        ("sum.onnx -b ref -i objects.npy", "cannot read the input objects.npy"),
        ("sum.onnx -b ref -i doubles.npy", "cannot hold the file's 1e+300"),
        ("sum.onnx -b ref -i a.npy -i a=a.npy", "given twice"),
        ("sum.onnx -b ref --labels a.npy", "are not text"),
        ("sum.onnx -b ref --save no/out.npz", "no/out.npz: No such file"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    np.save("objects.npy", np.array([{}]))
    np.save("doubles.npy", np.full((1, 3), 1e300))
    result = command(f"run {arguments} --json", code=2)
    assert message in json.loads(result.stdout)["error"]["message"]
    assert sum(line.startswith("error: ") for line in result.stderr.splitlines()) == 1


def test_the_module_is_the_command_and_prints_no_traceback():
    arguments = [sys.executable, "-m", "backend_core", "run", "\x1b[2J.onnx", "-b", "ref"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    message = "error: cannot read \\x1b[2J.onnx: No such file or directory\n"
    assert (done.returncode, done.stdout, done.stderr) == (2, "", message)


@pytest.mark.parametrize("terminal", [True, False])
def test_compiles_show_on_a_terminal_only(terminal):
    with Output() as out:
        out.errors = Console(file=io.StringIO(), force_terminal=terminal, _environ={})
        with out.working("Loading"):
            logging.getLogger("backend_core.cl").info("Compiling [gemm]")
    shown = out.errors.file.getvalue()
    assert "Loading: Compiling [gemm]" in shown if terminal else shown == ""


def test_bench_has_a_column_for_each_backend_and_fails_if_one_does():
    line = "bench sum.onnx --plugin gadget.py:backend -b fake,ref -b ref --runs 4 --threads 2"
    results = document(f"{line} -o fake.fast=yes -o fake.level=3")["results"]
    assert [(r["layers"], r["runs"]) for r in results] == [
        ({"fake": 1, "ref": 1}, 8),
        ({"ref": 2}, 8),
    ]
    latency = results[0]["latency_ms"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
    assert results[0]["memory"]["peak"] > 0
    failed = command(f"{line} -b fake", code=2)
    assert "no backend can run" in failed.stderr
    assert "p99, ms" in failed.stdout


def test_profile_writes_a_table_a_trace_and_a_page(folder):
    line = "profile sum.onnx -b ref --runs 2 --trace trace.json --html page.html"
    assert "GFLOP/s" in command(line).stdout
    rows = {row["layer"]: row for row in document(line)["layers"]}
    assert rows["[/red]add"]["parameters"]["[/red]add"]["function"] == "add"
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "[/red]add" for event in events) == 2
    assert "<html" in (folder / "page.html").read_text(encoding="utf-8")


def test_cache_shows_and_clears(folder, monkeypatch):
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(folder / "cache"))
    DiskCache().put("cl", "key", bytes(68))
    assert document("cache")["backends"] == {"cl": {"entries": 1, "bytes": 100}}
    assert "Removed 1" in command("cache --clear").stdout
    assert document("cache")["entries"] == 0


@pytest.mark.parametrize("name", ["mobilenet_v1_025_224_f32", "mobilenet_v1_025_128_uint8"])
def test_a_real_model_sees_the_cat(models, name):
    files = f"{models / name}.tflite -i {models}/chelsea.png --labels {models}/imagenet_labels.txt"
    (output,) = document(f"run {files} -b ref")["outputs"].values()
    assert output["top"][0]["label"] == "Egyptian cat"


def test_an_error_names_the_inputs_that_were_made_up(folder):
    text = "m (float[N, 3] a, int64[2] sizes) => (float[?, ?] y) { y = Reshape(a, sizes) }"
    (folder / "shaped.onnx").write_bytes(onnx_model(text))
    error = document("run shaped.onnx -b ref -i a=a.npy", code=2)["error"]["message"]
    assert "made up: 'sizes'. Give them with --input" in error
