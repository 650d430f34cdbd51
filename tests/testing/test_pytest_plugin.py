"""The plugin, as a project outside this one meets it: through its entry point."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TINY = Path(__file__).parents[2] / "examples/tiny_backend.py"
AGREEMENT = """
import backend_core as bc

net = bc.Network()
net.output("y", net.relu(net.input("x", (4,))))

def test_each(backend):
    assert isinstance(backend, str)

def test_agree(assert_backends_agree):
    assert_backends_agree(net)
"""


@pytest.fixture
def run_pytest(tmp_path):
    """Runs tests in a new project, in which the tiny backend is installed."""
    (tmp_path / "tiny_backend.py").write_text(TINY.read_text())
    (record := tmp_path / "tiny-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: tiny\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[backend_core.backends]\ntiny = tiny_backend\n")

    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-v", "-ra", "--basetemp=t", *arguments]
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_project_with_its_own_backend_flag_and_fixture_loads_nothing(run_pytest, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import pytest\n"
        "def pytest_addoption(parser): parser.addoption('--backend')\n"
        "@pytest.fixture\n"
        "def backend(request): return request.config.getoption('backend')\n"
    )
    source = """
import sys

def test_own(backend):
    assert backend == "postgres"
    assert "backend_core_pytest" in sys.modules
    assert not {"backend_core", "numpy", "pyopencl"} & sys.modules.keys()
"""
    status, text = run_pytest(source, "--backend", "postgres")
    assert (status, "1 passed" in text) == (0, True), text


OWN_TEST = """
import sys

def test_own(backend):
    assert backend == "postgres"
    assert not {"backend_core", "numpy", "pyopencl"} & sys.modules.keys()
"""
OWN_VALUES = "def pytest_generate_tests(metafunc): metafunc.parametrize('backend', ['postgres'])\n"
OWN_FIXTURE = "import pytest\n@pytest.fixture\ndef backend(): return 'postgres'\n"
OWN_FLAG = "def pytest_addoption(parser): parser.addoption('--backend')\n"
LAST = "import pytest\n@pytest.hookimpl(trylast=True)\n"


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        pytest.param({"conftest.py": OWN_VALUES}, [], id="values"),
        pytest.param({"conftest.py": LAST + OWN_VALUES}, [], id="values given last"),
        pytest.param({"other.py": OWN_VALUES}, ["-p", "other"], id="a plugin's values"),
        pytest.param({"other.py": OWN_FIXTURE}, ["-p", "other"], id="a plugin's fixture"),
        pytest.param(
            {"conftest.py": OWN_FIXTURE, "a/b/conftest.py": OWN_FLAG}, [], id="a nested flag"
        ),
    ],
)
def test_a_project_with_its_own_backend_runs_as_without_us(run_pytest, tmp_path, files, arguments):
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    status, text = run_pytest(OWN_TEST, *arguments)
    assert (status, " 1 passed" in text) == (0, True), text


def test_a_test_may_name_its_backends_through_the_fixture(run_pytest):
    source = """
import pytest

@pytest.mark.parametrize("backend", ["ref"], indirect=True)
def test_named(backend):
    assert backend == "ref"
"""
    status, text = run_pytest(source)
    assert (status, " 1 passed" in text) == (0, True), text


def test_the_fixture_goes_over_the_available_backends(run_pytest):
    status, text = run_pytest(AGREEMENT, "-k", "test_each")
    assert status == 0, text
    assert "test_each[tiny] PASSED" in text
    assert "test_each[ref] PASSED" in text


def test_the_flag_chooses(run_pytest):
    status, text = run_pytest(AGREEMENT, "--backend", "tiny")
    assert (status, "2 passed" in text, "test_each[tiny]" in text) == (0, True, True), text


def test_an_unavailable_backend_fails_the_run(run_pytest):
    status, text = run_pytest("def test_nothing(): assert True", "--backend=ref,tinny")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "unknown backend 'tinny'. Did you mean 'tiny'?" in text


def test_ref_against_itself_fails(run_pytest):
    status, text = run_pytest(AGREEMENT, "--backend", "ref")
    assert (status, "1 failed, 1 passed" in text) == (1, True), text
    assert "only with itself" in text


def test_conformance_cases_in_an_authors_own_run(run_pytest):
    faulty = Path(__file__).with_name("faulty")
    wrong, idle = f"{faulty}/arithmetic.py:IgnoredBias", f"{faulty}/correct.py:ClaimsNothing"
    source = f"""
from backend_core.testing import conformance_test

cases = ["MatMul-fully_connected-*float*", "MatMul-no_bias-float32", "Convolution-same-float32"]
test_wrong = conformance_test(
    {wrong!r}, cases=cases, known_failures={{"MatMul-*-float16": "no bias yet"}}
)
test_idle = conformance_test({idle!r}, cases=cases[1], isolate=False)
"""
    status, text = run_pytest(source)
    assert status == 1
    for line in (
        "test_wrong[MatMul-fully_connected-float32] FAILED",
        "test_wrong[MatMul-fully_connected-float16] XFAIL (no bias yet)",
        "test_wrong[MatMul-no_bias-float32] PASSED",
        "test_wrong[Convolution-same-float32] SKIPPED (refused: not mine",
        "test_wrong[claims] PASSED",
        "test_idle[claims] FAILED",
    ):
        assert line in text


def test_a_file_is_a_backend_even_beside_its_installed_release(run_pytest):
    source = AGREEMENT.replace("isinstance(backend, str)", "bc.load(net, [backend]).placement")
    code, output = run_pytest(source, "--backend", str(TINY))
    assert code == 0, output
    assert "test_each[tiny-local] PASSED" in output
