"""On PoCL, a run's launches reach the device as one list."""

import ctypes
import functools
import logging
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import backend_core as bc
import backends.cl
from backends.cl.drivers import pocl_abi
from backends.cl.drivers.cores import usable_cores
from backends.cl.drivers.discovery import find_devices
from backends.cl.runtime.list_runner import ListRunner, useful_workers
from tests.backends.cl.test_merging import rolls, shuffles

LIST = "cpu_launch_list"


@pytest.fixture(autouse=True)
def enqueued(monkeypatch):
    """The name of each plain launch, and LIST for each list, in the order that they are run."""
    if problem := pocl_abi.problem(find_devices()[0]):
        pytest.skip(problem)
    names, enqueue = [], cl.enqueue_nd_range_kernel

    def recording(queue, kernel, *sizes):
        if kernel.function_name != LIST:
            names.append(kernel.function_name)
        return enqueue(queue, kernel, *sizes)

    def recording_list(*arguments, run=ListRunner.__call__):
        names.append(LIST)
        run(*arguments)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", recording)
    monkeypatch.setattr(ListRunner, "__call__", recording_list)
    return names


@pytest.mark.parametrize("size", [96, 300_000])
@pytest.mark.parametrize("threads", [0, 1])
def test_a_run_is_one_list_in_which_each_layer_waits_for_the_last(enqueued, size, threads):
    net, inputs, expected = shuffles(30, size)
    with bc.load(net, ["cl"], {"cl": {"threads": threads}}) as model:
        for _ in range(3):
            np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == [LIST] * 3


@pytest.mark.parametrize(("size", "helpers"), [(96, []), (300_000, [2])])
def test_the_caller_is_one_of_the_workers(monkeypatch, size, helpers):
    launched, enqueue = [], cl.enqueue_nd_range_kernel
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *x: launched.extend(x[2]) or enqueue(*x)
    )
    monkeypatch.setattr("backends.cl.runtime.list_runner.usable_cores", lambda: 3)
    monkeypatch.setattr(cl.Device, "max_compute_units", 3)
    net, inputs, expected = shuffles(5, size)
    with bc.Runtime() as runtime, bc.load(net, ["cl"], runtime=runtime) as model:
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert launched == helpers


@pytest.mark.parametrize(
    ("groups", "workers"), [([1, 1, 1], 1), ([8, 8], 8), ([12, *[1] * 36], 4), ([0, 0], 1)]
)
def test_a_list_takes_as_many_workers_as_its_typical_launch_has_work_groups(groups, workers):
    assert useful_workers(groups) == workers


def test_the_callers_rounding_mode_is_neither_used_nor_changed(runtime, enqueued):
    net = bc.Network()
    x, order = net.input("x", [64]), net.input("order", [64], np.int32)
    net.output("y", net.gather(net.add(net.gather(x, order), np.float32(1)), order))
    inputs = {"x": np.full(64, 1e-9, np.float32), "order": np.arange(64, dtype=np.int32)}
    libm, upward, tiny = ctypes.CDLL("libm.so.6"), 0x800, 1e-30
    with bc.load(net, ["cl"], runtime=runtime) as model:
        model.run(inputs)
        libm.fesetround(upward)
        try:
            y, still_upward = model.run(inputs)["y"], 1.0 + tiny > 1.0
        finally:
            libm.fesetround(0)
    np.testing.assert_array_equal(y, 1)
    assert still_upward
    assert enqueued == [LIST] * 2


def around_the_callers_work(monkeypatch, wrapper):
    caller = pocl_abi.WorkGroupFunction.caller
    monkeypatch.setattr(
        pocl_abi.WorkGroupFunction, "caller", lambda *x: functools.partial(wrapper, caller(*x))
    )


def test_callers_take_turns_under_a_limit_on_threads(monkeypatch):
    working, seen = set(), []

    def watch(work):
        working.add(threading.get_ident())
        time.sleep(0.002)
        seen.append(len(working))
        work()
        working.remove(threading.get_ident())

    around_the_callers_work(monkeypatch, watch)
    net, inputs, expected = shuffles(5)
    with bc.load(net, ["cl"], {"cl": {"threads": 1}}) as model, ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(model.run, [inputs] * 16):
            np.testing.assert_array_equal(outputs["y"], expected)
    assert seen == [1] * 16


def test_a_run_that_is_interrupted_before_its_caller_works_spoils_no_later_one(monkeypatch):
    interruptions = [KeyboardInterrupt()]

    def interrupt_once(work):
        if interruptions:
            raise interruptions.pop()
        work()

    around_the_callers_work(monkeypatch, interrupt_once)
    net, inputs, expected = shuffles(10, 300_000)
    with bc.load(net, ["cl"]) as model:
        with pytest.raises(KeyboardInterrupt):
            model.run(inputs | {"x": -inputs["x"]})
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)


def test_more_lists_than_cores_all_finish(runtime):
    net, inputs, expected = shuffles(10, 50_000)
    with bc.load(net, ["cl"], runtime=runtime) as model, ThreadPoolExecutor(8) as pool:
        for outputs in pool.map(model.run, [inputs] * 64):
            np.testing.assert_array_equal(outputs["y"], expected)


def test_far_more_workers_than_cores_give_the_same_result():
    code = """
import os
os.sched_getaffinity = lambda _: range(13)
import backend_core as bc
from tests.backends.cl.test_merging import shuffles

for size in (96, 20_000, 300_000):
    net, inputs, expected = shuffles(20, size)
    with bc.load(net, ["cl"]) as model:
        assert all((model.run(inputs)["y"] == expected).all() for _ in range(10))
"""
    environment = os.environ | {"POCL_MAX_PTHREAD_COUNT": "13"}
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, check=True, timeout=300)


def test_an_assertion_fails_only_its_own_run(runtime, enqueued):
    net, inputs, expected = shuffles(5)
    with bc.load(net, ["cl"], runtime=runtime) as model:
        with pytest.raises(bc.InputError, match="out of range for size 96"):
            model.run(inputs | {"order": inputs["order"] + 1})
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == [LIST] * 2


def test_a_list_follows_symbolic_sizes(runtime, enqueued):
    with bc.load(rolls(), ["cl"], runtime=runtime) as model:
        for rows in (60, 41, 55, 100_000, 41):
            data = np.arange(rows * 8, dtype="f").reshape(rows, 8)
            np.testing.assert_array_equal(model.run({"x": data})["y"], np.roll(data, 3, 1))
    assert enqueued == [LIST] * 5


def test_a_launch_on_memory_with_no_host_address_keeps_its_place(enqueued):
    net, inputs, expected = shuffles(5)
    queue = cl.CommandQueue(cl.Context(find_devices()[:1]))
    x, y = cl.array.to_device(queue, inputs["x"]), cl.array.empty(queue, 96, np.float32)
    with bc.load(net, ["cl"], {"cl": {"queue": queue}}) as model:
        model.bind(inputs | {"x": x}, {"y": y}).run()
    np.testing.assert_array_equal(y.get(), expected)
    assert enqueued == ["gather", LIST, "gather"]


@pytest.mark.parametrize("options", [{"merge_launches": False}, {"share_host_memory": False}])
def test_options_that_leave_plain_launches(enqueued, options):
    net, inputs, expected = shuffles(5)
    with bc.load(net, ["cl"], {"cl": options}) as model:
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == ["gather"] * 5


def test_an_unknown_version_of_pocl_gets_plain_launches(enqueued, monkeypatch, caplog):
    monkeypatch.setattr(pocl_abi, "_VERSIONS", range(1, 3))
    net, inputs, expected = shuffles(5)
    with caplog.at_level(logging.INFO), bc.load(net, ["cl"]) as model:
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == ["gather"] * 5
    assert "one by one" in caplog.text


@pytest.mark.parametrize(
    ("limit", "cores"),
    [(None, 6), ("max 100000", 6), ("150000 100000", 2), ("900000 100000", 6), ("1000 100000", 1)],
)
def test_workers_are_held_to_the_affinity_and_the_quota(monkeypatch, tmp_path, limit, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 8, 9, 10})
    monkeypatch.setattr("backends.cl.drivers.cores._QUOTA", file := tmp_path / "cpu.max")
    if limit:
        file.write_text(f"{limit}\n")
    assert usable_cores() == cores


def test_no_kernel_for_the_cpu_declares_two_local_arrays():
    """A list has room for only one."""
    kernels = Path(backends.cl.__file__).parent / "kernels"
    declaration = re.compile(r"^\s*(?:local [^*;]*\[|LOCAL\()", re.MULTILINE)
    files = [*kernels.glob("cpu/*.cl"), *kernels.glob("decoder/cpu_*.cl")]
    assert max(len(declaration.findall(file.read_text())) for file in files) == 1
