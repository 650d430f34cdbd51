"""Polynomials with integer coefficients, in one normal form so that equal ones compare equal.

Their variables are numbered. What a variable stands for is known to `SizeScope` only.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

Monomial = tuple[int, ...]
"""A product of variables, as their sorted numbers. The empty tuple stands for 1."""
Polynomial = tuple[tuple[Monomial, int], ...]
"""A sum of (monomial, nonzero coefficient) terms, sorted by degree and then by variables."""
Interval = tuple[float, float]
"""The (lowest, highest) value that something can have. Each is an integer or infinite."""

ANYTHING: Interval = (-math.inf, math.inf)


def of_terms(terms: Mapping[Monomial, int]) -> Polynomial:
    return tuple(sorted((term for term in terms.items() if term[1]), key=_order))


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def add(a: Polynomial, b: Polynomial) -> Polynomial:
    terms = dict(a)
    for monomial, coefficient in b:
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return of_terms(terms)


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    terms = Counter[Monomial]()
    for (first, p), (second, q) in itertools.product(a, b):
        terms[tuple(sorted(first + second))] += p * q
    return of_terms(terms)


def scale(a: Polynomial, factor: int) -> Polynomial:
    return tuple((monomial, c * factor) for monomial, c in a) if factor else ()


def divide_exactly(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """Return the polynomial `a / b`, or None if the division leaves a remainder."""
    quotient: dict[Monomial, int] = {}
    leading, divisor = b[-1]
    while a:
        monomial, coefficient = a[-1]
        if coefficient % divisor or Counter(leading) - Counter(monomial):
            return None
        rest = tuple(sorted((Counter(monomial) - Counter(leading)).elements()))
        quotient[rest] = coefficient // divisor
        a = add(a, multiply(((rest, -quotient[rest]),), b))
    return of_terms(quotient)


def content(a: Polynomial) -> int:
    """The greatest integer that divides every coefficient."""
    return math.gcd(*(coefficient for _, coefficient in a))


def primitive(a: Polynomial) -> tuple[int, Polynomial, int]:
    """Return (factor, base, offset) such that `a == factor * base + offset`.

    Polynomials that differ only in factor and offset get the same `base`.
    """
    offset = a[0][1] if not a[0][0] else 0
    terms = a[1:] if offset else a
    factor = content(terms) * (1 if terms[-1][1] > 0 else -1)
    return factor, tuple((monomial, c // factor) for monomial, c in terms), offset


def variables(a: Polynomial) -> set[int]:
    return {variable for monomial, _ in a for variable in monomial}


def evaluate(a: Polynomial, value_of: Callable[[int], int]) -> int:
    total = 0
    for monomial, term in a:
        for variable in monomial:
            term = term * value_of(variable)
        total = total + term
    return total


def interval(a: Polynomial, interval_of: Callable[[int], Interval]) -> Interval:
    """Return (lowest, highest) bounds on `a`, which need not be tight.

    `interval_of` gives the bounds on a variable from its number.
    """
    low: float = 0
    high: float = 0
    for monomial, coefficient in a:
        term = product_interval([(coefficient, coefficient), *map(interval_of, monomial)])
        low, high = low + term[0], high + term[1]
    least = {variable: interval_of(variable)[0] for variable in variables(a)}
    if len(a) < 2 or -math.inf in least.values():
        return low, high
    # Counted from their least values, the variables are not negative. If no coefficient then is
    # either, the constant is the minimum. That shows `n * m - n` to be positive for m above 1.
    shifted: Polynomial = ()
    for monomial, coefficient in a:
        expanded = constant(coefficient)
        for variable in monomial:
            expanded = multiply(expanded, (*constant(int(least[variable])), ((variable,), 1)))
        shifted = add(shifted, expanded)
    start, signs = dict(shifted).get((), 0), {c > 0 for monomial, c in shifted if monomial}
    low = max(low, start) if signs == {True} else low
    return low, min(high, start) if signs == {False} else high


def product_interval(factors: Iterable[Interval]) -> Interval:
    low: float = 1
    high: float = 1
    for ends in factors:
        corners = [p * q if p and q else 0 for p in (low, high) for q in ends]
        low, high = min(corners), max(corners)
    return low, high


def text(a: Polynomial, name_of: Callable[[int], str]) -> str:
    """Format a polynomial, as in `2 * batch * length - 1`."""
    words = []
    for monomial, coefficient in sorted(a, key=lambda term: (term[1] < 0, not term[0])):
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        words += ["-" if coefficient < 0 else "+", " * ".join([*factors, *map(name_of, monomial)])]
    return " ".join(words).removeprefix("+ ") or "0"


def _order(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0][::-1]
