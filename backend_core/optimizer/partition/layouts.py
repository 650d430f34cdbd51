"""Converts layers between channels-first and channels-last, for backends that prefer one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, get_args

from ...errors import BackendError
from ...graph.builder.assembly import Folder
from ...graph.builder.network import Network
from ...graph.graph import Graph
from ...graph.layer import AnyLayer, Layer
from ...graph.layers import blocks, elementwise, movement, normalization
from ...graph.layers.base import Descriptor, Layout
from ...graph.layers.movement import Transpose
from ...graph.layers.reduction import Reduce
from ...graph.layers.spatial import Resize
from ...graph.layers.window import Windowed
from ...graph.tensor import Tensor
from ...registry.backend import Backend

Permutation = tuple[int, ...]

_SPATIAL = (
    Windowed, blocks.BatchToSpace, blocks.DepthToSpace, blocks.SpaceToBatch, blocks.SpaceToDepth,
    normalization.GroupNormalization, normalization.LocalResponseNormalization,
)  # fmt: skip
_BROADCASTING = (
    elementwise.Activation, elementwise.Binary, elementwise.Cast, elementwise.Comparison,
    elementwise.Dequantize, elementwise.Prelu, elementwise.Quantize, elementwise.Select,
    elementwise.Unary, movement.Concat,
)  # fmt: skip
_ALONG_AXES = (
    Reduce, Resize, blocks.ChannelShuffle, movement.Pad, movement.Slice, movement.Split,
    normalization.BatchNormalization, normalization.L2Normalization, normalization.Softmax,
)  # fmt: skip
_ONE_FOR_EACH_AXIS = ("padding", "scales", "shape", "starts", "steps")


class LayoutConverter:
    """Rewrites layers to the layout, channels-first or channels-last, that a backend prefers.

    It also makes the transposes around them, and caches both. It is false if no backend has a
    preference.
    """

    def __init__(self, graph: Graph, backends: Iterable[Backend], fold: Folder):
        self._fold = fold
        self._preferred = {backend: layout for backend in backends if (layout := _asked(backend))}
        self._converted_tensors: dict[tuple[Tensor, Permutation], Tensor] = {}
        self._transposes: dict[tuple[Tensor, Tensor], AnyLayer] = {}
        self._converted: dict[tuple[AnyLayer, Layout], AnyLayer | None] = {}
        self.borders: set[AnyLayer] = set()
        """The model's own transposes between channels-first and channels-last.

        Converting the layers around one can make it needless, so it is placed only if something
        still reads its result.
        """
        for layer in graph if self._preferred else ():
            if isinstance(layer.descriptor, Transpose) and (x := layer.inputs[0]).rank > 2:
                order = layer.descriptor.permutation
                if order in (_order(layout, x.rank) for layout in get_args(Layout)):
                    self._converted_tensors.setdefault((x, order), layer.output)
                    self._converted_tensors.setdefault((layer.output, _inverse(order)), x)
                    self.borders.add(layer)

    def __bool__(self) -> bool:
        return bool(self._preferred)

    def choices(
        self, layer: AnyLayer, backend: Backend, arriving: Layout | None
    ) -> list[tuple[AnyLayer, Layout | None]]:
        """Return the (layer, layout) versions of `layer` to offer to `backend`, best first.

        The layout is the one that the version was converted to, or None for the original. A spatial
        layer is converted to the backend's preferred layout. Others, such as elementwise ones,
        follow `arriving`: the layout that their input was converted to, if any.
        """
        wanted, descriptor = self._preferred.get(backend), layer.descriptor
        if isinstance(descriptor, _SPATIAL):
            if (
                wanted
                and wanted != descriptor.layout
                and (converted := self._convert(layer, wanted))
            ):
                return [(converted, wanted)]
        elif (
            arriving
            and wanted in (None, arriving)
            and (converted := self._convert(layer, arriving))
        ):
            return [(converted, arriving), (layer, None)]
        return [(layer, None)]

    def transpose(
        self, layer: AnyLayer, source: Tensor, result: Tensor, layout: Layout, *, back: bool = False
    ) -> AnyLayer:
        """Return a cached Transpose layer that reads `source` and writes `result`.

        It converts an input of `layer` to `layout`, or with `back` an output of `layer` from
        `layout`.
        """
        if (source, result) not in self._transposes:
            order = _order(layout, source.rank)
            descriptor = Transpose(_inverse(order) if back else order)
            name = f"{layer.name}/{'from' if back else 'to'}_{layout}"
            made = Layer(name, descriptor, (source,), (result,), layer.origins)
            self._transposes[source, result] = made
        return self._transposes[source, result]

    def _convert(self, layer: AnyLayer, layout: Layout) -> AnyLayer | None:
        if (layer, layout) not in self._converted:
            self._converted[layer, layout] = self._rebuilt(layer, layout)
        return self._converted[layer, layout]

    def _rebuilt(self, layer: AnyLayer, layout: Layout) -> AnyLayer | None:
        descriptor: Descriptor = layer.descriptor
        if not isinstance(descriptor, _SPATIAL + _BROADCASTING + _ALONG_AXES):
            return None
        data = layer.inputs if isinstance(descriptor, _BROADCASTING) else layer.inputs[:1]
        rank = max(x.rank for x in data)
        if rank < 3 or any(x.rank != rank and not x.constant for x in data):
            return None
        if any(x.quantization and x.quantization.axis is not None for x in data + layer.outputs):
            return None
        order, outputs = _order(layout, rank), layer.outputs
        if isinstance(descriptor, Reduce) and not descriptor.keep_dims:
            kept = [axis for axis in order if axis not in descriptor.axes]
            if kept != sorted(kept):
                return None
        else:
            outputs = tuple(self._converted_tensor(y, order) for y in outputs)
        if isinstance(descriptor, _SPATIAL):
            descriptor = descriptor.changed(layout=layout)
        else:
            descriptor = _reordered(descriptor, order)
        inputs = (*(self._converted_tensor(x, order) for x in data), *layer.inputs[len(data) :])
        if any(
            x.constant and not converted.constant
            for x, converted in zip(data, inputs, strict=False)
        ):
            return None
        return replace(layer, descriptor=descriptor, inputs=inputs, outputs=outputs)

    def _converted_tensor(self, x: Tensor, order: Permutation) -> Tensor:
        if (x, order) not in self._converted_tensors:
            if x.constant:
                net, shape = Network.folding(self._fold), (1,) * (len(order) - x.rank) + x.shape
                converted = net.transpose(net.reshape(x, shape), order) if x.rank else x
            else:
                converted = Tensor(x.name, x.info.with_shape(x.shape[axis] for axis in order))
            self._converted_tensors[x, order] = converted
        return self._converted_tensors[x, order]


def _asked(backend: Backend) -> Layout | None:
    layout: Layout | None = backend.call("preferred_layout", str)
    if layout not in (None, *get_args(Layout)):
        raise BackendError(
            f"backend {backend.id!r} gave a wrong answer to preferred_layout: {layout!r}, "
            "where 'channels_first' or 'channels_last' was expected"
        )
    return layout


def _order(layout: Layout, rank: int) -> Permutation:
    """Return the permutation that converts a tensor to `layout` from the other layout."""
    if layout == "channels_last":
        return (0, *range(2, rank), 1)
    return (0, rank - 1, *range(1, rank - 1))


def _inverse(order: Sequence[int]) -> Permutation:
    return tuple(map(order.index, range(len(order))))


def _reordered(descriptor: Descriptor, order: Permutation) -> Descriptor:
    changes: dict[str, Any] = {}
    for name, value in vars(descriptor).items():
        if name == "axis":
            changes[name] = order.index(value)
        elif name == "axes":
            changes[name] = tuple(sorted(map(order.index, value)))
        elif name in _ONE_FOR_EACH_AXIS and value:
            changes[name] = tuple(value[axis] for axis in order)
    return descriptor.changed(**changes)
