"""Backends that compute a wrong result."""

from dataclasses import replace

import numpy as np

from backend_core import layers
from backend_core.plugin import (
    Support,
    Workload,
    hookimpl,
)
from backends.ref.plugin import create_workload as reference_workload

from .correct import Correct, changed, reference


class OffByOnePadding(Correct):
    def compute(self, layer, *arrays):
        if isinstance(layer.descriptor, layers.Convolution):
            shifted = [(a - 1, b + 1) if a else (a, b) for a, b in layer.descriptor.padding]
            layer = changed(layer, padding=tuple(shifted))
        return reference(layer, *arrays)


class SwappedOperands(Correct):
    takes = layers.Binary

    def compute(self, layer, a, b):
        return reference(replace(layer, inputs=layer.inputs[::-1]), b, a)


class IgnoredDilation(Correct):
    takes = layers.Convolution

    def compute(self, layer, x, weights, *bias):
        descriptor, window = layer.descriptor, weights.shape[2:]
        gaps = [
            (0, span - size) for span, size in zip(descriptor.spans(window), window, strict=True)
        ]
        dense = changed(layer, dilations=(1,) * len(window))
        return reference(dense, x, np.pad(weights, [(0, 0), (0, 0), *gaps]), *bias)


class WrongRounding(Correct):
    def compute(self, layer, *arrays):
        return reference(changed(layer, rounding="half_even"), *arrays)


class IgnoredBias(Correct):
    takes = layers.MatMul

    def compute(self, layer, a, b, *bias):
        return reference(layer, a, b)


class LostNan(Correct):
    def compute(self, layer, *arrays):
        return np.nan_to_num(reference(layer, *arrays), posinf=np.inf, neginf=-np.inf)


class NarrowAccumulator(Correct):
    """Its integer sums wrap at 24 bits."""

    takes = layers.MatMul

    def compute(self, layer, a, b, *bias):
        if not (layer.output.quantization and layer.descriptor.transpose_b and b.ndim == 2):
            return reference(layer, a, b, *bias)
        zeros = [x.quantization.arrays(x.rank)[1] for x in layer.inputs[:2]]
        sums = (a - zeros[0]) @ (b - zeros[1]).T
        # The difference that wrapping makes goes in through the bias, a row at a time.
        lost = (sums + 2**23) % 2**24 - 2**23 - sums + (bias[0] if bias else 0)
        rows = lost.reshape(-1, lost.shape[-1])
        results = [reference(layer, a, b, row).reshape(rows.shape)[i] for i, row in enumerate(rows)]
        return np.reshape(results, sums.shape).astype(layer.output.dtype)


class ReluDropsNan(Correct):
    """It takes nothing but ReLU."""

    @hookimpl
    def is_layer_supported(self, layer):
        return Support(getattr(layer.descriptor, "function", "") == "relu", "only relu")

    def compute(self, layer, x):
        return np.fmax(x, 0)


class FlushesDenormals(Correct):
    def compute(self, layer, *arrays):
        y = reference(layer, *arrays)
        return np.where(np.abs(y) < np.finfo(y.dtype).smallest_normal, 0, y)


class Planted(Correct):
    """Right, but for one channel of the node that its option names."""

    takes = layers.Descriptor

    def workload(self, layer, options):
        if options["node"] not in layer.origins:
            return reference_workload(layer, None, None, {})
        return Workload.of_function(lambda *arrays: spoiled(reference(layer, *arrays)))


def spoiled(y):
    if y.dtype.kind != "f":
        return y // 2
    y[:, 0] += np.abs(y).max() / 20
    return y
