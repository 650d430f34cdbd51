"""The `backend-core` command. Each subcommand is a function in a module of its name."""

import typer

from .backends import backends
from .bench import bench
from .cache import cache
from .command import command
from .compare import compare
from .conform import conform
from .explain import explain
from .fuzz import fuzz
from .new_backend import new_backend
from .ort import ort
from .profile import profile
from .run import run
from .tune import tune
from .worker import worker

app = typer.Typer(
    name="backend-core",
    help="Run neural networks on backends that are plugins.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(command(backends))
app.command()(command(run))
app.command()(command(explain))
app.command()(command(profile))
app.command()(command(bench))
app.command()(command(compare))
app.command(context_settings={"allow_interspersed_args": False})(command(ort))
app.command()(command(conform))
app.command()(command(fuzz))
app.command()(command(new_backend))
app.command()(command(tune))
app.command()(command(cache))
app.command()(worker)


def main() -> None:
    app(prog_name="backend-core")
