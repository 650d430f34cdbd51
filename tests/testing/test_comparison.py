import json
import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core import layers
from backend_core.plugin import BackendInfo, Capabilities, Workload, hookimpl
from backend_core.testing import Tolerance, assert_backends_agree, compare
from backend_core.testing.cases import core_cases
from tests.testing.faulty import arithmetic, caching, correct, crashing, fusing

PLANTED = [arithmetic.Planted, fusing.Precompiling]


def network(second="second"):
    random = np.random.default_rng(0)
    net = bc.Network()
    x = net.input("x", (1, 4, 8, 8))
    for name in ("first", second, "third"):
        y = net.convolution(x, random.normal(0, 0.2, (4, 4, 3, 3)), padding=1, name=name)
        x = net.add(net.relu(y, name=f"{name}_relu"), y, name=f"{name}_add")
    net.output("y", net.pooling(x, "average", 2, name="pool"))
    return net


def planting(backend, node):
    return {"backends": [backend()], "options": {backend.__name__.lower(): {"node": node}}}


def onnx_model(text):
    header = '<ir_version: 9, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(header + text)
    return model.SerializeToString()


def test_a_right_backend_agrees_and_its_share_is_its_arithmetic():
    report = compare(network(), backends=[correct.Correct(), "ref"], samples=2, seed=5)
    (result,) = report.comparisons
    assert report.passed
    assert (result.backend, result.outputs["y"].allowed, result.fault) == ("correct", 1e-4, None)
    own, pooling = 3 * (256 * 36 * 2 + 256 + 256), 256
    assert result.shares["correct"] == pytest.approx(own / (own + pooling))
    assert result.layer_counts == {"correct": 9, "ref": 1}
    assert result.seconds > 0
    document = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert (document["samples"], document["environment"]["seed"]) == (2, 5)
    assert document["environment"]["backends"].keys() == {"correct", "ref"}


@pytest.mark.parametrize("backend", PLANTED)
@pytest.mark.parametrize("node", ["first", "second_relu", "third_add", "pool"])
def test_the_layer_at_fault_is_named_and_not_those_that_inherit_its_error(backend, node):
    report = compare(network(), **planting(backend, node))
    assert not report.passed
    assert report.fault.nodes == (node,)
    assert f"first at fault: {node!r}" in str(report)


@pytest.mark.parametrize("backend", PLANTED)
@pytest.mark.parametrize(
    "tenth", [pytest.param(n, marks=[] if n == 6 else pytest.mark.long) for n in range(10)]
)
def test_a_fault_planted_in_mobilenet_v2(models, backend, tenth):
    path = models / "derived_mobilenet_v2_f32.onnx"
    net = bc.read(path, shapes={"input": (1, 3, 224, 224)})
    computing = [layer for layer in net if not isinstance(layer.descriptor, layers.Movement)]
    (node,) = computing[tenth * (len(computing) - 1) // 9].origins
    assert compare(path, repeats=0, **planting(backend, node)).fault.nodes == (node,)


@pytest.mark.long
@pytest.mark.parametrize("backend", PLANTED)
@pytest.mark.parametrize("index", [0, 17, 40])
def test_a_fault_planted_in_quantized_mobilenet_v2(models, backend, index):
    path = models / "mobilenet_v2_int8.tflite"
    (node,) = [layer for layer in bc.read(path) if layer.type == "Convolution"][index].origins
    report = compare(path, repeats=0, every_layer=True, **planting(backend, node))
    assert report.fault.nodes == (node,)


class Forgetful(arithmetic.IgnoredBias):
    @hookimpl
    def backend_info(self):
        return BackendInfo(
            "forgetful", (1, 0), capabilities=Capabilities(reads_constants_once=True)
        )

    def workload(self, layer, options):
        return Workload.of_function(lambda a, b: -correct.reference(layer, a, b))


def test_a_backend_that_lets_the_files_weights_go_is_still_examined():
    ones = ", ".join(["1"] * 100)
    model = onnx_model(
        f"g (float[1, 10] x) => (float[1, 10] y) <float[10, 10] w = {{{ones}}}>"
        "{ [product] y = MatMul(x, w) }"
    )
    assert compare(model, backends=[Forgetful()]).fault.nodes == ("product",)


def test_a_precompiled_subgraph_is_bisected_to_the_layers_that_fail_together():
    fault = compare(network(), backends=[fusing.BadFusion()]).fault
    assert fault.nodes == ("first", "first_relu")
    assert "wrong only together" in str(fault)


def test_layers_that_disagree_on_storage_are_found_though_each_is_right():
    assert compare(network(), backends=[fusing.WrongAlias()]).fault.nodes == ("first", "first_relu")


def test_a_fault_that_needs_a_second_run_fails_without_blaming_a_layer():
    report = compare(network(), backends=[caching.StaleOutput()], samples=2)
    assert not report.passed
    assert report.fault is None
    assert "no layer is wrong by itself" in str(report)


def test_every_layer_finds_a_fault_that_the_outputs_hide():
    net = bc.Network()
    x = net.unary(net.input("x", (1, 8)), "abs", name="hidden")
    net.output("y", net.minimum(x, -1))
    assert compare(net, **planting(arithmetic.Planted, "hidden")).passed
    report = compare(net, every_layer=True, **planting(arithmetic.Planted, "hidden"))
    assert (report.passed, report.fault.nodes) == (False, ("hidden",))


def test_logits_are_judged_behind_a_saturated_softmax():
    net = bc.Network()
    logits = net.add(net.input("x", (1, 3)), [0, 0, 100], name="logits")
    net.output("y", net.softmax(logits))
    (result,) = compare(net, **planting(arithmetic.Planted, "logits")).comparisons
    assert {name: bool(v) for name, v in result.outputs.items()} == {
        "y": True,
        "logits of y": False,
    }
    assert result.fault.nodes == ("logits",)


class LastBit(correct.Correct):
    takes = layers.Binary

    def compute(self, layer, *arrays):
        y = correct.reference(layer, *arrays)
        y[..., -1] = np.nextafter(y[..., -1], np.inf)
        return y


def test_a_choice_is_judged_by_what_it_chose_from():
    net = bc.Network()
    scores = net.add(net.input("x", (1, 2)), 1, name="scores")
    net.output("y", net.arg_min_max(scores, "max", 1, name="choice"))
    report = compare(net, {"x": [[0.0, 0.0]]}, [LastBit()])
    assert report.passed
    assert "'y' differs, but follows a choice" in str(report)
    for node, x in (("scores", [[0.0, 0.01]]), ("choice", [[0.0, 1.0]])):
        assert compare(net, {"x": x}, **planting(arithmetic.Planted, node)).fault.nodes == (node,)


def test_symbolic_shapes_and_data_dependent_stages():
    model = onnx_model("""
        g (float[N, 4] x) => (float[1, M] y) {
            [positive] p = Relu(x)
            [found] i = NonZero(p)
            [converted] f = Cast<to = 1>(i)
            [late] s = Sin(f)
            axes = Constant<value = int64[1] {0}>()
            [summed] y = ReduceSum(s, axes)
        }""")
    inputs = [{"x": np.ones((rows, 4), np.float32)} for rows in (1, 3)]
    assert compare(model, inputs, **planting(arithmetic.Planted, "")).passed
    assert compare(model, inputs, **planting(arithmetic.Planted, "late")).fault.nodes == ("late",)


class WrongWhenLarge(correct.Correct):
    def compute(self, layer, *arrays):
        return np.minimum(correct.reference(layer, *arrays), 2.5)


def test_state_carries_from_sample_to_sample():
    net = bc.Network()
    total = net.variable("total", np.zeros(1, np.float32))
    added = net.add(total, net.input("x", (1,)), name="sum")
    net.assign(total, added)
    net.output("y", added)
    fault = compare(net, [{"x": [1.0]}] * 4, [WrongWhenLarge()]).fault
    assert (fault.nodes, fault.sample) == (("sum",), 2)


def test_saved_outputs_and_tolerances_of_ones_own(tmp_path):
    net = bc.Network()
    net.output("y", net.multiply(net.input("x", (2,)), 2))
    np.savez(tmp_path / "x.npz", x=np.float32([1, 2]))
    np.save(tmp_path / "y.npy", np.float32([2, 4.01]))
    files = {"inputs": tmp_path / "x.npz", "expected": tmp_path / "y.npy", "backends": ["ref"]}
    report = compare(net, **files)
    assert not report.passed
    assert report.comparisons[0].outputs["y"].error == pytest.approx(0.01 / 4.01, rel=1e-3)
    assert "the reference differs from the expected outputs too" in str(report)
    assert compare(net, tolerance=Tolerance(absolute=0.02), **files).passed
    assert not compare(net, tolerance={"y": Tolerance(absolute=0.005)}, **files).passed


def test_one_backend_under_two_sets_of_options():
    backend = correct.Halving()
    sides = {"backends": [backend], "reference": backend, "options": {"halving": {"fp16": True}}}
    report = compare(network(), every_layer=True, **sides)
    verdict = report.comparisons[0].outputs["y"]
    assert report.passed
    assert (verdict.measure, verdict.error > 0) == ("relative L2", True)
    assert report.environment["reference"]["halving"]["options"]["fp16"] is False
    net = bc.Network()
    large = net.multiply(net.relu(net.input("x", (9,))), 60000, name="large")
    net.output("y", net.divide(net.multiply(large, 8, name="overflow"), 1000))
    assert compare(net, **sides).fault.nodes == ("overflow",)


def test_a_backend_that_ran_nothing_or_too_little_fails():
    with pytest.raises(AssertionError, match=r"claimsnothing ran none of the work.*not mine"):
        assert_backends_agree(network(), backends=[correct.ClaimsNothing(), "ref"])
    assert compare(network(), backends=[LastBit()], min_share=0.01).passed
    assert "under 2.00%" in str(compare(network(), backends=[LastBit()], min_share=0.02))
    assert not compare(network(), backends=[[correct.Correct(), LastBit()]]).passed


def test_backends_are_tested_apart_or_in_one_order():
    backends = [LastBit(), arithmetic.Planted(), [LastBit(), arithmetic.Planted()]]
    report = compare(network(), backends=backends, options={"planted": {"node": "second"}})
    found = [(c.backend, c.fault and c.fault.backend) for c in report.comparisons]
    assert found == [("lastbit", None), ("planted", "planted"), ("lastbit+planted", "planted")]


def test_a_given_runtime_does_not_gain_the_plugins():
    with bc.Runtime() as runtime:
        for _ in range(2):
            assert compare(network(), backends=[correct.Correct()], runtime=runtime).passed
        with pytest.raises(bc.BackendUnavailableError):
            runtime.select(["correct"])


def test_a_layer_that_does_not_build_is_an_error_and_no_fallback():
    with pytest.raises(bc.BackendError, match="create_workload for layer 'first'") as caught:
        compare(network(), backends=[crashing.FailsToBuild()])
    assert isinstance(caught.value.__cause__, RuntimeError)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"backends": ["ref"]}, bc.OptionError, "only with itself"),
        ({"backends": ["ref", "ref:0", ["ref"]]}, bc.OptionError, "only with itself"),
        ({"backends": "cl"}, bc.OptionError, "must be a list"),
        ({"backends": ["nowhere"]}, bc.BackendUnavailableError, "unknown backend"),
        ({"inputs": []}, bc.OptionError, "nothing to compare"),
        ({"inputs": np.zeros(3)}, bc.InputError, r"a dict with the names \['x'\]"),
        ({"inputs": "missing.npz"}, bc.InputError, "cannot read the input"),
        ({"expected": {"z": 1}}, bc.InputError, "no output 'z'"),
        ({"expected": {}}, bc.InputError, "name none"),
        ({"expected": [{"y": 1}] * 2}, bc.OptionError, "1 sets of inputs, but 2"),
        ({"tolerance": 1e-3}, bc.OptionError, r"Tolerance\(relative"),
        ({"tolerance": {"z": Tolerance()}}, bc.OptionError, "not an output"),
        ({"min_share": 50}, bc.OptionError, "fraction"),
        ({"samples": 0}, bc.OptionError, "samples must be"),
        ({"options": {"corect": {}}}, bc.OptionError, "Did you mean 'correct'"),
        ({"exclud": {}}, bc.OptionError, "Did you mean 'exclude'"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        compare(network(), **{"backends": [correct.Correct()]} | arguments)


def test_the_reproducer_stands_alone_and_keeps_names_as_text(tmp_path):
    name = 'a\'"""\n); raise SystemExit(9) #{x}\\ \x1b[31m/../é'
    fault = compare(network(name), reproducers=tmp_path, **planting(arithmetic.Planted, name)).fault
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".npz", ".onnx", ".py"]
    assert "\x1b" not in str(fault)
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp=t", fault.reproducer.name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"first at fault: {name!r}" in done.stdout


class Switchable(correct.Correct):
    takes = layers.Descriptor
    broken = True

    def workload(self, layer, options):
        inner = correct.reference_workload(layer, None, None, {})

        def bind(buffers):
            def spoil():
                for output in buffers.outputs:
                    output.reshape(-1).view(np.uint8)[...] ^= 0x41

            return [inner.bind(buffers), *[spoil] * Switchable.broken]

        return Workload(bind, inner.inputs, inner.scratch)


def one_case_for_each_layer_and_type():
    cases = {(case.layer, case.type): case for case in reversed(core_cases())}
    return [
        pytest.param(c, id=c.name, marks=[] if c.quick else pytest.mark.long)
        for c in cases.values()
    ]


@pytest.mark.parametrize("case", one_case_for_each_layer_and_type())
def test_a_reproducer_fails_until_the_backend_is_mended(case, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    report = compare(
        case.network(),
        case.inputs(),
        [Switchable()],
        every_layer=True,
        repeats=0,
        reproducers=tmp_path,
        passes=False,
    )
    test = runpy.run_path(report.fault.reproducer)["test_fault"]
    with pytest.raises(AssertionError, match="first at fault") as caught:
        test()
    assert str(report.fault.agreement) in str(caught.value)
    monkeypatch.setattr(Switchable, "broken", False)
    test()


class SmallThenGross(correct.Correct):
    """A convolution is one step off, and an addition subtracts."""

    subtracts = True

    def compute(self, layer, *arrays):
        if layer.type == "Binary" and self.subtracts:
            layer = correct.changed(layer, function="subtract")
        y = correct.reference(layer, *arrays)
        return y ^ 1 if layer.type == "Convolution" else y


def quantized_residual():
    net, scale = bc.Network(), bc.Quantization(0.05)
    x = net.input("x", (1, 2, 6, 6), np.int8, scale)
    weights = net.constant(np.full((2, 2, 1, 1), 40), np.int8, bc.Quantization(0.01))
    y = net.convolution(x, weights, name="small")
    net.output("y", net.add(y, x, quantization=bc.Quantization(0.1), name="gross"))
    return net


def test_a_small_fault_does_not_hide_a_gross_one(tmp_path):
    report = compare(quantized_residual(), backends=[SmallThenGross()], reproducers=tmp_path)
    assert [fault.nodes for fault in report.comparisons[0].faults] == [("gross",), ("small",)]
    assert "also at fault: 'small' (Convolution)" in str(report)
    opening = report.to_html().partition("<main>")[0]
    for words in ("FAILS against ref", "allowed 1", report.fault.reproducer.name):
        assert words in opening


def test_the_users_tolerance_holds_for_layers_too():
    backend = SmallThenGross()
    keywords = {"backends": [backend], "every_layer": True, "tolerance": Tolerance(absolute=1)}
    (result,) = compare(quantized_residual(), **keywords).comparisons
    assert [fault.nodes for fault in result.faults] == [("gross",)]
    backend.subtracts = False
    assert compare(quantized_residual(), **keywords).passed
    assert compare(quantized_residual(), **keywords | {"tolerance": None}).fault.nodes == ("small",)


def test_accuracy_is_measured_on_both_sides():
    net = bc.Network()
    net.output("y", net.subtract(net.input("x", (1, 8)), 1))
    samples = [{"x": np.arange(8, dtype="f")[None]}] * 4
    report = compare(net, samples, [arithmetic.SwappedOperands()], classes=[7, 7, 3, 0])
    ours, theirs = report.reference_accuracy, report.comparisons[0].accuracy
    assert (ours.top_1, ours.top_5, theirs.top_1, theirs.top_5) == (0.5, 0.75, 0.25, 0.5)
