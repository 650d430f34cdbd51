"""Chooses a layout for each tensor of a subgraph, and which tensors alias another's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_core import Layer, SubgraphView, Tensor, layers
from backend_core.plugin import Storage
from backend_core.sizes import is_symbolic

from ..codegen import views
from ..codegen.layout import StridedLayout
from ..codegen.target import CLTarget

_LONGEST_ROUTE = 128
"""The most layers to follow from a tensor, looking for a Concat or output to write it into."""


class LayoutAssignment:
    """Assigns layouts and aliases to a subgraph's tensors.

    The subgraph's inputs and outputs are row-major. Other tensors are as their kernels prefer. A
    view is a layout on its input's memory. Conversely, a result that ends up in a concatenation or
    a subgraph output is written there directly, through any reshapes on the way.
    """

    def __init__(self, subgraph: SubgraphView, target: CLTarget):
        self.layouts = {tensor: StridedLayout.logical(tensor) for tensor in subgraph.inputs}
        self._roots = {tensor: tensor for tensor in subgraph.inputs}
        self._subgraph, self._target = subgraph, target
        self._routes = _routes(subgraph)
        self._parts: dict[Layer[Any], list[StridedLayout]] = {}
        self.in_place: set[tuple[Layer[Any], int]] = set()
        """The (layer, input index) pairs whose input is written in place in the layer's output."""

    def of(self, tensor: Tensor) -> StridedLayout:
        return self.layouts.get(tensor) or StridedLayout.logical(tensor)

    def stored_type(self, tensor: Tensor) -> np.dtype[Any]:
        narrow = self._target.fp16 and tensor.dtype == np.float32
        inside = not self._subgraph.is_output(tensor)
        return np.dtype(np.float16) if narrow and inside else tensor.dtype

    def allocate(self, tensor: Tensor, order: Sequence[int] | None) -> None:
        """Assign a layout to a tensor that a kernel writes, preferably with its axes in `order`.

        If the tensor would later be copied, as into a Concat, it is placed at that destination
        where possible. Otherwise it gets a buffer of its own. No memory is allocated yet.
        """
        if tensor not in self.layouts and not self._write_ahead(tensor, order):
            self.layouts[tensor], self._roots[tensor] = self._own_layout(tensor, order), tensor

    def describe(self, tensor: Tensor, order: Sequence[int] | None) -> None:
        """Give a layout, but no memory, to a tensor that stays inside one workload."""
        self.layouts[tensor] = self._own_layout(tensor, order)

    def alias(self, tensor: Tensor, source: Tensor, layout: StridedLayout) -> bool:
        """Try to make `tensor` a view of `source`'s memory, and return whether that worked.

        It fails for a constant source and an empty tensor. A subgraph output must also be
        row-major, aligned, and stored in its own type.
        """
        if source.constant or not tensor.info.size:
            return False
        if self._subgraph.is_output(tensor):
            if is_symbolic(layout.offset):
                return False
            aligned = layout.offset * layout.dtype.itemsize % self._target.device.alignment == 0
            if not (layout.is_row_major and aligned and layout.dtype == tensor.dtype):
                return False
        self.layouts[tensor], self._roots[tensor] = layout, self._roots[source]
        return True

    def storage(self) -> dict[Tensor, Storage]:
        """Return the engine's Storage for each tensor that is an alias, narrowed, or not row-major.

        Narrowed means float32 kept as float16. Call it last: it resets the layouts of the
        subgraph's outputs, whose offsets move to Storage.
        """
        storage = {}
        for tensor, root in self._roots.items():
            layout = self.layouts[tensor]
            alias = None if root is tensor else root
            if self._subgraph.is_output(tensor) and alias:
                offset = layout.offset * layout.dtype.itemsize
                storage[tensor] = Storage(nbytes=tensor.info.nbytes, alias=alias, offset=offset)
            elif alias or not layout.is_row_major or layout.dtype != tensor.dtype:
                nbytes = root.info.size * layout.dtype.itemsize
                storage[tensor] = Storage(
                    nbytes=nbytes, form=layout, to_logical=layout.read, alias=alias
                )
        self.layouts.update(
            {tensor: StridedLayout.logical(tensor) for tensor in self._subgraph.outputs}
        )
        return storage

    def _own_layout(self, tensor: Tensor, order: Sequence[int] | None) -> StridedLayout:
        if self._subgraph.is_output(tensor):
            return StridedLayout.logical(tensor)
        return StridedLayout.dense(tensor.shape, self.stored_type(tensor), order)

    def _write_ahead(self, tensor: Tensor, order: Sequence[int] | None) -> bool:
        """Try to save a copy, by placing `tensor` inside the tensor that it would be copied to.

        Returns False if there is no such tensor, or if the innermost axis of `order` would not be
        contiguous there.
        """
        wanted = trial = StridedLayout.dense(tensor.shape, tensor.dtype, order)
        steps: list[tuple[Layer[Any], int]] = []
        end = tensor
        while end in self._routes and end not in self.layouts and len(steps) < _LONGEST_ROUTE:
            steps.append(self._routes[end])
            layer, end = steps[-1][0], steps[-1][0].output
            ahead = views.output_layouts(layer, trial) if views.is_view(layer) else [trial]
            trial = StridedLayout.dense(end.shape, end.dtype, ahead[0].order if ahead else None)
        if not steps:
            return False
        found = {end: self.layouts.get(end) or self._own_layout(end, trial.order)}
        for layer, index in reversed(steps):
            if (layout := self._input_layout(layer, index, found[layer.output])) is None:
                return False
            found[layer.inputs[index]] = layout
        if tensor.rank and not found[tensor].is_contiguous(wanted.order[-1]):
            return False
        self._roots.update(dict.fromkeys(found, self._roots.get(end, end)))
        self.layouts.update(found)
        self.in_place.update(steps)
        return True

    def _input_layout(
        self, layer: Layer[Any], index: int, layout: StridedLayout
    ) -> StridedLayout | None:
        if views.is_view(layer):
            return views.input_layout(layer, layout)
        if layer.output not in self.layouts:
            return views.concat_parts(layer, layout)[index]
        if layer not in self._parts:
            self._parts[layer] = views.concat_parts(layer, layout)
        return self._parts[layer][index]


def _routes(subgraph: SubgraphView) -> dict[Tensor, tuple[Layer[Any], int]]:
    """Find the tensors that could be written straight to where a later copy would put them.

    Each maps to the next layer on the way, and its index among that layer's inputs. The copies are
    those for a Concat, a subgraph output, or a Reshape after a Transpose.
    """
    routes: dict[Tensor, tuple[Layer[Any], int]] = {}
    for layer in reversed(subgraph.layers):
        output = layer.output
        headed = views.is_reversible(layer) and (
            output in routes or subgraph.is_output(output) or _flattens_transpose(layer, subgraph)
        )
        if headed or type(layer.descriptor) is layers.Concat:
            for index, tensor in enumerate(layer.inputs):
                same = (tensor.dtype, tensor.quantization) == (output.dtype, output.quantization)
                if (same or headed) and tensor.info.size and not subgraph.is_output(tensor):
                    routes.setdefault(tensor, (layer, index))
    return routes


def _flattens_transpose(layer: Layer[Any], subgraph: SubgraphView) -> bool:
    source = subgraph.producer(layer.inputs[0])
    transposed = source is not None and isinstance(source.descriptor, layers.Transpose)
    return transposed and isinstance(layer.descriptor, layers.Reshape)
