"""Every error that the engine raises."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that the engine raises."""


class ModelError(Error):
    """A model file cannot be read, or a model or network is invalid, as when shapes do not fit."""


class UnsupportedLayerError(Error):
    """The model is valid, but has an operator that the engine or the chosen backends lack."""


class InputError(Error):
    """An input has the wrong name, shape, type or values."""


class OptionError(Error):
    """An argument or a backend option is unknown or has a bad value."""


class BackendUnavailableError(Error):
    """A backend is unknown, or cannot work on this machine."""


class BackendError(Error):
    """A backend failed, or broke its contract."""


class DeviceLostError(BackendError):
    """A device is gone or hangs. The models on it are unusable, and can be loaded afresh."""


class RunTimeoutError(BackendError, TimeoutError):
    """A run, or the wait for one, took longer than its `timeout`."""


class LimitError(Error):
    """The model exceeds a resource limit, such as one of `Limits`."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint for an error about an unknown name: "Did you mean ...?", or a few choices."""
    choices = list(known)
    if nearest := difflib.get_close_matches(str(name), choices, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    if not choices:
        return "There are none."
    more = ", ..." if len(choices) > 10 else "."
    return "Choose from " + ", ".join(map(repr, choices[:10])) + more
