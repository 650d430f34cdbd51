"""Constant folding. The core has no kernels, so the `ref` backend computes the values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...errors import InputError, ModelError
from ...graph.constant import SMALL_BYTES, Array, Constant
from ...graph.graph import Graph, rewired
from ...graph.instantiation import has_symbolic_size
from ...graph.layer import AnyLayer, Layer
from ...graph.layers.base import Descriptor
from ...graph.layers.block_quantized import BlockDequantize
from ...graph.layers.elementwise import Dequantize
from ...graph.layers.movement import Reshape
from ...graph.tensor import Tensor, TensorInfo
from ...limits import Limits
from ...memory.stream import Stream
from ...plugin.declarations import Support
from ...plugin.workload import Buffers, Workload, steps_of
from ...registry.backend import Backend, BackendSet
from ...registry.plugin import failure


class Folding:
    """Constant folding: evaluates layers whose inputs are all constant, on the `ref` backend.

    A large result is a lazy constant, which is computed only when it is read.
    """

    def __init__(self, backends: BackendSet, limits: Limits):
        self._backends, self._limits = backends, limits

    def fold(self, layer: AnyLayer) -> Sequence[Constant] | None:
        """Return the layer's outputs as constants, or None to leave the layer in the graph.

        It is left if it has no inputs or one that is not constant, if a size is symbolic, if `ref`
        does not support it, or if the outputs would be far larger than the inputs.
        """
        if has_symbolic_size(layer):
            return None
        read = sum(tensor.info.nbytes for tensor in layer.inputs)
        written = sum(tensor.info.nbytes for tensor in layer.outputs)
        if not layer.inputs or written - 8 * read > self._limits.folded_bytes:
            return None
        if not all(tensor.constant for tensor in layer.inputs):
            return None
        backend = self._backends.reference()
        graph = Graph([layer], layer.outputs)
        if not backend.call("is_layer_supported", Support, required=True, layer=layer, graph=graph):
            return None
        if written:
            workload = backend.call("create_workload", Workload, required=True, layer=layer)
            needed = written + workload.temporary_bytes + sum(workload.scratch)
            self._limits.check("memory_bytes", needed, f"computing the constant {layer.name!r}")
        if written <= SMALL_BYTES:
            return [Constant.of(array) for array in _compute(backend, layer)]
        if isinstance(layer.descriptor, Reshape):  # A view, so that weights are not held twice.
            return [Constant.derive(np.reshape, layer.inputs[0].constant, layer.output.shape)]
        infos = tuple(t.info for t in layer.inputs), tuple(t.info for t in layer.outputs)
        sources = [tensor.constant for tensor in layer.inputs]
        return [
            Constant.derive(_output, backend, layer.descriptor, *infos, index, *sources)
            for index in range(len(layer.outputs))
        ]

    def fold_keeping_quantized(self, layer: AnyLayer) -> Sequence[Constant] | None:
        """Like `fold`, but skip dequantization, so that the passes see the integer weights."""
        dequantizes = isinstance(layer.descriptor, Dequantize | BlockDequantize)
        return None if dequantizes else self.fold(layer)

    def fold_all(
        self, layers: Sequence[AnyLayer], outputs: Sequence[Tensor], *, keep_quantized: bool
    ) -> tuple[list[AnyLayer], list[Tensor]]:
        """Fold the constant layers of a list. Returns the remaining layers and the new outputs."""
        fold = self.fold_keeping_quantized if keep_quantized else self.fold
        known: dict[Tensor, Tensor] = {}
        remaining = []
        for original in layers:
            layer = rewired(original, known)
            if all(tensor.constant for tensor in layer.inputs) and (constants := fold(layer)):
                for tensor, constant in zip(layer.outputs, constants, strict=True):
                    known[tensor] = Tensor(tensor.name, tensor.info, constant)
            else:
                remaining.append(layer)
        return remaining, [known.get(tensor, tensor) for tensor in outputs]


def _output(
    backend: Backend,
    descriptor: Descriptor,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    index: int,
    *values: Array,
) -> Array:
    # The layer is rebuilt from its parts because only those are the same from plan to plan.
    constants = [Constant.of(value, copy=False) for value in values]
    operands = tuple(Tensor("constant", *pair) for pair in zip(inputs, constants, strict=True))
    results = tuple(Tensor("folded", info) for info in outputs)
    return _compute(backend, Layer("folded", descriptor, operands, results))[index]


def _compute(backend: Backend, layer: AnyLayer) -> list[Array]:
    outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in layer.outputs]
    if not any(array.size for array in outputs):
        return outputs
    workload = backend.call("create_workload", Workload, required=True, layer=layer)
    inputs = [x.value for x in (layer.inputs if workload.inputs is None else workload.inputs)]
    scratch = [np.empty(size, np.uint8) for size in workload.scratch]
    try:
        for step in steps_of(workload, Buffers(inputs, outputs, scratch, Stream())):
            step()
    except InputError as error:
        raise ModelError(f"the constants of layer {layer.name!r} are at fault: {error}") from None
    except Exception as error:
        raise failure(backend.id, "constant folding", layer, error) from error
    return outputs
