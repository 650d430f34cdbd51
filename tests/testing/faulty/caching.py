"""Backends that keep something from an earlier run, plan or model, when they must not."""

import numpy as np

from backend_core import layers
from backend_core.plugin import (
    Workload,
    digest,
    hookimpl,
)

from .correct import Correct, reference


class StaleOutput(Correct):
    def workload(self, layer, options):
        first = []

        def remembered(*arrays):
            first[:] = first or [reference(layer, *arrays)]
            return first[0]

        return Workload.of_function(remembered)


class SizeOfFirstPlan(Correct):
    """It keeps the number of elements in the model's context."""

    takes = layers.Activation

    @hookimpl
    def create_model_context(self):
        return {}

    @hookimpl
    def create_workload(self, layer, model_context):
        count = model_context.setdefault(layer.name, layer.output.info.size)

        def run(x):
            y = reference(layer, x)
            y.reshape(-1)[count:] = 0
            return y

        return Workload.of_function(run)


class KeyWithoutBias(Correct):
    """It caches a layer's constants under a key that covers the weights, but not the bias."""

    takes = layers.MatMul

    @hookimpl
    def create_model_context(self, cache):
        return cache

    @hookimpl
    def create_workload(self, layer, model_context):
        _, weights, bias = layer.inputs
        key = digest(repr(layer.descriptor), weights.value.tobytes())
        if (data := model_context.get(key)) is None:
            model_context.put(key, data := bias.value.tobytes())
        cached = np.frombuffer(data, bias.dtype)
        return Workload.of_function(lambda a, b, _: reference(layer, a, b, cached))
