"""Random networks: what they cover, what they find, and what the engine makes of them."""

import functools
import itertools
import json
import statistics

import numpy as np
import pytest
from hypothesis import HealthCheck, find, given, settings, strategies
from typer.testing import CliRunner

import backend_core as bc
from backend_core import layers
from backend_core.cli import app
from backend_core.plugin import BackendInfo, OptimizationViews, Support, Workload, hookimpl
from backend_core.testing import all_cases, check_network, fuzz, random_network, random_networks
from backend_core.testing.fuzzing.operands import TYPES, type_of
from backends.ref import plugin as ref

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


class Copy:
    """`ref` under another name."""

    @hookimpl
    def backend_info(self):
        return BackendInfo("copy", (1, 0))

    @hookimpl
    def is_layer_supported(self, layer):
        return ref.is_layer_supported(layer, None, None, {})

    @hookimpl
    def create_workload(self, layer):
        return Workload.of_function(functools.partial(self.compute, layer))

    def compute(self, layer, *arrays):
        outputs = tuple(np.empty(y.shape, y.dtype) for y in layer.outputs)
        buffers = bc.plugin.Buffers(arrays, outputs, (), bc.plugin.Stream())
        ref.create_workload(layer, None, None, {}).bind(buffers)()
        return outputs


class Rough(Copy):
    """Right by the rules, but a last place or a step off wherever they allow it."""

    def compute(self, layer, *arrays):
        outputs, random = super().compute(layer, *arrays), np.random.default_rng(0)
        for index, y in enumerate(outputs):
            rule = bc.testing.layer_tolerance(layer, index)
            selects = getattr(layer.descriptor, "function", "") in ("relu", "clip", "max")
            if selects or layer.type == "Dequantize":  # Nothing in these can round otherwise.
                continue
            if rule.absolute:
                bounds = np.iinfo(y.dtype)
                steps = random.integers(-1, 2, y.shape) * (layer.type != "Quantize")
                y[...] = np.clip(y.astype(np.int64) + steps, bounds.min, bounds.max)
            elif rule.relative:
                last_place = {"float16": 2**-11, "bfloat16": 2**-8}.get(y.dtype.name, 2**-22)
                y[...] = y.astype(np.float64) * (1 + last_place * random.uniform(-1, 1, y.shape))
        return outputs


class SwappedOperands(Copy):
    def compute(self, layer, *arrays):
        floats = layer.output.info.is_float
        swap = floats and layer.descriptor == layers.Binary("subtract")
        return super().compute(layer, *arrays[:: -1 if swap else 1])


class DroppedClamp(Copy):
    """Fuses a ReLU into the layer before it, and forgets to apply it."""

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        for layer in subgraph:
            reader = subgraph.sole_consumer(layer.output)
            relu = reader and reader.descriptor == layers.Activation("relu")
            if layer.type == "Convolution" and relu and layer.output.info.is_float:
                fused = bc.Layer(layer.name, layer.descriptor, layer.inputs, reader.outputs)
                views.substitute([layer, reader], [fused])
        return views


class Idle(Copy):
    @hookimpl
    def is_layer_supported(self, layer):
        return Support.no("it takes nothing")


@pytest.fixture(scope="module")
def copying():
    with bc.Runtime([Copy()]) as runtime:
        yield runtime


def test_a_seed_gives_one_network(runtime):
    first, again, other = (random_network(seed, runtime=runtime) for seed in (3, 3, 4))
    assert repr(first) == repr(again) != repr(other)
    assert all(np.array_equal(x, again.inputs[name]) for name, x in first.inputs.items())


@pytest.mark.long
def test_networks_cover_every_layer(runtime):
    networks = (random_network(seed, runtime=runtime).network for seed in range(1000))
    seen = {layer.type for network in networks for layer in network}
    assert seen == {case.layer for case in all_cases()} - {"chain"}


def test_networks_are_long_branching_and_of_every_type(runtime):
    networks = [random_network(seed, runtime=runtime).network for seed in range(60)]
    seen = [layer for network in networks for layer in network]
    assert {type_of(layer.output) for layer in seen} >= set(TYPES)
    assert statistics.median(len(network.layers) for network in networks) >= 10
    assert any(not layer.output.info.size for layer in seen)
    graphs = [bc.Graph(network, ()) for network in networks]
    branching = [any(len(g.consumers(layer.output)) > 1 for layer in g) for g in graphs]
    assert statistics.mean(branching) > 0.5


@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.long)])
def test_the_passes_keep_results(runtime, count):
    report = fuzz("ref", count=count, runtime=runtime)
    assert report.passed, "\n\n".join(map(str, report.failures))


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize(("seed", "count"), [(0, 1), pytest.param(1, 12, marks=pytest.mark.long)])
def test_cl_agrees_with_ref(runtime, schedule, seed, count):
    report = fuzz("cl", {"schedule": schedule}, seed=seed, count=count, runtime=runtime)
    assert report.passed, "\n\n".join(map(str, report.failures))
    assert report.share > 0.9


@pytest.mark.parametrize("count", [60, pytest.param(400, marks=pytest.mark.long)])
def test_a_right_backend_that_rounds_otherwise_passes(count):
    report = fuzz(Rough(), count=count)
    assert report.passed, "\n\n".join(map(str, report.failures))


@pytest.mark.parametrize(
    ("plugin", "optimized", "culprits"),
    [(SwappedOperands, False, ["Binary"]), (DroppedClamp, True, ["Convolution", "Activation"])],
)
def test_a_fault_is_found_and_shrunk(plugin, optimized, culprits):
    (failure,) = fuzz(plugin(), count=300, max_failures=1).failures
    assert failure.fault.optimized == optimized
    assert [layer.type for layer in failure.smallest.network] == culprits


def test_the_first_instance_can_be_named_by_its_number():
    report = fuzz("ref:0", count=2)
    assert (report.passed, report.share) == (True, 1)


def test_a_backend_that_runs_nothing_does_not_pass():
    report = fuzz(Idle(), count=2)
    assert (report.passed, report.share, report.failures) == (False, 0, [])


def test_hypothesis_shrinks_to_a_small_network(runtime):
    def convolves(sample):
        return any(layer.type == "Convolution" for layer in sample.network)

    smallest = find(random_networks(6, runtime=runtime), convolves, settings=SEEDED)
    assert len(smallest.network.layers) == 1
    assert sum(x.size for x in smallest.inputs.values()) <= 2


@settings(SEEDED, max_examples=60)
@given(data=strategies.data())
def test_partitions_are_acyclic_and_keep_results(copying, data):
    sample = data.draw(random_networks(runtime=copying))
    kept_off = [layer.name for layer in sample.network if data.draw(strategies.booleans())]
    backends, exclude = ["copy", "ref"], {"copy": kept_off}
    with copying.select(backends) as selection:
        optimized = bc.optimize(sample.network, selection, exclude=exclude)
    known = set(sample.network.inputs.values())
    for partition in optimized.partitions:
        assert known.issuperset(partition.subgraph.inputs)
        known.update(partition.subgraph.outputs)
    assert all(a.backend is not b.backend for a, b in itertools.pairwise(optimized.partitions))
    assert all(row.backend == "ref" for row in optimized.placement if {*row.origins} & {*kept_off})
    assert check_network(sample, backends, runtime=copying, exclude=exclude) is None


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
def test_layers_kept_off_cl_keep_results(runtime, seed):
    sample, random = random_network(seed, runtime=runtime), np.random.default_rng(seed)
    kept_off = [layer.name for layer in sample.network if random.integers(2)]
    assert check_network(sample, ["cl", "ref"], runtime=runtime, exclude={"cl": kept_off}) is None


def test_command():
    result = CliRunner().invoke(app, ["fuzz", "ref", "--count", "3", "--seed", "7", "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["networks"], report["environment"]["seed"]) == (0, 3, 7)


def test_command_shows_the_smallest_failure():
    result = CliRunner().invoke(app, ["fuzz", f"{__file__}:SwappedOperands", "--max-failures", "1"])
    assert result.exit_code == 1
    assert "function='subtract'" in result.stdout
    assert "--count 1" in result.stdout


def test_command_suggests_a_backend():
    result = CliRunner().invoke(app, ["fuzz", "reff"])
    assert result.exit_code == 2
    assert "Did you mean 'ref'" in result.stderr
