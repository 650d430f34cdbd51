"""Every kernel family, in each portable schedule, under Oclgrind's race and bounds checks."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[3]
KERNELS = ROOT / "backends/cl/kernels"
FAULTY = """
import pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices())
source = "kernel void faulty(global int *x) { x[0] = get_global_id(0); x[4] = 0; }"
queue, x = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
cl.Program(context, source).build().faulty(queue, (2,), None, x).wait()
"""


@pytest.fixture
def simulate(tmp_path):
    if not shutil.which("oclgrind"):
        assert os.environ.get("CI") != "true", "CI must have Oclgrind"
        pytest.skip("Oclgrind is not installed")

    def run(*arguments):
        command = ["oclgrind", "--data-races", sys.executable, *arguments]
        environment = os.environ | {"BACKEND_CORE_CACHE": str(tmp_path), "PYOPENCL_NO_CACHE": "1"}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    return run


def families(schedule):
    """The kernels for any device, and those in the schedule's folder that need no tensor cores."""
    paths = [*KERNELS.glob("*.cl"), *KERNELS.glob(f"{schedule}/*.cl")]
    # Rounding data to bytes needs AVX2, which the simulator lacks.
    paths += set(KERNELS.glob(f"decoder/{schedule}_*.cl")) - {KERNELS / "decoder/cpu_round_rows.cl"}
    return {
        "_".join(path.relative_to(KERNELS).with_suffix("").parts)
        for path in paths
        if re.search(r"^KERNEL", path.read_text(), re.MULTILINE)
        and not path.name.startswith(("tensor_", "warpgroup_"))
    }


def test_faults_are_reported(simulate):
    reports = simulate("-c", FAULTY).stderr
    assert "data race" in reports
    assert "Invalid write" in reports


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_nothing_is_reported(simulate, schedule):
    done = simulate("-m", "tests.backends.cl.simulated", json.dumps({"schedule": schedule}))
    # Whatever follows a case's name, before the next, is a report about it, or else
    # the compiler's count of its warnings.
    log = re.sub(r"^\d+ warnings? generated\.\n", "", done.stderr, flags=re.MULTILINE)
    sections = re.split(r"^case \S+\n(?=case |\Z)", log, flags=re.MULTILINE)
    assert not (reports := "".join(sections)), reports[:8000]
    assert done.returncode == 0
    assert not families(schedule) - set(done.stdout.split())
