"""`patched`, which makes `import onnxruntime` give this engine's classes for a while."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import logging
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from types import ModuleType
from typing import Any

from ..registry.registry import BackendOptions
from . import environment, errors, options, session, values
from .redirection import ACTIVE, ORIGINALS, Redirection

log = logging.getLogger("backend_core")

_PACKAGE = "onnxruntime"
_REPLACEMENTS: dict[str, Any] = {
    "InferenceSession": session.InferenceSession,
    "SessionOptions": options.SessionOptions,
    "RunOptions": options.RunOptions,
    "IOBinding": values.IOBinding,
    "OrtValue": values.OrtValue,
    "get_available_providers": environment.get_available_providers,
    "get_device": environment.get_device,
    "set_seed": environment.set_seed,
}
"""Our replacements for an installed ONNX Runtime's classes and functions, by attribute name.

Its other attributes, such as enums and tools, are left as they are.
"""

_lock = threading.Lock()
_undo = ExitStack()


@contextmanager
def patched(
    backends: Sequence[object] | None = None,
    options: BackendOptions | None = None,
    *,
    check: bool = False,
    reproducers: str | PathLike[str] | None = None,
    **loading: Any,
) -> Iterator[None]:
    """Inside the block, code that uses ONNX Runtime runs on this engine instead.

    `onnxruntime.InferenceSession` and its companions are replaced in every module and thread, and
    onnxruntime need not be installed. Sessions that are made inside run on `backends`, and go on
    doing so afterwards. Other keywords are those of `bc.load`.

    With `check`, each call is compared with the reference. A mismatch raises an AssertionError
    that names the layer at fault, and writes a test for it in the folder `reproducers`, or else
    in a temporary one. The block raises it again at its end, as a library may have caught it.
    """
    __tracebackhide__ = True
    redirection = Redirection(backends, {"options": options, **loading}, check, reproducers)
    with _lock:
        if not ACTIVE:
            _undo.enter_context(_replaced() if _is_installed() else _provided())
        ACTIVE.append(redirection)
    try:
        yield
    except Exception:
        if not redirection.mismatches:
            raise
    finally:
        with _lock:
            ACTIVE.remove(redirection)
            if not ACTIVE:
                _undo.close()
    if redirection.mismatches:
        raise redirection.mismatches[0]


def _is_installed() -> bool:
    if _PACKAGE in sys.modules:
        return sys.modules[_PACKAGE] is not None
    return importlib.util.find_spec(_PACKAGE) is not None


@contextmanager
def _replaced() -> Iterator[None]:
    """For the block, replace the installed ONNX Runtime's classes and functions with ours.

    Modules that have already imported them by name are patched too.
    """
    package = importlib.import_module(_PACKAGE)
    ORIGINALS.update({name: getattr(package, name) for name in _REPLACEMENTS})
    for subclass in ORIGINALS["InferenceSession"].__subclasses__():
        log.warning("%s was defined before the patch, and still runs on ONNX Runtime", subclass)
    ours_already = set(_holders(_REPLACEMENTS))
    _rebind(_holders(ORIGINALS), _REPLACEMENTS)
    try:
        yield
    finally:
        _rebind([h for h in _holders(_REPLACEMENTS) if h not in ours_already], ORIGINALS)


_Holder = tuple[ModuleType, str, str]
"""A module global that refers to an ONNX Runtime object: (module, name, the object's name)."""


def _holders(objects: Mapping[str, object]) -> list[_Holder]:
    """Return (module, global's name, key in `objects`) for each global that is one of `objects`.

    The modules of `onnxruntime.capi` are not searched.
    """
    names = {id(value): name for name, value in objects.items()}
    return [
        (module, key, names[id(value)])
        for path, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType) and not path.startswith(f"{_PACKAGE}.capi")
        # Asked in the usual way, a lazy module would load itself.
        for key, value in list(object.__getattribute__(module, "__dict__").items())
        if id(value) in names
    ]


def _rebind(holders: Sequence[_Holder], objects: Mapping[str, object]) -> None:
    for module, key, name in holders:
        setattr(module, key, objects[name])


_SUBSTITUTE_ERRORS = {name: type(name, (Exception,), {}) for name in errors.NAMES}


@contextmanager
def _provided() -> Iterator[None]:
    """For the `with` block, register stand-in `onnxruntime` modules, where it is not installed."""
    ours = sys.modules[__name__.rpartition(".")[0]]
    members = {name: getattr(ours, name) for name in ours.__all__} | _SUBSTITUTE_ERRORS
    inner = ("_pybind_state", "onnxruntime_inference_collection")
    paths = [_PACKAGE, f"{_PACKAGE}.capi", errors.MODULE, *(f"{_PACKAGE}.capi.{x}" for x in inner)]
    before = {path: sys.modules[path] for path in paths if path in sys.modules}
    for path in paths:
        spec = importlib.machinery.ModuleSpec(path, None, is_package=True)
        sys.modules[path] = module = importlib.util.module_from_spec(spec)
        vars(module).update(members)
        parent, _, child = path.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    try:
        yield
    finally:
        for path in paths:
            sys.modules.pop(path, None)
        sys.modules.update(before)
