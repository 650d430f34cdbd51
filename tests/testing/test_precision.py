"""A backend's declared arithmetic, and the tolerances that follow from it."""

import numpy as np
import pytest

import backend_core as bc
from backend_core.plugin import Precision
from backend_core.testing import all_cases, compare, conform, fuzz
from backend_core.testing.declared import rounded
from tests.testing import inexact
from tests.testing.faulty import arithmetic, fusing
from tests.testing.shares import drawn

HONEST = [inexact.Float16, inexact.BFloat16, inexact.OneStep]
PRODUCTS = ["MatMul-fully_connected-float32", "MatMul-fully_connected-qint8"]


def test_a_precision_reads_back_from_its_text():
    precision = Precision(floats="bfloat16", steps=2, error=1e-3, flushes_denormals=True)
    assert str(precision) == "bfloat16, steps=2, error=0.001, flushes_denormals"
    assert Precision.parse(str(precision)) == precision
    assert Precision.parse("float32") == Precision()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fp16", "made of float32, tf32, float16"),
        ("", "made of"),
        ("steps=one", "whole number"),
        ("steps=-1", "whole number"),
        ("error=nan", "share from 0"),
        ("float16,bfloat16", "twice"),
    ],
)
def test_a_precision_that_means_nothing(text, message):
    with pytest.raises(bc.OptionError, match=message):
        Precision.parse(text)


def test_tf32_keeps_ten_bits_of_fraction_and_float32s_range():
    x = np.float32([1 + 2**-10, 1 + 2**-12, 2.0**100])
    assert rounded(x, Precision(floats="tf32")).tolist() == [1 + 2**-10, 1, 2.0**100]


@pytest.mark.parametrize("backend", HONEST)
def test_a_backend_is_judged_by_what_it_declares_and_that_is_printed(backend):
    def run(precision=None, **options):
        return conform(
            backend(), options=options, cases=PRODUCTS, precision=precision, isolate=False
        )

    report = run()
    assert report.passed, str(report)
    assert f"declared precision: {backend.declares} in MatMul" in str(report)
    assert not run(gain=1.03).passed
    assert not run(declare=False).passed
    assert run(str(backend.declares), declare=False).passed
    assert not run("float32").passed


def test_flushed_denormals_pass_once_declared():
    keywords = {"cases": "*-denormal_*", "precision": "flushes_denormals", "isolate": False}
    assert conform(arithmetic.FlushesDenormals(), **keywords).passed


@pytest.mark.long
@pytest.mark.parametrize("backend", HONEST)
def test_honest_backends_pass_a_share_of_the_cases_and_of_random_networks(backend):
    report = conform(backend(), cases=[c.name for c in drawn(all_cases(), 0.04)], isolate=False)
    assert report.passed, str(report)
    report = fuzz(backend(), count=10)
    assert report.passed, "\n".join(map(str, report.failures))
    assert str(backend.declares) in report.precisions
    assert not fuzz(backend(), {"gain": 1.03}, count=10, max_failures=1).passed


def ten_layers(quantized):
    random, net = np.random.default_rng(0), bc.Network()
    scale = bc.Quantization(0.02) if quantized else None
    x = net.input("x", (1, 8, 6, 6), np.int8 if quantized else np.float32, scale)
    for index in range(5):
        weights = random.normal(0, 0.1, (8, 8, 3, 3))
        if quantized:
            weights = net.constant(np.rint(weights * 250), np.int8, bc.Quantization(0.004))
        y = net.convolution(x, weights, padding=1, name=f"layer{2 * index}")
        x = net.subtract(y, x, name=f"layer{2 * index + 1}")
    net.output("y", x)
    return net


@pytest.mark.parametrize("backend", HONEST)
def test_compare_passes_an_honest_backend_and_ranks_a_planted_fault_first(backend):
    def run(**options):
        net = ten_layers(backend is inexact.OneStep)
        return compare(net, backends=[backend()], options={"inexact": options}, repeats=0)

    report = run()
    assert report.passed, str(report)
    assert f"declared precision: {backend.declares} in Binary, Convolution" in str(report)
    assert not run(gain=1.03).passed
    for node in (f"layer{index}" for index in range(10)):
        assert run(node=node).fault.nodes == (node,)
        assert run(node=node, declare=False).fault.nodes == (node,)


def identities(count):
    """Each convolution copies its input, so a step that is lost in one stays lost."""
    net = bc.Network()
    x = net.input("x", (1, 1, 4, 4), np.int8, bc.Quantization(1))
    x = net.relu(net.relu(x))
    for _ in range(count):
        x = net.convolution(x, net.constant([[[[1]]]], np.int8, bc.Quantization(1)))
    net.output("y", x)
    return net


def test_declared_errors_that_ruin_an_output_fail_it_and_blame_no_layer():
    def run(count):
        inputs = {"x": np.full((1, 1, 4, 4), 10, np.int8)}
        report = compare(identities(count), inputs, [inexact.AlwaysAStepLow()], repeats=0)
        return report.comparisons[0]

    assert run(4).passed
    result = run(8)
    assert not result.passed
    assert result.outputs["y"].error == pytest.approx(0.8)
    assert not result.faults
    assert "the errors add up" in str(result)


def test_a_fault_in_fusion_is_not_taken_for_errors_that_add_up():
    net = bc.Network()
    y = net.convolution(net.input("x", (1, 1, 4, 4)), np.ones((1, 1, 1, 1), "f"), name="first")
    net.output("y", net.relu(y, name="second"))
    report = compare(net, backends=[fusing.BadFusion()], precision="float16", repeats=0)
    assert report.fault.nodes == ("first", "second")
