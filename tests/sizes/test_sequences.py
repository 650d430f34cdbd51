"""A plan for a range of sizes gives what a static plan gives, on every kind of backend."""

import os
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import backend_core as bc
from tests.backends.cl.test_oclgrind import simulate  # noqa: F401
from tests.compatibility import plugin_v1
from tests.formats.onnx.building import by_onnxruntime
from tests.runtime.fakes import Fake
from tests.sizes import random_networks
from tests.sizes.sequences import check_sequence, difference, with_symbolic_inputs

RANDOM_OPERATORS = ("Bernoulli", "Dropout", "Random", "Multinomial")


def configuration(name):
    """The backends and their options. `Fake` and `plugin_v1` are of API version 1.0."""
    if name in ("cpu", "gpu"):
        return ["cl", "ref"], {"cl": {"schedule": name}}
    if name == "ref":
        return ["ref"], None
    return [Fake(), plugin_v1, *(["cl"] if name == "v1+cl" else []), "ref"], None


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("ref", range(24)),
        ("v1", range(24, 36)),
        ("cpu", range(3)),
        long("cpu", range(3, 12)),
        long("gpu", range(6)),
        long("v1+cl", range(6)),
    ],
    ids=str,
)
def test_random_networks(name, seeds, runtime):
    for seed in seeds:
        model, sequence = random_networks.draw(seed)
        taken, _ = check_sequence(model, sequence, *configuration(name), runtime)
        assert taken >= 5, f"seed {seed}: {model.graph.name}"


@pytest.mark.parametrize("seed", range(9))
def test_random_networks_agree_with_onnxruntime(seed):
    model, sequence = random_networks.draw(seed)
    with bc.load(model, ["ref"]) as loaded:
        for feeds in (feeds for feeds in sequence if feeds["x"].size):
            assert not difference(loaded.run(feeds), by_onnxruntime(model, feeds))


@pytest.fixture(scope="module")
def node_cases():
    """Those of ONNX's node tests that take and give tensors and draw no random numbers."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")

    def usable(case):
        graph = case.model.graph
        return all(
            x.type.HasField("tensor_type") for x in (*graph.input, *graph.output)
        ) and not any(node.op_type.startswith(RANDOM_OPERATORS) for node in graph.node)

    return list(filter(usable, cases))


def feeds_of(case):
    def array(x):
        return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)

    names = (declared.name for declared in case.model.graph.input)
    return dict(zip(names, map(array, case.data_sets[0][0]), strict=False))


@pytest.mark.parametrize(
    ("name", "stride"),
    [("ref", 41), long("ref", 5), long("v1", 23), long("cpu", 29), long("gpu", 37)],
)
def test_node_cases(name, stride, node_cases, runtime):
    """Every `stride`-th case. All of them take too long for CI: set ALL_NODE_CASES for that."""
    stride = 1 if os.environ.get("ALL_NODE_CASES") else stride
    taken, wrong = [], {}
    for index, case in list(enumerate(node_cases))[::stride]:
        rng = np.random.default_rng(index)
        model, sequence = with_symbolic_inputs(case.model, feeds_of(case), rng, count=7)
        try:
            taken.append(check_sequence(model, sequence, *configuration(name), runtime)[0])
        except bc.UnsupportedLayerError:
            continue  # test_node_suite.py holds these to its list of refusals.
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
    assert not wrong
    assert np.mean(taken) > 5


@pytest.mark.long
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_under_oclgrind(simulate, schedule):  # noqa: F811
    done = simulate("-m", "tests.sizes.sequences", schedule)
    reports = [line for line in done.stderr.splitlines() if not line.endswith(" generated.")]
    assert not reports, done.stderr[:8000]
    assert done.returncode == 0
