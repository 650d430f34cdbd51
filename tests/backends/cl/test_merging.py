"""Small launches run as one kernel.

Only Hopper does that by itself. Elsewhere these tests force it, for the kernels with no barriers.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import backend_core as bc
from backend_core.sizes import minimum
from backends.cl.compiler.merging import LaunchMerger
from backends.cl.runtime.device import CLDevice
from backends.cl.runtime.merged_kernel import MemoryRange, MergedKernel, phase_starts
from backends.cl.runtime.stream import CLQueue

OPTIONS = {"cl": {"schedule": "gpu"}}


@pytest.fixture
def enqueued(monkeypatch):
    """The name of each kernel that reaches the device."""
    names, target, launcher = [], CLDevice.target, CLQueue.launcher

    def recording(queue, kernel, *sizes):
        step = launcher(queue, kernel, *sizes)
        return lambda: (step(), names.append(kernel.function_name))[0]

    monkeypatch.setattr(CLDevice, "target", lambda *x: replace(target(*x), merges_launches=True))
    monkeypatch.setattr(CLQueue, "launcher", recording)
    return names


def shuffles(count, size=96):
    """Each layer reads what other work-groups wrote, and has a buffer of its own to add."""
    random, net = np.random.default_rng(0), bc.Network()
    inputs = {"x": random.random(size, "f"), "order": random.permutation(size)}
    x, order = net.input("x", (size,)), net.input("order", (size,), "int64")
    expected = inputs["x"]
    for _ in range(count):
        term = random.random(size, "f")
        x, expected = net.add(net.gather(x, order), term), expected[inputs["order"]] + term
    net.output("y", x)
    return net, inputs, expected


@pytest.mark.parametrize(("layers", "launches"), [(5, 1), (100, 3)])
def test_a_sequence_takes_few_launches_and_runs_again(runtime, enqueued, layers, launches):
    net, inputs, expected = shuffles(layers)
    with bc.load(net, ["cl"], OPTIONS, runtime=runtime) as model:
        for _ in range(3):
            np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == ["merged"] * 3 * launches


def test_an_assertion_fails_only_its_own_run(runtime, enqueued):
    net, inputs, expected = shuffles(5)
    with bc.load(net, ["cl"], OPTIONS, runtime=runtime) as model:
        with pytest.raises(bc.InputError, match="out of range for size 96"):
            model.run(inputs | {"order": inputs["order"] + 1})
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == ["merged"] * 2


def test_an_interrupted_sequence_runs_as_plain_launches(runtime, enqueued):
    net, inputs, expected = shuffles(5)
    seen = []
    with bc.load(net, ["cl"], OPTIONS, runtime=runtime) as model:
        outputs = model.run(inputs, debug=lambda *layer: seen.append(layer))
    np.testing.assert_array_equal(outputs["y"], expected)
    assert seen
    assert enqueued == ["gather"] * 5


def test_only_launches_that_share_no_written_memory_overlap():
    def launch(read, written):
        return [MemoryRange(0, read, read + 8, False), MemoryRange(0, written, written + 8, True)]

    reads_the_first, overwrites_a_read, writes_again = launch(15, 30), launch(50, 8), launch(60, 8)
    launches = [launch(0, 8), launch(0, 40), reads_the_first, overwrites_a_read, writes_again]
    assert phase_starts(launches) == [0, 0, 2, 3, 4]


def rolls():
    """Three layers that each roll any number of rows by one column."""
    names = ["x", "a", "b", "y"]
    nodes = [helper.make_node("Gather", [x, "order"], [y], axis=1) for x, y in pairwise(names)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 8]) for name in "xy")
    order = np.roll(np.arange(8), 1)
    graph = helper.make_graph(nodes, "rolls", [x], [y], [numpy_helper.from_array(order, "order")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def test_a_sequence_follows_symbolic_sizes(runtime, enqueued):
    with bc.load(rolls(), ["cl"], OPTIONS, runtime=runtime) as model:
        for rows in (60, 41, 55, 100_000, 41):
            data = np.arange(rows * 8, dtype="f").reshape(rows, 8)
            np.testing.assert_array_equal(model.run({"x": data})["y"], np.roll(data, 3, 1))
    assert enqueued == [*["merged"] * 3, *["gather"] * 3, "merged"]


@pytest.mark.parametrize("schedule", ["auto", "gpu"])
def test_attention_splits_its_keys_only_in_the_runs_that_have_many(runtime, schedule):
    """Up to 512 keys the second launch has no work, and a merged kernel leaves it out."""
    text = """<ir_version: 10, opset_import: ["": 23]>
    m (float[1, 1, 1, 16] q, float[1, 1, n, 16] k, float[1, 1, n, 16] v) => (float[1, 1, 1, 16] y) {
        a = Attention(q, k, v)
        y = Attention(a, k, v)
    }"""
    random, options = np.random.default_rng(0), {"cl": {"schedule": schedule}}
    with bc.load(onnx.parser.parse_model(text), ["cl"], options, runtime=runtime) as model:
        for keys in (300, 290, 513, 512, 5000, 2):
            q, k, v = (random.standard_normal((1, 1, n, 16), "f") for n in (1, keys, keys))
            expected = q[0, 0]
            for _ in range(2):
                weights = np.exp(expected @ k[0, 0].T / 4)
                expected = weights @ v[0, 0] / weights.sum()
            actual = model.run({"q": q, "k": k, "v": v})["y"]
            np.testing.assert_allclose(actual[0, 0], expected, atol=1e-5)


def test_a_launch_with_no_work_at_a_run_s_sizes_is_left_out(runtime, enqueued, monkeypatch):
    """The middle launch is made to have no work-groups for few rows, whose result is then junk."""
    tables, new_table, merge = [], MergedKernel._new_table, LaunchMerger._merge

    def recording(kernel, members):
        tables.append(len(members))
        return new_table(kernel, members)

    def with_empty_middle(merger, sequences):
        ((first, middle, last),) = sequences
        groups = middle.groups * minimum(middle.groups // 7, 1)
        merge(merger, [[first, replace(middle, groups=groups), last]])

    monkeypatch.setattr(MergedKernel, "_new_table", recording)
    monkeypatch.setattr(LaunchMerger, "_merge", with_empty_middle)
    with bc.load(rolls(), ["cl"], OPTIONS, runtime=runtime) as model:
        for rows in (60, 70, 20, 80, 30, 90):
            data = np.arange(rows * 8, dtype="f").reshape(rows, 8)
            if rows > 50:
                np.testing.assert_array_equal(model.run({"x": data})["y"], np.roll(data, 3, 1))
            else:
                model.run({"x": data})
    assert tables == [3, 3, 2]
    assert enqueued == ["merged"] * 6
