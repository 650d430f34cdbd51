"""A fused group of layers, with the layouts of its tensors: what one workload is made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from backend_core import Layer, Tensor, layers
from backend_core.sizes import is_symbolic

from .layout import StridedLayout
from .target import CLTarget


@dataclass(frozen=True, eq=False)
class FusedOp:
    """Layers that run as one workload, with the layouts of their tensors.

    They are a main layer such as a convolution, called the anchor, and the elementwise layers fused
    after it, called the epilogue. Either may be missing. `before` may link to a producer op that
    runs in the same workload.
    """

    target: CLTarget
    anchor: Layer[Any] | None
    """The op's main layer, which decides its kernel. None if all its layers are elementwise."""
    epilogue: tuple[Layer[Any], ...]
    """Elementwise layers of the output's shape, which run as the anchor's values are stored."""
    outputs: tuple[Tensor, ...]
    layouts: Mapping[Tensor, StridedLayout]
    before: FusedOp | None = None
    """The op that produces the anchor's first input, if that tensor has no other reader.

    An implementation that `absorbs` this producer computes it inside its own kernel. With any other
    implementation, the producer runs first, into scratch memory.
    """
    backwards: bool = False
    """Whether a GPU kernel should go from its last row to its first.

    It then starts on the end of a large input, which the layer before left in the cache.
    """

    @property
    def layer(self) -> Layer[Any]:
        assert self.anchor
        return self.anchor

    @property
    def has_symbolic_size(self) -> bool:
        layouts = (
            self.layout(x)
            for op in self.chain
            for x in (*op.outputs, *(op.anchor.inputs if op.anchor else ()))
        )
        return any(is_symbolic(*x.shape, *x.strides, x.offset) for x in layouts)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def chain(self) -> list[FusedOp]:
        """The producer ops fused in front of this one, and then this op, in running order."""
        return [*(self.before.chain if self.before else ()), self]

    def layout(self, tensor: Tensor) -> StridedLayout:
        """Return the layout assigned to `tensor`. One with none, as a constant, is row-major."""
        return self.layouts.get(tensor) or StridedLayout.logical(tensor)


@dataclass(frozen=True, eq=False)
class FusedDescriptor(layers.Descriptor):
    """The descriptor of the layers that `cl` puts in place of a subgraph's own.

    Each runs one FusedOp. If `op` is None it runs nothing, and its outputs alias its input.
    """

    op: FusedOp | None

    __eq__ = object.__eq__
    __hash__ = object.__hash__
