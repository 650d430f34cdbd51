"""The project as a new user gets it: in a fresh environment, away from the checkout."""

import configparser
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[1]


def call(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the project with nothing built or installed in it."""
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_both_mobilenets_see_a_cat_from_a_folder_with_its_own_backends(
    way, source, models, tmp_path
):
    if way == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
            call("git", *words, cwd=source)
        requirement = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "venv", tmp_path / "environment")
    python = tmp_path / "environment/bin/python"
    call(python, "-m", "pip", "install", requirement)
    project = tmp_path / "project"
    (project / "backends").mkdir(parents=True)
    (project / "backends/__init__.py").write_text("raise SystemExit('the wrong package')")
    for name in ("derived_mobilenet_v2_f32.onnx", "mobilenet_v1_025_224_f32.tflite"):
        flags = ["-i", models / "chelsea.png", "--labels", models / "imagenet_labels.txt"]
        command = [python, "-m", "backend_core", "run", models / name, "-b", "cl", *flags, "--json"]
        report = json.loads(call(*command, cwd=project))
        assert {row["backend"] for row in report["placement"]} == {"cl"}
        (output,) = report["outputs"].values()
        assert output["top"][0]["label"] == "Egyptian cat"


def test_the_demonstration_gets_a_device_with_nothing_on_the_path(source, tmp_path):
    bare = {"PATH": str(tmp_path / "empty"), "XDG_CACHE_HOME": str(tmp_path / "caches")}
    environment = {k: v for k, v in os.environ.items() if not k.endswith(("CACHE", "CACHE_DIR"))}
    printed = call(sys.executable, source / "bootstrap.py", "demo", env=environment | bare)
    assert "Convolution" in printed
    assert "cl agrees" in printed


def test_the_demonstration_runs_with_the_lowest_version_of_each_requirement(source, tmp_path):
    settings = configparser.ConfigParser()
    settings.read(source / "setup.cfg")
    floors = settings["options"]["install_requires"].strip().splitlines()
    assert all(">=" in requirement for requirement in floors)
    call(sys.executable, "-m", "venv", tmp_path / "environment")
    python = tmp_path / "environment/bin/python"
    pinned = (requirement.replace(">=", "==", 1) for requirement in floors)
    call(python, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", source, *pinned)
    digits, command = source / "examples/digits", [python, "-m", "backend_core"]
    model = [
        digits / "digits.onnx",
        "-i",
        digits / "digit.png",
        "--normalize",
        "unit",
        "-b",
        "cl,ref",
    ]
    assert "Convolution" in call(*command, "run", *model, "--layers", cwd=tmp_path)
    assert "cl agrees" in call(*command, "compare", *model, cwd=tmp_path)
    call(*command, "explain", *model, "--html", "report.html", cwd=tmp_path)
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "--backend" in call(*command, "run", "--help", cwd=tmp_path)
