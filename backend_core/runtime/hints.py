"""Errors that tell users who call the API as if it were ONNX Runtime's what to write instead."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from ..errors import BackendUnavailableError, InputError, OptionError

F = TypeVar("F", bound=Callable[..., Any])

_STAND_IN = "Or keep ONNX Runtime's interface, with backend_core.ort.InferenceSession."
_KEYWORDS = {
    "providers": "backends=['cl', 'ref']",
    "provider_options": "options={'cl': {...}}",
    "sess_options": "options={'cl': {...}} and the keywords of load",
}


def refuse_onnxruntime_arguments(backends: object, keywords: Iterable[str]) -> None:
    """Raise an error if `load` was called like `onnxruntime.InferenceSession`."""
    for name in keywords:
        if name in _KEYWORDS:
            raise OptionError(f"{name}= is ONNX Runtime's. Use {_KEYWORDS[name]}. {_STAND_IN}")
    for name in backends if isinstance(backends, Sequence) else ():
        if isinstance(name, str) and name.endswith("ExecutionProvider"):
            raise BackendUnavailableError(
                f"{name!r} is ONNX Runtime's. Use {_KEYWORDS['providers']}. {_STAND_IN}"
            )


def refusing_output_names(run: F) -> F:
    """Decorate `run`, so that `run(None, feed)` gets advice in place of a TypeError."""

    @functools.wraps(run)
    def checked(self: object, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and not keywords:  # Unpacking arguments is slow.
            return run(self, arguments[0])
        if len(arguments) > 1 or "input_feed" in keywords:
            raise InputError(
                "run takes only the inputs, and returns every output by name: "
                f"call run(feed)[name]. {_STAND_IN}"
            )
        return run(self, *arguments, **keywords)

    return cast(F, checked)
