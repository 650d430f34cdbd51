"""The table of kernels: one entry answers the support check, asks for layouts, and builds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from backend_core import Layer, layers

if TYPE_CHECKING:
    from ..codegen.group import Job
    from ..codegen.kernel import Launch
    from ..runtime.device import Target

Variant = Mapping[str, int]
"""Tile sizes and the like: keywords for an implementation, and what the tuner chooses between."""
Create = TypeVar("Create", bound=Callable[..., "Sequence[Launch]"])
Stage = tuple[Layer[Any] | None, Sequence[Layer[Any]]]
"""The anchor, if any, and the tail of a group."""
Absorbs = Callable[[Sequence[Stage], "Target"], bool]


class DoesNotFit(Exception):
    """This variant needs more than the device or the built kernel allows. The next is tried."""


@dataclass(frozen=True)
class Needs:
    """What an implementation wants of the forms around it. By default, any will do."""

    contiguous: Mapping[int, int] = field(default_factory=dict)
    """For an input's index, the axis that must have a stride of 1. A copy is made if need be."""
    row_major: Sequence[int] = ()
    """The inputs that must be dense in their logical order."""
    narrow: Sequence[int] = ()
    """The inputs that must be stored as float16 under the `fp16` option."""
    output_axis: int | None = None
    """The axis along which it writes best. By default the output is laid out like the input."""


@dataclass(frozen=True)
class Implementation:
    name: str
    create: Callable[..., Sequence[Launch]]
    rank: int
    check: Callable[[Layer[Any], Target], str | None]
    needs: Callable[[Layer[Any], Target], Needs]
    variants: Callable[[Job], Iterable[Variant]]
    fuses: bool
    absorbs: Absorbs | None


_TABLE: dict[type[layers.Descriptor], list[Implementation]] = {}


def implements(
    *types: type[layers.Descriptor],
    rank: int = 0,
    check: Callable[[Layer[Any], Target], str | None] = lambda layer, target: None,
    needs: Callable[[Layer[Any], Target], Needs] = lambda layer, target: Needs(),
    variants: Callable[[Job], Iterable[Variant]] = lambda job: [{}],
    fuses: bool = True,
    absorbs: Absorbs | None = None,
) -> Callable[[Create], Create]:
    """Decorate a function that takes a Job and a variant's keywords, and returns its launches.

    Of those whose `check` gives no reason against a layer, the highest `rank` is asked for its
    `needs`, and its `variants` are tried from the first. If none fits, the next rank is, on the
    same forms. Rank 0 should therefore take any form. With `fuses`, it has one output and writes
    every element of it through `Kernel.result`, which runs the elementwise layers that follow.

    With `absorbs`, it is only for groups in a row, each feeding the next one's anchor as its first
    input and nothing else. It is shown up to three, the last being its own, and says whether it
    runs them as one; `Job.before` then leads to the others. Each group's `needs` are those of the
    implementation that would run it alone.
    """

    def register(create: Create) -> Create:
        entry = Implementation(
            create.__name__, create, rank, check, needs, variants, fuses, absorbs
        )
        for kind in types:
            _TABLE[kind] = sorted([*_TABLE.get(kind, ()), entry], key=lambda other: -other.rank)
        return create

    return register


def candidates(layer: Layer[Any], target: Target) -> list[Implementation]:
    """The implementations that take a layer, best first."""
    entries = _TABLE.get(type(layer.descriptor), ())
    return [entry for entry in entries if not entry.absorbs and entry.check(layer, target) is None]


def absorbers(stages: Sequence[Stage], target: Target) -> list[Implementation]:
    """The implementations that run these groups as one, best first."""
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


def refusal(layer: Layer[Any], target: Target) -> str | None:
    """Why no implementation takes a layer: the reason of the most general one."""
    reasons = []
    for entry in reversed(_TABLE.get(type(layer.descriptor), ())):
        if entry.absorbs:
            continue
        if (reason := entry.check(layer, target)) is None:
            return None
        reasons.append(reason)
    return reasons[0] if reasons else f"no kernel for {layer.type}"
