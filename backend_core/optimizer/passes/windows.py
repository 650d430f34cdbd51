"""Folds a Pad or a SpaceToBatch into the padding or dilation of a convolution or pooling."""

import numpy as np

from ...graph.layer import AnyLayer
from ...graph.layers.base import channel_axis
from ...graph.layers.blocks import BatchToSpace, SpaceToBatch
from ...graph.layers.elementwise import Activation
from ...graph.layers.linear import Convolution
from ...graph.layers.movement import Pad
from ...graph.layers.spatial import Pooling
from .movement import summed_padding
from .rewriter import Draft, Rewrite, Upstream, rewrites


@rewrites(Convolution, Pooling)
def fold_padding(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Move zero padding of the spatial axes into a convolution's or an average pooling's window.

    Needs `merge_pads` before it.
    """
    pad, descriptor = upstream.producer(layer.inputs[0], Pad), layer.descriptor
    if not pad or (pad.descriptor.mode, pad.descriptor.value) != ("constant", 0):
        return None
    x, (batch, *spatial) = pad.inputs[0], pad.descriptor.padding
    channels = spatial.pop(channel_axis(descriptor.layout, x.rank) - 1)
    if any(batch + channels) or not x.info.size:
        return None
    if isinstance(descriptor, Pooling):
        uncounted = any(map(any, descriptor.padding)) and not descriptor.count_padding
        if descriptor.function == "max" or uncounted:
            return None
        descriptor = descriptor.changed(count_padding=True)
    descriptor = descriptor.changed(padding=summed_padding(descriptor.padding, spatial))
    result = net.apply_like(layer.output, descriptor, x, *layer.inputs[1:])
    # In ceiling mode, a window that starts in the padding is dropped.
    return Rewrite([layer, pad], [result]) if result.shape == layer.output.shape else None


@rewrites(BatchToSpace)
def fold_space_to_batch(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace SpaceToBatch, a convolution and BatchToSpace by a dilated convolution.

    Needs no other pass.
    """
    start, activations = upstream.chain(layer.inputs[0], Activation)
    convolution = upstream.sole_producer(start, Convolution)
    if not convolution or not (spread := upstream.producer(convolution.inputs[0], SpaceToBatch)):
        return None
    window, before, after = convolution.descriptor, spread.descriptor, layer.descriptor
    if not window.layout == before.layout == after.layout or before.blocks != after.blocks:
        return None
    blocks = np.array(before.blocks)
    padding = np.subtract(before.margins, after.margins) + blocks[:, None] * window.padding
    if max(window.strides) > 1 or padding.min() < 0 or not spread.inputs[0].info.size:
        return None
    dilated = window.changed(
        dilations=(blocks * window.dilations).tolist(), padding=padding.tolist()
    )
    result = net.apply_like(start, dilated, spread.inputs[0], *convolution.inputs[1:])
    return Rewrite([convolution, spread, *activations, layer], [net.replay(activations, result)])
