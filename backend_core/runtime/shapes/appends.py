"""Finds the state variables, such as KV caches, that each run only appends rows to."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from ...frontend.computed import generated
from ...graph.builder.network import Network
from ...graph.layer import AnyLayer
from ...graph.layers.decoder import CacheUpdate
from ...graph.layers.movement import Concat, Transpose
from ...graph.tensor import Tensor, TensorInfo
from ...sizes.values import key_of
from ..plan.plan import next_name


def with_appends(network: Network) -> tuple[Network, dict[str, str]]:
    """Find the state variables, such as KV caches, whose next value is the old one plus new rows.

    Returns a new network, and {next value's output name: variable's input name}. Each such pair may
    share memory. A Concat that extends a 4-D float cache is rewritten as a CacheUpdate layer. A
    CacheUpdate from the file may overwrite rows, so it counts only if nothing else reads its cache.
    """
    pairs = {next_name(name): name for name in network.inputs if next_name(name) in network.outputs}
    if not pairs:
        return network, {}
    producers = {x: layer for layer in network for x in layer.outputs}
    readers = Counter(x for layer in network for x in layer.inputs)
    readers.update(network.outputs.values())
    inputs, appends = dict(network.inputs), {}
    replacements: dict[AnyLayer, AnyLayer] = {}
    starts: dict[object, Tensor] = {}

    def origin(x: Tensor) -> tuple[Tensor, int]:
        """Return the tensor before any transposes, and its axis that became axis 0 of `x`."""
        axis = 0
        while (layer := producers.get(x)) and isinstance(layer.descriptor, Transpose):
            x, axis = layer.inputs[0], layer.descriptor.permutation[axis]
        return x, axis

    for output, name in pairs.items():
        stored = network.inputs[name]
        grown, axis = origin(network.outputs[output])
        if not (stored.rank and stored.info.size and (layer := producers.get(grown))):
            continue
        if isinstance(layer.descriptor, CacheUpdate) and (axis, readers[layer.inputs[1]]) == (2, 1):
            past = layer.inputs[1]
        elif isinstance(layer.descriptor, Concat) and layer.descriptor.axis == axis:
            past = layer.inputs[0]
        else:
            continue
        if not _undoes(network.outputs[output], past, stored, producers) or stored.quantization:
            continue
        appends[output] = name
        is_cache = (grown.rank, axis, len(layer.inputs)) == (4, 2, 2) and grown.info.is_float
        if is_cache and isinstance(layer.descriptor, Concat):
            batch, _, length, _ = past.shape
            if (key := (key_of(batch), key_of(length))) not in starts:
                label, info = f"cache length\0{len(starts)}", TensorInfo((batch,), np.int64)
                starts[key] = x = generated(label, info, np.full, batch, length)
                inputs |= {} if x.constant else {label: x}
            operands = (layer.inputs[1], past, starts[key])
            update = CacheUpdate(grown.shape[2])
            replacements[layer] = replace(layer, descriptor=update, inputs=operands)
    layers = (replacements.get(layer, layer) for layer in network)
    return Network.of(inputs, layers, network.outputs), appends


def _undoes(
    output: Tensor, past: Tensor, stored: Tensor, producers: dict[Tensor, AnyLayer]
) -> bool:
    """Whether the transposes that lead to `output` cancel those from `stored` to `past`.

    `stored` is a cache as the state keeps it, and `past` is what the appending layer reads.
    `output` is the cache's next value. With no transposes at all, `past` must be `stored` itself.
    """
    order = list(range(stored.rank))
    for x in (output, past):
        while (layer := producers.get(x)) and isinstance(layer.descriptor, Transpose):
            x, order = layer.inputs[0], [layer.descriptor.permutation[axis] for axis in order]
    return x is stored and order == sorted(order)
