"""The kernels' vector paths, their variants, and what they do with bad data."""

import numpy as np
import pytest

import backend_core as bc
from backends.cl.compiler import dispatch
from tests.backends.cl.families import NAMES, network

QUICK = ("max_pool-float16", "global_pool-float32", "layer_norm-float32", "depthwise-float32")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in NAMES]
)
def test_vector_paths(on_cl, name, schedule):
    on_cl(network(name), schedule=schedule)


@pytest.mark.long
@pytest.mark.parametrize("limit", [1, 6, 64])
@pytest.mark.parametrize("name", ["layer_norm", "global_pool", "running_total", "depthwise"])
def test_small_work_groups(on_cl, name, limit):
    on_cl(network(f"{name}-float32"), schedule="gpu", max_work_group=limit)


@pytest.mark.long
@pytest.mark.parametrize("name", ["layer_norm", "softmax_across", "depthwise"])
def test_variants_that_only_the_tuner_picks(on_cl, monkeypatch, name):
    offered, counts = dispatch.choices, []

    def starting_at(index):
        def choices(op):
            listed = list(offered(op))
            counts.append(len(listed))
            return iter(listed[min(index, len(listed) - 1) :])

        return choices

    index = 0
    while not counts or index < max(counts):
        monkeypatch.setattr(dispatch, "choices", starting_at(index))
        on_cl(network(f"{name}-float32"), schedule="gpu")
        index += 3
    assert index > 6


@pytest.mark.parametrize("shape", [(1, 2**22), (2**22, 1), (2**20, 2)], ids=str)
def test_a_long_sum_keeps_its_late_terms(on_cl, shape):
    net = bc.Network()
    net.output("y", net.reduce(net.input("x", shape), "mean", int(np.argmax(shape))))
    np.testing.assert_allclose(on_cl(net, {"x": np.full(shape, 0.1, "f")})["y"], 0.1, rtol=2e-5)


INDEXERS = {
    "gather": lambda n, x, i: n.gather(x, i),
    "gather_nd": lambda n, x, i: n.gather_nd(x, n.reshape(i, (1, 2))),
    "gather_elements": lambda n, x, i: n.gather_elements(x, n.reshape(i, (1, 2))),
    "scatter_nd": lambda n, x, i: n.scatter_nd(x, n.reshape(i, (1, 2)), n.constant([9], "f")),
    "scatter_elements": lambda n, x, i: n.scatter_elements(
        x, n.reshape(i, (1, 2)), n.constant([[8, 9]], "f")
    ),
}


@pytest.mark.parametrize("indexer", INDEXERS)
def test_a_bad_index_is_an_input_error(runtime, indexer, schedule):
    net = bc.Network()
    net.output("y", INDEXERS[indexer](net, net.input("x", (4, 4)), net.input("i", (2,), "int64")))
    x, good = np.arange(16, dtype="f").reshape(4, 4), np.array([-4, 3])
    with (
        bc.load(net, ["ref"], runtime=runtime) as reference,
        bc.load(net, ["cl"], {"cl": {"schedule": schedule}}, runtime=runtime) as model,
    ):
        # 2 ** 32 would be a good index if it were cut to 32 bits first.
        for bad in (4, -5, 2**32, -(2**63)):
            with pytest.raises(bc.InputError, match="out of range for size 4"):
                model.run({"x": x, "i": np.array([0, bad])})
        inputs = {"x": x, "i": good}
        np.testing.assert_array_equal(model.run(inputs)["y"], reference.run(inputs)["y"])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_never_traps(on_cl, dtype):
    net, lowest = bc.Network(), np.iinfo(dtype).min
    a, b = (net.input(name, (4,), dtype) for name in "ab")
    functions = ("divide", "floor_divide", "modulo", "remainder")
    net.output("y", net.stack([net.binary(a, b, function) for function in functions]))
    inputs = {"a": np.array([7, 0, lowest, -7], dtype), "b": np.array([0, 0, -1, 2], dtype)}
    expected = [[0, 0, lowest, -3], [0, 0, lowest, -4], [0, 0, 0, 1], [0, 0, 0, -1]]
    assert on_cl(net, inputs)["y"].tolist() == expected
