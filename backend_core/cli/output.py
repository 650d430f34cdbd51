"""What a subcommand prints: results on stdout, and notes, warnings and progress on stderr."""

from __future__ import annotations

import dataclasses
import json
import logging
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from rich.console import Console, RenderableType
from rich.status import Status
from rich.table import Column, Table
from rich.text import Text

from ..errors import InputError

log = logging.getLogger("backend_core")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNWRAPPED = 10_000
_WIDEST, _FOLDED = 200, 120
"""Table widths, in characters, for output that is not a terminal.

A table no wider than `_WIDEST` is printed unwrapped. A wider one is wrapped to `_FOLDED`.
"""


class Output:
    """A subcommand's terminal: prints results as text or JSON, and notes, warnings and progress.

    Strings are never read as markup, since names come from model files.
    """

    def __init__(self, *, json: bool = False, verbose: bool = False):
        self.json, self.verbose = json, verbose
        self.console = _console(stderr=False)
        self.errors = _console(stderr=True)
        self.input_advice = ""
        """A hint appended to an InputError's message, naming the inputs that were random."""
        self._status: Status | None = None
        self._handler = _Handler(self)

    def print(self, *things: RenderableType) -> None:
        """Print each thing on stdout, unless the user asked for JSON."""
        for thing in () if self.json else things:
            width = None
            if isinstance(thing, Table) and not self.console.is_terminal:
                width = _FOLDED if self.console.measure(thing).maximum > _WIDEST else None
            self.console.print(_text(thing), soft_wrap=isinstance(thing, str | Text), width=width)

    def result(self, document: object) -> None:
        """Print the subcommand's result as JSON under `--json`, or else nothing. Call it once."""
        if self.json:
            print(json.dumps(plain(document), indent=2), flush=True)

    def note(self, message: str) -> None:
        self.errors.print(_text(message), style="dim", soft_wrap=True)

    def warn(self, message: str) -> None:
        self._labelled("warning", "yellow", message)

    def fail(self, error: BaseException) -> None:
        message = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        if isinstance(error, InputError) and self.input_advice:
            message += f"\n{self.input_advice}"
        if self.verbose:
            self.errors.print_exception()
        self._labelled("error", "bold red", message)
        self.result({"error": {"type": type(error).__name__, "message": message}})

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        """Show a spinner labelled `what` during the `with` block, if stderr is a terminal.

        The engine's INFO messages appear beside it.
        """
        if self._status or not self.errors.is_terminal:
            yield
            return
        self._what = what
        try:
            with self.errors.status(_text(what)) as self._status:
                yield
        finally:
            self._status = None

    def progress(self, message: str) -> None:
        """Show `message` beside the spinner of `working`. It does nothing if none is showing."""
        if status := self._status:
            status.update(_text(f"{self._what}: {message}"))

    def __enter__(self) -> Self:
        self._level = log.level
        log.setLevel(logging.DEBUG if self.verbose else logging.INFO)
        log.addHandler(self._handler)
        return self

    def __exit__(self, *exception: object) -> None:
        log.removeHandler(self._handler)
        log.setLevel(self._level)

    def _labelled(self, label: str, style: str, message: str) -> None:
        self.errors.print(Text.assemble((f"{label}: ", style), _safe(message)), soft_wrap=True)


class _Handler(logging.Handler):
    """Shows the engine's log messages as a subcommand's warnings, notes or live status.

    A message below WARNING is a note in verbose mode, and otherwise only updates the status.
    """

    def __init__(self, out: Output):
        super().__init__()
        self._out = out

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._out.warn(record.getMessage())
        elif self._out.verbose:
            self._out.note(record.getMessage())
        else:
            self._out.progress(record.getMessage())


def table(*headers: str, rows: Iterable[Iterable[object]] = (), title: str = "") -> Table:
    """Build a borderless table. Start a header with ">" to align its column to the right."""
    columns = [
        Column(
            Text(header.removeprefix(">")),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
        )
        for header in headers
    ]
    heading = Text(_safe(title), "bold") if title else None
    result = Table(*columns, title=heading, title_justify="left", box=None, pad_edge=False)
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else _text(str(cell)) for cell in row))
    return result


def plain(value: Any) -> Any:
    """Convert `value`, and all that it holds, to JSON's types.

    Arrays and sets become lists, and dataclasses and named tuples become dicts. NaN, infinity and
    any other object become strings.
    """
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    return value.__name__ if isinstance(value, type) else str(value)


def _console(*, stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED  # A name that is cut in two cannot be searched for.
    return console


def _safe(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _text(thing: RenderableType) -> RenderableType:
    return Text(_safe(thing)) if isinstance(thing, str) else thing
