"""Threads, futures, caps, timeouts and closing. Every wait is for an event, never for a time."""

import asyncio
import concurrent.futures
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from tests.runtime.fakes import PATIENCE, Fake, accumulator, affine, batched, eventually

AFFINE = [2, 0, 2, 6]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_runs_at_once_each_have_a_working_memory_and_share_the_weights(fake, x, threads):
    with bc.load(affine(), [fake]) as model:
        brake = fake.hold()
        futures = [threads.submit(model.run, {"x": x * n}) for n in range(3)]
        brake.await_runs(3)
        brake.open()
        for n, future in enumerate(futures):
            assert_array_equal(future.result()["y"], (x * n + 1) * x * n)
        report = model.memory_report
        assert report.allocated == report.constants + 3 * report.planned
        model.release_memory()
        assert len(fake.memory.blocks) == 1
        assert (model.memory_report.allocated, model.memory_report.peak) == (16, report.allocated)
        assert_array_equal(model.run({"x": x})["y"], AFFINE)


def test_callers_beyond_the_cap_wait(fake, x, threads):
    with bc.load(affine(), [fake], max_working_memories=2) as model:
        brake = fake.hold()
        futures = [threads.submit(model.run, {"x": x}) for _ in range(6)]
        brake.await_runs(2)
        with pytest.raises(bc.RunTimeoutError):
            model.run({"x": x}, timeout=0.01)
        brake.open()
        assert [future.result()["y"].tolist() for future in futures] == [AFFINE] * 6
        assert model.memory_report.working_memories == 2
    assert fake.counts["step"] == 12


def test_a_working_memory_of_ones_own(fake, x):
    with bc.load(affine(), [fake], max_working_memories=1) as model:
        with model.working_memory() as memory:
            allocations = fake.counts["allocate"]
            assert_array_equal(model.run({"x": x}, memory=memory)["y"], AFFINE)
            assert (fake.counts["allocate"], len(fake.memory.blocks)) == (allocations, 3)
            with bc.load(affine(), ["ref"]) as other, pytest.raises(bc.OptionError):
                other.run({"x": x}, memory=memory)
        assert len(fake.memory.blocks) == 2
        with pytest.raises(bc.Error, match="working memory is closed"):
            model.run({"x": x}, memory=memory)


def test_planning_a_new_shape_blocks_no_other_and_happens_once(fake, threads):
    def run(batch):
        return model.run({"x": np.zeros((batch, 256), "f")})["y"].shape

    with bc.load(batched(), [fake], max_working_memories=1) as model:
        run(1)
        fake.faults["create"] = brake = fake.hold()
        del fake.faults["finish"]
        slow = [threads.submit(run, 2) for _ in range(3)]
        brake.await_runs()
        assert run(1) == (1, 256)
        brake.open()
        assert [future.result() for future in slow] == [(2, 256)] * 3
    assert fake.counts["create"] == 4


def test_placement_is_of_this_threads_last_run(fake, threads):
    with bc.load(batched(), [fake]) as model:
        model.run({"x": np.zeros((2, 256), "f")}, timeout=PATIENCE)
        threads.submit(model.run, {"x": np.zeros((5, 256), "f")}).result()
        assert [copy.nbytes for copy in model.copies] == [2048, 2048]


def test_submit_takes_the_inputs_as_they_were(fake, x):
    with bc.load(affine(), [fake], max_working_memories=1) as model:
        brake, called = fake.hold(), threading.Event()
        futures = [model.submit({"x": x}) for _ in range(2)]
        x[:] = 0
        futures[1].add_done_callback(lambda _: called.set())
        brake.open()
        assert isinstance(futures[0], concurrent.futures.Future)
        assert [future.result()["y"].tolist() for future in futures] == [AFFINE] * 2
        assert called.wait(PATIENCE)
        with pytest.raises(bc.InputError):
            model.submit({})


def test_the_queue_is_bounded_and_a_waiting_run_can_be_cancelled(fake, x, threads):
    with bc.load(affine(), [fake], max_working_memories=1, max_queued=1) as model:
        brake = fake.hold()
        running, waiting = model.submit({"x": x}), model.submit({"x": x})
        with pytest.raises(bc.LimitError, match="max_queued=1"):
            model.submit({"x": x}, block=False)
        with pytest.raises(bc.RunTimeoutError, match="no room"):
            model.submit({"x": x}, timeout=0.01)
        blocked = threads.submit(model.submit, {"x": x})
        assert (running.cancel(), waiting.cancel()) == (False, True)
        last = blocked.result(PATIENCE)
        brake.open()
        assert not concurrent.futures.wait([running, waiting, last], PATIENCE).not_done
    assert fake.counts["step"] == 4


def test_submitted_runs_on_one_state_keep_their_order(fake):
    with bc.load(accumulator(1), [fake], max_working_memories=4) as model:
        bits = [1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0]
        states = [model.new_state() for _ in range(3)]
        futures = [model.submit({"x": [bit]}, state=state) for bit in bits for state in states]
        assert [future.result()["y"][0] for future in futures[-3:]] == [0b101100101110] * 3


def test_awaiting(fake, x):
    async def main():
        results = await asyncio.gather(*(model.submit({"x": x}) for _ in range(5)))
        fake.fail_once("step", ValueError("glitch"))
        with pytest.raises(bc.BackendError, match="glitch"):
            await model.submit({"x": x})
        return [result["y"].tolist() for result in results]

    with bc.load(affine(), [fake]) as model:
        assert asyncio.run(main()) == [AFFINE] * 5


def test_a_run_that_times_out_changes_no_state(fake, x):
    with bc.load(accumulator(), [fake]) as model:
        brake = fake.hold()
        future = model.submit({"x": x}, timeout=0.05)
        queued = model.submit({"x": x}, timeout=0.01)
        assert isinstance(future.exception(PATIENCE), TimeoutError)
        assert isinstance(queued.exception(PATIENCE), bc.RunTimeoutError)
        brake.open()
        assert_array_equal(model.run({"x": x})["y"], x)


def test_closing_waits_for_runs_in_flight_and_in_the_queue(fake, x, threads):
    model = bc.load(affine(), [fake], max_working_memories=1)
    brake = fake.hold()
    direct = threads.submit(model.run, {"x": x})
    brake.await_runs()
    futures = [direct, *(model.submit({"x": x}) for _ in range(3))]
    closing = threads.submit(model.close)
    assert eventually(lambda: _refuses(model))
    assert not closing.done()
    assert fake.memory.blocks
    brake.open()
    closing.result(PATIENCE)
    assert all(future.done() for future in futures[1:])
    assert [future.result()["y"].tolist() for future in futures] == [AFFINE] * 4
    assert not fake.memory.blocks


def _refuses(model):
    try:
        model.release_memory()
    except bc.Error:
        return True
    return False


@pytest.mark.parametrize("what", ["model", "runtime"])
def test_closing_with_a_timeout_fails_the_runs_and_frees_when_they_return(fake, x, what):
    runtime = bc.Runtime()
    model = bc.load(affine(), [fake], runtime=runtime, max_working_memories=1)
    brake = fake.hold()
    futures = [model.submit({"x": x}) for _ in range(2)]
    brake.await_runs()
    with pytest.raises(bc.RunTimeoutError, match="still in flight"):
        (model if what == "model" else runtime).close(timeout=0.01)
    assert all(isinstance(future.exception(0), bc.RunTimeoutError) for future in futures)
    model.close()
    runtime.close()
    assert fake.memory.blocks
    assert not fake.counts["close"]
    brake.open()
    assert eventually(lambda: fake.counts["close"] and not fake.memory.blocks)


def test_a_callback_may_close_the_model_but_a_run_may_not(fake, x):
    model, closed = bc.load(affine(), [fake]), threading.Event()
    with pytest.raises(bc.Error, match="inside one of its own runs"):
        model.run({"x": x}, debug=lambda _: model.close())
    brake = fake.hold()
    model.submit({"x": x}).add_done_callback(lambda _: (model.close(), closed.set()))
    brake.open()
    assert closed.wait(PATIENCE)
    assert not fake.memory.blocks


@pytest.mark.parametrize("source", [affine(256), batched()], ids=["static", "symbolic"])
def test_use_after_close(source, fake, tmp_path):
    with bc.Runtime() as runtime:
        model = bc.load(source, [fake], runtime=runtime)
        inputs = {"x": np.zeros(model.inputs["x"].sample().shape, "f")}
        binding = model.bind(inputs)
    assert not fake.memory.blocks
    model.close()
    for use in (model.run, model.submit, model.bind, model.profile, model.prepare):
        with pytest.raises(bc.Error, match="closed"):
            use(inputs)
    for use in (binding.run, binding.outputs["y"].numpy, model.working_memory, runtime.select):
        with pytest.raises(bc.Error, match="closed"):
            use()


def test_closing_one_network_leaves_the_others(fake, x):
    with bc.Runtime() as runtime, runtime.select([fake]) as backends:
        first, second = (runtime.load(bc.optimize(affine(), backends)) for _ in range(2))
        first.close()
        with pytest.raises(bc.Error, match="closed"):
            first.run({"x": x})
        assert_array_equal(second.submit({"x": x}).result()["y"], AFFINE)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_use_in_a_forked_child_is_an_error(runtime, x):
    with bc.load(affine(), ["cl"], runtime=runtime) as model:
        uses = [
            lambda: model.run({"x": x}),
            lambda: model.submit({"x": x}),
            lambda: bc.load(affine(), ["cl"], runtime=runtime),
            lambda: bc.load(affine(), ["cl"]),
        ]
        if not (child := os.fork()):
            refused = 0
            try:
                threading.Timer(PATIENCE, os._exit, [99]).start()
                for use in uses:
                    try:
                        use()
                    except bc.Error as error:
                        refused += "forked" in str(error)
                model.close()
                refused += bc.load(affine(), ["ref"]).run({"x": x})["y"].tolist() == AFFINE
            finally:
                os._exit(refused)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == len(uses) + 1
        assert_array_equal(model.run({"x": x})["y"], AFFINE)


def test_a_storm_of_runs_cancellations_timeouts_and_a_close_ends_cleanly(threads):
    def caller(seed):
        random = np.random.default_rng(seed)
        try:
            while True:
                x = np.full((random.integers(1, 5), 256), seed, np.float32)
                timeout = random.choice([None, 0.0005, PATIENCE])
                try:
                    if random.random() < 0.5:
                        y = model.run({"x": x}, timeout=timeout)["y"]
                    elif (future := model.submit({"x": x}, timeout=timeout)).cancel():
                        continue
                    else:
                        y = future.result(PATIENCE)["y"]
                except bc.RunTimeoutError:
                    continue
                assert_array_equal(y, x * np.arange(1, 257))
                done.append(seed)
        except bc.Error as error:
            return str(error)

    fake, done, interval = Fake(), [], sys.getswitchinterval()
    model = bc.load(batched(), [fake], max_working_memories=2, max_queued=2, max_plans=2)
    sys.setswitchinterval(1e-5)
    try:
        callers = [threads.submit(caller, seed) for seed in range(6)]
        eventually(lambda: len(done) > 200 or any(future.done() for future in callers))
    finally:
        model.close()
        sys.setswitchinterval(interval)
    assert [future.result(PATIENCE) for future in callers] == ["the model is closed"] * 6
    assert eventually(lambda: not fake.memory.blocks)


def test_calls_with_a_timeout_take_no_room_from_submitted_runs(fake, x, threads):
    with bc.load(affine(), [fake]) as model:
        brake = fake.hold()
        calls = [threads.submit(model.run, {"x": x}, timeout=PATIENCE) for _ in range(4)]
        brake.await_runs(4)
        future = model.submit({"x": x})
        started = future.running()
        brake.open()
        assert started
        assert [each.result()["y"].tolist() for each in (future, *calls)] == [AFFINE] * 5
