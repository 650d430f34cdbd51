"""The tuning file. `version_1.json` is frozen: every later release must read it."""

import json
import logging
import random
import subprocess
import sys
from pathlib import Path

import pytest

import backend_core as bc
from backends.cl.tuning.records import TuningFile, TuningRecord, Unreadable, decode, encode

FROZEN = Path(__file__).with_name("version_1.json").read_bytes()
DEVICE = "Example GPU (Example Platform)"
RECORD = TuningRecord(
    "cpu_matmul", {"height": 8, "vectors": 3}, 8.25, 11.5, "normal", "3.0", "0123456789abcdef"
)
BAD = {
    "not valid JSON": FROZEN[:200],
    'lacks "format"': b'{"my": "notes"}',
    "version 2": FROZEN.replace(b'"version": 1', b'"version": 2'),
    "for the device 'Other GPU": FROZEN.replace(b"Example GPU", b"Other GPU"),
    "no valid 'variant'": FROZEN.replace(b'"height": 8', b'"height": "8); evil("'),
}
WRITER = f"""
import sys
from backends.cl.tuning.records import TuningFile, TuningRecord
file = TuningFile({DEVICE!r}, sys.argv[1], writes=True)
for number in range(int(sys.argv[3])):
    file.put(f"{{sys.argv[2]}} {{number}}", {RECORD!r})
    print(number, flush=True)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path / "cache"))


def writer(path, name, count):
    command = [sys.executable, "-c", WRITER, path, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_version_1_is_read_and_written_as_it_was():
    records = decode(DEVICE, FROZEN)
    assert list(records.values()) == [RECORD]
    assert encode(DEVICE, records) == FROZEN


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("reason", BAD)
def test_a_named_file_that_cannot_be_read_is_an_error_and_stays(tmp_path, reason, writes):
    (path := tmp_path / "mine.json").write_bytes(BAD[reason])
    with pytest.raises(bc.OptionError, match=f"mine.json: .*{reason}"):
        TuningFile(DEVICE, str(path), writes)
    assert path.read_bytes() == BAD[reason]


@pytest.mark.parametrize(
    ("name", "writes", "reason"),
    [
        ("missing.json", False, "No such file"),
        ("missing/mine.json", True, "folder does not exist"),
        ("", True, "not a regular file"),
    ],
)
def test_a_named_path_that_cannot_serve_is_an_error(tmp_path, name, writes, reason):
    with pytest.raises(bc.OptionError, match=reason):
        TuningFile(DEVICE, str(tmp_path / name), writes)


def test_a_named_file_that_turns_unreadable_stays(tmp_path, caplog):
    file = TuningFile(DEVICE, str(path := tmp_path / "mine.json"), writes=True)
    path.write_text("an edit in progress")
    file.put("problem", RECORD)
    assert path.read_text() == "an edit in progress"
    assert file.records == {"problem": RECORD}
    assert "not being saved" in caplog.text


@pytest.mark.parametrize("reason", BAD)
def test_the_automatic_file_is_reported_and_rebuilt(caplog, reason):
    file = TuningFile(DEVICE, "", writes=True)
    file.put("lost", RECORD)
    file.path.write_bytes(BAD[reason])
    TuningFile(DEVICE, "", writes=True).put("problem", RECORD)
    assert reason in caplog.text
    assert TuningFile(DEVICE, "", writes=False).records == {"problem": RECORD}


def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path, caplog):
    (tmp_path / "cache").write_text("not a folder")
    file = TuningFile(DEVICE, "", writes=True)
    for problem in "ab":
        file.put(problem, RECORD)
    assert list(file.records) == ["a", "b"]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


@pytest.mark.long
def test_processes_lose_none_of_each_others_records(tmp_path):
    path = tmp_path / "shared.json"
    for process in [writer(path, name, 10) for name in "abc"]:
        process.communicate()
        assert process.returncode == 0
    assert len(decode(DEVICE, path.read_bytes())) == 30


@pytest.mark.long
def test_a_killed_writer_leaves_what_it_had_saved(tmp_path):
    with writer(path := tmp_path / "killed.json", "a", 10**6) as process:
        for _ in range(20):
            process.stdout.readline()
        process.kill()
    file = TuningFile(DEVICE, str(path), writes=True)
    file.put("later", RECORD)
    assert decode(DEVICE, path.read_bytes()).keys() >= {"later", *(f"a {n}" for n in range(20))}


def mutated(chance):
    if chance.random() < 0.5:
        data = bytearray(FROZEN)
        for _ in range(chance.randint(1, 4)):
            start = chance.randrange(len(data))
            junk = chance.choice([b"", chance.randbytes(1), b"[" * 10**5, b"9" * 5000, b"1"])
            data[start : start + chance.randint(0, 3)] = junk
        return bytes(data)
    holder = document = json.loads(FROZEN)
    while isinstance(holder[key := chance.choice(list(holder))], dict) and chance.random() < 0.9:
        holder = holder[key]
    odd = [None, True, -1, 3, 10**400, float("nan"), float("inf"), "", "\ud800", [], [[]], {}]
    holder[key] = chance.choice(odd)
    return json.dumps(document).encode()


def test_mutations_are_read_or_refused():
    chance, refused = random.Random(0), 0
    for _ in range(3000):
        try:
            records = decode(DEVICE, mutated(chance))
        except Unreadable:
            refused += 1
        else:
            assert decode(DEVICE, encode(DEVICE, records)) == records
            assert all(float(record.microseconds) >= 0 for record in records.values())
    assert 1000 < refused < 2900
