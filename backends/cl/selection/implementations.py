"""The registry of kernel implementations by layer type, and queries for those that fit a layer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from backend_core import Layer, layers
from backend_core.sizes import caused_by

from ..codegen.fused_op import FusedOp
from ..codegen.launch import Launch
from ..codegen.target import CLTarget
from .ranks import Rank

Variant = Mapping[str, int]
"""A choice of an implementation's tunable parameters, such as tile sizes, as keywords."""
Create = TypeVar("Create", bound=Callable[..., Sequence[Launch]])
GroupLayers = tuple[Layer[Any] | None, Sequence[Layer[Any]]]
"""A fusion group's layers: (its main layer or None, the elementwise layers fused after it)."""
Absorbs = Callable[[Sequence[GroupLayers], CLTarget], bool]


@dataclass(frozen=True)
class LayoutRequirements:
    """The layouts that an implementation needs of its inputs and prefers for its output."""

    contiguous: Mapping[int, int] = field(default_factory=dict)
    """For an input's index, the axis that must have a stride of 1. A copy is made if need be."""
    row_major: Sequence[int] = ()
    """The indices of the inputs that must be contiguous in row-major order."""
    narrow: Sequence[int] = ()
    """The indices of the inputs that must be stored as float16 under the `fp16` option."""
    output_axis: int | None = None
    """The output axis to make innermost. By default the output is laid out like the input."""


@dataclass(frozen=True)
class Implementation:
    """A registered way to run a layer type: the function that returns its launches, and when to.

    The fields are the arguments of `implements`, which explains them.
    """

    name: str
    create: Callable[..., Sequence[Launch]]
    rank: Rank
    check: Callable[[Layer[Any], CLTarget], str | None]
    needs: Callable[[Layer[Any], CLTarget], LayoutRequirements]
    variants: Callable[[FusedOp], Iterable[Variant]]
    fuses: bool
    absorbs: Absorbs | None


_TABLE: dict[type[layers.Descriptor], list[Implementation]] = {}


def implements(
    *types: type[layers.Descriptor],
    rank: Rank = Rank.GENERAL,
    check: Callable[[Layer[Any], CLTarget], str | None] = lambda layer, target: None,
    needs: Callable[[Layer[Any], CLTarget], LayoutRequirements] = lambda layer, target: (
        LayoutRequirements()
    ),
    variants: Callable[[FusedOp], Iterable[Variant]] = lambda op: [{}],
    fuses: bool = True,
    absorbs: Absorbs | None = None,
) -> Callable[[Create], Create]:
    """Register the decorated function as an implementation of these layer types.

    The function takes a FusedOp and, as keywords, one of the `variants` (such as tile sizes), and
    returns the op's launches. `check` returns a reason to refuse a layer, or None. Of the
    implementations that accept, the one of highest `rank` sets the layouts through `needs`, and its
    variants are tried in order. If none fits, the next rank is tried on the same layouts, so the
    general rank should take any layout. With `fuses`, the kernel has one output and writes every
    element of it through `KernelBuilder.result`, which runs the elementwise layers that follow.

    With `absorbs`, the implementation is only for running a layer together with its producers.
    `absorbs` is shown a chain of up to three fusion groups, each feeding only the first input of
    the next one's main layer, and the last being the implementation's own. It says whether the
    implementation runs them as one; `FusedOp.before` then leads to the earlier ones. Each group's
    `needs` are those of the implementation that would run it alone.
    """

    def register(create: Create) -> Create:
        entry = Implementation(
            create.__name__, create, rank, check, needs, variants, fuses, absorbs
        )
        for kind in types:
            _TABLE[kind] = sorted([*_TABLE.get(kind, ()), entry], key=lambda other: -other.rank)
        return create

    return register


def candidates(layer: Layer[Any], target: CLTarget) -> list[Implementation]:
    """The implementations that accept a layer on its own, highest rank first."""
    entries = _TABLE.get(type(layer.descriptor), ())
    with caused_by(layer):
        return [x for x in entries if not x.absorbs and x.check(layer, target) is None]


def absorbers(stages: Sequence[GroupLayers], target: CLTarget) -> list[Implementation]:
    """The implementations that can run a chain of fusion groups as one op, highest rank first.

    Each of `stages` is a group's main layer and elementwise layers, and feeds the next.
    """
    layer = stages[-1][0]
    entries = _TABLE.get(type(layer.descriptor), ()) if layer else ()
    return [
        entry
        for entry in entries
        if layer
        and entry.absorbs
        and entry.check(layer, target) is None
        and entry.absorbs(stages, target)
    ]


def refusal(layer: Layer[Any], target: CLTarget) -> str | None:
    """None if an implementation runs the layer on its own, or else the lowest-ranked's reason."""
    reasons = []
    for entry in reversed(_TABLE.get(type(layer.descriptor), ())):
        if entry.absorbs:
            continue
        if (reason := entry.check(layer, target)) is None:
            return None
        reasons.append(reason)
    return reasons[0] if reasons else f"no kernel for {layer.type}"
