"""The flags that `conform`, `fuzz` and `compare` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from ..errors import OptionError
from .loading import flag


@dataclass(frozen=True, kw_only=True)
class CheckFlags:
    """The flags for testing a backend: its assumed precision, timeout and process isolation."""

    precision: Annotated[
        str | None,
        flag(
            metavar="WORDS",
            help="Judge as if the backend had declared this arithmetic: float16, bfloat16, tf32, "
            "steps=N, error=X or flushes_denormals, joined by commas.",
        ),
    ] = None
    timeout: Annotated[
        float, typer.Option(help="The seconds after which one call of a backend has hung.")
    ] = 120
    in_process: Annotated[
        bool, typer.Option("--in-process", help="Use no worker process, for a debugger or prints.")
    ] = False


def require_folders(*files: Path | None) -> None:
    """Raise OptionError if an output file's folder is missing, so as to fail before the work."""
    for file in filter(None, files):
        if not file.parent.is_dir():
            raise OptionError(f"there is no folder {file.parent} to write {file.name} in")
