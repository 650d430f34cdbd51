"""The CPU's kernels for sums of products, at each vector width, whatever this machine has."""

from dataclasses import replace

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement
from backends.cl.compiler import dispatch
from backends.cl.workloads.cpu import winograd

PROCESSORS = [
    pytest.param((16, {"avx512_vnni"}), id="avx512-vnni"),
    pytest.param((16, {"avx2"}), id="avx512", marks=pytest.mark.long),
    pytest.param((8, {"avx2"}), id="avx2"),
    pytest.param((4, set()), id="neon", marks=pytest.mark.long),
]
RANDOM = np.random.default_rng(0)


@pytest.fixture(params=PROCESSORS)
def on_cpu(request, runtime, on_cl, launched, monkeypatch):
    """Checks a network against `ref`, and returns the kernels that ran it."""
    with runtime.select(["cl"]) as selection:
        (backend,) = selection
    if not backend.context.properties.is_cpu:
        pytest.skip("the CPU's kernels need a CPU's local memory")
    width, features = request.param
    pretended = replace(
        backend.context.properties, vector_width=width, features=frozenset(features)
    )
    monkeypatch.setattr(backend.context, "properties", pretended)

    def run(net, tolerance=None):
        launched.clear()
        on_cl(net, tolerance=tolerance, schedule="cpu")
        return [name for name in launched if name != "pointwise"]

    return run


def convolve(net, x, outputs, size, groups=1, **attributes):
    """With weights that keep the output's spread near the input's, float or quantized."""
    shape = (outputs, x.shape[-1] // groups, size, size)
    spread = np.prod(shape[1:]) ** -0.5
    attributes |= {"groups": groups, "layout": "channels_last"}
    if not x.quantization:
        weights, bias = RANDOM.normal(0, spread, shape), RANDOM.normal(0, 1, outputs)
        return net.convolution(x, weights, bias, **attributes)
    if x.dtype == np.uint8:
        weights = net.constant(
            RANDOM.integers(0, 256, shape), np.uint8, bc.Quantization(spread / 90, 119)
        )
    else:
        scales = bc.Quantization(RANDOM.uniform(0.5, 1, outputs) * spread / 70, axis=0)
        weights = net.constant(RANDOM.integers(-127, 128, shape), np.int8, scales)
    bias = RANDOM.integers(-2000, 2000, outputs)
    return net.convolution(x, weights, bias, rounding="double", **attributes)


@pytest.mark.parametrize(
    ("dtype", "shape", "size", "stride"),
    [
        ("float32", (2, 61, 67, 12), 3, 2),
        ("float32", (1, 9, 5, 7), 5, 1),
        ("int8", (2, 61, 67, 12), 3, 1),
        ("uint8", (1, 13, 11, 8), 3, 2),
    ],
)
def test_an_inverted_residual_is_two_launches(on_cpu, dtype, shape, size, stride):
    quantization = {"int8": bc.Quantization(0.05, -9), "uint8": bc.Quantization(0.05, 140)}
    net = bc.Network()
    x = net.input("x", shape, dtype, quantization.get(dtype))
    wide = net.activation(convolve(net, x, 53, 1), "clip")
    mixed = convolve(net, wide, 53, size, groups=53, strides=stride, padding="same")
    net.output("y", convolve(net, net.relu(mixed), 21, 1))
    exact = None if dtype == "float32" else Tolerance()
    assert on_cpu(net, exact) == ["cpu_expand_depthwise", "cpu_gemm"]


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -128), ("int8", 127), ("uint8", 255)])
@pytest.mark.parametrize("depth", [6, 1200])
def test_products_of_the_extreme_bytes_do_not_saturate(on_cpu, dtype, zero, depth):
    limits, net = np.iinfo(dtype), bc.Network()
    x = net.input("x", (9, depth), dtype, bc.Quantization(1, zero))
    values = RANDOM.choice([limits.min, limits.max], (depth, 21), p=[0.9, 0.1])
    weights = net.constant(values, dtype, bc.Quantization(1, 0 if zero < 0 else zero))
    net.output("y", net.matmul(x, weights, quantization=bc.Quantization(depth * 300, 0)))
    assert on_cpu(net, Tolerance()) == ["cpu_gemm"]


def test_an_expansion_too_wide_for_the_cache_runs_apart(on_cpu):
    net = bc.Network()
    wide = net.relu(convolve(net, net.input("x", (1, 9, 2100, 4)), 32, 1))
    net.output("y", convolve(net, wide, 32, 3, groups=32, padding=1))
    assert on_cpu(net) == ["cpu_gemm", "cpu_depthwise"]


@pytest.mark.parametrize(
    ("shape", "padding"), [((1, 23, 21, 37), [(1, 0), (2, 1)]), ((3, 7, 9, 32), 1)]
)
def test_winograd_with_partial_tiles_in_several_parts(on_cpu, monkeypatch, shape, padding):
    monkeypatch.setattr(winograd, "_SCRATCH_BYTES", 1)
    net = bc.Network()
    y = convolve(net, net.input("x", shape), 45, 3, padding=padding)
    net.output("y", net.relu(net.add(y, net.input("skip", y.shape))))
    assert set(on_cpu(net)) == {"cpu_winograd_input", "cpu_gemm", "cpu_winograd_output"}


@pytest.mark.parametrize("size", [2, 4])
def test_winograds_matrices_give_a_correlation(size):
    inputs, weights, outputs = winograd._matrices(size)
    signal, taps = RANDOM.normal(size=size + 2), RANDOM.normal(size=3)
    product = outputs @ ((inputs @ signal) * (weights @ taps))
    np.testing.assert_allclose(product, np.correlate(signal, taps), atol=1e-12)


def test_attention_with_keys_that_fill_no_vector(on_cpu):
    net = bc.Network()
    query, key = net.input("query", (2, 3, 13, 10)), net.input("key", (2, 1, 37, 10))
    value, mask = net.input("value", (2, 1, 37, 19)), net.input("mask", (2, 1, 1, 37))
    net.output("y", net.attention(query, key, value, mask))
    assert on_cpu(net) == ["cpu_attention"]


@pytest.mark.long
def test_every_variant_that_the_tuner_may_choose(runtime, monkeypatch):
    net = bc.Network()
    x = net.input("x", (1, 22, 21, 36))
    y = convolve(net, convolve(net, x, 70, 3, padding=1), 70, 3, groups=70)
    net.output("y", convolve(net, y, 130, 1))
    inputs = {"x": RANDOM.normal(size=x.shape).astype(np.float32)}
    with bc.load(net, ["ref"], runtime=runtime) as model:
        expected = model.run(inputs)["y"]
    every, counts = dispatch.choices, [1]
    for index in range(100):
        if index >= max(counts):
            break

        def nth(op, index=index):
            found = list(every(op))
            counts.append(len(found))
            return found[index % len(found) :]

        monkeypatch.setattr(dispatch, "choices", nth)
        with bc.load(net, ["cl"], {"cl": {"schedule": "cpu"}}, runtime=runtime) as model:
            assert check_agreement(model.run(inputs)["y"], expected, Tolerance(relative=1e-4))
    assert max(counts) > 8


@pytest.mark.parametrize("channels", [5, 11, 19])
def test_float16_rows_need_no_alignment(on_cpu, channels):
    """PoCL's own vector loads and stores of halves end the process at an odd address."""
    net = bc.Network()
    x = net.input("x", (1, 3, 5, channels), "float16")
    net.output("nearest", net.resize(x, (1, 7, 9, channels)))
    net.output("padded", net.pad(x, [(0, 0), (2, 2), (1, 1), (0, 0)]))
    on_cpu(net)
