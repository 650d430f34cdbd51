"""A fused group of layers, with the forms of its tensors: what one workload is made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from backend_core import Layer, Tensor, layers

from ..runtime.device import Target
from .layout import Form


@dataclass(frozen=True, eq=False)
class Job:
    target: Target
    anchor: Layer[Any] | None
    """The layer that decides the kernel. None for a chain of elementwise layers."""
    tail: tuple[Layer[Any], ...]
    """Elementwise layers of the output's shape, which run as the anchor's values are stored."""
    outputs: tuple[Tensor, ...]
    forms: Mapping[Tensor, Form]
    before: Job | None = None
    """The job that makes the anchor's first input, which nothing else needs.

    An implementation that `absorbs` it computes it on the way. For any other it runs first, into
    scratch memory.
    """

    @property
    def layer(self) -> Layer[Any]:
        assert self.anchor
        return self.anchor

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def chain(self) -> list[Job]:
        """The jobs before this one, and this one, in running order."""
        return [*(self.before.chain if self.before else ()), self]

    def form(self, tensor: Tensor) -> Form:
        """The form of an input, a constant or an output."""
        return self.forms.get(tensor) or Form.logical(tensor)


@dataclass(frozen=True, eq=False)
class Fused(layers.Descriptor):
    """The type of every layer that `cl` substitutes. With no job, the layer is just an alias."""

    job: Job | None

    __eq__ = object.__eq__
    __hash__ = object.__hash__
