"""`backend-core ort`: run a Python program with this engine in ONNX Runtime's place."""

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import OptionError
from .command import CHECK_FAILED
from .loading import BackendFlags, flag
from .output import Output


def ort(
    program: Annotated[
        list[str], typer.Argument(metavar="SCRIPT [ARGUMENTS]", help="A Python file, as typed.")
    ],
    chosen: BackendFlags,
    out: Output,
    module: Annotated[
        bool, typer.Option("--module", "-m", help="SCRIPT is a module's name, as for python -m.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Compare every call with the reference.")
    ] = False,
    reproducers: Annotated[
        Path | None, flag(metavar="FOLDER", help="Where --check writes a test for a fault.")
    ] = None,
) -> None:
    """Run a script that was written for ONNX Runtime on this engine, unchanged.

    Put this command's flags before SCRIPT, and the script's own arguments after it.
    """
    from ..ort import patched

    if not module and not Path(program[0]).exists():
        raise OptionError(f"there is no script {program[0]!r}; for a module, add -m")
    runtime = chosen.runtime()
    options = chosen.options(runtime)
    runtime.select(chosen.backends, options).close()  # Find a wrong flag before the script runs.
    sys.argv = list(program)
    sys.path.insert(0, str(Path.cwd() if module else Path(program[0]).resolve().parent))
    status: BaseException | None = None
    try:
        # The runtime stays open, as the script's threads and exit handlers may still use it.
        with patched(
            chosen.backends, options, check=check, reproducers=reproducers, runtime=runtime
        ):
            status = _run(program[0], module)
    except AssertionError as mismatch:
        out.fail(mismatch)
        raise typer.Exit(CHECK_FAILED) from None
    if isinstance(status, Exception):
        sys.excepthook(type(status), status, status.__traceback__)
        raise SystemExit(1)
    if status:
        raise status


def _run(name: str, is_module: bool) -> BaseException | None:
    """Run a script or module as `__main__`, and return the exception that ended it, if any."""
    try:
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")
    except (Exception, SystemExit) as error:
        return error
    return None
