"""Machines on which OpenCL is missing or broken. Each runs in a process of its own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest

import backend_core as bc
from backend_core.testing import all_cases, check_agreement
from backends.cl.codegen.program import ProgramSpec
from backends.cl.drivers import discovery, pocl
from backends.cl.runtime.device import CLDevice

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


def mock_platform(name, *devices):
    """Each device is a dict of how it differs from a discrete GPU with OpenCL 3."""

    def get_devices():
        if not devices:
            raise cl.RuntimeError("no device")
        return [SimpleNamespace(**usual | device) for device in devices]

    platform = SimpleNamespace(name=name, version="OpenCL 3.0", get_devices=get_devices)
    usual = {"type": cl.device_type.GPU, "host_unified_memory": False, "platform": platform}
    usual |= dict.fromkeys(("available", "compiler_available", "endian_little"), True)
    usual |= {"version": "OpenCL 3.0", "opencl_c_version": "OpenCL C 1.2", "extensions": ""}
    usual |= {"profile": "FULL_PROFILE"}
    return platform


def listed(monkeypatch, *platforms):
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    return [device.name for device in discovery.find_devices()]


def test_two_platforms_of_one_name_keep_their_devices(monkeypatch):
    platforms = (mock_platform("Intel(R) OpenCL Graphics", {"name": n}) for n in ("Arc", "UHD"))
    assert listed(monkeypatch, *platforms) == ["Arc", "UHD"]


@pytest.mark.parametrize(
    ("platform", "facts", "reason"),
    [
        ("Clover", {"version": "OpenCL 1.1 Mesa"}, "OpenCL 1.1"),
        ("a", {"opencl_c_version": "OpenCL C 1.1 "}, "OpenCL C 1.1"),
        ("a", {"profile": "EMBEDDED_PROFILE"}, "64-bit integers"),
        ("Intel(R) FPGA Emulation Platform", {"type": cl.device_type.ACCELERATOR}, "FPGA"),
        ("a", {"type": cl.device_type.CUSTOM}, "built-in kernels"),
    ],
)
def test_a_device_that_cannot_run_the_kernels_is_passed_over(
    monkeypatch, caplog, platform, facts, reason
):
    caplog.set_level("INFO")
    unfit = mock_platform(platform, {"name": "unfit", **facts})
    embedded = {"name": "fit", "profile": "EMBEDDED_PROFILE", "extensions": "cles_khr_int64"}
    assert listed(monkeypatch, unfit, mock_platform("b", embedded)) == ["fit"]
    assert reason in caplog.text
    with pytest.raises(bc.BackendUnavailableError, match=f"unfit: .*{reason}"):
        listed(monkeypatch, unfit)


def test_gpus_come_first_and_each_device_once(monkeypatch):
    cpu = mock_platform("a", {"name": "cpu", "type": cl.device_type.CPU})
    gpus = mock_platform("b", {"name": "small", "host_unified_memory": True}, {"name": "big"})
    assert listed(monkeypatch, cpu, mock_platform("empty"), gpus, cpu) == ["big", "small", "cpu"]


AVX2 = {"avx", "avx2", "fma", "bmi2", "f16c", "movbe"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512_vnni"}


def pocl_on(monkeypatch, version, name, features):
    monkeypatch.setattr(pocl, "processor_features", lambda: features)
    monkeypatch.setattr(pocl.platform, "machine", lambda: "x86_64")
    return SimpleNamespace(
        platform=SimpleNamespace(name="Portable Computing Language"),
        type=cl.device_type.CPU,
        version=f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{name}",
        driver_version=version,
    )


@pytest.mark.parametrize(
    ("version", "name", "features", "flags"),
    [
        ("3.0", "skylake", AVX2, []),
        ("3.0", "znver3", AVX2, ["-DHOST_haswell"]),
        ("3.0", "alderlake", AVX2, ["-DHOST_haswell"]),
        ("3.0", "rocketlake", AVX512, ["-DHOST_cascadelake"]),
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
    assert pocl.build_flags(pocl_on(monkeypatch, version, name, features)) == flags


@pytest.mark.parametrize(
    ("version", "name", "flags", "vnni"),
    [
        ("3.0", "cascadelake", [], True),
        ("3.1", "skylake-avx512", [], False),
        ("4.0", "cascadelake", ["-DNO_INLINE_ASM"], False),
        ("6.0", "znver4", ["-DNO_INLINE_ASM"], False),
        ("7.1", "skylake-avx512", [], False),
        ("7.1", "znver4", [], True),
    ],
)
def test_kernels_use_only_the_instructions_that_pocl_can_compile(
    monkeypatch, version, name, flags, vnni
):
    device = pocl_on(monkeypatch, version, name, frozenset(AVX512))
    assert pocl.build_flags(device) == flags
    assert pocl.usable_features(device) == (AVX512 if vnni else AVX512 - {"avx512_vnni"})


@pytest.mark.parametrize(
    "name",
    [
        "MatMul-sum_25_bits-qint8",
        "chain-inverted_residual-qint8",
        "BlockQuantizedMatMul-int8_many_rows-float32",
    ],
)
def test_products_of_bytes_need_no_inline_assembly(monkeypatch, caplog, name):
    """It is made a syntax error, as PoCL 4 to 6 abort on it."""
    flags = pocl.build_flags
    monkeypatch.setattr(
        pocl, "build_flags", lambda d: [*flags(d), "-DNO_INLINE_ASM", "-D__asm__=?"]
    )
    (case,) = (case for case in all_cases() if case.name == name)
    inputs, options = case.inputs(0), {"cl": {"merge_launches": False}}
    with (
        bc.Runtime() as runtime,
        bc.load(case.network(), ["cl"], options, runtime=runtime) as model,
    ):
        actual = model.run(inputs)
    assert "Placing it elsewhere" not in caplog.text
    with bc.load(case.network(), ["ref"]) as model:
        expected = model.run(inputs)
    for output, rule in case.tolerances().items():
        quantization = case.network().outputs[output].quantization
        assert check_agreement(actual[output], expected[output], rule, quantization)


@pytest.mark.parametrize(("name", "usable"), [("znver3", True), ("generic", False)])
def test_with_its_own_target_pocl_is_refused_only_if_it_cannot_compile(
    monkeypatch, tmp_path, name, usable
):
    monkeypatch.setenv("BACKEND_CORE_NO_WORKAROUNDS", "pocl_target")
    monkeypatch.setattr(pocl, "linker_of", lambda *_: pocl.LinkerKind.SYSTEM)
    device = pocl_on(monkeypatch, "3.0", name, AVX2)
    assert pocl.build_flags(device) == []
    assert (pocl.problem(device, tmp_path) is None) == usable


def test_pocl_inlines_its_built_in_functions_for_this_processor():
    class Minimum(ProgramSpec):
        def render(self):
            return "kernel void minimum(global int *a) { a[0] = min(a[1], a[2]); }"

    options = {"context": None, "queue": None, "threads": 0, "share_host_memory": True}
    cache = SimpleNamespace(get=lambda key: None, put=lambda key, binary: None)
    with contextlib.closing(CLDevice(discovery.find_devices()[0], options)) as device:
        program = device.compiler.get(Minimum("minimum", ()), cache)
    if not (program.folder and "avx2" in pocl.processor_features()):
        pytest.skip("it needs PoCL on a processor with AVX2")
    library = next(program.folder.rglob("minimum.so")).read_bytes()
    assert b"minimum_workgroup" in library
    assert b"_cl_min" not in library
