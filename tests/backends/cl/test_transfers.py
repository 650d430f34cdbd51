"""Transfers through pinned memory, and assertions on a device that has memory of its own."""

from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from backends.cl.drivers import nvidia
from backends.cl.runtime import assertions, staging

MIB = 1 << 20


@pytest.fixture(scope="module")
def queue(runtime):
    return cl.CommandQueue(cl.Context([runtime.backends("cl")[0].instances["cl"].device]))


@pytest.mark.parametrize("nbytes", [1, 4 * MIB - 1, 4 * MIB + 1, 11 * MIB + 3, 33 * MIB + 5])
def test_an_upload_by_several_threads_arrives_whole(queue, monkeypatch, nbytes):
    monkeypatch.setattr(staging, "_THREADS", 5)
    data = np.random.default_rng(0).integers(1, 256, nbytes, np.uint8)
    found = np.zeros(nbytes + 14, np.uint8)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=found)
    area = staging.StagingBuffer(queue)
    area.write(buffer, 7, data)
    area.settle()
    area.close()
    cl.enqueue_copy(queue, found, buffer)
    assert_array_equal(found, np.pad(data, 7))


def test_a_failed_share_of_an_upload_is_raised(queue):
    area, too_small = staging.StagingBuffer(queue), cl.Buffer(queue.context, 0, 3 * MIB)
    with pytest.raises(cl.Error, match="INVALID_VALUE"):
        area.write(too_small, 0, np.zeros(4 * MIB, np.uint8))
    area.settle()
    area.close()


@pytest.mark.parametrize("mapping", ["the driver's", "a plain buffer's", "a stale copy"])
def test_a_bad_index_is_reported_once_however_the_status_is_read(monkeypatch, mapping):
    if mapping != "the driver's":
        monkeypatch.setattr(nvidia, "buffer_on_host", lambda q, n: cl.Buffer(q.context, 0, n))
    if mapping == "a stale copy":
        monkeypatch.setattr(assertions, "mapped", lambda *_: np.zeros(4, np.uint8))
    net = bc.Network()
    table = net.constant(np.array([10, 20, 30], np.float32))
    net.output("y", net.gather(table, net.input("i", (2,), np.int32)))
    with bc.load(net, ["cl"], {"cl": {"share_host_memory": False}}) as model:
        for _ in range(2):
            with pytest.raises(bc.InputError, match="range"):
                model.run({"i": np.array([0, 3], np.int32)})
            assert model.run({"i": np.array([2, 0], np.int32)})["y"].tolist() == [30, 10]


def test_other_drivers_have_no_buffer_on_the_host():
    queue = SimpleNamespace(device=SimpleNamespace(extensions="cl_khr_fp64 cl_khr_icd"))
    assert nvidia.buffer_on_host(queue, 4) is None


@pytest.mark.parametrize(("directive", "items"), [(b".reqntid 384, 1, 1\n", 384), (b"", 0)])
def test_the_work_group_that_ptx_requires(directive, items):
    assert nvidia.required_work_group(b".entry k(\n.param .u64 p\n)\n" + directive + b"{") == items
