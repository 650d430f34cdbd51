"""`conform --export`, a stand-in for a board that knows only ONNX, and `conform --judge`."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

from backend_core.cli import app
from tests.formats.onnx.export.oracle import in_onnxruntime

CHOSEN = ["Convolution-same-*", "TopK-*-float32", "Pooling-max_nan-*", "QLstm-plain-*"]
DATA = "Convolution-same-float32/test_data_set_0"


def conform(*words, status=0):
    done = CliRunner().invoke(app, ["conform", "--json", *map(str, words)])
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


def array(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


@pytest.fixture
def folder(tmp_path):
    written = conform("--export", tmp_path / "cases", *(f"--case={name}" for name in CHOSEN))
    assert list(written["left_out"]) == ["QLstm-plain-qint8"]
    return tmp_path / "cases"


def run_on_the_board(folder):
    for data in folder.glob("*/test_data_set_0"):
        model = onnx.load(data.parent / "model.onnx")
        inputs = {x.name: array(data / f"input_{n}.pb") for n, x in enumerate(model.graph.input)}
        atol = json.loads((data.parent / "data.json").read_text())["atol"]
        for number, output in enumerate(in_onnxruntime(model, inputs).values()):
            onnx.save_tensor(numpy_helper.from_array(output), data / f"actual_{number}.pb")
            expected = array(data / f"output_{number}.pb")
            np.testing.assert_allclose(output.astype(float), expected.astype(float), 0, atol)


def test_right_outputs_pass_and_none_at_all_do_not(folder):
    assert "nothing was tested" in conform("--judge", folder, status=1)["problems"][0]
    run_on_the_board(folder)
    report = conform("--judge", folder, "--matrix", folder / "matrix.md")
    assert report["counts"]["passed"] == len(report["cases"]) > 8


def test_wrong_cut_and_foreign_outputs_are_named(folder):
    right, raw = array(folder / DATA / "output_0.pb"), folder / DATA / "actual_0.raw"

    def verdict(*flags, status=1):
        report = conform("--judge", folder, "-k", "Convolution-same-float32", *flags, status=status)
        return report["cases"][0]["detail"]

    raw.write_bytes(right.tobytes())
    assert verdict(status=0) == ""
    raw.write_bytes(right.astype(np.float16).astype(np.float32).tobytes())
    assert "output 'y0' has relative error" in verdict()
    assert verdict("--precision", "float16", status=0) == ""
    raw.write_bytes(right.tobytes()[:-4])
    assert f"actual_0.raw has {right.nbytes - 4:,} bytes" in verdict()
    raw.with_suffix(".pb").write_text("Segmentation fault")
    assert "actual_0.pb is not an ONNX TensorProto" in verdict()


def test_bad_arguments(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for words, text in {
        (): "give one of a backend",
        ("ref", "--export", tmp_path): "give one of a backend",
        ("--export", tmp_path): "is not empty",
        ("--export", tmp_path / "new", "--opset", 7): "opset must be from 13",
        ("--judge", tmp_path): "was not written by `conform --export`",
    }.items():
        assert text in conform(*words, status=2)["error"]["message"]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
