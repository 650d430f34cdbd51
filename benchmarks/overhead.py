"""What the engine adds to the bare OpenCL calls of a one-layer model.

    python benchmarks/overhead.py [--apart] [--rounds 5000]

The peer does what any program must: it writes the input, launches the engine's own kernel, reads
the output into a new array, and waits. Both take turns in one loop, and the medians are compared.
It exits with 1 if `run` adds more than the goal.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from unittest import mock

import numpy as np
import pyopencl as cl

import backend_core as bc

GOAL_MICROSECONDS = 25
SIZE = 64


def bare_calls(binding: bc.Binding, launch: tuple, x: np.ndarray, shared: bool) -> Callable:
    """The calls on a binding's own buffers and kernel, with no engine in between."""
    queue = launch[0]
    source, target = binding.inputs["x"].native.base_data, binding.outputs["y"].native.base_data

    def copying() -> np.ndarray:
        y = np.empty(SIZE, np.float32)
        written = cl.enqueue_copy(queue, source, x, is_blocking=False)
        cl.enqueue_nd_range_kernel(*launch)
        read = cl.enqueue_copy(queue, y, target, is_blocking=False)
        queue.finish()
        del written, read
        return y

    if not shared:
        return copying
    before, after = (buffer.get_host_array((SIZE,), np.float32) for buffer in (source, target))

    def in_place() -> np.ndarray:
        before[:] = x
        cl.enqueue_nd_range_kernel(*launch)
        queue.finish()
        return after.copy()

    return in_place


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--apart", action="store_true", help="share no memory with the host")
    parser.add_argument("--rounds", type=int, default=5000)
    arguments = parser.parse_args()

    net = bc.Network()
    net.output("y", net.relu(net.input("x", [SIZE])))
    x = np.linspace(-1, 1, SIZE, dtype=np.float32)
    with bc.Runtime() as runtime:
        options = {"cl": {"share_host_memory": not arguments.apart}}
        model = bc.load(net, ["cl"], options, runtime=runtime)
        with mock.patch("pyopencl.enqueue_nd_range_kernel") as recorder:
            recorded = model.bind()
            recorded.run()
        shared = not model.bind({"x": bc.aligned_empty((SIZE,))}).copies
        bare, binding = bare_calls(recorded, recorder.call_args.args, x, shared), model.bind()
        inputs = {"x": x}
        for y in (bare(), model.run(inputs)["y"]):
            np.testing.assert_array_equal(y, np.maximum(x, 0))
        candidates = {
            "bare calls": bare,
            "run": lambda: model.run(inputs),
            "bound run": binding.run,
        }
        times: dict[str, list[int]] = {name: [] for name in candidates}
        for _ in range(arguments.rounds):
            for name, call in candidates.items():
                start = time.perf_counter_ns()
                call()
                times[name].append(time.perf_counter_ns() - start)
        device = runtime.backends("cl")[0].instances["cl"].description
    medians = {name: statistics.median(values) / 1e3 for name, values in times.items()}
    print(f"{device}, {'shared' if shared else 'separate'} memory")
    for name, median in medians.items():
        print(f"{name:>10}: {median:7.1f} us, {median - medians['bare calls']:+6.1f}")
    print(f"goal: run adds at most {GOAL_MICROSECONDS} us")
    return int(medians["run"] - medians["bare calls"] > GOAL_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
