"""Sets up a virtual environment in .venv, and then runs the demonstration or the tests.

    python bootstrap.py demo [MODEL [FLAGS]]    run a model on cl and ref, and compare the two
    python bootstrap.py test [PYTEST FLAGS]     run the tests; --all adds the long suites

It needs only Python 3.11 or later, and pip's index.
"""

import hashlib
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMMAND = [str(PYTHON), "-m", "backend_core"]
DIGITS = ROOT / "examples" / "digits"


def install(extra: str = "") -> None:
    """Install the project, unless this setup.cfg has already been installed with that extra."""
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    stamp = ENVIRONMENT / f"installed-{extra}"
    version = hashlib.sha256((ROOT / "setup.cfg").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == version:
        return
    target = f".[{extra}]" if extra else "."
    print(f"Installing {target} into {ENVIRONMENT}", file=sys.stderr, flush=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "-e", target], cwd=ROOT, check=True)
    stamp.write_text(version)


def ensure_device() -> None:
    """PoCL cannot work where the machine has no linker. One from PyPI then stands in."""
    listing = subprocess.run([*COMMAND, "backends", "--json"], capture_output=True, text=True)
    statuses = json.loads(listing.stdout or "{}").get("backends", [])
    if any(status["id"] == "cl" and "linker" in (status["problem"] or "") for status in statuses):
        install("linker")


def demo(arguments: list[str]) -> int:
    install()
    ensure_device()
    digit = [DIGITS / "digits.onnx", "--input", DIGITS / "digit.png", "--normalize", "unit"]
    model = arguments or [str(argument) for argument in digit]
    ran = subprocess.call([*COMMAND, "run", *model, "--backend", "cl,ref", "--layers"])
    return ran or subprocess.call([*COMMAND, "compare", *model, "--backend", "cl,ref"])


def test(arguments: list[str]) -> int:
    install("test,ray,applications" if "--all" in arguments else "test")
    ensure_device()
    share = [] if "--all" in arguments else ["-m", "not long"]
    flags = [argument for argument in arguments if argument != "--all"]
    return subprocess.call([PYTHON, "-m", "pytest", "-q", "-n", "auto", *share, *flags], cwd=ROOT)


def main() -> int:
    jobs = {"demo": demo, "test": test}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs or sys.version_info < (3, 11):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        return jobs[sys.argv[1]](sys.argv[2:])
    except subprocess.CalledProcessError as error:
        print(f"Setting up failed: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
