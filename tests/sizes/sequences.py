"""Runs one model through a sequence of sizes, and holds each result to a fresh static plan's.

`python -m tests.sizes.sequences SCHEDULE` does so for some random networks, for Oclgrind.
"""

import sys

import numpy as np
import onnx

import backend_core as bc
from backend_core.memory.handles import TensorHandle
from tests.sizes import random_networks


def poison(model):
    """Fill all working memory with NaNs, so that reading beyond a tensor's size shows."""
    for workspace in model._session.pool.all:
        for (memory, _), allocation in workspace._blocks.items():
            backend = next(x for x in model._session.backends if x.memory is memory)
            stream, garbage = workspace.stream(backend), np.full(allocation.nbytes, 0xFF, np.uint8)
            info = bc.TensorInfo(garbage.shape, np.uint8)
            memory.upload(TensorHandle(memory, allocation.block, 0, info), garbage, stream)
            stream.finish()


def by_static_plan(source, feeds, backends, options, runtime):
    """The outputs, or None if the model cannot take these inputs."""
    shapes = {name: x.shape for name, x in feeds.items()}
    try:
        with bc.load(source, backends, options, shapes=shapes, runtime=runtime) as model:
            return model.run(feeds)
    except (bc.InputError, bc.ModelError):
        return None


def difference(actual, expected):
    if actual is None or expected is None:
        return None if actual is expected else f"only one refuses: {actual}, {expected}"
    for name, wanted in expected.items():
        got = actual[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"{name} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        if wanted.dtype.kind in "iub":
            agrees = np.array_equal(got, wanted)
        else:
            # The order of a sum may depend on the sizes that a plan was made for.
            step = 1e-4 if wanted.itemsize > 2 else 1e-2
            got, wanted = got.astype(float), wanted.astype(float)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            agrees = np.allclose(got, wanted, step, step * scale / 10, equal_nan=True)
        if not agrees:
            return f"{name} is {got}, not {wanted}"
    return None


def check_sequence(source, sequence, backends, options, runtime, **keywords):
    """Return how many of the inputs the model took, and how many plans that made."""
    source, taken = source.SerializeToString(), 0
    keywords |= {"runtime": runtime, "late_failure": "error"}
    with bc.load(source, backends, options, **keywords) as model:
        for feeds in sequence:
            poison(model)
            try:
                actual = model.run(feeds)
                taken += 1
            except bc.InputError:
                actual = None
            # A static plan on `ref` compiles nothing. Only where it rounds otherwise is one on
            # the same backends needed.
            if difference(actual, by_static_plan(source, feeds, ["ref"], None, runtime)):
                wrong = difference(
                    actual, by_static_plan(source, feeds, backends, options, runtime)
                )
                assert not wrong, f"at { {n: x.shape for n, x in feeds.items()} }: {wrong}"
        return taken, model.memory_report.plans


def with_symbolic_inputs(model, feeds, rng, count):
    """A copy of a model of fixed shapes with open ones, and inputs of `count` random sizes.

    Axes of one size vary together. Vectors of integers keep their length, as they are mostly axes
    and shapes. Values repeat the given ones, and so stay inside each operator's domain.
    """
    model, opened = onnx.ModelProto.FromString(model.SerializeToString()), {}
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for declared in model.graph.input:
        if (x := feeds.get(declared.name)) is not None and (x.ndim > 1 or x.dtype.kind != "i"):
            opened[declared.name] = x
            for axis, size in zip(declared.type.tensor_type.shape.dim, x.shape, strict=False):
                if size > 1:
                    axis.dim_param = f"n{size}"
    originals = sorted({size for x in opened.values() for size in x.shape if size > 1})

    def draw(varying):
        sizes = {n: int(rng.choice([0, 1, 2, n - 1, n + 1, n + 2, 2 * n, n + 17])) for n in varying}
        shapes = {name: [sizes.get(n, n) for n in x.shape] for name, x in opened.items()}
        return feeds | {name: np.resize(x, shapes[name]) for name, x in opened.items()}

    def some():
        return rng.permutation(originals)[: rng.integers(1, 3)].tolist()

    return model, [feeds, *(draw(some()) for _ in range(count - 2)), feeds]


def main(schedule):
    options = {"cl": {"schedule": schedule}}
    with bc.Runtime() as runtime:
        assert "Oclgrind" in runtime.backends("cl")[0].instances["cl"].description
        for seed in range(8):
            model, sequence = random_networks.draw(seed, count=5, largest=9)
            keywords = {"memory_strategy": "separate"}
            check_sequence(model, sequence, ["cl", "ref"], options, runtime, **keywords)


if __name__ == "__main__":
    main(sys.argv[1])
