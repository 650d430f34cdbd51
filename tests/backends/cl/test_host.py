"""What listing, loading and closing do to the host process. Each runs in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from backends.cl.drivers import discovery, pocl

pytestmark = pytest.mark.long

PRELUDE = """
import json, os, shutil, sys
import numpy as np
import backend_core as bc

def network(function="abs"):
    net = bc.Network()
    net.output("y", net.unary(net.input("x", (2,)), function))
    return net

def run(model):
    return model.run({"x": np.float32([-1, 2])})["y"].tolist()

def once(function="abs"):
    with bc.load(network(function), ["cl"]) as model:
        return run(model)
"""
CHANGES = """
import ctypes, gc, logging, signal, warnings

logging.basicConfig(level=logging.INFO)
signal.signal(signal.SIGUSR1, lambda *_: None)

def native_handler(number):
    action = ctypes.create_string_buffer(256)
    ctypes.CDLL(None).sigaction(number, None, action)
    return action[:8]

def state():
    return {
        **os.environ,
        **{s.name: (signal.getsignal(s), native_handler(s)) for s in signal.Signals},
        "collector": (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), gc.callbacks[:]),
        "warnings": warnings.filters[:],
        "numpy": np.geterr(),
        "directory": os.getcwd(),
    }

def note(*_):
    now = state()
    seen.append(sorted(key for key in before | now if before.get(key) != now.get(key)))

before, seen = state(), []
with bc.Runtime() as runtime:
    runtime.backends()
    note()
    with bc.load(network(), ["cl"], runtime=runtime, progress=note) as model:
        run(model)
        note()
note()
print(json.dumps(seen))
"""


@pytest.fixture
def program(tmp_path):
    """Runs code with a home, a temporary folder and a cache of its own."""
    if not pocl.is_pocl(discovery.find_devices()[0]):
        pytest.skip("it takes PoCL")
    unwanted = ("POCL_", "XDG_", "PYOPENCL_", "BACKEND_CORE_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
    for name in ("HOME", "TMPDIR", "BACKEND_CORE_CACHE"):
        (tmp_path / name).mkdir()
        environment[name] = str(tmp_path / name)

    def program(code, status=0, prelude=PRELUDE, **variables):
        done = subprocess.run(
            [sys.executable, "-c", prelude + code],
            env=environment | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stderr
        program.log = done.stderr
        return json.loads(done.stdout or "null")

    return program


def test_only_the_documented_changes_are_made(program, tmp_path):
    listed, *loading, closed = program(CHANGES)
    assert listed == closed == ["SIGFPE"]
    assert loading == [[pocl.SPECIALIZATION, "SIGFPE"]] * len(loading)
    assert "BACKEND_CORE_NO_WORKAROUNDS=pocl_specialization" in program.log
    page = (Path(__file__).parents[3] / "docs/host.md").read_text()
    assert all(name in page for name in loading[0])
    assert not [*(tmp_path / "HOME").iterdir(), *(tmp_path / "TMPDIR").iterdir()]


def test_those_can_be_switched_off(program):
    switches = {"BACKEND_CORE_NO_WORKAROUNDS": "pocl_specialization", "POCL_SIGFPE_HANDLER": 0}
    assert not any(program(CHANGES, **switches))


def test_a_stand_in_linker_is_seen_only_by_helpers(program, tmp_path):
    (tmp_path / "ziglang").mkdir()
    (tmp_path / "ziglang/__init__.py").touch()
    (tmp_path / "ziglang/zig").write_text('#!/bin/sh\nshift\nexec /usr/bin/ld "$@"\n')
    (tmp_path / "ziglang/zig").chmod(0o755)
    seen = program(CHANGES, PATH=tmp_path / "empty", PYTHONPATH=tmp_path)
    assert {name for names in seen for name in names} == {pocl.SPECIALIZATION, "SIGFPE"}


@pytest.mark.parametrize("own_folder", [False, True])
def test_it_runs_with_no_home(program, tmp_path, own_folder):
    (tmp_path / "file").touch()
    chosen = {"POCL_CACHE_DIR": tmp_path / "pocl"} if own_folder else {}
    assert program("print(once())", HOME=tmp_path / "file/home", **chosen) == [1, 2]


def test_it_recovers_from_damage_to_a_folder_that_the_user_chose(program, tmp_path):
    folder = tmp_path / "pocl"
    program("once()", POCL_CACHE_DIR=folder)
    for size, cache in ((0, "BACKEND_CORE_CACHE"), (999, "BACKEND_CORE_CACHE"), (0, "empty")):
        (library,) = folder.rglob("*.so")
        os.truncate(library, size)
        variables = {"POCL_CACHE_DIR": folder, "BACKEND_CORE_CACHE": tmp_path / cache}
        assert program("print(once())", **variables) == [1, 2]


def test_pocls_folder_is_deleted_and_then_fills_up_while_serving(program, tmp_path):
    code = """
folder = os.environ["POCL_CACHE_DIR"]
model = bc.load(network(), ["cl"])
shutil.rmtree(folder)
results = [run(model)]
shutil.rmtree(folder)
results.append(once("neg"))
shutil.disk_usage = lambda path, real=shutil.disk_usage: real(path)._replace(free=0)
try:
    once("floor")
except bc.Error as error:
    print(json.dumps([*results, str(error)]))
"""
    *results, error = program(code, POCL_CACHE_DIR=tmp_path / "pocl")
    assert results == [[1, 2], [1, -2]]
    assert f"{tmp_path / 'pocl'}: it is full" in error


def test_pocls_folder_is_deleted_under_a_list_of_launches(program, tmp_path):
    code = """
def reordered(times):
    net = bc.Network()
    x, order = net.input("x", (3,)), net.input("order", (3,), "int64")
    for _ in range(times):
        x = net.gather(x, order)
    net.output("y", x)
    model = bc.load(net, ["cl"], runtime=runtime)
    shutil.rmtree(os.environ["POCL_CACHE_DIR"])
    return model.run({"x": np.float32([0, 1, 2]), "order": np.array([1, 2, 0])})["y"].tolist()

runtime = bc.Runtime()
once_only = reordered(1)
shutil.rmtree(os.environ["POCL_CACHE_DIR"])
print(json.dumps([once_only, reordered(2)]))
"""
    assert program(code, POCL_CACHE_DIR=tmp_path / "pocl") == [[1, 2, 0], [2, 0, 1]]


def test_the_folder_of_a_killed_process_is_removed_by_the_next(program, tmp_path):
    program("bc.Runtime().backends(); os._exit(0)")
    assert list((tmp_path / "TMPDIR").iterdir())
    program("bc.Runtime().backends()")
    assert not list((tmp_path / "TMPDIR").iterdir())


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_context_of_the_host_made_before_a_fork_is_noticed(program, when):
    fork = "if os.fork(): os._exit(os.waitstatus_to_exitcode(os.wait()[1]))\n"
    context = "context = cl.create_some_context(interactive=False)\n"
    prelude = "import os, pyopencl as cl\n" + (
        context + fork if when == "before" else fork + context
    )
    code = "print(json.dumps(bc.Runtime().backends('cl')[0].problem), flush=True); os._exit(0)"
    problem = program(code, prelude=prelude + PRELUDE)
    assert "before this process was forked" in problem if when == "before" else not problem


def test_a_program_that_ends_with_runs_pending_keeps_its_status(program):
    code = """
net = bc.Network()
x = net.input("x", (512, 512))
net.output("y", net.matmul(net.matmul(x, x), x))
model, x = bc.load(net, ["cl"]), np.ones((512, 512), np.float32)
futures = [model.submit({"x": x}) for _ in range(40)]
futures[2].result()
sys.exit(7)
"""
    program(code, status=7)
    assert "Traceback" not in program.log
