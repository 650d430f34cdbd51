"""On PoCL, a run's launches reach the device as one list."""

import logging
import os
import re
import subprocess
import sys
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
from tests.backends.cl.test_merging import rolls, shuffles

LIST = "cpu_launch_list"


@pytest.fixture(autouse=True)
def enqueued(monkeypatch):
    """The name of each kernel that reaches the device."""
    if problem := pocl_abi.problem(find_devices()[0]):
        pytest.skip(problem)
    names, enqueue = [], cl.enqueue_nd_range_kernel

    def recording(queue, kernel, *sizes):
        names.append(kernel.function_name)
        return enqueue(queue, kernel, *sizes)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", recording)
    return names


@pytest.mark.parametrize("size", [96, 300_000])
@pytest.mark.parametrize("threads", [0, 1])
def test_a_run_is_one_launch_in_which_each_layer_waits_for_the_last(enqueued, size, threads):
    net, inputs, expected = shuffles(30, size)
    with bc.load(net, ["cl"], {"cl": {"threads": threads}}) as model:
        for _ in range(3):
            np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    assert enqueued == [LIST] * 3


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
