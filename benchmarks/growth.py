"""How the time to read, optimize and load a model grows with its number of layers.

    python benchmarks/growth.py [--layers 2000] [--repeats 3]

Ten times the layers may take at most 13 times as long. The exit code says whether that held.
The last row of each graph leaves out Python's garbage collector, to tell its growth from ours.
"""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import backend_core as bc
from backend_core import plugin

FACTOR, BOUND = 10, 13
ROWS = ("read", "optimize", "load", "all", "less gc")


def chain(count: int) -> list[NodeProto]:
    kinds = [("MatMul", ["weights"]), ("Add", ["bias"]), ("Relu", []), ("Neg", [])]
    steps = (kinds[index % len(kinds)] for index in range(count))
    return [node(kind, index, f"t{index}", *rest) for index, (kind, rest) in enumerate(steps)]


def wide(count: int) -> list[NodeProto]:
    """Every branch reads the input, and all are alive until the one concat."""
    branches = [node("LeakyRelu", i, "t0", alpha=1 / (i + 2)) for i in range(count - 1)]
    return [*branches, node("Concat", count - 1, *(b.output[0] for b in branches), axis=0)]


def alternating(count: int) -> list[NodeProto]:
    """`Negation` takes every other layer, so each is a partition."""
    return [node("Neg" if index % 2 else "Tanh", index, f"t{index}") for index in range(count)]


def merging(count: int) -> list[NodeProto]:
    """The passes make one layer of them all."""
    return [node("Transpose", index, f"t{index}") for index in range(count)]


def node(kind: str, index: int, *inputs: str, **attributes: float) -> NodeProto:
    return helper.make_node(kind, inputs, [f"t{index + 1}"], f"n{index}", **attributes)


def serialized(nodes: list[NodeProto]) -> bytes:
    graph = helper.make_graph(
        nodes,
        "growth",
        [helper.make_tensor_value_info("t0", TensorProto.FLOAT, (2, 4))],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(np.eye(4, dtype=np.float32), "weights"),
            numpy_helper.from_array(np.ones(4, np.float32), "bias"),
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


class Negation:
    table = plugin.WorkloadTable()
    table.function(bc.layers.Unary)(lambda layer, x: -x)
    is_layer_supported, create_workload = table.is_layer_supported, table.create_workload

    @plugin.hookimpl
    def backend_info(self) -> plugin.BackendInfo:
        return plugin.BackendInfo("negation", (1, 0))


def seconds(model: bytes, backends: list[object]) -> list[float]:
    """For each row. It is processor time, which other work on the machine disturbs least."""
    collections: list[float] = []  # When each started and stopped.
    with bc.Runtime() as runtime:
        selection = runtime.select(backends)
        gc.collect()
        gc.callbacks.append(lambda phase, info: collections.append(time.process_time()))
        marks = [time.process_time()]
        network = bc.read(model, runtime=runtime)
        marks.append(time.process_time())
        optimized = bc.optimize(network, selection)
        marks.append(time.process_time())
        with runtime.load(optimized):
            marks.append(time.process_time())
            gc.callbacks.pop()
    total, collecting = marks[-1] - marks[0], np.diff(collections)[::2].sum()
    return [*np.diff(marks), total, total - collecting]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=2000, help="of the smaller model")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    sizes = (arguments.layers, FACTOR * arguments.layers)
    shapes: list[Callable[[int], list[NodeProto]]] = [chain, wide, alternating, merging]
    print(f"{'graph':12} {'stage':9} {sizes[0]:>9,} {sizes[1]:>9,} {'ratio':>6}")
    worst = 0.0
    for shape in shapes:
        backends = [Negation(), "ref"] if shape is alternating else ["ref"]
        models = [serialized(shape(size)) for size in sizes]
        rounds = [[seconds(model, backends) for model in models] for _ in range(arguments.repeats)]
        small, large = np.min(rounds, axis=0)
        for stage, few, many in zip(ROWS, small, large, strict=True):
            print(f"{shape.__name__:12} {stage:9} {few:8.3f}s {many:8.3f}s {many / few:6.1f}")
        worst = max(worst, (large / small)[ROWS.index("all")])
    print(f"The worst ratio is {worst:.1f}, and the bound is {BOUND}.")
    return int(worst > BOUND)


if __name__ == "__main__":
    sys.exit(main())
