"""The search, on a layer type whose variants are slow, fast, wrong or too large by design."""

import json
import logging
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

import backend_core as bc
from backend_core import layers
from backend_core.cli import app
from backend_core.testing import Tolerance
from backends.cl.codegen.epilogue import EpilogueBuilder
from backends.cl.codegen.kernel import KernelBuilder
from backends.cl.codegen.launch import DoesNotFit
from backends.cl.selection import implementations
from backends.cl.selection.implementations import implements
from backends.cl.tuning.bench import KernelBench
from backends.cl.workloads.pointwise import launch_pointwise
from tests.backends.cl.families import FAMILIES, noise_for, weights

SLOW, FAST, LAZY, UNFIT, FASTEST = range(5)
COSTS = {SLOW: 100, FAST: 50, LAZY: 1, FASTEST: 20}


@dataclass(frozen=True)
class Same(layers.Descriptor):
    def infer(self, inputs):
        return inputs


@pytest.fixture
def created(monkeypatch):
    """The variants that were created, in order. Each takes the time in `COSTS`."""
    log, costs = [], {}
    monkeypatch.setitem(implementations._TABLE, Same, [])

    @implements(Same, variants=lambda op: [{"way": way} for way in range(5)])
    def same(op, way):
        if way == UNFIT:
            raise DoesNotFit("by design")
        log.append(way)
        x, index_map = op.layer.inputs[0], [[], [0]]
        kernel = KernelBuilder(op, "pointwise")
        epilogue = EpilogueBuilder(kernel, x.shape, index_map)
        result = epilogue.finish(x, kernel.write("output", op.output, index_map))
        kernel.define(result=result)
        written = op.layout(x).part(0, 0, x.shape[0] - (way == LAZY))
        return [launch_pointwise(kernel, result, written, index_map)]

    bind, time = KernelBench.bind, KernelBench.time

    def binding(bench, launches):
        costs[id(trial := bind(bench, launches))] = COSTS[log[-1]]
        return trial

    monkeypatch.setattr(KernelBench, "bind", binding)
    monkeypatch.setattr(KernelBench, "time", lambda b, trial: time(b, trial) * 0 + costs[id(trial)])
    return log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.json"


@pytest.fixture
def load(runtime, path, created):
    """Loads and runs a model, and returns the variants that this created."""

    def run(level, size=40, name="x"):
        created.clear()
        net = bc.Network()
        net.output("y", net.apply(Same(), net.input(name, (size,)), name=name))
        options = {"cl": {"tuning": level, "tuning_file": str(path)}}
        with bc.load(net, ["cl"], options, runtime=runtime) as model:
            x = np.arange(size, dtype="f")
            np.testing.assert_array_equal(model.run({name: x})["y"], x)
        return list(created)

    return run


def entries(path):
    return list(json.loads(path.read_text())["problems"].values())


def test_the_fastest_right_candidate_wins(load, path, caplog):
    with caplog.at_level(logging.INFO, "backend_core.cl.tuning"):
        assert load("exhaustive")[-1] == FASTEST
    (entry,) = entries(path)
    assert entry["variant"] == {"way": FASTEST}
    assert (entry["microseconds"], entry["default_microseconds"]) == (20, 100)
    assert f"same {{'way': {LAZY}}} for layer 'x', whose result is not the default's" in caplog.text
    assert "Tuning problem 1, layer 'x': 5 candidates" in caplog.text


def test_winners_serve_any_model_with_that_problem(load):
    load("normal")
    assert load("none", name="other") == load("rapid") == load("normal") == [FASTEST]
    assert load("none", size=41) == [SLOW]


def test_a_higher_level_searches_again(load, path):
    assert FASTEST not in load("rapid")
    assert load("none") == [FAST]
    assert load("normal")[-1] == FASTEST
    assert [entry["level"] for entry in entries(path)] == ["normal"]


def test_a_narrow_lead_keeps_the_default(load, monkeypatch):
    monkeypatch.setitem(COSTS, FAST, 99)
    assert load("rapid")[-1] == SLOW


@pytest.mark.parametrize(
    "change", [{"driver": "0.1"}, {"kernels": "older"}, {"variant": {"way": 9}}], ids=str
)
def test_stale_entries_are_reported_and_rebuilt(load, path, caplog, change):
    load("normal")
    fresh, document = entries(path), json.loads(path.read_text())
    next(iter(document["problems"].values())).update(change)
    path.write_text(json.dumps(document))
    assert load("none") == [SLOW]
    assert "are stale" in caplog.text
    assert load("normal")[-1] == FASTEST
    assert entries(path) == fresh


def test_an_interrupted_search_keeps_what_it_found(runtime, path, created, monkeypatch):
    def interrupt(bench, *given):
        if entries(path):
            raise KeyboardInterrupt
        start(bench, *given)

    start = KernelBench.__init__
    monkeypatch.setattr(KernelBench, "__init__", interrupt)
    net = bc.Network()
    for size in (40, 50):
        net.output(f"y{size}", net.apply(Same(), net.input(f"x{size}", (size,))))
    options = {"cl": {"tuning": "rapid", "tuning_file": str(path)}}
    with pytest.raises(KeyboardInterrupt):
        bc.load(net, ["cl"], options, runtime=runtime)
    assert [entry["variant"] for entry in entries(path)] == [{"way": FAST}]


def test_a_bad_file_stops_the_load(load, path):
    path.write_text("notes")
    with pytest.raises(bc.OptionError, match=r"tuning\.json: it is not valid JSON"):
        load("rapid")
    assert path.read_text() == "notes"


@pytest.mark.long
@pytest.mark.parametrize("fp16", [False, True])
def test_real_kernels_agree_with_each_other(on_cl, path, caplog, schedule, fp16):
    net = bc.Network()
    x = net.input("x", (1, 14, 14, 32))
    y = net.relu(net.convolution(x, weights(32, 32, 3, 3), padding=1, layout="channels_last"))
    y = net.layer_normalization(FAMILIES["depthwise"](net, y))
    net.output("y", net.add(net.matmul(y, weights(32, 32)), x))
    rule = Tolerance(cosine=0.999) if fp16 else Tolerance(relative=1e-4)
    options = {"schedule": schedule, "fp16": fp16, "tuning_file": str(path)}
    on_cl(net, noise_for(net), rule, tuning="rapid", **options)
    assert len(entries(path)) >= 3
    assert not caplog.records


@pytest.mark.long
def test_the_command(models, path):
    words = ["tune", str(models / "mnist_f32.onnx"), "--level", "rapid", "--file", str(path)]
    first = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)
    report = json.loads(first.stdout)
    assert report["files"] == [str(path)]
    assert [problem["searched"] for problem in report["problems"]] == [True] * len(entries(path))
    second = CliRunner().invoke(app, words, catch_exceptions=False)
    assert f"Searched 0 of {len(entries(path))} problems" in second.stdout


def test_the_command_needs_a_backend_that_tunes():
    result = CliRunner().invoke(app, ["tune", "model.onnx", "-b", "ref"], catch_exceptions=False)
    assert result.exit_code == 2
    assert "none of ref has the option 'tuning'" in result.stderr
