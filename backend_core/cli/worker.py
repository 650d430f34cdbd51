"""The subcommand `backend-core worker`, which serves local backends to another machine."""

from typing import Annotated

import typer

from ..errors import Error
from .command import CANNOT_RUN
from .loading import Many, PluginFlags, flag


def worker(
    plugin: Annotated[
        Many, flag(metavar="FILE|MODULE", help="Add a backend that is not installed.")
    ] = None,
) -> None:
    """Serve this machine's backends on standard input and output, for --remote on another."""
    from ..worker.process import serve

    try:
        serve(PluginFlags(plugin=plugin).runtime)
    except Error as error:
        typer.echo(f"backend-core worker: {error}", err=True)
        raise typer.Exit(CANNOT_RUN) from None
