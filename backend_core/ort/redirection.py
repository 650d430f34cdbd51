"""The state of `patched`: the settings for new sessions, and the ONNX Runtime classes replaced."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from os import PathLike
from typing import Any


@dataclass(frozen=True, eq=False)
class Redirection:
    """The arguments of one `patched` block, and the mismatches that its check has found."""

    backends: Sequence[object] | None = None
    loading: Mapping[str, Any] = field(default_factory=dict)
    check: bool = False
    reproducers: str | PathLike[str] | None = None
    mismatches: list[AssertionError] = field(default_factory=list)


ACTIVE: list[Redirection] = []
"""The settings of each `patched` block that is open, innermost last. All threads share them."""
ORIGINALS: dict[str, Any] = {}
"""ONNX Runtime's own classes and functions by name, once they have been replaced."""

_in_engine = ContextVar("in_engine", default=False)


@contextmanager
def in_engine() -> Iterator[None]:
    """Mark the `with` block as engine code, where our stand-ins build ONNX Runtime's own classes.

    A backend that is itself built on ONNX Runtime then gets the real one under `patched`.
    """
    token = _in_engine.set(True)
    try:
        yield
    finally:
        _in_engine.reset(token)


class StandIn:
    """The base of the classes that replace ONNX Runtime's.

    Inside `in_engine`, calling such a class constructs ONNX Runtime's original instead.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if _in_engine.get() and (original := ORIGINALS.get(cls.__name__)):
            return original(*arguments, **keywords)
        return super().__new__(cls)
