import sys

import numpy as np
import pytest

import backend_core as bc


def groups(optimized):
    return [(p.backend.id, [layer.name for layer in p.subgraph]) for p in optimized.partitions]


@pytest.fixture
def diamond():
    net = bc.Network()
    a = net.relu(net.input("x", (4,)), name="a")
    b, d = net.unary(a, "neg", name="b"), net.activation(a, "square", name="d")
    net.output("y", net.add(b, d, name="c"))
    return net


def test_a_refused_branch_does_not_make_a_cycle(plan, fake, diamond):
    optimized = plan(diamond, [fake("one", ["a", "b", "c"]), "ref"])
    assert groups(optimized) == [("one", ["a", "b"]), ("ref", ["d"]), ("one", ["c"])]


def test_a_backend_limits_its_partitions(plan, fake, diamond):
    optimized = plan(diamond, [fake("one", max_partition_layers=3)])
    assert groups(optimized) == [("one", ["a", "b", "d"]), ("one", ["c"])]
    assert not optimized.edges
    assert optimized.load().run({"x": np.float32([-1, 1, 2, 3])})["y"].tolist() == [0, 0, 2, 6]


@pytest.mark.parametrize(("device", "kind"), [(True, "copy"), (False, "direct")])
def test_a_tensor_crosses_to_a_backend_once(plan, fake, diamond, device, kind):
    one = fake("one", ["b", "c", "d"], device=device, max_partition_layers=1)
    optimized = plan(diamond, [one, "ref"])
    crossings = [(e.tensor.name, e.source.id, e.destination.id, e.kind) for e in optimized.edges]
    assert crossings == [("a", "ref", "one", kind)]
    assert optimized.load().run({"x": np.float32([-1, 1, 2, 3])})["y"].tolist() == [0, 0, 2, 6]
    assert not device or one.memory.uploads == 1


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_on_three_backends_run_in_order_and_give_numpys_result(plan, fake, seed):
    random = np.random.default_rng(seed)
    net = bc.Network()
    feed = {name: random.integers(-9, 9, 3) for name in "xz"}
    values = {net.input(name, (3,), "int64"): value for name, value in feed.items()}
    owners = {}
    for index in range(random.integers(1, 40)):
        a, b = (list(values)[-1 - i] for i in random.geometric(0.3, 2) % len(values))
        function = str(random.choice(["add", "subtract", "maximum"]))
        owners[name := f"n{index}"] = random.choice(["one", "two", "three"])
        values[net.binary(a, b, function, name=name)] = getattr(np, function)(values[a], values[b])
    for tensor in list(values)[::-4]:
        net.output(tensor.name, tensor)
    limit = int(random.integers(1, 6))

    def optimize():
        traits = {"one": {"device": True}, "two": {"max_partition_layers": limit}, "three": {}}
        backends = [fake(id, [n for n in owners if owners[n] == id], **traits[id]) for id in traits]
        return plan(net, backends, passes=False)

    optimized = optimize()
    available = set(net.inputs.values())
    for partition in optimized.partitions:
        assert available.issuperset(partition.subgraph.inputs)
        assert {owners[layer.name] for layer in partition.subgraph} == {partition.backend.id}
        assert partition.backend.id != "two" or len(partition.subgraph) <= limit
        available.update(partition.subgraph.outputs)
    assert sum(len(p.subgraph) for p in optimized.partitions) == len(optimized.placement)
    assert len({(e.tensor, e.destination) for e in optimized.edges}) == len(optimized.edges)
    assert groups(optimize()) == groups(optimized)
    for name, result in optimized.load().run(feed).items():
        np.testing.assert_array_equal(result, values[net.outputs[name]])


@pytest.mark.parametrize("kind", ["alternating", "merging", "turning"])
def test_a_graph_deeper_than_the_stack(plan, fake, kind):
    net, count = bc.Network(), sys.getrecursionlimit() + 100
    y = net.input("x", (1, 2, 2, 2))
    for index in range(count):
        if kind == "alternating":
            y = net.unary(y, "neg", name=f"n{index % 2}")
        elif kind == "merging":
            y = net.reshape(y, (8,) if index % 2 else (2, 4))
        else:
            y = net.transpose(y, (0, 2, 3, 1))
    net.output("y", y)
    one = fake("one", lambda layer: layer.name.startswith("n0"), layout="channels_last")
    optimized = plan(net, [one, "ref"], passes=kind != "turning")
    assert sum(len(row.origins) for row in optimized.placement) == count
    assert len(optimized.partitions) == (count if kind == "alternating" else 1)
