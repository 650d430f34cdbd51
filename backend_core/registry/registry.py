"""The plugins that one runtime knows, and their open devices."""

from __future__ import annotations

import functools
import json
import logging
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import Any

from ..cache.programs import ProgramStore
from ..errors import BackendError, BackendUnavailableError, OptionError, suggest
from ..plugin.declarations import BackendInfo, Instance
from . import discovery
from .backend import REFERENCE, Backend, BackendSet
from .plugin import Plugin

log = logging.getLogger("backend_core")

BackendOptions = Mapping[str, Mapping[str, Any]]

OPTIONS_VARIABLE = "BACKEND_CORE_OPTIONS"
"""The name of the environment variable that holds backend options, as JSON by backend id.

Options that are given in code override it.
"""


@dataclass(frozen=True)
class BackendStatus:
    """A report on one backend, from `Runtime.backends`: its devices, or why it has none."""

    id: str
    info: BackendInfo | None
    """The backend's `backend_info`, or None if the plugin could not be loaded."""
    instances: Mapping[str, Instance]
    problem: str = ""

    @property
    def available(self) -> bool:
        return bool(self.instances)


class Registry:
    """Finds plugins, loads them on first use, and opens them for models.

    It caches each plugin's list of devices and its device contexts, which models share.
    """

    def __init__(self, plugins: Iterable[object] = ()):
        self._lock = threading.RLock()
        self._plugins: dict[str, Plugin] = {}
        self._objects: dict[int, Plugin] = {}
        self._instances: dict[Plugin, Sequence[Instance] | BackendUnavailableError] = {}
        self._contexts: list[tuple[Plugin, int, dict[str, Any], Any]] = []
        self._warned: set[str] = set()
        self._cleanup = ExitStack()
        for source in plugins:
            self.register(source)

    def register(self, source: object) -> str:
        with self._lock:
            plugin = self._wrap(source)
            self._plugins[plugin.info.id] = plugin
            return plugin.info.id

    def statuses(self, ids: Sequence[str] = ()) -> list[BackendStatus]:
        """Return the status of the backends `ids`, or of all, in default order of preference."""
        with self._lock:
            names = [re.split("[:@]", name)[0] for name in ids] or self._ids()
            return sorted(map(self._status, names), key=_default_order)

    def select(
        self,
        wanted: Sequence[object] | None,
        options: BackendOptions | None,
        programs: ProgramStore,
    ) -> BackendSet:
        """Open backends for one model, and return them in order of preference.

        `wanted` lists ids or plugin objects. With None, every available backend is opened.
        Without `wanted`, a backend that fails to open is skipped with a warning.
        """
        options = {} if options is None else options
        if isinstance(wanted, str) or (wanted is not None and not wanted):
            raise OptionError(f"backends must be a list such as ['cl', 'ref'], not {wanted!r}")
        if not isinstance(options, Mapping):
            raise OptionError(f"options must be a dict for each backend id, not {options!r}")
        selection = BackendSet(programs, lambda: self._open(REFERENCE, {}, programs), self.retire)
        with self._lock, ExitStack() as on_error:
            on_error.callback(selection.close)
            if wanted is None:
                self._select_default(selection, options)
            for choice in wanted or ():
                backend = self._open(choice, options, programs)
                twice = backend.id in selection.ids
                selection.add(backend)
                if twice:
                    raise OptionError(f"backend {backend.id!r} is listed twice")
            known = [*selection.ids, *self._ids()]
            for name in options:
                if name not in known:
                    hint = suggest(name, known)
                    raise OptionError(f"options are given for {name!r}, not a backend here. {hint}")
            on_error.pop_all()
        return selection

    def retire(self, backend: Backend) -> None:
        """Drop a backend's cached context and device list, so that the next model reopens them."""
        with self._lock:
            self._instances.pop(backend.plugin, None)
            self._contexts = [
                entry
                for entry in self._contexts
                if entry[0] is not backend.plugin or entry[-1] is not backend.context
            ]

    def close(self) -> None:
        with self._lock:
            self._contexts.clear()
            self._cleanup.close()

    @functools.cached_property
    def _entry_points(self) -> dict[str, list[EntryPoint]]:
        return discovery.find()

    def _ids(self) -> list[str]:
        return sorted({*self._entry_points, *self._plugins})

    def _select_default(self, selection: BackendSet, options: BackendOptions) -> None:
        for status in self.statuses():
            if status.info and any(option.required for option in status.info.options):
                # Whoever gives such options wants the backend, so a failure is not passed over.
                for name in options:
                    if str(name).partition("@")[0] == status.id:
                        selection.add(self._open(name, options, selection.programs))
                continue
            try:
                selection.add(self._open(status.id, options, selection.programs))
            except (BackendUnavailableError, BackendError) as error:
                if len(self._entry_points.get(status.id, ())) > 1:
                    raise
                if status.id not in self._warned:
                    self._warned.add(status.id)
                    log.warning("Going on without it: %s", error)
        if not selection.ids:
            raise BackendUnavailableError("no backend is available; see `backend-core backends`")

    def _status(self, name: str) -> BackendStatus:
        info = None
        try:
            plugin = self._plugin(name)
            info = plugin.info
            if missing := plugin.missing_option({}):
                raise BackendUnavailableError(f"backend {name!r} {missing}")
            instances = self._list(plugin)
        except (BackendUnavailableError, BackendError) as error:
            return BackendStatus(name, info, {}, str(error))
        return BackendStatus(name, info, {_id(name, i): x for i, x in enumerate(instances)})

    def _wrap(self, source: object) -> Plugin:
        if id(source) not in self._objects:
            name = getattr(source, "__name__", type(source).__name__)
            plugin = Plugin(source, getattr(source, "__file__", None) or name)
            if plugin.info.id in self._ids():
                plugin = self._plugin(plugin.info.id)
                if plugin.source is not source:
                    raise BackendError(f"two plugins have the id {plugin.info.id!r}")
            self._objects[id(source)] = plugin
        return self._objects[id(source)]

    def _plugin(self, name: str) -> Plugin:
        if name in self._plugins:
            return self._plugins[name]
        if name not in self._entry_points:
            raise BackendUnavailableError(f"unknown backend {name!r}. {suggest(name, self._ids())}")
        entry, *others = self._entry_points[name]
        if others:
            owners = " and ".join(e.dist.name if e.dist else e.value for e in (entry, *others))
            raise BackendError(f"two plugins have the id {name!r}: {owners}. Uninstall one.")
        try:
            source = discovery.load(entry)
        except (Exception, SystemExit) as error:
            raise BackendUnavailableError(
                f"plugin {name!r} ({entry.value}) failed to import: {type(error).__name__}: {error}"
            ) from error
        plugin = Plugin(source, name)
        if plugin.info.id != name:
            raise BackendUnavailableError(
                f"plugin {name!r} calls itself {plugin.info.id!r}; name its entry point the same"
            )
        return self._plugins.setdefault(name, plugin)

    def _list(self, plugin: Plugin) -> Sequence[Instance]:
        if plugin not in self._instances:
            try:
                found = plugin.call("list_instances", Sequence, passing=(BackendUnavailableError,))
                if found is not None and not found:
                    raise BackendUnavailableError("it found no device")
                if not all(isinstance(instance, Instance) for instance in found or ()):
                    raise BackendError(f"list_instances returned {found!r}, not Instance objects")
                self._instances[plugin] = found or [Instance(plugin.info.description)]
            except (BackendUnavailableError, BackendError) as error:
                problem = BackendUnavailableError(
                    f"backend {plugin.info.id!r} is unavailable: {error}"
                )
                problem.__cause__ = error
                self._instances[plugin] = problem
        if isinstance(instances := self._instances[plugin], Exception):
            raise BackendUnavailableError(*instances.args) from instances.__cause__
        return instances

    def _open(self, choice: object, options: BackendOptions, programs: ProgramStore) -> Backend:
        """Open one backend for a model. `choice` is a plugin object or an id.

        An id is "name", or "name:number" for one of several devices. A suffix "@alias" lets the
        user open the same backend again with different options.
        """
        with self._lock:
            listed, at, alias = choice.partition("@") if isinstance(choice, str) else ("", "", "")
            if at and not re.fullmatch(r"[\w.:-]+", alias):
                raise OptionError(f"in {choice!r}, the alias must be letters, digits or '_.:-'")
            name, _, number = listed.partition(":")
            plugin = self._plugin(name) if isinstance(choice, str) else self._wrap(choice)
            instances = self._list(plugin)
            ids = [_id(plugin.info.id, index) for index in range(len(instances))]
            if number not in ("", "0") and listed not in ids:
                hint = f". For a name of your own, write '{name}@{number}'" * (not number.isdigit())
                raise BackendUnavailableError(f"there is no instance {listed!r}, only {ids}{hint}")
            index = int(number or 0)
            label = ids[index] + at + alias
            given = options.get(label, {})
            if isinstance(given, Mapping):
                given = {**preset_options().get(label, {}), **given}
            values = plugin.resolve_options(given, label)
            context = self._context(plugin, index, values)
            return Backend(label, plugin, instances[index], context, values, programs)

    def _context(self, plugin: Plugin, index: int, values: Mapping[str, Any]) -> Any:
        shared = {o.name: values[o.name] for o in plugin.info.options if o.scope == "backend"}
        for *key, context in self._contexts:
            if key == [plugin, index, shared]:
                return context
        context = plugin.call(
            "create_backend_context",
            passing=(BackendUnavailableError, OptionError),
            instance=self._list(plugin)[index],
            options=shared,
        )
        self._contexts.append((plugin, index, shared, context))
        self._cleanup.callback(plugin.call, "close_backend_context", context=context)
        return context


def preset_options() -> dict[str, dict[str, Any]]:
    """Parse BACKEND_CORE_OPTIONS into options by backend id. Raises OptionError if malformed."""
    try:
        preset = json.loads(os.environ.get(OPTIONS_VARIABLE) or "{}")
    except ValueError as error:
        raise OptionError(f"{OPTIONS_VARIABLE} is not JSON: {error}") from None
    if not (isinstance(preset, dict) and all(isinstance(x, dict) for x in preset.values())):
        raise OptionError(f"{OPTIONS_VARIABLE} must hold an object for each backend id")
    return preset


def _id(name: str, index: int) -> str:
    return f"{name}:{index}" if index else name


def _default_order(status: BackendStatus) -> tuple[bool, int, str]:
    return status.id == REFERENCE, -(status.info.priority if status.info else 0), status.id
