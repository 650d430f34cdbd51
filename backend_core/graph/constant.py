"""Constant arrays, which may be computed lazily and are shared by all plans of a model."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import BackendError
from ..sizes.size import Size

Array = NDArray[Any]

SMALL_BYTES = 256
"""The size in bytes up to which constants with equal contents are interned as one object."""

# Entries last only while something else holds the constant, so nothing accumulates here.
_alive: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Constant:
    """An immutable array, held in memory or computed from other constants when it is read.

    Deriving the same thing from the same sources gives the same object. That is how the plans of
    one model share folded and packed weights: memory is keyed on this identity. A derived
    constant is computed each time that `value` is read, so intermediate arrays are never kept.
    """

    __slots__ = ("__weakref__", "_arguments", "_array", "_function")
    _array: Array | None
    _function: Callable[..., ArrayLike] | None
    _arguments: tuple[Hashable, ...]

    @classmethod
    def of(cls, value: ArrayLike, *, copy: bool = True) -> Constant:
        """Wrap an array. With `copy=False` the caller promises never to change it."""
        array = np.asarray(value)
        small = array.nbytes <= SMALL_BYTES
        constant = cls()
        constant._array = _read_only(array.copy() if copy or small else array)
        constant._function, constant._arguments = None, ()
        return constant._shared((array.dtype, array.shape, array.tobytes())) if small else constant

    @classmethod
    def derive(cls, function: Callable[..., ArrayLike], *arguments: Hashable) -> Constant:
        """Return a constant whose value is `function(*arguments)`, computed when it is read.

        Each Constant among the arguments is replaced by its value.

        Pass a module-level function: a lambda is a new object each time, and shares nothing.
        """
        # A constant is the same in every run, so a symbolic size is fixed at its present value.
        arguments = tuple(int(x) if isinstance(x, Size) else x for x in arguments)
        constant = cls()
        constant._array, constant._function, constant._arguments = None, function, arguments
        return constant._shared((function, arguments))

    @property
    def value(self) -> Array:
        """The data as a read-only array, which need not be contiguous.

        A derived constant is computed again on every read.
        """
        if self._array is not None:
            return self._array
        values: dict[Constant, Array] = {}
        pending = [self]
        while pending:
            top = pending[-1]
            missing = [a for a in top._arguments if isinstance(a, Constant) and a not in values]
            if missing:
                pending += missing
            elif pending.pop() not in values:
                values[top] = top._evaluate(values)
        return values[self]

    def _evaluate(self, known: dict[Constant, Array]) -> Array:
        if self._function is None:
            return self.value
        arguments = (known[a] if isinstance(a, Constant) else a for a in self._arguments)
        return _read_only(np.asarray(self._function(*arguments)))

    def _shared(self, key: Hashable) -> Constant:
        with _lock:
            return _alive.setdefault(key, self)


def sources_of(constant: Constant) -> list[Constant]:
    """Return the constants holding the stored arrays that `constant` is computed from.

    Derivations are followed to any depth. A constant that holds an array is its own only source.
    """
    sources, seen, pending = [], {constant}, [constant]
    while pending:
        top = pending.pop()
        if top._array is not None:
            sources.append(top)
        new = {a for a in top._arguments if isinstance(a, Constant)} - seen
        seen |= new
        pending += new
    return sources


def forget_array(constant: Constant) -> None:
    """Free a constant's array. Reading its value afterwards raises BackendError.

    Call it only once every backend has its own copy.
    """
    constant._array, constant._function = None, _forgotten


def move_array(constant: Constant, memory: Array) -> None:
    """Copy a constant's array into the byte buffer `memory`, which becomes its storage."""
    value = constant.value
    moved = memory.view(value.dtype).reshape(value.shape)
    moved[...] = value
    constant._array = _read_only(moved)


def _forgotten() -> Array:
    raise BackendError(
        "a constant was read after the model was loaded, though every backend that uses it "
        "declares `reads_constants_once`"
    )


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
