"""Python's own integers are the oracle."""

import operator
import random
import struct

import numpy as np
import pytest

from backend_core.sizes import is_symbolic, known_factor, maximum, minimum, same
from backend_core.sizes.guards import caused_by
from backend_core.sizes.size import SizeScope, planned_value
from backend_core.sizes.values import SizeValues

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
ARITHMETIC += [maximum, minimum, max, min]
RELATIONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


def symbols(**values):
    scope = SizeScope()
    return scope, *(scope.symbol(name, name, x, (2, 1 << 40)) for name, x in values.items())


def guards(scope):
    return [guard.condition for guard in scope.describe()]


def program(seed, inputs):
    """Random arithmetic whose course depends on comparisons. It returns all that it computed."""
    rng, results = random.Random(seed), list(inputs)
    for _ in range(14):
        a, b = (rng.choice(results) if rng.random() < 0.7 else rng.randint(-3, 8) for _ in "ab")
        if rng.random() < 0.25:
            results.append(int(rng.choice(RELATIONS)(a, b)))
        elif (operation := rng.choice(ARITHMETIC)) in ARITHMETIC[3:5] and not b:
            results.append(0)
        else:
            results.append(operation(a, b))
    return results


@pytest.mark.parametrize("first", range(0, 1500, 300))
def test_wherever_the_guards_hold_a_size_is_what_integers_give(first):
    reused = 0
    for seed in range(first, first + 300):
        rng = random.Random(-seed)
        planned, *others = ({name: rng.randint(2, 9) for name in "xyz"} for _ in range(25))
        scope, *inputs = symbols(**planned)
        sizes = program(seed, inputs)
        assert list(map(planned_value, sizes)) == program(seed, planned.values())
        assert SizeValues(scope, planned.get).broken_guard() is None
        for other in others:
            if (values := SizeValues(scope, other.get)).broken_guard() is None:
                reused += 1
                assert list(values.shape(sizes)) == program(seed, other.values()), seed
    assert reused > 2000


def test_equal_expressions_are_known_to_be_so_with_no_guard():
    scope, batch, length = symbols(batch=3, length=7)
    assert same(batch * (length + 1) * 64 // (8 * batch), 8 * length + 8)
    assert same(((length + 1) // 2 + 1) // 2, (length + 3) // 4)
    assert (batch * length % length, known_factor(12 * length + 18)) == (0, 6)
    assert batch * length > length > 1
    assert not same(batch, 3)
    assert guards(scope) == []


def test_guards_on_one_expression_merge_and_name_their_causes():
    scope, length = symbols(length=7)
    with caused_by("positions"):
        assert 4 * length <= 2048
    with caused_by("squeeze"):
        assert length < 1000
        assert length != 12
    described = [(guard.condition, guard.node) for guard in scope.describe()]
    assert described == [("length <= 512", "positions"), ("length != 12", "squeeze")]
    broken = [SizeValues(scope, {"length": n}.get).broken_guard() for n in (512, 513, 12)]
    assert broken == [None, "positions", "squeeze"]


def test_an_equality_simplifies_earlier_sizes():
    _, past, total = symbols(past=4, total=5)
    doubled = 2 * total
    assert total == past + 1
    assert same(doubled - 2, 2 * past)


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        str,
        range,
        np.arange,
        np.zeros,
        lambda n: f"{n}",
        lambda n: np.array([n, 1]),
        lambda n: np.ones(2) * n,
        lambda n: n * 0.5,
        lambda n: [0] * n,
        lambda n: struct.pack("i", n),
        lambda n: {3: "three"}.get(n),
    ],
)
def test_whatever_needs_a_plain_integer_fixes_it(use):
    scope, length = symbols(length=7)
    np.testing.assert_equal(use(length), use(7))
    assert (guards(scope), is_symbolic(length)) == (["length == 7"], False)


def test_a_frozen_scope_answers_only_what_its_guards_imply():
    scope, length = symbols(length=7)
    assert length < 100
    scope.freeze()
    assert length < 200
    with pytest.raises(TypeError, match="after its plan was made"):
        int(length)
