"""The engine in a fresh process, from a folder whose own `backends` hides ours."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import numpy as np
import backends
import backend_core as bc

assert "pyopencl" not in sys.modules and "onnx" not in sys.modules
net = bc.Network()
net.output("y", net.relu(net.input("x", [2])))
with bc.load(net) as model:
    print(*model.backends, model.run({"x": [-1, 2]})["y"].tolist(), backends.OWNER)
print(next(m.__file__ for name, m in sys.modules.items() if name.endswith("backends.ref.plugin")))
"""


def run(folder):
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return *done.stdout.splitlines(), done.stderr


def shadow(folder):
    """A package with the very names of ours, which must not be imported."""
    (folder / "backends" / "ref").mkdir(parents=True)
    (folder / "backends" / "__init__.py").write_text("OWNER = 'user'")
    for name in ("cl.py", "ref/__init__.py", "ref/plugin.py"):
        (folder / "backends" / name).write_text("raise SystemExit('the wrong one')")


def test_a_package_that_shadows_ours(tmp_path):
    shadow(tmp_path)
    result, origin, warnings = run(tmp_path)
    assert (result, warnings) == ("cl ref [0.0, 2.0] user", "")
    assert not Path(origin).is_relative_to(tmp_path)
