"""Backends whose layers are right alone, and wrong once they are fused or share memory."""

from backend_core import layers
from backend_core.plugin import (
    OptimizationViews,
    Storage,
    Workload,
    hookimpl,
)

from .arithmetic import spoiled
from .correct import Correct, reference


class Precompiling(Correct):
    """It runs each subgraph as one opaque layer, with the same planted fault."""

    takes = layers.Descriptor

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        views.fuse(subgraph, layers.Precompiled(subgraph), constants=False)
        return views

    def workload(self, layer, options):
        graph = layer.descriptor.payload

        def run(*arrays):
            values = dict(zip(layer.inputs, arrays, strict=True))
            for inner in graph:
                operands = [t.value if t.constant else values[t] for t in inner.inputs]
                y = self.inner(graph, inner, operands)
                values[inner.output] = spoiled(y) if options["node"] in inner.origins else y
            return tuple(values[tensor] for tensor in layer.outputs)

        return Workload.of_function(run)

    def inner(self, graph, layer, operands):
        return reference(layer, *operands)


class BadFusion(Precompiling):
    """Each layer is right alone, but an activation is dropped after a convolution."""

    takes = Correct.takes

    def inner(self, graph, layer, operands):
        before = graph.producer(layer.inputs[0])
        if layer.type == "Activation" and before and before.type == "Convolution":
            return operands[0]
        return reference(layer, *operands)


class SwappedInFusion(Precompiling):
    takes = Correct.takes

    def inner(self, graph, layer, operands):
        swap = layer.type == "Binary" and graph.consumers(layer.output)
        return reference(layer, *(operands[::-1] if swap else operands))


class OperandsAsInputs(Precompiling):
    """It takes the fused layer's inputs for the operands, though those may be one tensor twice."""

    takes = Correct.takes

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        for layer in subgraph:
            if layer.type == "Binary" and (after := subgraph.sole_consumer(layer.output)):
                views.fuse([layer, after], layers.Precompiled((layer, after)))
        return views

    def workload(self, layer, options):
        first, second = layer.descriptor.payload
        return Workload.of_function(lambda a, b: reference(second, reference(first, a, b)))


class WrongAlias(Correct):
    """It lays a result over an input that a later layer still reads."""

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        for layer in subgraph:
            if layer.type == "Activation" and subgraph.producer(x := layer.inputs[0]):
                views.storage[layer.output] = Storage(nbytes=x.info.nbytes, alias=x)
        return views
