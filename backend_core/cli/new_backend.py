"""The subcommand `backend-core new-backend`, which writes a starter package for a backend."""

from typing import Annotated

import typer

from .output import Output


def new_backend(
    name: Annotated[str, typer.Argument(help="The backend's id, and the folder to write.")],
    out: Output,
) -> None:
    """Write a backend to start from: a package with one working layer, and its tests."""
    from ..testing.scaffold import write_backend

    files = write_backend(name)
    steps = [f"pip install -e ./{name}", f"backend-core conform {name}"]
    out.result({"backend": name, "files": files, "next": steps})
    out.print("Wrote:", *(f"  {path}" for path in files))
    out.print("", "Next:", *(f"  {step}" for step in steps))
