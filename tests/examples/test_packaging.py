import ast
import importlib
import os
import shutil
import subprocess
import sys

import pytest

from backend_core.testing import conform

PUBLIC = {"backend_core", "backend_core.layers", "backend_core.plugin", "backend_core.testing"}
PACKAGES = {
    "onnxruntime_backend": "onnxruntime",
    "openvino_backend": "openvino",
    "simulated_accelerator": "simulated",
}


def test_the_tiny_backend_is_at_most_40_lines_and_conforms(examples):
    assert len((examples / "tiny_backend.py").read_text().splitlines()) <= 40
    report = conform(
        examples / "tiny_backend.py",
        isolate=False,
        cases=["MatMul-*-float32", "Activation-*-float32", "Binary-add*"],
    )
    assert report.passed, str(report)


@pytest.mark.parametrize("pattern", ["tiny_backend.py", *(f"{name}/**/*.py" for name in PACKAGES)])
def test_examples_use_public_names_only(examples, pattern):
    trees = [ast.parse(path.read_text()) for path in examples.glob(pattern)]
    imports = [
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)
    ]
    ours = [
        node for node in imports if (node.module or "").startswith(("backend_core", "backends"))
    ]
    assert ours
    for node in ours:
        assert node.module in PUBLIC
        names = {x.name for x in node.names if f"{node.module}.{x.name}" not in PUBLIC}
        assert names <= set(importlib.import_module(node.module).__all__)


@pytest.mark.long
@pytest.mark.parametrize(("package", "name"), PACKAGES.items())
def test_an_example_installs_and_passes_its_own_tests(examples, tmp_path, package, name):
    def python(*arguments, **keywords):
        done = subprocess.run(
            [sys.executable, "-m", *arguments], capture_output=True, text=True, **keywords
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout

    source = shutil.copytree(examples / package, tmp_path / "source")
    python("pip", "install", "--no-deps", "--target", tmp_path / "site", source)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert f"{name} conforms" in python(
        "backend_core", "conform", name, "-k", "MatMul", env=installed
    )
    assert " passed" in python("pytest", "-q", cwd=source)
