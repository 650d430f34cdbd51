"""What a new process imports: ml_dtypes and onnx take longer than all the rest of a warm start."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.formats.onnx.building import parsed
from tests.formats.tflite.building import build, given, out, single

RUN = """
import sys
import backend_core as bc

for path in sys.argv[1:]:
    with bc.load(path, ["cl", "ref"]) as model:
        print(*(y.tolist() for y in model.run(dict.fromkeys(model.inputs, [1, -3])).values()))
print(sorted({"ml_dtypes", "onnx"} & sys.modules.keys()))
"""
LATER = """
import onnx
from backend_core.formats.onnx import protos

assert protos.ModelProto is onnx.ModelProto
onnx.checker.check_model(proto := onnx.load(sys.argv[1]))
assert list(bc.read(proto).outputs) == ["y"]
"""


def python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.long
def test_a_warm_start_imports_neither_and_both_work_afterwards(tmp_path):
    # Softsign is expanded from its function, and LeakyRelu's alpha is a default.
    text = "g (float[2] x) => (float[2] y) { t = Softsign(x) y = LeakyRelu(t) }"
    onnx.save(parsed(text), first := tmp_path / "m.onnx")
    (second := tmp_path / "m.tflite").write_bytes(build(single("NEG", [given([0.0, 0.0])], out())))
    results = [str([0.5, float(np.float32(-0.75) * np.float32(0.01))]), "[-1.0, 3.0]"]
    cache = {"BACKEND_CORE_CACHE": str(tmp_path / "cache")}
    assert python(RUN, first, second, **cache) == [*results, "['ml_dtypes', 'onnx']"]
    assert python(RUN + LATER, first, second, **cache) == [*results, "[]"]


def test_bfloat16_can_be_named_before_ml_dtypes_is_imported():
    program = """
import backend_core as bc

net = bc.Network()
half = net.constant([1.5], "bfloat16")
net.output("y", net.add(net.cast(net.input("x", (1,)), "bfloat16"), half))
(y,) = bc.load(net, ["ref"]).run({"x": [257]}).values()
print(y.dtype == bc.bfloat16, float(y[0]))
"""
    assert python(program) == ["True 258.0"]
