import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend_core.memory.packing import pack_offsets
from backend_core.memory.planning import live_peak, separate, single_axis, validate
from backend_core.plugin import MemoryPlan, MemoryRequest

ALIGNMENT = 16
requests = st.lists(
    st.builds(
        lambda units, first, length: MemoryRequest(units * ALIGNMENT, first, first + length),
        st.integers(1, 8),
        st.integers(-1, 40),
        st.one_of(st.integers(0, 3), st.integers(0, 40)),
    ),
    max_size=40,
)
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def collides(plan, asked):
    """The definition, pair by pair."""
    return any(
        a.first <= b.last
        and b.first <= a.last
        and block == other
        and start < begin + b.nbytes
        and begin < start + a.nbytes
        for (a, (block, start)), (b, (other, begin)) in itertools.combinations(
            zip(asked, plan.places, strict=True), 2
        )
    )


@pytest.mark.parametrize("strategy", [pack_offsets, single_axis, separate])
@seeded
@given(requests, st.sampled_from([None, 128, 208]))
def test_buffers_that_are_alive_together_never_overlap(strategy, asked, max_block):
    plan = strategy(asked, max_block)
    assert not collides(plan, asked)
    assert all(0 < size <= (max_block or size) for size in plan.blocks)
    assert sum(plan.blocks) >= live_peak(asked)
    validate(plan, asked, max_block, ALIGNMENT)


@seeded
@given(requests, st.randoms())
def test_the_validator_finds_exactly_the_overlaps(asked, chance):
    places = [(chance.randrange(3), chance.randrange(30) * ALIGNMENT) for _ in asked]
    plan = MemoryPlan([1024] * 3, places)
    if collides(plan, asked):
        with pytest.raises(ValueError, match="overlap"):
            validate(plan, asked, None, ALIGNMENT)
    else:
        validate(plan, asked, None, ALIGNMENT)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (MemoryPlan([32], []), "0 places for 1"),
        (MemoryPlan([32], [(1, 0)]), "outside"),
        (MemoryPlan([32], [(0, 32)]), "outside"),
        (MemoryPlan([32], [(0, -16)]), "outside"),
        (MemoryPlan([32], [(0, 8)]), "not aligned"),
        (MemoryPlan([128], [(0, 0)]), "cannot have 128"),
    ],
)
def test_the_validator_checks_bounds(plan, message):
    with pytest.raises(ValueError, match=message):
        validate(plan, [MemoryRequest(16, 0, 0)], 64, ALIGNMENT)


def test_the_strategies_on_a_chain_worked_by_hand():
    chain = [MemoryRequest(size, step, step + 1) for step, size in enumerate([64, 16, 16, 64, 16])]
    assert live_peak(chain) == 80
    sizes = [sum(plan(chain, None).blocks) for plan in (pack_offsets, single_axis, separate)]
    assert sizes == [80, 128, 176]


@pytest.mark.parametrize("shape", ["chain", "wide", "skips"])
def test_a_large_network_is_packed_tightly(shape):
    count = 5000
    last = {
        "chain": lambda i: i + 1,
        "wide": lambda i: count,
        "skips": lambda i: max(count - i, i + 1),
    }[shape]
    sizes = random.Random(0).choices(range(64, 12800, 64), k=count)
    asked = [MemoryRequest(sizes[i], i, last(i)) for i in range(count)]
    plan = pack_offsets(asked, None)
    validate(plan, asked, None, 64)
    assert sum(plan.blocks) <= 1.1 * live_peak(asked)
