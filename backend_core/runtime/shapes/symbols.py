"""Decides which sizes of a stage's inputs are symbolic, and finds their values in later runs.

A size becomes a symbol once it has been seen to change. So a model that always gets the same
shapes has a static plan, and a batch that stays at 1 costs nothing. The sizes 0 and 1 are never
symbolic, as emptiness and broadcasting set them apart nearly everywhere.
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ...frontend.imported import ImportedGraph
from ...graph.constant import Array
from ...graph.instantiation import Instantiation
from ...graph.tensor import Shape, TensorInfo, TensorSpec
from ...sizes.guards import Guard, caused_by
from ...sizes.size import SizeScope
from ...sizes.values import SizeValues, key_of

_LONGEST_AXIS = 1 << 59
"""The upper bound of a symbolic dimension, as numpy cannot index a longer axis."""


class SymbolSource(NamedTuple):
    """A key that says where a run finds the value of a symbolic size.

    That is a dimension of an input, an element of an integer input, or an earlier stage's symbol.
    """

    kind: Literal["dimension", "element", "inherited"]
    """Whether it is an input's dimension, an input's element, or a previous stage's symbol."""
    key: Any
    """The input's name, or for an inherited symbol, its SymbolSource in the previous stage."""
    position: int = 0


class SizeHistory:
    """Records which input sizes have changed between a model's runs, to make those symbolic."""

    def __init__(self, saved: bytes | None = None) -> None:
        """Start empty, or from the result of `saved` in an earlier process.

        A restored history leads to the same plans, so that their cached programs are reused.
        """
        self.assume_all_vary = False
        self.plain: dict[Hashable, str] = {}
        """The input sizes that must stay plain integers, each with the node that needs that."""
        self.varying: dict[SymbolSource, int] = {}
        """The input sizes that have been seen to change, each with a typical value.

        That value is the larger of the first two that were seen.
        """
        self._first, self._earlier = (
            {SymbolSource(*source): value for source, value in part}
            for part in (json.loads(saved) if saved else ((), ()))
        )

    def note(self, source: SymbolSource, value: int) -> None:
        first = self._first.setdefault(source, value)
        if first != value or self.assume_all_vary:
            self.varying, self._earlier = self._earlier | self.varying, {}
            self.varying.setdefault(source, max(first, value))

    def saved(self) -> bytes | None:
        """Return the history as JSON, or None if no size has varied."""
        parts = [list(self._first.items()), list((self._earlier | self.varying).items())]
        return json.dumps(parts).encode() if parts[1] else None

    def typical(self, source: SymbolSource) -> int | None:
        return self.typical(source.key) if source.kind == "inherited" else self.varying.get(source)


class InputSymbols:
    """Chooses which input sizes of a plan are symbolic, and reads their values in later runs."""

    def __init__(
        self,
        graph: ImportedGraph,
        values: Mapping[str, Array],
        inherited: SizeValues,
        history: SizeHistory | None,
        plain: Mapping[Hashable, str],
    ):
        """Choose the symbols for a run's input `values`: the sizes that `history` has seen vary.

        With no `history`, all inputs' own sizes are plain integers. `inherited` has the previous
        stage's symbols. `plain` maps each size that must keep its value to the node that needs it.
        """
        self.scope = SizeScope()
        self._history, self._plain, self._inherited = history, plain, inherited
        self._named: dict[tuple[str, int], int] = {}
        self._dimensions: list[SymbolSource] = []
        self._patterns: dict[Hashable, tuple[Shape, list[int]]] = {}
        """For each distinct input shape: (its possibly symbolic sizes, its inputs' indices)."""
        self._ranks: list[int] = []
        self._fixed: dict[str, None] = {}
        """Guard texts, such as "batch == 1", for the dynamic dimensions that are fixed here."""
        adopt = Instantiation(SizeValues(inherited.scope, self._inherit).of)
        for name, spec in graph.inputs.items():
            for axis, size in enumerate(values[name].shape):
                if history and (spec.shape is None or isinstance(spec.shape[axis], str)):
                    history.note(SymbolSource("dimension", name, axis), size)
        self.infos = {
            name: TensorInfo(
                self._shape(name, adopt(spec), values[name].shape),
                values[name].dtype,
                spec.quantization,
            )
            for name, spec in graph.inputs.items()
        }
        self.graph = graph
        """The graph, with the previous stage's symbolic sizes replaced by this scope's."""
        if inherited.scope.variables:
            computed = {name: x for name, x in graph.constants.items() if not x.constant}
            self.graph = replace(graph, constants={**graph.constants, **adopt(computed)})

    def as_sizes(self, name: str, value: Array) -> Sequence[int] | None:
        """Return a small integer input's elements, with a symbol for each that has varied.

        Returns None if none has. The values are also recorded in the history.
        """
        if self._history is None:
            return None
        elements, limits = value.ravel().tolist(), np.iinfo(value.dtype)
        sources = [SymbolSource("element", name, index) for index in range(len(elements))]
        for source, element in zip(sources, elements, strict=True):
            self._history.note(source, element)
        varying = [source in self._history.varying for source in sources]
        if not any(varying):
            return None
        label = "{}[{}]" if value.ndim else "{}"
        sizes = [
            self._symbol(source, label.format(name, source.position), x, (limits.min, limits.max))
            for source, x in zip(sources, elements, strict=True)
        ]
        return [size if varies else int(size) for size, varies in zip(sizes, varying, strict=True)]

    def sizes_of(
        self, values: Mapping[str, Array], shapes: Sequence[Shape], inherited: SizeValues
    ) -> SizeValues | None:
        """Return the symbols' values in a run, or None if its input shapes do not fit this plan.

        The caller must still check the guards.
        """
        if list(map(len, shapes)) != self._ranks:
            return None
        if any(values[source.key].shape[source.position] < 2 for source in self._dimensions):
            return None
        found: dict[Hashable, int] = {}
        for source in self.scope.symbols:
            assert isinstance(source, SymbolSource)
            if source.kind == "dimension":
                found[source] = values[source.key].shape[source.position]
            elif source.kind == "inherited":
                found[source] = inherited.value_of(source.key)
            elif source.position < values[source.key].size:
                found[source] = np.asarray(values[source.key]).item(source.position)
            else:
                return None
        sizes = SizeValues(self.scope, found.__getitem__)
        for pattern, positions in self._patterns.values():
            if set(map(shapes.__getitem__, positions)) != {sizes.shape(pattern)}:
                return None
        return sizes

    def describe(self) -> list[Guard]:
        names = (self.scope.symbols[source] for source in self._dimensions)
        own = [*self._fixed, *(f"{name} >= 2" for name in names)]
        return [*(Guard(condition, "") for condition in own), *self.scope.describe()]

    def _shape(self, name: str, spec: TensorSpec, shape: Shape) -> Shape:
        sizes = []
        for axis, size in enumerate(shape):
            declared = "?" if spec.shape is None else spec.shape[axis]
            if isinstance(declared, str):
                declared = self._dimension(SymbolSource("dimension", name, axis), declared, size)
            sizes.append(declared)
        _, positions = self._patterns.setdefault(tuple(map(key_of, sizes)), (tuple(sizes), []))
        positions.append(len(self._ranks))
        self._ranks.append(len(sizes))
        return tuple(sizes)

    def _dimension(self, source: SymbolSource, declared: str, size: int) -> int:
        """Return a symbol for a dimension that has varied and exceeds 1, or else its plain size.

        Dimensions share a symbol only if name and size both match, since models do not always keep
        dimensions of one name equal.
        """
        name = f"{source.key}.shape[{source.position}]" if declared == "?" else declared
        if not (self._history and source in self._history.varying and size > 1):
            self._fixed[f"{name} == {size}"] = None
            return size
        if (name, size) not in self._named:
            taken = any(other == name for other, _ in self._named)
            label = f"{source.key}.shape[{source.position}]" if taken else name
            self._named[name, size] = self._symbol(source, label, size, (2, _LONGEST_AXIS))
            self._dimensions.append(source)
        return self._named[name, size]

    def _inherit(self, earlier: Hashable) -> int:
        scope, source = self._inherited.scope, SymbolSource("inherited", earlier)
        value = self._inherited.value_of(earlier)
        return self._symbol(source, scope.symbols[earlier], value, scope.symbol_interval(earlier))

    def _symbol(
        self, source: SymbolSource, name: str, value: int, interval: tuple[float, float]
    ) -> int:
        size = self.scope.symbol(
            source, name, value, interval, self._history.typical(source) if self._history else None
        )
        if source in self._plain:
            with caused_by(self._plain[source]):
                int(size)
        return size
