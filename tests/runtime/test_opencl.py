"""The runtime on a real OpenCL device. These need no model files, and run on a GPU unchanged."""

import contextlib
import gc
import json
import os
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backend_core as bc
from tests.runtime.fakes import affine, batched, sandwich

APART = {"cl": {"share_host_memory": False}}
"""Makes a CPU device behave as a discrete GPU does."""


@pytest.fixture(scope="module")
def device(runtime):
    return runtime.backends("cl")[0].instances["cl"].device


@pytest.fixture(scope="module")
def queue(device):
    return cl.CommandQueue(cl.Context([device]))


@pytest.fixture
def on_cpu(device):
    if device.type & cl.device_type.GPU:
        pytest.skip("the device has memory of its own")


@pytest.fixture(params=[{}, APART], ids=["default", "apart"])
def options(request):
    return request.param


@pytest.fixture
def transfers(monkeypatch):
    """The direction of each copy that OpenCL is asked for."""
    counts, enqueue = Counter(), cl.enqueue_copy

    def counting(queue, target, source, **keywords):
        on_host = isinstance(source, np.ndarray), isinstance(target, np.ndarray)
        counts[{(True, False): "up", (False, True): "down"}.get(on_host, "across")] += 1
        return enqueue(queue, target, source, **keywords)

    monkeypatch.setattr(cl, "enqueue_copy", counting)
    return counts


def ramp(size):
    return (np.arange(size) % 61 - 30).astype(np.float32)


def perceptron(recurrent=False):
    random, net = np.random.default_rng(0), bc.Network()
    first, second, back = random.standard_normal((3, 32, 32), np.float32) / 6
    hidden = net.matmul(net.input("x", [4, 32]), first)
    if recurrent:
        memory = net.variable("memory", np.zeros((4, 32), np.float32))
        hidden = net.add(hidden, net.matmul(memory, back))
    hidden = net.activation(hidden, "tanh", name="squash")
    if recurrent:
        net.assign(memory, hidden)
    net.output("y", net.matmul(hidden, second))
    return net, (first, second, back)


def test_cl_and_ref_exchange_tensors_with_no_copy_on_a_cpu(runtime, on_cpu, transfers):
    x, y = bc.aligned_empty((64,)), bc.aligned_empty((64,))
    x[:] = ramp(64)
    with bc.load(sandwich(64), ["cl", "ref"], runtime=runtime, pin={"relu": "ref"}) as model:
        assert [row.backend for row in model.placement] == ["cl", "ref", "cl"]
        assert [copy.tensor for copy in model.copies] == ["x", "y"]
        binding = model.bind({"x": x}, {"y": y})
        transfers.clear()
        binding.run()
        assert (binding.copies, transfers) == ((), {})
    assert_array_equal(y, np.maximum(2 * x, 0) * x)


def test_unaligned_host_memory_is_copied_and_says_so(runtime, on_cpu):
    (x := bc.aligned_empty((65,))[1:])[:] = ramp(64)
    with bc.load(affine(64), ["cl"], runtime=runtime) as model, model.bind({"x": x}) as binding:
        binding.run()
        assert_array_equal(binding.outputs["y"], (x + 1) * x)
        assert "align it to 128 bytes" in binding.copies[0].reason


@pytest.mark.parametrize(("size", "ups", "downs"), [(3, 1, 1), (40_000, 1, 1), (2_500_001, 3, 5)])
def test_transfers_through_pinned_memory(runtime, transfers, monkeypatch, size, ups, downs):
    """A large upload is a piece for each thread, and a download comes in pieces of 2 MiB."""
    monkeypatch.setattr("backends.cl.runtime.staging._THREADS", 3)
    with bc.load(sandwich(size), ["cl", "ref"], APART, runtime=runtime, pin={"relu": "ref"}) as m:
        for x in (ramp(size), -ramp(size)):
            transfers.clear()
            assert_array_equal(m.run({"x": x})["y"], np.maximum(2 * x, 0) * x)
        assert (len(m.copies), transfers) == (4, {"up": 2 * ups, "down": 2 * downs})


def test_two_chained_models_copy_nothing(runtime, options, transfers):
    with (
        bc.load(affine(64), ["cl"], options, runtime=runtime) as first,
        bc.load(affine(32), ["cl"], options, runtime=runtime) as second,
    ):
        head = first.bind()
        tail = second.bind({"x": head.outputs["y"][32:]})
        with head.inputs["x"].map() as x:
            x[:] = ramp(64)
        transfers.clear()
        head.run()
        tail.run()
        assert (head.copies, tail.copies, transfers) == ((), (), {})
        middle = ((ramp(64) + 1) * ramp(64))[32:]
        assert_array_equal(tail.outputs["y"], (middle + 1) * middle)
        native = tail.outputs["y"].native
    assert_array_equal(native.get(), (middle + 1) * middle)


@pytest.mark.parametrize("given", ["queue", "context"])
def test_the_callers_arrays_and_buffers(runtime, queue, given, transfers):
    own = {"cl": {given: queue if given == "queue" else queue.context}}
    values = ramp(96)
    whole = cl_array.to_device(queue, values)
    y = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 128)
    with bc.load(affine(32), ["cl"], own, runtime=runtime) as model:
        for x, start, copies in [
            (whole[32:64], 32, {}),
            (whole[1:33], 1, {"across": 1}),
            (whole.base_data, 0, {}),
            (whole.base_data.get_sub_region(0, 128), 0, {}),
        ]:
            with model.bind({"x": x}, {"y": y}) as binding:
                transfers.clear()
                binding.run()
                assert (len(binding.copies), transfers) == (len(copies), copies)
            cl.enqueue_copy(queue, result := np.empty(32, np.float32), y)
            assert_array_equal(result, (values * (values + 1))[start : start + 32])
        with model.bind({"x": whole[:32]}, {"y": whole[:32]}) as binding:
            binding.run()
            assert [copy.reason for copy in binding.copies] == ["it overlaps an input"]
    assert_array_equal(whole.get(), [*(values * (values + 1))[:32], *values[32:]])


def test_the_callers_array_reaches_a_layer_on_the_host(runtime, queue):
    x, y = cl_array.to_device(queue, ramp(32)), cl_array.empty(queue, 32, np.float32)
    own = {"cl": {"queue": queue}}
    for pin in ({"add": "ref"}, {"mul": "ref"}):
        with bc.load(affine(32), ["cl", "ref"], own, runtime=runtime, pin=pin) as model:
            y.set(np.zeros(32, np.float32))
            model.bind({"x": x}, {"y": y}).run()
        assert_array_equal(y.get(), ramp(32) * (ramp(32) + 1))


def test_pyopencl_objects_that_cannot_be_used(runtime, queue):
    array = cl_array.empty(queue, (4, 256), np.float32)
    with bc.load(batched(), ["cl"], runtime=runtime) as model:
        with pytest.raises(bc.InputError, match="another OpenCL context"):
            model.bind({"x": array})
        with pytest.raises(bc.InputError, match="goes to `bind`"):
            model.run({"x": array})
    with bc.load(batched(), ["cl"], {"cl": {"queue": queue}}, runtime=runtime) as model:
        small = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 8)
        for inputs, outputs, message in [
            ({"x": array[::2]}, {}, "contiguous"),
            ({"x": array.base_data}, {}, "has no shape"),
            ({"x": array}, {"y": small}, "too few"),
        ]:
            with pytest.raises(bc.InputError, match=message):
                model.bind(inputs, outputs)
    other = cl.Context(queue.context.devices)
    for wrong in ({"queue": "first"}, {"context": queue}, {"queue": queue, "context": other}):
        with pytest.raises(bc.OptionError):
            runtime.select(["cl"], {"cl": wrong})


def test_an_allocator_of_opencl_buffers(runtime, queue):
    class Buffers:
        source, held = "opencl", 0

        def allocate(self, nbytes, alignment):
            self.held += nbytes
            return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes)

        def free(self, buffer):
            self.held -= buffer.size

    own, allocator = {"cl": {"queue": queue}}, Buffers()
    with bc.load(affine(64), ["cl"], own, runtime=runtime, allocators={"cl": allocator}) as model:
        assert_array_equal(model.run({"x": ramp(64)})["y"], ramp(64) * (ramp(64) + 1))
        assert allocator.held == model.memory_report.allocated > 0
    assert allocator.held == 0


def test_a_profile_has_each_kernels_own_time(runtime, options):
    with bc.load(perceptron()[0], ["cl"], options, runtime=runtime) as model:
        profile = model.profile({"x": np.ones((4, 32), np.float32)}, runs=2)
    rows = [row for row in profile.rows if row.type != "Copy"]
    assert sum(row.operations for row in rows) == 2 * (2 * 4 * 32 * 32) + 4 * 32
    assert all(row.device_seconds > 0 for row in rows)
    assert sum(event.kind == "kernel" for event in profile.runs[0].walk()) >= len(rows)


@pytest.mark.parametrize("pin", [{}, {"squash": "ref"}], ids=["cl", "both"])
def test_eight_threads_get_the_serial_results_while_other_models_come_and_go(runtime, pin):
    def churn():
        loads = 0
        while not loads or not done.is_set():
            with bc.load(affine(4), ["cl"], runtime=runtime) as other:
                assert other.run({"x": [-2, -1, 1, 2]})["y"].tolist() == [2, 0, 2, 6]
            loads += 1

    (net, (first, second, _)), done = perceptron(), threading.Event()
    inputs = np.random.default_rng(1).standard_normal((2000, 4, 32), np.float32)
    with bc.load(net, ["cl", "ref"], runtime=runtime, pin=pin) as model:
        serial = [model.run({"x": x})["y"] for x in inputs]
        assert_allclose(serial, np.tanh(inputs @ first) @ second, atol=1e-5)
        with ThreadPoolExecutor(1) as background, ThreadPoolExecutor(8) as threads:
            churning = background.submit(churn)
            try:
                results = list(threads.map(lambda x: model.run({"x": x})["y"], inputs))
            finally:
                done.set()
            churning.result()
        assert model.memory_report.working_memories > 1
    assert_array_equal(results, serial)


def test_eight_interleaved_streams_each_get_their_serial_result(runtime):
    def stream(sequence):
        state = model.new_state()
        return [model.run({"x": x}, state=state)["y"] for x in sequence]

    net, (first, second, back) = perceptron(recurrent=True)
    sequences = np.random.default_rng(2).standard_normal((8, 20, 4, 32), np.float32)
    with bc.load(net, ["cl"], runtime=runtime) as model, ThreadPoolExecutor(8) as threads:
        serial = np.array([stream(sequence) for sequence in sequences])
        assert_array_equal(list(threads.map(stream, sequences)), serial)
        states = [model.new_state() for _ in sequences]
        futures = [
            [model.submit({"x": x}, state=state) for x, state in zip(step, states, strict=True)]
            for step in sequences.swapaxes(0, 1)
        ]
        assert_array_equal(
            [[f.result()["y"] for f in row] for row in futures], serial.swapaxes(0, 1)
        )
    hidden = np.zeros((8, 4, 32))
    for step in range(20):
        hidden = np.tanh(sequences[:, step] @ first + hidden @ back)
        assert_allclose(serial[:, step], hidden @ second, atol=1e-4)


def growth(action, times):
    """The bytes of Python's and numpy's memory that `action` keeps, once it has warmed up."""
    tracemalloc.start()
    try:
        levels = []
        for count in (times // 5, times):
            for _ in range(count):
                action()
            gc.collect()
            levels.append(tracemalloc.get_traced_memory()[0])
        return levels[1] - levels[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("times", [500, pytest.param(10_000, marks=pytest.mark.long)])
def test_runs_keep_nothing(runtime, options, times):
    with bc.load(affine(4096), ["cl"], options, runtime=runtime) as model:
        before = model.memory_report
        assert growth(lambda: model.run({"x": ramp(4096)}), times) < 16_384
        assert model.memory_report == before


@pytest.mark.parametrize("times", [10, pytest.param(200, marks=pytest.mark.long)])
def test_loads_keep_nothing(runtime, times):
    def cycle():
        with bc.load(affine(2**16), ["cl"], runtime=runtime) as model:
            model.run({"x": ramp(2**16)})
        assert model.memory_report.allocated == 0

    assert growth(cycle, times) < 2**18  # Less than one of its tensors.


def run_script(script, **environment):
    command, environment = [sys.executable, "-c", script], os.environ | environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


AFFINE = """
import json, os, backend_core as bc
net = bc.Network()
x = net.input("x", [4])
net.output("y", net.multiply(net.add(x, 1.0, name="add"), x, name="mul"))
"""


def test_a_second_process_compiles_nothing(tmp_path):
    script = f"""{AFFINE}
with bc.load(net, ["cl"], programs=os.environ["PROGRAMS"] or None) as model:
    assert model.run({{"x": [-2, -1, 1, 2]}})["y"].tolist() == [2, 0, 2, 6]
    model.save_programs({str(tmp_path / "saved")!r})
    print(json.dumps([name for name, count in vars(model.cache_report).items() if count]))
"""
    for folder, programs, origin in [
        ("here", "", "compiled"),
        ("here", "", "from_disk"),
        ("elsewhere", str(tmp_path / "saved"), "from_file"),
    ]:
        found = run_script(script, BACKEND_CORE_CACHE=str(tmp_path / folder), PROGRAMS=programs)
        assert found == [origin]


@pytest.mark.long
def test_two_devices_in_one_process(device):
    if device.platform.name != "Portable Computing Language":
        pytest.skip("only PoCL can be asked for a second device")
    script = f"""{AFFINE}
results = []
for share in (True, False):
    options = dict.fromkeys(["cl", "cl:1"], {{"share_host_memory": share}})
    with bc.load(net, ["cl", "cl:1"], options, pin={{"mul": "cl:1"}}) as model:
        y = model.run({{"x": [-2, -1, 1, 2]}})["y"].tolist()
        results.append([y, [row.backend for row in model.placement], len(model.copies)])
print(json.dumps(results))
"""
    assert run_script(script, POCL_DEVICES="pthread basic") == [
        [[2, 0, 2, 6], ["cl", "cl:1"], 2],
        [[2, 0, 2, 6], ["cl", "cl:1"], 4],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads each thread's time from /proc")
def test_the_cap_on_threads(runtime, on_cpu):
    def ticks():
        own = {str(thread.native_id) for thread in threading.enumerate()}
        times = Counter()
        for task in set(os.listdir("/proc/self/task")) - own:
            ended = contextlib.suppress(FileNotFoundError, ProcessLookupError)
            with ended, open(f"/proc/self/task/{task}/stat") as file:
                times[task] = int(file.read().rpartition(")")[2].split()[11])
        return times

    net = bc.Network()
    net.output("y", net.matmul(net.input("x", [512, 512]), np.ones((512, 512), np.float32)))
    with bc.load(net, ["cl"], {"cl": {"threads": 1}}, runtime=runtime) as model:
        before = ticks()
        while (used := ticks() - before).total() < 20:
            assert_array_equal(model.run({"x": np.ones((512, 512), np.float32)})["y"], 512)
    assert max(used.values()) >= 0.8 * used.total()
