import numpy as np
import pytest

import backend_core as bc
from tests.formats.onnx.building import fixed, noise, parsed, single
from tests.formats.onnx.graphs import GRAPHS


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_agrees_with_onnxruntime(name, agrees):
    model, feeds = GRAPHS[name]
    agrees(model, *feeds, feeds[0])


def test_a_loop_body_is_placed_like_any_graph(load):
    proto, feeds = GRAPHS["loop"]
    model = load(proto)
    model.run(feeds[0])
    assert "MatMul:mixed" in {origin for row in model.placement for origin in row.origins}


def counting(count, condition, update="Identity(going)"):
    return parsed(f"""
    g (int64 trips, bool start) => (int64 total) <int64 zero = {{0}}> {{
        total = Loop({count}, {condition}, zero) <
            body = b (int64 i, bool going, int64 sum) => (bool again, int64 next) {{
                again = {update}
                next = Add(sum, i)
            }}
        >
    }}""")


def test_a_loop_without_a_condition_ignores_its_body_s(load):
    model = load(counting("trips", '""', "Not(going)"))
    assert model.run({"trips": 5, "start": False})["total"] == 0 + 1 + 2 + 3 + 4


def test_a_loop_whose_condition_starts_false_makes_no_trip(load):
    assert load(counting("trips", "start")).run({"trips": 5, "start": False})["total"] == 0


@pytest.mark.parametrize(("count", "condition"), [('""', "start"), ("trips", '""')])
def test_an_endless_loop_meets_the_limit(count, condition, load):
    model = load(counting(count, condition), limits=bc.Limits(loop_trips=20))
    with pytest.raises(bc.LimitError, match="loop_trips=20"):
        model.run({"trips": 2**62, "start": True})


def test_a_scan_output_cannot_change_its_shape(load):
    model = load(
        parsed("""
    g (int64 trips) => (int64[T, K] rows) <int64 zero = {0}, int64 one = {1}> {
        rows = Loop(trips, "") <
            body = b (int64 i, bool going) => (bool again, int64[K] row) {
                again = Identity(going)
                row = Range(zero, i, one)
            }
        >
    }""")
    )
    with pytest.raises(bc.Error, match=r"Loop:rows.*changes its shape"):
        model.run({"trips": 3})


def test_random_numbers_are_new_in_each_run_and_follow_their_distribution(load):
    proto, feeds = single("RandomNormalLike", noise(100, 100), mean=3.0, scale=2.0, seed=1.0)
    model = load(proto)
    first, second = (model.run(feeds)["y0"] for _ in range(2))
    assert first.shape == (100, 100)
    assert not np.array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.1)
    np.testing.assert_array_equal(load(proto).run(feeds)["y0"], first)


def test_bernoulli_follows_its_probabilities(load):
    chances = np.repeat(np.array([[0], [0.2], [1]], np.float32), 5000, axis=1)
    proto, feeds = single("Bernoulli", chances, seed=1.0)
    assert load(proto).run(feeds)["y0"].mean(axis=1) == pytest.approx([0, 0.2, 1], abs=0.03)


def test_dropout_in_training_is_refused(load):
    with pytest.raises(bc.UnsupportedLayerError, match=r"'only'.*training mode"):
        load(single("Dropout", noise(3), fixed(0.5), fixed(True))[0])
