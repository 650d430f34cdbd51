"""Defines a conformance `Case`, and `each`, which makes one for each of several data types."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.layers.base import Descriptor
from ...graph.tensor import Tensor
from ..agreement import Tolerance, output_tolerance
from .builder import CaseBuilder

CaseRecipe = Callable[..., Tensor | Sequence[Tensor]]
"""A function that takes a CaseBuilder, adds a case's layers to it, and returns the outputs."""

F = "float32 float16 bfloat16"
Q = "quint8 qint8 qint16"
INT = "int32 int64"
ANY = f"{F} {Q} {INT} bool"
WIDTHS = "float32* float16 qint8 int64 bool"
"""The data types in which to test layers that only move elements: one of each size and kind.

The star puts the float32 case in the quick subset.
"""


@dataclass(frozen=True)
class Case:
    """A conformance test: builds a small network, its seeded inputs and its tolerances.

    Every backend that accepts the network must agree with `ref` on it.
    """

    layer: str
    """The name of the layer type under test, or "chain" for several."""
    variant: str
    type: str
    """The data type under test: a numpy type's name, with a "q" prefix if quantized ("qint8")."""
    quick: bool
    """Whether the case is in the quick subset, which covers every layer in far less time."""
    recipe: CaseRecipe = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return f"{self.layer}-{self.variant}-{self.type}"

    def network(self) -> Network:
        """Build a new copy of the case's network. Its constants are the same each time."""
        built = self._build()
        network = Network.of(built.inputs, built.layers, built.outputs)
        network.variables = built.variables
        return network

    def inputs(self, seed: int = 0) -> dict[str, Array]:
        """Return new random input arrays by name. Every seed gives valid ones."""
        return self._build().sample(np.random.default_rng([self._seed, seed]))

    def tolerances(self) -> dict[str, Tolerance]:
        """Return the tolerance for each output, by name."""
        built = self._build()
        return {
            name: built.tolerance or output_tolerance(built.layers, tensor)
            for name, tensor in built.outputs.items()
        }

    def __str__(self) -> str:
        return self.name

    @property
    def _seed(self) -> int:
        return zlib.crc32(self.name.encode())

    def _build(self) -> CaseBuilder:
        net = CaseBuilder(self.type, np.random.default_rng(self._seed))
        made = self.recipe(net)
        for index, tensor in enumerate([made] if isinstance(made, Tensor) else made):
            net.output(f"y{index}", tensor)
        return net


def each(
    layer: type[Descriptor] | str,
    variant: str,
    types: str,
    recipe: CaseRecipe,
    *args: Any,
    **kw: Any,
) -> Iterator[Case]:
    """Yield a case built by `recipe(builder, *args, **kw)` for each data type in `types`.

    Types are separated by spaces. A star after one puts its case in the quick subset. A type that
    is listed both with and without a star yields one case.
    """
    name = layer if isinstance(layer, str) else layer.__name__
    words = types.split()

    @functools.wraps(recipe)
    def bound(net: CaseBuilder) -> Tensor | Sequence[Tensor]:
        return recipe(net, *args, **kw)

    for kind in dict.fromkeys(word.rstrip("*") for word in words):
        yield Case(name, variant, kind, f"{kind}*" in words, bound)
