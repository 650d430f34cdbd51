import json

import pytest
from onnx import parser
from typer.testing import CliRunner

from backend_core.cli import app

PLUGIN = """
from backend_core import layers, plugin

table = plugin.WorkloadTable()
table.function(layers.Activation)(lambda layer, x: x.clip(0))
is_layer_supported, create_workload = table.is_layer_supported, table.create_workload

@plugin.hookimpl
def backend_info():
    return plugin.BackendInfo("mine", (1, 0))
"""


@pytest.fixture
def explain(tmp_path):
    def run(*flags, size=4):
        model = parser.parse_model(f"""
            <ir_version: 8, opset_import: ["" : 17]>
            example (float[{size}] x) => (float[{size}] y) {{ a = Relu(x) b = Sin(a) y = Relu(b) }}
        """)
        for node, name in zip(model.graph.node, ["first", "[bold]sine", "last"], strict=True):
            node.name = name
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        (tmp_path / "mine.py").write_text(PLUGIN)
        words = [
            tmp_path / "model.onnx",
            "--plugin",
            tmp_path / "mine.py",
            "-b",
            "mine,ref",
            *flags,
        ]
        return CliRunner().invoke(app, ["explain", *map(str, words)])

    return run


def test_it_ends_with_the_layer_that_is_missed_most(explain):
    result = explain()
    assert result.exit_code == 0
    assert "no workload for Unary  [bold]sine" in result.stdout
    last = result.stdout.splitlines()[-1]
    assert last == "Unary on mine (1 layer) would remove the most: 2 crossings."


def test_json_for_a_symbolic_shape_and_both_files(explain, tmp_path):
    page, drawing = tmp_path / "report.html", tmp_path / "graph.dot"
    result = explain("--json", "--shape", "x=5", "--html", page, "--dot", drawing, size="N")
    document = json.loads(result.stdout)
    assert [part["backend"] for part in document["partitions"]] == ["mine", "ref", "mine"]
    assert [crossing["nbytes"] for crossing in document["crossings"]] == [20, 20]
    assert "<h1>model.onnx</h1>" in page.read_text(encoding="utf-8")
    assert drawing.read_text(encoding="utf-8").startswith("digraph")


def test_an_open_shape_is_planned_by_a_run(explain):
    result = explain("--json", "-i", "x=[1,2,3]", size="N")
    assert json.loads(result.stdout)["crossings"][0]["nbytes"] == 12


def test_a_file_that_cannot_be_written_is_one_clear_error(explain, tmp_path):
    result = explain("--html", tmp_path / "missing" / "report.html")
    assert result.exit_code == 2
    assert "report.html: No such file or directory" in result.stderr
