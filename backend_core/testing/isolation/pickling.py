"""Pickles a plugin for a child process, even one that is defined in a test or a script."""

import io
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import OptionError
from ..locating import execute


class _FilePickler(pickle.Pickler):
    """Pickles modules, classes and functions by name and source file.

    The file is needed because a child process cannot import a test module by its name alone.
    """

    def persistent_id(self, value: object) -> tuple[str, str, str] | None:
        if isinstance(value, ModuleType):
            module, name = value, ""
        else:
            name = getattr(value, "__qualname__", "")
            found = sys.modules.get(getattr(value, "__module__", "")) if name else None
            if found is None or vars(found).get(name) is not value:
                return None
            module = found
        file = getattr(module, "__file__", None)
        if not file and module.__name__ == "__main__":
            raise pickle.PicklingError("it is not defined in a file")
        return (module.__name__, file, name) if file else None


class _FileUnpickler(pickle.Unpickler):
    def persistent_load(self, reference: tuple[str, str, str]) -> object:
        module_name, file, name = reference
        module_name = "_main" if module_name == "__main__" else module_name
        try:
            __import__(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            execute(module_name, Path(file))
        module = sys.modules[module_name]
        return getattr(module, name) if name else module


def pack(setup: object) -> bytes:
    try:
        _FilePickler(buffer := io.BytesIO()).dump(setup)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise OptionError(
            f"the backend cannot be sent to a worker process: {error}. "
            "Define it at the top level of a file, or pass isolate=False."
        ) from error
    return buffer.getvalue()


def unpack(data: bytes) -> Any:
    return _FileUnpickler(io.BytesIO(data)).load()
