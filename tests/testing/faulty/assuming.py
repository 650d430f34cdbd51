"""Backends with faults that only rare attributes, or rare combinations of them, bring out."""

from dataclasses import replace

import numpy as np

from backend_core import layers
from backend_core.plugin import Workload, digest

from .correct import Correct, changed, reference


class DepthwiseWithOneDilation(Correct):
    """Its quantized depthwise kernel for several samples reads the rows' dilation as 1."""

    takes = layers.Convolution

    def compute(self, layer, x, weights, *bias):
        descriptor = layer.descriptor
        if descriptor.groups > 1 and len(x) > 1 and layer.output.quantization:
            layer = changed(layer, dilations=(1, *descriptor.dilations[1:]))
        return reference(layer, x, weights, *bias)


class NarrowRange(Correct):
    """Its sums saturate at -127."""

    takes = layers.Binary

    def compute(self, layer, *arrays):
        y = reference(layer, *arrays)
        return np.maximum(y, -127) if y.dtype == np.int8 else y


class TiesAway(Correct):
    takes = layers.Binary

    def compute(self, layer, *arrays):
        return reference(changed(layer, rounding="single"), *arrays)


class LeakyReluAsMaximum(Correct):
    takes = layers.Activation

    def compute(self, layer, x):
        return np.maximum(x, x * np.float32(layer.descriptor.alpha))


class UsualAttentionScale(Correct):
    takes = layers.Attention

    def compute(self, layer, query, *rest):
        return reference(changed(layer, scale=query.shape[-1] ** -0.5), query, *rest)


class SameScaleIsACopy(Correct):
    """If a result has its input's scale, it takes it to have its zero point too."""

    takes = layers.Pooling

    def compute(self, layer, x):
        (source,), y = layer.inputs, layer.output
        if y.quantization and y.quantization.scale == source.quantization.scale:
            info = replace(y.info, quantization=source.quantization)
            layer = replace(layer, outputs=(type(y)(y.name, info),))
        return reference(layer, x)


class KeyWithoutScales(Correct):
    """It caches a compiled layer under its attributes, shapes and constants, but not its scales."""

    def __init__(self):
        self.compiled = {}

    def workload(self, layer, options):
        constants = (x.value.tobytes() for x in layer.inputs if x.constant)
        key = digest(repr([layer.descriptor, [x.shape for x in layer.inputs]]), *constants)
        first = self.compiled.setdefault(key, layer)
        return Workload.of_function(lambda *arrays: reference(first, *arrays))
