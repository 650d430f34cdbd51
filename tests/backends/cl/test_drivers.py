"""Machines on which OpenCL is missing or broken. Each runs in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest

from backends.cl.drivers import discovery, pocl

SCRIPT = """
import json, sys
import numpy as np
import backend_core as bc

net = bc.Network()
net.output("y", net.relu(net.input("x", (2,))))
with bc.Runtime() as runtime:
    problem = next(status.problem for status in runtime.backends() if status.id == "cl")
    with bc.load(net, runtime=runtime) as model:
        y = model.run({"x": np.array([-1, 2], np.float32)})["y"]
        print(json.dumps([model.placement[0].backend, y.tolist(), problem]))
"""
NO_ZIG = "import sys; sys.modules['ziglang'] = None\n"


def run(tmp_path, prelude="", **environment):
    caches = {
        "POCL_CACHE_DIR": str(tmp_path / "pocl"),
        "BACKEND_CORE_CACHE": str(tmp_path / "ours"),
    }
    done = subprocess.run(
        [sys.executable, "-c", prelude + SCRIPT],
        env=os.environ | caches | environment,
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    backend, y, problem = json.loads(done.stdout)
    assert y == [0, 2]
    return backend, problem, done.stderr.splitlines()


@pytest.fixture
def _only_the_wheel():
    devices = discovery.find_devices()
    if not all(pocl.is_pocl(d) and d.driver_version.startswith("3.") for d in devices):
        pytest.skip("this machine has another OpenCL device than PoCL 3")


def test_a_working_device_runs_and_prints_nothing(tmp_path):
    assert run(tmp_path) == ("cl", "", [])


@pytest.mark.usefixtures("_only_the_wheel")
def test_with_no_device_the_default_is_ref_with_one_warning(tmp_path):
    backend, problem, warnings = run(tmp_path, POCL_DEVICES="none")
    assert backend == "ref"
    assert "no OpenCL device" in problem
    assert len(warnings) == 1
    assert "driver" in warnings[0]


@pytest.mark.usefixtures("_only_the_wheel")
@pytest.mark.parametrize("linker", ["missing", "failing"])
def test_with_no_working_linker_cl_is_unavailable_and_says_why(tmp_path, linker):
    (tmp_path / "bin").mkdir()
    if linker == "failing":
        (tmp_path / "bin/ld").symlink_to(shutil.which("false"))
    backend, problem, warnings = run(tmp_path, NO_ZIG, PATH=str(tmp_path / "bin"))
    assert backend == "ref"
    assert "pip install ziglang" in problem
    assert len(warnings) == 1


def test_listing_the_options_does_not_open_opencl():
    code = (
        "import sys; from backends.cl import plugin; plugin.backend_info();"
        "sys.exit('pyopencl' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_gpus_come_first_and_each_device_once(monkeypatch):
    def platform(name, *devices):
        def get_devices():
            if not devices:
                raise cl.RuntimeError("no device")
            return [
                SimpleNamespace(
                    name=label,
                    type=kind,
                    host_unified_memory=unified,
                    available=True,
                    compiler_available=True,
                    endian_little=True,
                    platform=SimpleNamespace(name=name),
                )
                for label, kind, unified in devices
            ]

        return SimpleNamespace(name=name, version="1.2", get_devices=get_devices)

    cpu = platform("a", ("cpu", cl.device_type.CPU, True))
    gpus = platform("b", ("small", cl.device_type.GPU, True), ("big", cl.device_type.GPU, False))
    monkeypatch.setattr(cl, "get_platforms", lambda: [cpu, platform("empty"), gpus, cpu])
    assert [device.name for device in discovery.find_devices()] == ["big", "small", "cpu"]


AVX2 = {"avx", "avx2", "fma", "bmi2", "f16c", "movbe"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512_vnni"}


@pytest.mark.parametrize(
    ("version", "name", "features", "flags"),
    [
        ("3.0", "znver3", AVX2, []),
        ("3.0", "znver3", AVX512, ["-DHOST_cascadelake"]),
        ("3.0", "generic", AVX512, ["-DHOST_cascadelake"]),
        ("3.0", "generic", AVX2, ["-DHOST_haswell"]),
        ("3.0", "icelake-server", AVX512, []),
        ("3.0", "skylake-avx512", AVX2, ["-DHOST_haswell"]),
        ("7.1", "znver4", AVX512, []),
    ],
)
def test_a_target_that_does_not_fit_the_processor_is_replaced(
    monkeypatch, version, name, features, flags
):
    monkeypatch.setattr(pocl, "processor_features", lambda: features)
    monkeypatch.setattr(pocl.platform, "machine", lambda: "x86_64")
    device = SimpleNamespace(
        platform=SimpleNamespace(name="Portable Computing Language"),
        type=cl.device_type.CPU,
        version=f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{name}",
        driver_version=version,
    )
    assert pocl.build_flags(device) == flags
