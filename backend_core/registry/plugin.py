"""Validates a plugin, and calls its hooks through a pluggy manager of its own."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pluggy

from ..errors import (
    BackendError,
    BackendUnavailableError,
    DeviceLostError,
    Error,
    OptionError,
    suggest,
)
from ..graph.layer import AnyLayer
from ..hookspecs import IBackendInternal, ILayerSupport, IWorkloadFactory
from ..plugin.declarations import API_VERSION, BackendInfo, Option
from ..plugin.marker import PROJECT

_SPECS = (IBackendInternal, ILayerSupport, IWorkloadFactory)
HOOKS = tuple(name for spec in _SPECS for name in vars(spec) if not name.startswith("_"))
_REQUIRED = ("backend_info", "is_layer_supported", "create_workload")


class Plugin:
    """A validated wrapper around a module or object that implements the backend hooks.

    Each has its own pluggy manager, because pluggy cannot call one plugin among several.
    """

    def __init__(self, source: object, label: str):
        self.source = source
        self._label = label
        self._manager = pluggy.PluginManager(PROJECT)
        for spec in _SPECS:
            self._manager.add_hookspecs(spec)
        try:
            self._register()
            self.info: BackendInfo = self.call("backend_info", BackendInfo, required=True)
            self._check_identity()
        except (BackendError, pluggy.PluginValidationError) as error:
            raise BackendUnavailableError(f"plugin {label!r} is broken: {error}") from error
        self._label = self.info.id

    def implements(self, hook: str) -> bool:
        return hook in self._implemented

    def call(
        self,
        hook: str,
        returns: Any = object,
        *,
        required: bool = False,
        passing: tuple[type[Error], ...] = (),
        label: str = "",
        **arguments: Any,
    ) -> Any:
        """Call a hook and return its result, or None if the plugin does not implement it.

        The result must be an instance of `returns`, or None unless `required` is set. A wrong
        result, or an exception whose type is not in `passing`, raises a BackendError that calls the
        backend `label`.
        """
        if hook not in self._implemented:
            return None
        try:
            result = getattr(self._manager.hook, hook)(**arguments)
        except passing:
            raise
        except Exception as error:
            raise failure(label or self._label, hook, arguments.get("layer"), error) from error
        if not isinstance(result, returns) and (required or result is not None):
            wrong = TypeError(f"it returned {result!r}, where a {returns.__name__} was expected")
            raise failure(label or self._label, hook, arguments.get("layer"), wrong)
        return result

    def resolve_options(self, given: Mapping[str, Any], label: str) -> dict[str, Any]:
        """Return every declared option's value by name: the one in `given`, or else its default.

        An unknown, invalid or missing required option raises an OptionError that names the backend
        `label`.
        """
        declared = {option.name: option for option in self.info.options}
        values = {name: option.default for name, option in declared.items()}
        if not isinstance(given, Mapping):
            raise OptionError(f"the options of backend {label!r} must be a dict, not {given!r}")
        for name, value in given.items():
            if name not in declared:
                hint = suggest(name, declared)
                raise OptionError(f"backend {label!r} has no option {name!r}. {hint}")
            try:
                values[name] = declared[name].check(value)
            except OptionError as error:
                raise OptionError(f"backend {label!r}: {error}") from None
        if missing := self.missing_option(given):
            raise OptionError(f"backend {label!r} {missing}")
        return values

    def missing_option(self, given: object) -> str:
        """Return "needs the option ..." if `given` lacks a required option, or else ""."""
        for option in self.info.options:
            if option.required and not (isinstance(given, Mapping) and option.name in given):
                return f"needs the option {option.name!r}. {option.help}"
        return ""

    def _register(self) -> None:
        if inspect.isclass(self.source):
            raise BackendError("it is a class; pass an instance of it")
        try:
            self._manager.register(self.source)
        except pluggy.PluginValidationError:
            raise
        except Exception as error:  # pluggy reads every attribute, and one may be a property.
            raise BackendError(f"{type(error).__name__}: {error}") from error
        self._implemented = {
            caller.name for caller in self._manager.get_hookcallers(self.source) or ()
        }
        for name in sorted(self._implemented.difference(HOOKS)):
            if not self._manager.parse_hookimpl_opts(self.source, name).get("optionalhook"):  # type: ignore[union-attr]
                raise BackendError(f"there is no hook {name!r}. {suggest(name, HOOKS)}")
        self._manager.check_pending()
        for name in HOOKS:
            if name not in self._implemented and inspect.isroutine(getattr(self.source, name, 0)):
                raise BackendError(f"{name!r} is not decorated with @hookimpl")
        if missing := [name for name in _REQUIRED if name not in self._implemented]:
            raise BackendError(f"it lacks the required hooks {', '.join(missing)}")

    def _check_identity(self) -> None:
        if not isinstance(self.info.id, str) or not re.fullmatch(r"[\w.-]+", self.info.id):
            raise BackendError(f"its id {self.info.id!r} must be letters, digits, '_', '.' or '-'")
        wanted = self.info.api_version
        if not (isinstance(wanted, tuple) and list(map(type, wanted)) == [int, int]):
            raise BackendError(f"its API version must be a pair such as (1, 0), not {wanted!r}")
        if not (API_VERSION[0], 0) <= wanted <= API_VERSION:
            raise BackendError(
                f"it was written for API version {wanted}, and this engine offers {API_VERSION}. "
                "Upgrade the one that is older."
            )
        if not isinstance(self.info.priority, int):
            raise BackendError(f"its priority must be an integer, not {self.info.priority!r}")
        options = self.info.options
        if not isinstance(options, Sequence) or not all(isinstance(o, Option) for o in options):
            raise BackendError(f"its options must be a list of Option, not {options!r}")


def lost_backend(error: DeviceLostError) -> str | None:
    """Return the id of the backend whose device was lost, or None if `error` does not record it.

    It is recorded when `failure` wraps a backend's exception.
    """
    return vars(error).get("_backend")


def failure(backend: str, during: str, layer: AnyLayer | None, error: Exception) -> BackendError:
    """Return a BackendError for a plugin's exception, naming the backend, activity and layer.

    A DeviceLostError keeps its class. Raise the result `from error`.
    """
    where = f" for layer {layer.name!r} ({layer.type})" if layer else ""
    cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    message = f"backend {backend!r} failed in {during}{where}: {cause}"
    if not isinstance(error, DeviceLostError):
        return BackendError(message)
    vars(lost := DeviceLostError(message))["_backend"] = backend
    return lost
