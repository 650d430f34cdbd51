"""Turns a function into a subcommand, with shared flags, `--json` and the exit codes.

    def example(model: ModelArgument, loading: LoadFlags, out: Output, top: int = 5) -> None: ...

A parameter whose type is a dataclass stands for all the flags that are its fields. One of type
`Output` gets the terminal. A subcommand whose check fails raises `typer.Exit(CHECK_FAILED)`.
"""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..errors import Error
from .output import Output

CHECK_FAILED = 1
"""The exit status when the command did its work, and found a difference or a fault."""
CANNOT_RUN = 2
"""The exit status when bad arguments, or a bad model, input or backend, stopped the work."""

_OWN_FLAGS = {
    "json": Annotated[bool, typer.Option("--json", help="Print one JSON document.")],
    "verbose": Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the engine's log, and tracebacks.")
    ],
}


def command(function: Callable[..., None]) -> Callable[..., None]:
    types = typing.get_type_hints(function, include_extras=True)
    groups = {name: kind for name, kind in types.items() if dataclasses.is_dataclass(kind)}
    outputs = [name for name, kind in types.items() if kind is Output]

    @functools.wraps(function)
    def wrapper(*, json: bool, verbose: bool, **values: Any) -> None:
        with Output(json=json, verbose=verbose) as out:
            try:
                for name, group in groups.items():
                    fields = {field.name for field in dataclasses.fields(group)}
                    values[name] = group(**{field: values.pop(field) for field in fields})  # type: ignore[operator]
                function(**values, **dict.fromkeys(outputs, out))
            except BrokenPipeError:
                raise  # Typer ends quietly when the reader has gone.
            except (Error, OSError, MemoryError) as error:
                out.fail(error)
                raise typer.Exit(CANNOT_RUN) from None

    own = [_parameter(name, kind, False) for name, kind in _OWN_FLAGS.items()]
    parameters = [*_parameters(function), *own]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del wrapper.__wrapped__
    return wrapper


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    types = typing.get_type_hints(function, include_extras=True)
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(types[name]):
            parameters += _parameters(types[name])
        elif types[name] is not Output:
            parameters.append(_parameter(name, types[name], parameter.default))
    return parameters


def _parameter(name: str, kind: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
