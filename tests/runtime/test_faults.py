"""Failed runs and allocations, and devices that are lost or hang."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from tests.runtime.fakes import PATIENCE, accumulator, affine, batched, eventually, sandwich


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("step", r"'fake' failed in a run for layer 'add' \(Binary\): OSError: glitch"),
        ("upload", "'fake' failed in a run: OSError: glitch"),
        ("download", "'fake' failed in a run: OSError: glitch"),
        ("finish", "'fake' failed in a run: OSError: glitch"),
    ],
)
def test_a_failed_run_names_the_backend_and_leaves_the_model_usable(fake, x, event, message):
    with bc.load(sandwich(), [fake, "ref"]) as model:
        fake.fail_once(event, OSError("glitch"))
        with pytest.raises(bc.BackendError, match=message) as caught:
            model.run({"x": x * 7})
        assert isinstance(caught.value.__cause__, OSError)
        assert_array_equal(model.run({"x": x})["y"], [0, 0, 2, 8])


def test_an_interrupted_run_is_drained(fake, x):
    with bc.load(affine(), [fake]) as model:
        fake.fail_once("download", KeyboardInterrupt())
        before = fake.counts["finish"]
        with pytest.raises(KeyboardInterrupt):
            model.run({"x": x})
        assert fake.counts["finish"] == before + 1
        assert_array_equal(model.run({"x": x})["y"], [2, 0, 2, 6])


def test_a_failed_allocation_leaves_the_model_usable(fake):
    small, large = (np.zeros((batch, 256), "f") for batch in (1, 50))
    with bc.load(batched(), [fake]) as model:
        model.run({"x": small})
        fake.fail_once("allocate", MemoryError())
        with pytest.raises(bc.BackendError, match=r"cannot allocate [\d,]+ bytes of fake memory"):
            model.run({"x": large})
        assert [model.run({"x": x})["y"].any() for x in (small, large)] == [False, False]
    assert not fake.memory.blocks


def test_a_lost_device_fails_every_model_on_it_and_allows_a_fresh_load(fake, x):
    with bc.Runtime([fake]) as runtime:
        model = bc.load(affine(), ["fake"], runtime=runtime, max_working_memories=1)
        neighbour = bc.load(affine(), ["fake", "ref"], runtime=runtime)
        elsewhere = bc.load(affine(), ["ref"], runtime=runtime)
        brake = fake.hold()

        def fall():
            brake()
            raise bc.DeviceLostError("it fell off the bus")

        fake.faults["finish"] = fall
        futures = [model.submit({"x": x}) for _ in range(4)]
        brake.open()
        for future in futures:
            with pytest.raises(bc.DeviceLostError, match="fell off the bus"):
                future.result(PATIENCE)
        for lost in (model, neighbour):
            with pytest.raises(bc.DeviceLostError, match="Load the model again"):
                lost.run({"x": x})
        fake.faults.clear()
        for working in (elsewhere, bc.load(affine(), ["fake"], runtime=runtime)):
            assert_array_equal(working.run({"x": x})["y"], [2, 0, 2, 6])
        assert fake.counts["open"] == 2
    assert (fake.counts["close"], fake.memory.blocks) == (2, {})


def test_a_device_that_is_lost_while_loading_is_no_reason_to_fall_back(fake):
    fake.fail_once("create", bc.DeviceLostError("gone"))
    with bc.Runtime([fake]) as runtime:
        with pytest.raises(bc.DeviceLostError):
            bc.load(affine(), ["fake", "ref"], runtime=runtime)
        assert bc.load(affine(), ["fake", "ref"], runtime=runtime).placement[0].backend == "fake"
        assert fake.counts["open"] == 2


@pytest.mark.parametrize("network", [affine, accumulator])
def test_a_hung_device_fails_the_pending_runs_and_allows_a_fresh_load(fake, x, network):
    with bc.Runtime([fake]) as runtime, ThreadPoolExecutor(2) as threads:
        keywords = {"runtime": runtime, "max_working_memories": 1}
        model = bc.load(network(), ["fake"], hang_timeout=0.2, **keywords)
        brake = fake.hold()
        futures = [threads.submit(model.run, {"x": x}) for _ in range(2)]
        futures += [threads.submit(lambda: model.submit({"x": x}).result())]
        for future in futures:
            with pytest.raises(bc.DeviceLostError, match="hangs"):
                future.result(PATIENCE)
        fake.faults.clear()
        fresh = bc.load(affine(), ["fake"], **keywords)
        assert_array_equal(fresh.run({"x": x})["y"], [2, 0, 2, 6])
        assert fake.counts["open"] == 2
    assert fake.memory.blocks  # Closing did not wait, and freed nothing that is still in use.
    brake.open()
    assert eventually(lambda: fake.counts["close"] == 2 and not fake.memory.blocks)


@pytest.mark.parametrize("lost", [False, True])
def test_closing_goes_on_past_a_failure(fake, x, lost):
    def refuse(block):
        raise OSError("no")

    fake.memory.free = refuse
    model = bc.load(affine(), [fake])
    if lost:
        fake.fail_once("finish", bc.DeviceLostError("gone"))
        with pytest.raises(bc.DeviceLostError):
            model.run({"x": x})
        model.close()
    else:
        with pytest.raises(bc.BackendError, match="closing failed: OSError: no"):
            model.close()
    assert (fake.counts["close_model"], fake.counts["close"]) == (1, 1)
