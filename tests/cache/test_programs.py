"""The disk cache and the saved-programs file, through a backend that compiles."""

import dataclasses
import hashlib
import itertools
import os
import random
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import backend_core as bc
from backend_core.cache.disk import DiskCache
from backend_core.plugin import Instance, Option, cache_folder, digest, hookimpl
from tests.runtime.fakes import Fake, affine


class Compiler(Fake):
    def __init__(self, driver="1.0"):
        super().__init__(options=[Option("fast", bool, False, "")])
        self.driver = driver

    @hookimpl
    def list_instances(self):
        return [Instance("Gadget", driver=self.driver)]

    @hookimpl
    def create_model_context(self, cache):
        self.cache = cache
        return cache

    @hookimpl
    def create_workload(self, layer, model_context, options):
        key, program = digest(layer, options, self.driver), layer.descriptor.function.encode() * 50
        if (found := model_context.get(key)) is None:
            model_context.put(key, program)
        assert found in (None, program)
        return super().create_workload(layer)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("BACKEND_CORE_CACHE_BYTES", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def saved(tmp_path):
    with bc.load(affine(), [Compiler()]) as model:
        model.save_programs(tmp_path / "model.programs")
    DiskCache().clear()
    return tmp_path / "model.programs"


def origins(backend=None, network=None, **keywords):
    with bc.load(
        network or affine(), [backend or Compiler()], late_failure="error", **keywords
    ) as m:
        return {name: count for name, count in vars(m.cache_report).items() if count}


def test_a_second_load_compiles_nothing(folder):
    assert cache_folder() == folder
    assert [origins(), origins()] == [{"compiled": 2}, {"from_disk": 2}]
    assert origins(Compiler("2.0")) == origins(network=affine(5)) == {"compiled": 2}
    assert origins(options={"fake": {"fast": True}}) == {"compiled": 2}


@pytest.mark.parametrize(
    "spoil", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-1] + b"?", lambda d: d + d]
)
def test_a_corrupt_entry_is_rebuilt(spoil):
    origins()
    path = DiskCache().entries()[0].path
    path.write_bytes(spoil(path.read_bytes()))
    assert [origins(), origins()] == [{"compiled": 1, "from_disk": 1}, {"from_disk": 2}]


def test_an_entry_under_anothers_name_is_rebuilt():
    origins()
    first, second = DiskCache().entries()
    second.path.write_bytes(first.path.read_bytes())
    assert origins() == {"compiled": 1, "from_disk": 1}


def test_a_folder_that_cannot_be_written_costs_time_only(folder, tmp_path):
    folder.write_text("a file, where the folder should be")
    assert origins() == origins() == {"compiled": 2}
    with bc.load(affine(), [Compiler()]) as model:
        model.save_programs(tmp_path / "file")
    assert origins(programs=tmp_path / "file") == {"from_file": 2}


def test_a_full_disk_leaves_no_partial_file(folder, monkeypatch):
    def full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert origins() == {"compiled": 2}
    assert not list((folder / "programs").iterdir())


def test_the_entry_that_was_used_longest_ago_goes_first(monkeypatch):
    monkeypatch.setenv("BACKEND_CORE_CACHE_BYTES", "400")
    disk = DiskCache()
    for age, key in enumerate("abc"):
        disk.put("fake", key, bytes(100))
        os.utime(disk.entries()[-1].path, (age, age))
    disk.get("fake", "a")
    disk.put("fake", "d", bytes(100))
    assert not disk.put("fake", "huge", bytes(400))
    assert [key for key in "abcd" if disk.get("fake", key)] == ["a", "c", "d"]
    assert disk.get("other", "a") is None


def test_clearing_removes_entries_only(folder):
    origins()
    (mine := folder / "programs" / "notes.txt").write_text("mine")
    DiskCache().clear()
    assert list(mine.parent.iterdir()) == [mine]


WRITER = """
import itertools
from backend_core.cache.disk import DiskCache
disk = DiskCache()
for turn in itertools.count():
    disk.put("fake", str(turn % 3), bytes([turn % 251]) * 2_000_000)
    if turn == 3:
        print(flush=True)
"""


def test_processes_that_are_killed_while_they_write_leave_every_entry_whole():
    command = [sys.executable, "-c", WRITER]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        assert all(writer.stdout.readline() for writer in writers)
        seen = [DiskCache().get("fake", str(turn % 3)) for turn in range(12)]
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    seen += [DiskCache().get("fake", key) for key in "012"]
    assert all(data == data[:1] * 2_000_000 for data in seen)


def test_saved_programs_load_with_no_compiling(saved, caplog):
    assert origins(programs=saved) == {"from_file": 2}
    assert not caplog.records


def test_stale_programs_are_reported_and_rebuilt_and_the_file_is_left_alone(saved, caplog):
    before = saved.read_bytes()
    assert origins(Compiler("2.0"), programs=saved) == {"compiled": 2, "stale": 2}
    (warning,) = caplog.messages
    assert "saved for Gadget 1.0, and this is Gadget 2.0" in warning
    assert saved.read_bytes() == before


def test_all_that_a_model_got_put_or_kept_is_saved(saved):
    origins()
    large = bytes(5 << 20)
    with bc.load(affine(), [backend := Compiler()]) as model:
        backend.cache.keep("kept", b"had it")
        backend.cache.put("large", large)
        model.save_programs(saved)
        assert model.cache_report == bc.CacheReport(compiled=1, from_disk=2, reused=1)
    DiskCache().clear()
    with bc.load(affine(), [backend], programs=saved) as model:
        assert (backend.cache.get("kept"), backend.cache.get("large")) == (b"had it", large)
        assert model.cache_report == bc.CacheReport(from_file=4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"my thesis", "not a file of saved programs"),
        (lambda data: data[:-40], "corrupt or truncated"),
        (lambda data: data.replace(b"programs 1", b"programs 2"), "format version '2'"),
    ],
)
def test_a_file_that_cannot_be_read_is_an_error_and_is_never_overwritten(saved, spoil, message):
    saved.write_bytes(spoiled := spoil(saved.read_bytes()))
    with pytest.raises(bc.OptionError, match=message):
        origins(programs=saved)
    with bc.load(affine(), ["ref"]) as model, pytest.raises(bc.OptionError, match=message):
        model.save_programs(saved)
    assert saved.read_bytes() == spoiled


def test_a_missing_file_or_folder(tmp_path):
    with pytest.raises(bc.OptionError, match="No such file"):
        origins(programs=tmp_path / "missing")
    with bc.load(affine(), ["ref"]) as model, pytest.raises(bc.OptionError, match="cannot save"):
        model.save_programs(tmp_path / "missing" / "file")


def test_every_mutation_of_a_saved_file_is_a_clear_error(saved):
    original, generator = saved.read_bytes(), random.Random(0)
    for _ in range(200):
        data, at = bytearray(original), generator.randrange(len(original))
        data[at : at + generator.choice([1, 1, 5, 1000])] = [data[at] ^ generator.randrange(1, 256)]
        saved.write_bytes(data)
        with bc.Runtime() as runtime, pytest.raises(bc.OptionError):
            runtime.select(["ref"], programs=saved)


def test_a_version_1_file_stays_readable(tmp_path):
    body = b'backend-core programs 1\n{"fake": {"device": "G", "sizes": {"k": 3}}}\nabc'
    (path := tmp_path / "old").write_bytes(body + hashlib.sha256(body).digest())
    with bc.Runtime() as runtime, runtime.select([backend := Compiler()], programs=path):
        assert backend.cache.get("k") == b"abc"


def graph(name="x", size=4, weight=1.0, swap=False, function="subtract"):
    net = bc.Network()
    x = net.input(name, [size])
    y = net.multiply(x, np.full(size, weight, np.float32), name=name)
    z = net.binary(*((x, y) if swap else (y, x)), function)
    return bc.SubgraphView(net.layers, [z])


def test_a_digest_covers_structure_weights_and_shapes_but_no_name():
    assert digest(graph()) == digest(graph("other"))
    others = [graph(), graph(size=5), graph(weight=2), graph(swap=True), graph(function="divide")]
    assert len({digest(other) for other in others}) == len(others)


def test_a_digest_tells_parts_apart_and_refuses_what_has_no_stable_form():
    point = dataclasses.make_dataclass("Point", ["x"])
    parts = [("ab", "c"), ("a", "bc"), (1,), ("1",), (1.0,), (True,), (b"1",), ([1],), (point(1),)]
    parts += [(np.zeros(2, "f"),), (np.zeros(2, "i"),), (np.zeros((2, 1), "f"),), ({"a": 1},)]
    assert len({digest(*each) for each in parts}) == len(parts)
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    with pytest.raises(TypeError, match="cannot digest"):
        digest(object())


def test_progress_is_told_of_each_program():
    cold, warm = [], []
    origins(progress=cold.append), origins(progress=warm.append)
    assert cold == [bc.CacheReport(compiled=1), bc.CacheReport(compiled=2)]
    assert warm == [bc.CacheReport(from_disk=1), bc.CacheReport(from_disk=2)]
    with pytest.raises(bc.OptionError, match="progress must be a function"):
        origins(progress=True)


def test_a_failing_progress_callback_is_reported_and_spoils_nothing(caplog):
    assert origins(progress=lambda report: 1 / 0) == {"compiled": 2}
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


@pytest.mark.parametrize(("seconds", "notices"), [(1, 0), (3, 1), (60, 1)])
def test_slow_compiling_is_mentioned_once(seconds, notices, folder, monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=itertools.count(step=seconds).__next__)
    monkeypatch.setattr("backend_core.cache.progress.time", clock)
    caplog.set_level("WARNING", "backend_core.progress")
    origins(), origins()
    assert [str(folder) in message for message in caplog.messages] == [True] * notices
