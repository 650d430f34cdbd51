"""Strategies, allocators and the report, as a user meets them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from backend_core.plugin import MemoryPlan
from tests.runtime.fakes import affine


def chain(length=6):
    """Each layer doubles 1 KiB, and only its input and output are alive."""
    net = bc.Network()
    value = net.input("x", [256])
    for _ in range(length):
        value = net.add(value, value)
    net.output("y", value)
    return net


ONES = {"x": np.ones(256, np.float32)}


@pytest.mark.parametrize(
    ("strategy", "planned", "blocks"),
    [("offsets", 2048, 1), ("single_axis", 2048, 2), ("separate", 7168, 7)],
)
def test_strategies(fake, strategy, planned, blocks):
    with bc.load(chain(), [fake], memory_strategy=strategy, passes=False) as model:
        assert_array_equal(model.run(ONES)["y"], 64)
        assert model.memory_report == bc.MemoryReport(planned, 2048, 0, planned, planned, 1, 1)
        assert len(fake.memory.blocks) == blocks


def test_a_strategy_of_ones_own_is_validated():
    def in_a_row(requests, max_block):
        ends = np.cumsum([request.nbytes for request in requests]).tolist()
        return MemoryPlan(ends[-1:], [(0, start) for start in [0, *ends[:-1]]])

    def careless(requests, max_block):
        return MemoryPlan([1024], [(0, 0)] * len(requests))

    with bc.load(chain(), ["ref"], memory_strategy=in_a_row, passes=False) as model:
        assert_array_equal(model.run(ONES)["y"], 64)
        assert model.memory_report.planned == 7168
    with pytest.raises(bc.OptionError, match=r"'careless' gave no valid plan: .* overlap"):
        bc.load(chain(), ["ref"], memory_strategy=careless)


def test_an_arena_splits_at_the_allocation_limit(fake):
    fake.memory.max_allocation = 1500
    with bc.load(chain(), [fake]) as model:
        assert_array_equal(model.run(ONES)["y"], 64)
        assert [block.size for block in fake.memory.blocks.values()] == [1024, 1024]
    fake.memory.max_allocation = 1000
    with pytest.raises(bc.LimitError, match="1,024 bytes is larger than fake memory allows"):
        bc.load(chain(), [fake])


class Counting:
    source = "host"

    def __init__(self, shortfall=0):
        self.held, self.shortfall = {}, shortfall

    def allocate(self, nbytes, alignment):
        memory = bc.aligned_empty((nbytes - self.shortfall,), np.uint8)
        self.held[id(memory)] = nbytes
        return memory

    def free(self, memory):
        del self.held[id(memory)]


def test_a_custom_allocator(fake):
    allocator = Counting()
    with bc.load(chain(), ["ref"], allocators={"ref": allocator}) as model:
        assert_array_equal(model.run(ONES)["y"], 64)
        assert list(allocator.held.values()) == [2048]
    assert not allocator.held
    with pytest.raises(bc.BackendError, match="returned only 2,047"):
        bc.load(chain(), ["ref"], allocators={"ref": (stingy := Counting(1))})
    assert not stingy.held
    with pytest.raises(bc.OptionError, match="'fake' imports no memory"):
        bc.load(affine(), [fake], allocators={"fake": allocator})


@pytest.mark.parametrize(
    "name",
    [
        "derived_mobilenet_v2_f32.onnx",
        "mobilenet_v2_int8.tflite",
        "ultraface_rfb320_f32.onnx",
        "deeplabv3_mnv2_dm05_uint8.tflite",
        pytest.param("movenet_lightning_int8.tflite", marks=pytest.mark.long),
        pytest.param("vittrack_f32.onnx", marks=pytest.mark.long),
        pytest.param("gtcrn_f32.onnx", marks=pytest.mark.long),
    ],
)
def test_planned_memory_is_within_a_tenth_of_what_is_alive_at_once(models, name):
    with bc.load(models / name, ["ref"]) as model:
        model.prepare({name: spec.sample().shape for name, spec in model.inputs.items()})
        report = model.memory_report
    assert 0 < report.live <= report.planned <= 1.1 * report.live
