"""Keeps renamed functions and keywords working under their old names, with a warning."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def alias(old: str, function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a renamed function or method so that it warns: `old = alias("old", new)`."""

    @functools.wraps(function)
    def forward(*arguments: P.args, **keywords: P.kwargs) -> R:
        _warn(old, function.__name__)
        return function(*arguments, **keywords)

    return forward


def renamed_keyword(old: str, new: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function so that it still takes the keyword `old` in place of `new`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def forward(*arguments: Any, **keywords: Any) -> R:
            if old in keywords:
                if new in keywords:
                    raise TypeError(
                        f"{function.__name__} got both {new!r} and its old name {old!r}"
                    )
                _warn(old, new)
                keywords[new] = keywords.pop(old)
            return function(*arguments, **keywords)

        return forward

    return decorate


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{old!r} is now called {new!r}", DeprecationWarning, stacklevel=3)
