"""Sizes as expressions over a model's symbolic dimensions, and the scope that guards them.

To type checkers a `Size` is an `int`, since code that computes with one need not know which it has.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from . import polynomial as poly
from .guards import AllowedValues, Guard, current_cause
from .polynomial import Interval, Polynomial


@dataclass(frozen=True)
class PolynomialVariable:
    """One unknown in the polynomial that represents a symbolic size.

    It is a symbol whose value a run supplies, or else `a // b` or `max(a, b)` of two polynomials.
    """

    kind: Literal["symbol", "quotient", "maximum"]
    a: Polynomial = ()
    b: Polynomial = ()
    source: Hashable = None
    """For a symbol, the key by which a run looks up its value, such as an input's name and axis."""
    name: str = ""


def _arithmetic(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    """Make an operator method for Size that applies `operation` symbolically.

    That works if the other operand is an integer or a size, though a comparison may record a guard.
    With any other operand, the size is first fixed at its current value, by a guard.
    """

    def method(self: Size, other: Any) -> Any:
        if isinstance(other, np.integer | np.bool_ | bool):
            other = int(other)
        a = self._current()
        b = other._current() if type(other) is Size else other
        if type(a) is not Size and type(b) is not Size:
            return operation(b, a) if reflected else operation(a, b)
        if type(b) not in (int, Size):
            return operation(b, int(a)) if reflected else operation(int(a), b)
        return self._scope.apply(operation, *((b, a) if reflected else (a, b)))

    return method


def _fixing(operation: Callable[..., Any], reflected: bool = False) -> Any:
    """Make an operator method for Size that applies `operation` to the size's current value.

    The method records a guard, so that the plan is used only where the size has that value.
    """
    if reflected:
        return lambda self, other: operation(other, int(self))
    return lambda self, *others: operation(int(self), *others)


class Size:
    """An integer that differs from run to run of one plan, such as `2 * length + 1`.

    It knows its value in the run that is being planned. `+`, `-`, `*`, `//` and `%` give another
    size. A comparison gives a plain answer, and records a guard: the plan is used only for runs
    in which the answer is the same. `int`, `range`, `hash`, `str`, numpy and all other arithmetic
    fix it, with the guard that it has just this value. So code that takes it for an integer stays
    right, and only makes the plan narrower. `repr` is for messages, and records nothing.
    """

    __slots__ = ("_form", "_number", "_polynomial", "_scope", "_value", "_version")
    __array_priority__ = 1  # A numpy integer then leaves its operators with a size to the size.

    def __init__(self, scope: SizeScope, polynomial: Polynomial, value: int, number: int):
        self._scope, self._polynomial, self._value, self._number = scope, polynomial, value, number
        self._version = 0
        self._form: Any = self

    def _current(self) -> Any:
        """Return the size simplified by the equalities known so far. It may be a plain integer."""
        if self._version != self._scope.version:
            self._form, self._version = self, self._scope.version
            self._form = poly.evaluate(self._polynomial, self._scope.simplified)
        return self._form

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __lt__, __gt__ = _arithmetic(operator.lt), _arithmetic(operator.lt, True)
    __le__, __ge__ = _arithmetic(operator.le), _arithmetic(operator.le, True)
    __truediv__, __rtruediv__ = _fixing(operator.truediv), _fixing(operator.truediv, True)
    __lshift__, __rlshift__ = _fixing(operator.lshift), _fixing(operator.lshift, True)
    __rshift__, __rrshift__ = _fixing(operator.rshift), _fixing(operator.rshift, True)
    __and__ = __rand__ = _fixing(operator.and_)
    __or__ = __ror__ = _fixing(operator.or_)
    __xor__ = __rxor__ = _fixing(operator.xor)
    __rpow__ = _fixing(operator.pow, True)
    __hash__ = _fixing(hash)
    __float__, __str__, __format__ = _fixing(float), _fixing(str), _fixing(format)
    __round__, bit_length = _fixing(round), _fixing(int.bit_length)
    _equals = _arithmetic(operator.eq)

    def __eq__(self, other: object) -> Any:
        numeric = isinstance(other, Size | int | float | np.number | np.ndarray)
        return self._equals(other) if numeric else NotImplemented

    def __ne__(self, other: object) -> Any:
        return equal if (equal := self.__eq__(other)) is NotImplemented else equal ^ True

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self._equals(self._value)
        return self._value

    __int__ = __index__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __pow__(self, exponent: Any) -> Any:
        small = type(exponent) is int and 0 <= exponent <= 8
        return math.prod([self] * exponent) if small else int(self) ** exponent

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __floor__(self) -> Size:
        return self

    __ceil__ = __trunc__ = __pos__ = __floor__

    def __repr__(self) -> str:
        return repr(self._value)


class SizeScope:
    """Creates the symbolic sizes of one plan, does their arithmetic, and records its guards.

    A guard is a condition on the sizes that a run must meet to use the plan. One thread plans in
    the scope. Once it is frozen it takes no more guards, and any thread may read it.
    """

    def __init__(self) -> None:
        self.variables: list[PolynomialVariable] = []
        self.guards: dict[Polynomial, AllowedValues] = {}
        """The values that guards allow, by polynomial.

        A key has its constant term and common factor removed, so `2 * n + 1` and `n` share an
        entry.
        """
        self.symbols: dict[Hashable, str] = {}
        """Each symbol's name, by its source: the key under which a run finds its value."""
        self.frozen = False
        self.version = 0
        """How many variables guards have eliminated. Sizes are simplified again when it grows."""
        self._values: list[int] = []
        self._typical: dict[int, int] = {}
        self._declared: dict[int, Interval] = {}
        self._numbers: dict[PolynomialVariable, int] = {}
        self._replacements: dict[int, Polynomial] = {}
        self._sizes: dict[Polynomial, Size] = {}
        self._results: dict[Hashable, Any] = {}
        self._simplified: dict[int, int] = {}
        self._count = itertools.count()
        self._lock = threading.RLock()

    def symbol(
        self,
        source: Hashable,
        name: str,
        value: int,
        interval: Interval,
        typical: int | None = None,
    ) -> int:
        """Declare a symbol, and return it as a size whose value in the planned run is `value`.

        `source` is the key under which a run finds its value, which must lie inside `interval`.

        `typical` is a representative value for choosing between methods, by default `value`.
        """
        number = self._variable(PolynomialVariable("symbol", source=source, name=name), value)
        self._typical[number] = value if typical is None else typical
        self._declared[number], self.symbols[source] = interval, name
        return self.simplified(number)

    def typical(self, number: int) -> int:
        """Return a representative value of the polynomial variable with index `number`.

        For a symbol, it is the one given at declaration. A quotient or maximum is computed from
        those. No guard is recorded.
        """
        if number not in self._typical:
            variable = self.variables[number]
            a, b = (poly.evaluate(part, self.typical) for part in (variable.a, variable.b))
            self._typical[number] = max(a, b) if variable.kind == "maximum" else a // max(b, 1)
        return self._typical[number]

    def free_symbols(self) -> list[Hashable]:
        """Return the symbols that no guard fixes to one value, each by its `source` key."""
        return [source for source in self.symbols if operator.ne(*self.symbol_interval(source))]

    def symbol_interval(self, source: Hashable) -> Interval:
        """Return the lowest and highest value that guards allow the symbol declared as `source`."""
        variable = PolynomialVariable("symbol", source=source, name=self.symbols[source])
        return self._variable_interval(self._numbers[variable])

    def freeze(self) -> None:
        """End the planning. From now on a comparison that the guards do not settle is an error."""
        while stale := [size for size in self._sizes.values() if size._version != self.version]:
            for size in stale:
                size._current()
        self.frozen = True

    def describe(self) -> list[Guard]:
        """Return the recorded guards, each with its condition as text."""
        return [
            guard
            for base, allowed in self.guards.items()
            for guard in allowed.describe(self.text(base))
        ]

    def text(self, polynomial: Polynomial) -> str:
        def name(number: int) -> str:
            variable = self.variables[number]
            a, b = (self.text(part) for part in (variable.a, variable.b))
            if variable.kind == "quotient":
                return f"({_grouped(a)} // {_grouped(b)})"
            return f"max({a}, {b})" if variable.kind == "maximum" else _grouped(variable.name)

        return poly.text(polynomial, name)

    def sources(self, polynomial: Polynomial) -> set[Hashable]:
        """Return the `source` keys, given at declaration, of the symbols in `polynomial`."""
        found: set[Hashable] = set()
        for variable in map(self.variables.__getitem__, poly.variables(polynomial)):
            own = {variable.source} if variable.kind == "symbol" else set()
            found |= own | self.sources(variable.a) | self.sources(variable.b)
        return found

    def simplified(self, number: int) -> int:
        """Return the polynomial variable with index `number` as a size, or an integer if fixed.

        Equalities that guards have established, such as `b == 8 - a`, are substituted into it.
        """
        if (known := self._simplified.get(number)) is not None:
            return known
        variable, memo = self.variables[number], self._simplified
        # Until the answer is known it stands for itself, since replacements can lead back to it.
        result = memo[number] = self._size((((number,), 1),))
        if number in self._replacements:
            result = poly.evaluate(self._replacements[number], self.simplified)
        elif variable.kind != "symbol":
            a, b = (poly.evaluate(part, self.simplified) for part in (variable.a, variable.b))
            result = maximum(a, b) if variable.kind == "maximum" else a // b
        memo[number] = result
        return result

    def apply(self, operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """Return `operation(a, b)` symbolically, with memoization.

        Arithmetic gives a Size or an integer. A comparison gives a bool, and may record a guard.
        Both operands must already be simplified, and at least one must be a Size.
        """
        if type(a) is type(b) and a._scope is not b._scope:
            raise TypeError("sizes of different plans cannot be combined")
        key = (operation, *(x if type(x) is int else (x._number,) for x in (a, b)))
        if (result := self._results.get(key)) is None:
            with self._lock:
                result = self._results[key] = self._compute(operation, a, b)
        return result

    def larger(self, a: Any, b: Any) -> int:
        """Return `max(a, b)` as a symbolic size, without recording a guard on which is larger."""
        low, high = self.interval(_terms(a - b))
        if low >= 0 or high <= 0:
            return cast(int, a if low >= 0 else b)
        first, second = sorted((_terms(a), _terms(b)), reverse=True)
        variable = PolynomialVariable("maximum", first, second)
        return self._derived(variable, max(planned_value(a), planned_value(b)))

    def interval(self, polynomial: Polynomial) -> Interval:
        """Return the (lowest, highest) bounds on a polynomial's value in any run of the plan.

        They follow from the symbols' declared ranges and the guards, and may be loose or infinite.
        """
        if not polynomial or not polynomial[-1][0]:
            value = polynomial[0][1] if polynomial else 0
            return value, value
        factor, base, offset = poly.primitive(polynomial)
        low, high = poly.product_interval([self._base_interval(base), (factor, factor)])
        return low + offset, high + offset

    def _compute(self, operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        match operation:
            case operator.add:
                return self._size(poly.add(_terms(a), _terms(b)))
            case operator.sub:
                return self._size(poly.add(_terms(a), poly.scale(_terms(b), -1)))
            case operator.mul:
                return self._size(poly.multiply(_terms(a), _terms(b)))
            case operator.floordiv:
                return self._quotient(a, b)
            case operator.mod:
                return a - a // b * b
        difference = b - a - (operation is operator.lt)
        if type(difference) is int:
            return difference == 0 if operation is operator.eq else difference >= 0
        return self._is_zero(difference) if operation is operator.eq else self._fits(difference)

    def _quotient(self, a: Any, b: Any) -> Any:
        if not b:
            raise ZeroDivisionError("a size is divided by zero")
        if b < 0:
            return -a // -b
        if (exact := poly.divide_exactly(_terms(a), _terms(b))) is not None:
            return self._size(exact)
        if type(b) is Size:
            if self.interval(_terms(a))[0] >= 0 and self.interval(_terms(b - a))[0] > 0:
                return 0
            common = math.gcd(poly.content(_terms(a)), poly.content(b._polynomial))
            a, b = a // common, b // common
            return self._derived(
                PolynomialVariable("quotient", _terms(a), _terms(b)), planned_value(a) // b._value
            )
        if a._polynomial[-1][1] < 0:
            return -((b - 1 - a) // b)
        # Whole multiples of the divisor come out, so that each quotient has one form.
        whole = poly.of_terms({m: c // b for m, c in a._polynomial if not m or not c % b})
        rest = poly.add(a._polynomial, poly.scale(whole, -b))
        offset, varying = dict(rest).get((), 0), tuple(term for term in rest if term[0])
        if not varying:
            return self._size(whole)
        if (common := math.gcd(poly.content(varying), b)) > 1:
            inner = self._size(varying) // common + offset // common
            return self._size(whole) + inner // (b // common)
        first = self.variables[varying[0][0][0]]
        if varying == ((varying[0][0][:1], 1),) and first.kind == "quotient" and not first.b[-1][0]:
            step = first.b[0][1]
            inner = poly.evaluate(first.a, self.simplified) + offset * step
            return self._size(whole) + inner // (step * b)
        value = poly.evaluate(rest, self._values.__getitem__) // b
        return self._size(whole) + self._derived(
            PolynomialVariable("quotient", rest, poly.constant(b)), value
        )

    def _fits(self, size: Size) -> bool:
        """Return whether `size >= 0`, and record a guard unless that follows from what is known."""
        low, high = self.interval(size._polynomial)
        if low >= 0 or high < 0:
            return low >= 0
        holds = size._value >= 0
        terms = size._polynomial if holds else _terms(-1 - size)
        factor, base, offset = poly.primitive(terms)
        bounds = (-(offset // factor), math.inf) if factor > 0 else (-math.inf, offset // -factor)
        self._guard(base).restrict(*bounds)
        self._replace_if_fixed(base)
        return holds

    def _is_zero(self, size: Size) -> bool:
        factor, base, offset = poly.primitive(size._polynomial)
        root, (low, high) = -offset // factor, self._base_interval(base)
        excluded = self.guards[base].excluded if base in self.guards else {}
        if offset % factor or not low <= root <= high or root in excluded:
            return False
        if low == high:
            return True
        allowed = self._guard(base)
        if size._value == 0:
            allowed.restrict(root, root)
            allowed.high_cause = current_cause()
        elif root in (low, high):
            allowed.restrict(*((root + 1, math.inf) if root == low else (-math.inf, root - 1)))
        else:
            allowed.excluded[root] = current_cause()
        self._replace_if_fixed(base)
        return size._value == 0

    def _guard(self, base: Polynomial) -> AllowedValues:
        if self.frozen:
            raise TypeError(
                f"the size {self.text(base)} was compared or fixed after its plan was made. "
                "Use `buffers.sizes` for its value in a run"
            )
        return self.guards.setdefault(base, AllowedValues())

    def _replace_if_fixed(self, base: Polynomial) -> None:
        """If guards fix the expression `base` to one value, use that to eliminate a variable.

        With `a + b == 8`, for example, `b` becomes `8 - a` in all sizes. Only the newest variable
        is eliminated, and only if it occurs just as a term of its own, with coefficient 1 or -1.
        """
        low, high = self._base_interval(base)
        newest = max(poly.variables(base))
        own = [term for term in base if newest in term[0]]
        if low == high and own in ([((newest,), 1)], [((newest,), -1)]):
            others = poly.add(tuple(t for t in base if t not in own), poly.constant(-int(low)))
            self._replacements[newest] = poly.scale(others, -own[0][1])
            self.version += 1
            self._simplified, self._results = {}, {}

    def _base_interval(self, base: Polynomial) -> Interval:
        known = self.guards[base].interval if base in self.guards else poly.ANYTHING
        low, high = poly.interval(base, self._variable_interval)
        return max(low, known[0]), min(high, known[1])

    def _variable_interval(self, number: int) -> Interval:
        variable, alone = self.variables[number], (((number,), 1),)
        low, high = self._declared.get(number) or self.interval(variable.a)
        if variable.kind == "maximum":
            least, most = self.interval(variable.b)
            low, high = max(low, least), max(high, most)
        elif variable.kind == "quotient":
            least, most = self.interval(variable.b)  # A guard keeps it positive.
            low = _floor(low, max(least, 1) if low < 0 else most)
            high = _floor(high, max(least, 1) if high >= 0 else most)
        known = self.guards[alone].interval if alone in self.guards else poly.ANYTHING
        return max(low, known[0]), min(high, known[1])

    def _derived(self, variable: PolynomialVariable, value: int) -> int:
        number = self._variable(variable, value)
        replaced = number in self._replacements
        return self.simplified(number) if replaced else self._size((((number,), 1),))

    def _variable(self, variable: PolynomialVariable, value: int) -> int:
        with self._lock:
            if variable not in self._numbers:
                self._values.append(value)
                self.variables.append(variable)
                self._numbers[variable] = len(self.variables) - 1
            return self._numbers[variable]

    def _size(self, polynomial: Polynomial) -> int:
        if not polynomial or not polynomial[-1][0]:
            return polynomial[0][1] if polynomial else 0
        if (size := self._sizes.get(polynomial)) is None:
            value = poly.evaluate(polynomial, self._values.__getitem__)
            size = self._sizes[polynomial] = Size(self, polynomial, value, next(self._count))
        return cast(int, size)


def typical(size: int) -> int:
    """Return a representative value of `size`, at least 1 and the same in every plan of its model.

    It is computed from values that the size's symbols have had, and records no guard. Use it to
    choose between methods that are right at every size, such as by their speed. A plain integer is
    returned as it is.
    """
    if not isinstance(size, Size):
        return size
    return max(poly.evaluate(size._polynomial, size._scope.typical), 1)


def planned_value(x: Any) -> int:
    """Return a size's value in the run that is being planned, without recording a guard."""
    return cast(int, x._value if type(x) is Size else x)


def simplest(size: Any) -> Any:
    """Simplify `size` by the equalities that guards have established. It may become an integer."""
    return size._current() if type(size) is Size else size


def is_symbolic(*sizes: object) -> bool:
    """Whether any of `sizes` is a symbolic size that guards have not fixed to one value."""
    return any(type(simplest(size)) is Size for size in sizes)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are known to be equal in every run. It records no guard."""
    if a is b:
        return True
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    a, b = simplest(a), simplest(b)
    return a is b if Size in (type(a), type(b)) else bool(a == b)


def known_factor(size: int) -> int:
    """Return the greatest integer known to divide `size` in every run. For 0, that is 0."""
    return poly.content(_terms(simplest(size)))


def known_range(size: Any) -> Interval:
    """Return the known lower and upper bounds of `size`, which may be infinite."""
    size = simplest(size)
    return size._scope.interval(size._polynomial) if type(size) is Size else (size, size)


def maximum(*sizes: int) -> int:
    """Like `max`, but the result stays symbolic, with no guard on which size is largest."""

    def larger(a: int, b: int) -> int:
        excess: Any = b - a
        if type(excess) is Size:
            return excess._scope.larger(simplest(a), simplest(b))
        return b if excess > 0 else a

    return functools.reduce(larger, sizes)


def minimum(*sizes: int) -> int:
    """Like `min`, but the result stays symbolic, with no guard on which size is smallest."""
    return -maximum(*(-size for size in sizes))


def _terms(x: Any) -> Polynomial:
    return x._polynomial if type(x) is Size else poly.constant(operator.index(x))


def _floor(a: float, b: float) -> float:
    if abs(a) == math.inf:
        return a
    return (-1 if a < 0 else 0) if b == math.inf else a // b


def _grouped(text: str) -> str:
    return f"({text})" if " " in text else text
