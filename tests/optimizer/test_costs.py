"""A clock that only the test backends advance stands in for time."""

import numpy as np
import pytest

import backend_core as bc
from backend_core.runtime.execution import timer

X = {"x": np.float32([-1, 2])}
A, B, C = "head/a", "head/b", "c"


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now

    def taking(self, seconds):
        return lambda layer: setattr(self, "now", self.now + seconds[layer.name])

    def slow_copies(self, backend, seconds):
        upload = backend.memory.upload

        def slow(*arguments):
            self.now += seconds
            upload(*arguments)

        backend.memory.upload = slow


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path))
    monkeypatch.setattr(timer, "time", clock := Clock())
    monkeypatch.setattr(timer, "_MOST_ROUNDS", 3)
    return clock


@pytest.fixture
def fastest(plan, chain):
    def place(backends, **options):
        loaded = plan(chain, backends, placement="fastest", **options).load()
        assert loaded.run(X)["y"].tolist() == [1, 4]
        return loaded.placement

    return place


@pytest.fixture
def rivals(fake, clock):
    return lambda **options: [
        fake("one", before=clock.taking({A: 1, B: 9, C: 1}), **options),
        fake("two", before=clock.taking({A: 5, B: 1, C: 5})),
    ]


def where(rows):
    return [row.backend for row in rows]


def test_a_mixture_beats_every_order(fastest, rivals):
    rows = fastest(rivals())
    assert where(rows) == ["one", "two", "one"]
    assert rows[1].refusals == (("one", "accepted, but the model is faster with it elsewhere"),)


def test_pins_and_refusals_still_hold(fastest, rivals):
    assert where(fastest(rivals(), pin={B: "one"})) == ["one", "one", "one"]
    assert where(fastest(rivals(), exclude={"one": [A]})) == ["two", "two", "one"]
    assert where(fastest(rivals(takes=[A, B]))) == ["one", "two", "two"]


@pytest.mark.parametrize(("copy", "middle"), [(0.1, "device"), (5, "host")])
def test_an_island_goes_to_a_device_only_if_that_pays(fastest, fake, clock, copy, middle):
    device = fake("device", [B], device=True, before=clock.taking({B: 1}))
    clock.slow_copies(device, copy)
    host = fake("host", before=clock.taking({A: 1, B: 3, C: 1}))
    assert where(fastest([device, host])) == ["host", middle, "host"]


def test_a_tie_leaves_the_order_of_preference(fastest, fake, clock):
    times = {"one": 1, "two": 0.99}
    backends = [fake(n, before=clock.taking(dict.fromkeys([A, B, C], t))) for n, t in times.items()]
    assert where(fastest(backends)) == ["one"] * 3


def test_estimates_alone_decide_without_a_run(plan, chain, fake):
    one = fake("one", cost=lambda layer: 9 if layer.name == B else 1)
    two = fake("two", cost=lambda layer: 2)
    assert where(plan(chain, [one, two], placement="fastest").placement) == ["one", "two", "one"]
    assert not one.created + two.created


def test_a_real_run_overrules_a_hopeful_estimate(fastest, fake, clock):
    hopeful = fake("one", cost=lambda x: 0 if x.name == B else 9, before=lambda x: slow(x))
    slow = clock.taking(dict.fromkeys([A, B, C], 2))
    honest = fake("two", before=clock.taking(dict.fromkeys([A, B, C], 1)))
    assert where(fastest([hopeful, honest])) == ["two"] * 3


@pytest.mark.parametrize("estimate", [-1, float("nan"), "quick"])
def test_a_wrong_estimate_is_the_backends_fault(fastest, fake, estimate):
    with pytest.raises(bc.BackendError, match="'one' gave a wrong answer to estimate_cost"):
        fastest([fake("one", cost=lambda layer: estimate), "ref"])


def test_a_late_failure_during_the_trials_is_kept(fastest, rivals):
    rows = fastest(rivals(broken=[C]))
    assert where(rows) == ["one", "two", "two"]
    assert "out of registers" in rows[2].refusals[0].reason


def test_the_decision_is_cached_and_a_damaged_entry_is_measured_again(
    plan, chain, rivals, clock, tmp_path
):
    def measures():
        before = clock.now
        assert where(plan(chain, rivals(), placement="fastest").placement) == ["one", "two", "one"]
        return clock.now > before

    assert [measures(), measures()] == [True, False]
    (entry,) = tmp_path.rglob("placement-*")
    entry.write_bytes(entry.read_bytes()[:-3])
    assert [measures(), measures()] == [True, False]


def test_a_model_that_refuses_made_up_input_is_placed_by_preference(plan, chain, fake, caplog):
    def refuse(layer):
        raise bc.InputError("index 0 is out of range")

    optimized = plan(chain, [fake("one", before=refuse), "ref"], placement="fastest")
    assert where(optimized.placement) == ["one"] * 3
    assert "cannot be timed" in caplog.text
