"""Workers that cannot start, crash, hang or are cut off."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

import backend_core as bc
from backend_core.worker import Message
from backends.remote.link import WorkerLink
from tests.backends.remote.far import CRASH, HANG, KILL, LOCK, LOSE, RAISE
from tests.backends.remote.workers import (
    WORKER,
    accumulator,
    eventually,
    far,
    has_ended,
    python,
    run,
    worker_pid,
)

NEWER = """
import sys
from backend_core.worker import Channel, Message
channel = Channel(sys.stdin.buffer, sys.stdout.buffer, print)
channel.receive()
channel.send(Message({"reply": {"protocol": 99, "release": "9.0"}, "warnings": []}))
"""


def shell(script):
    return shlex.join(["sh", "-c", script])


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("no-such-program worker", "cannot start .* No such file"),
        (
            shell("echo Welcome; no-such-program"),
            r"(?s)exit status 127.*no-such-program: .*not found",
        ),
        (shell("echo Goodbye"), "(?s)exit status 0.*Goodbye"),
        ("cat", "answered as no `backend-core worker` does"),
        ("yes", "a megabyte came that is no message"),
        (shell(r"printf '\211backend-core\r\n'"), "changes line ends"),
        (python(NEWER), "is backend-core 9.0 with protocol 99"),
    ],
    ids=["missing", "missing there", "silent", "echo", "flood", "terminal", "version"],
)
def test_a_command_that_starts_no_worker(command, text):
    with pytest.raises(bc.BackendUnavailableError, match=text):
        bc.load(accumulator(), options=far(command))


@pytest.mark.long
def test_a_command_that_never_answers_is_killed(tmp_path):
    command = shell(f"echo $$ > {tmp_path}/pid; echo Password: >&2; exec sleep 1000")
    with pytest.raises(bc.BackendUnavailableError, match=r"(?s)no answer in 0.1 s.*Password:"):
        bc.load(accumulator(), options={"remote": {"command": command, "start_timeout": 0.1}})
    assert has_ended(int((tmp_path / "pid").read_text()))


@pytest.mark.long
def test_a_timeout_holds_when_the_command_s_own_child_keeps_the_link_open(tmp_path):
    command = shell(f"sleep 1000 & echo $! > {tmp_path}/pid; wait")
    try:
        with pytest.raises(bc.BackendUnavailableError, match=r"no answer in 0\.1 s"):
            bc.load(accumulator(), options={"remote": {"command": command, "start_timeout": 0.1}})
    finally:
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_that_closes_the_link_leaves_it_to_the_parent():
    link, message = WorkerLink("cat"), Message({"a": 1})
    if not (child := os.fork()):
        link.close()
        os._exit(0)
    os.waitpid(child, 0)
    assert link.exchange(message, 60).fields == message.fields
    link.close()


def test_a_banner_does_no_harm_and_closing_ends_the_worker():
    options = far(shell(rf"printf 'Welcome\n\377 no line end'; {WORKER}"))
    with bc.Runtime() as runtime:
        pid = worker_pid(runtime, options)
        assert run(bc.load(accumulator(), ["remote"], options, runtime=runtime), 1) == [1, 2]
    assert has_ended(pid)


@pytest.mark.parametrize(
    ("how", "text"),
    [
        (KILL, "(?s)ended: Killed.*last words"),
        *(
            pytest.param(how, text, marks=pytest.mark.long)
            for how, text in [
                (CRASH, "(?s)ended: Segmentation fault"),
                (HANG, "(?s)no answer in 2 s.*in _misbehave"),
                (LOCK, "(?s)no answer in 2 s.*in _misbehave"),
                (LOSE, "lost its device: .*the cable is out"),
            ]
        ),
    ],
)
def test_losing_the_worker_loses_only_that_run(runtime, how, text, monkeypatch):
    options = far()
    model, other = (bc.load(accumulator(), ["remote"], options, runtime=runtime) for _ in range(2))
    with model, other:
        assert run(model, 1) == [1, 2]
        pid = worker_pid(runtime, options)
        with monkeypatch.context() as patch, runtime.select(["remote"], options) as selection:
            if how in (HANG, LOCK):  # For this run alone, as loading may be slow on a busy machine.
                patch.setattr(next(iter(selection)).context, "_timeout", 2)
            with pytest.raises(bc.BackendError, match=text):
                run(model, how)
        assert has_ended(pid)
        assert (run(model, 1), run(other, 5)) == ([2, 4], [5, 6])


def test_an_exception_in_the_backend_costs_no_worker(runtime):
    with bc.load(accumulator(), ["remote"], far(), runtime=runtime) as model:
        pid = worker_pid(runtime, far())
        with pytest.raises(bc.BackendError, match=r"'step' .*ValueError: bad luck"):
            run(model, RAISE)
        assert (run(model, 1), worker_pid(runtime, far())) == ([1, 2], pid)


@pytest.mark.long
def test_a_worker_that_died_while_idle_is_replaced_with_a_warning(runtime, caplog):
    with bc.load(accumulator(), ["remote"], far(), runtime=runtime) as model:
        os.kill(pid := worker_pid(runtime, far()), signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert run(model, 1) == [1, 2]
    assert "Starting it again" in caplog.text


@pytest.mark.long
def test_a_busy_worker_ends_when_the_other_side_is_killed(tmp_path):
    code = (
        "from tests.backends.remote.workers import *\n"
        "print(worker_pid(runtime := bc.Runtime(), far()), flush=True)\n"
        f"run(bc.load(accumulator(), ['remote'], far(), runtime=runtime), {HANG})"
    )
    environment = os.environ | {"FAR_HANGING": str(tmp_path / "hanging")}
    with subprocess.Popen([sys.executable, "-c", code], stdout=-1, env=environment) as client:
        pid = int(client.stdout.readline())
        eventually((tmp_path / "hanging").exists)
        client.kill()
    eventually(lambda: has_ended(pid))


def test_on_a_terminal_the_worker_says_what_it_is_for():
    outer, inner = pty.openpty()
    with open(outer), open(inner) as terminal:
        done = subprocess.run(shlex.split(WORKER), stdin=terminal, capture_output=True, text=True)
    assert (done.returncode, "not through a terminal" in done.stderr) == (2, True)
