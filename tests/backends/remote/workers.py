"""Commands that start workers, and a look at their processes."""

import shlex
import sys
import time
from pathlib import Path

import numpy as np

import backend_core as bc

FAR = Path(__file__).with_name("far.py")
WORKER = shlex.join([sys.executable, "-m", "backend_core", "worker", "--plugin", str(FAR)])


def python(code):
    return shlex.join([sys.executable, "-c", code])


def far(command=WORKER, name="remote", **options):
    return {name: {"command": command, "backend": "far", "options": options}}


def worker_pid(runtime, options):
    with runtime.select(list(options), options) as selection:
        return int(next(iter(selection)).instance.driver.split(";")[0].removeprefix("process "))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def accumulator():
    """It adds its input and 0, 1, 2 ... to a total. The weights are too large to go inline."""
    net = bc.Network()
    total = net.variable("total", np.zeros(100, np.float32))
    step = net.add(net.input("x", (100,)), np.arange(100), name="step")
    net.assign(total, summed := net.add(total, step, name="sum"))
    net.output("y", summed)
    return net


def run(model, value):
    return model.run({"x": np.full(100, value, np.float32)})["y"][:2].tolist()
