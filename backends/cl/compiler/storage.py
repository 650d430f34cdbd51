"""Chooses a form for each tensor of a subgraph, and which tensors lie in another's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_core import Layer, SubgraphView, Tensor, layers
from backend_core.plugin import Storage

from ..codegen import views
from ..codegen.layout import Form
from ..runtime.device import Target

_LONGEST_ROUTE = 8
"""How many layers ahead a producer looks for the place where its result will end up."""


class Forms:
    """Tensors that enter or leave the subgraph are logical. The others are as kernels like them.

    A view is a form on its input's memory. The other way round, a result that is headed for a
    concatenation or for the border is written there directly, through any reshapes on the way.
    """

    def __init__(self, subgraph: SubgraphView, target: Target):
        self.forms = {tensor: Form.logical(tensor) for tensor in subgraph.inputs}
        self._roots = {tensor: tensor for tensor in subgraph.inputs}
        self._subgraph, self._target = subgraph, target
        self._routes = _routes(subgraph)
        self._parts: dict[Layer[Any], list[Form]] = {}
        self.in_place: set[tuple[Layer[Any], int]] = set()
        """The layers, with an input's index, whose output already holds that input."""

    def of(self, tensor: Tensor) -> Form:
        return self.forms.get(tensor) or Form.logical(tensor)

    def stored_type(self, tensor: Tensor) -> np.dtype[Any]:
        narrow = self._target.fp16 and tensor.dtype == np.float32
        inside = not self._subgraph.is_output(tensor)
        return np.dtype(np.float16) if narrow and inside else tensor.dtype

    def allocate(self, tensor: Tensor, order: Sequence[int] | None) -> None:
        """Find room for a tensor that a kernel writes, which would like this order of axes."""
        if tensor not in self.forms and not self._write_ahead(tensor, order):
            self.forms[tensor], self._roots[tensor] = self._own_form(tensor, order), tensor

    def describe(self, tensor: Tensor, order: Sequence[int] | None) -> None:
        """Give a form, but no memory, to a tensor that stays inside one workload."""
        self.forms[tensor] = self._own_form(tensor, order)

    def alias(self, tensor: Tensor, source: Tensor, form: Form) -> bool:
        """Make `tensor` a form of `source`'s memory, if it may be."""
        if source.constant or not tensor.info.size:
            return False
        if self._subgraph.is_output(tensor):
            aligned = form.offset * form.dtype.itemsize % self._target.device.memory.alignment == 0
            if not (form.is_row_major and aligned and form.dtype == tensor.dtype):
                return False
        self.forms[tensor], self._roots[tensor] = form, self._roots[source]
        return True

    def storage(self) -> dict[Tensor, Storage]:
        """The engine's description of the same. Call it last: offsets move from the forms."""
        storage = {}
        for tensor, root in self._roots.items():
            form = self.forms[tensor]
            alias = None if root is tensor else root
            if self._subgraph.is_output(tensor) and alias:
                offset = form.offset * form.dtype.itemsize
                storage[tensor] = Storage(nbytes=tensor.info.nbytes, alias=alias, offset=offset)
            elif alias or not form.is_row_major or form.dtype != tensor.dtype:
                nbytes = root.info.size * form.dtype.itemsize
                storage[tensor] = Storage(
                    nbytes=nbytes, form=form, to_logical=form.read, alias=alias
                )
        self.forms.update({tensor: Form.logical(tensor) for tensor in self._subgraph.outputs})
        return storage

    def _own_form(self, tensor: Tensor, order: Sequence[int] | None) -> Form:
        if self._subgraph.is_output(tensor):
            return Form.logical(tensor)
        return Form.dense(tensor.shape, self.stored_type(tensor), order)

    def _write_ahead(self, tensor: Tensor, order: Sequence[int] | None) -> bool:
        """Lay `tensor` inside what it is headed for, unless that spoils its innermost axis."""
        wanted = trial = Form.dense(tensor.shape, tensor.dtype, order)
        steps: list[tuple[Layer[Any], int]] = []
        end = tensor
        while end in self._routes and end not in self.forms and len(steps) < _LONGEST_ROUTE:
            steps.append(self._routes[end])
            layer, end = steps[-1][0], steps[-1][0].output
            ahead = views.output_forms(layer, trial) if views.is_view(layer) else [trial]
            trial = Form.dense(end.shape, end.dtype, ahead[0].order if ahead else None)
        if not steps:
            return False
        found = {end: self.forms.get(end) or self._own_form(end, trial.order)}
        for layer, index in reversed(steps):
            if (form := self._input_form(layer, index, found[layer.output])) is None:
                return False
            found[layer.inputs[index]] = form
        if tensor.rank and not found[tensor].is_contiguous(wanted.order[-1]):
            return False
        self._roots.update(dict.fromkeys(found, self._roots.get(end, end)))
        self.forms.update(found)
        self.in_place.update(steps)
        return True

    def _input_form(self, layer: Layer[Any], index: int, form: Form) -> Form | None:
        if views.is_view(layer):
            return views.input_form(layer, form)
        if layer.output not in self.forms:
            return views.concat_parts(layer, form)[index]
        if layer not in self._parts:
            self._parts[layer] = views.concat_parts(layer, form)
        return self._parts[layer][index]


def _routes(subgraph: SubgraphView) -> dict[Tensor, tuple[Layer[Any], int]]:
    """For each tensor that is headed for a place that would take a copy, the next layer there."""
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
