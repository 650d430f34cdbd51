"""One TFLite node, with its type drawn from all that the format has."""

import functools

import numpy as np

from tests.formats.tflite import building
from tests.formats.tflite.building import REFERENCE, given, out

from .case import Case, NoOracle
from .draw import Draw

RECIPES = {}
"""By operator, a function that takes a `TfliteDraw` and returns a `Case`."""

QUANTIZED = ("qint8", "quint8", "qint16")
REALS = ("float32", "float32", *QUANTIZED)
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
EVERY = (*REALS, *INTEGERS, "int32", "bool", "float16", "float64")


def recipe(names, types=EVERY):
    """The format does not say which types an operator takes. LiteRT rejects the others."""

    def register(function):
        RECIPES.update(dict.fromkeys(names.split(), (function, types)))
        return function

    return register


class TfliteDraw(Draw):
    def __init__(self, name, types, seed, variant=0):
        super().__init__(seed, variant)
        self.name, kind = name, self.pick(*types)
        self.quantized, self.dtype = kind in QUANTIZED, np.dtype(kind.removeprefix("q"))
        self.steps, self.unit, self.kernels = 0, 1.0, REFERENCE
        self.usual = self.scaling()

    def scaling(self, limit=3):
        """A scale and a zero point that reach about `limit`; nothing for a plain type."""
        if not self.quantized:
            return ()
        bounds = np.iinfo(self.dtype)
        scale = 2 * limit * self.random.uniform(0.7, 1.4) / (bounds.max - bounds.min)
        middle = (bounds.min + bounds.max + 1) // 2
        return scale, 0 if self.dtype == np.int16 else middle + self.between(-40, 40)

    def tensor(self, shape, low=-3, high=3, scaling=None, constant=False):
        if not self.quantized:
            return given(self.values(self.dtype, shape, low, high), constant=constant)
        stored = self.anywhere(self.dtype, shape)
        if low > 0:
            stored = np.maximum(stored, self.dtype.type((scaling or self.usual)[1] + 1))
        return given(stored, None, *(scaling or self.usual), constant=constant)

    def edgy(self, shape, nan=False, scaling=None):
        """Like `tensor`, with the ends of the type's range among the values."""
        if self.quantized:
            return self.tensor(shape, scaling=scaling)
        return given(self.extreme(self.dtype, shape, nan))

    def result(self, limit=None):
        """With a limit, a quantized result has a scale of its own."""
        return out(self.dtype.name, *(self.scaling(limit) if limit else self.usual))

    def integers(self, values, types=("int32",)):
        """Sizes, axes or indices: mostly a constant."""
        return given(np.asarray(values, self.pick(*types)), constant=not self.rarely())

    def activation(self):
        return self.pick(0, 0, 1, 2, 3)

    def node(self, inputs, outputs=None, table=None, **fields):
        return self.graph(
            building.single(self.name, inputs, outputs or self.result(), table, **fields)
        )

    def graph(self, graph):
        model, (name, inputs, outputs, *_, fields) = building.build(graph), graph.nodes[0]
        operands = [" ".join(map(_described, filter(None, side))) for side in (inputs, outputs)]
        description = f"{name} {fields} of {operands[0]} to {operands[1]}"
        expected = functools.partial(_expected, model, graph.feed, self.kernels)
        return Case(description, model, graph.feed, expected, self.steps, self.unit)


def _described(value):
    text = f"{value.type}{list(value.shape)}{'!' * value.constant}"
    if value.data is not None and value.data.size <= 8 and value.type in ("int32", "int64"):
        text += f"={value.data.tolist()}"
    return text + (
        f"({np.ravel(value.scale)[0]:.4g}, {value.zero_point})" if np.any(value.scale) else ""
    )


def _expected(model, feeds, kernels):
    try:
        return list(building.LiteRT(model, kernels).run(feeds).values())
    except (RuntimeError, ValueError) as error:
        raise NoOracle(error) from error
