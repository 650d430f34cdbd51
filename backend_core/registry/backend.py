"""Backends that are opened for one model, with their contexts and options."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any

from ..cache.programs import ProgramStore
from ..errors import BackendUnavailableError, OptionError
from ..graph.layer import AnyLayer
from ..memory.handles import HOST_MEMORY, TensorHandleFactory
from ..memory.stream import Stream
from ..plugin.declarations import Capabilities, Instance
from ..plugin.precision import Precision
from .plugin import Plugin

REFERENCE = "ref"
"""The id of the reference backend, which also folds constants and is last in the default order."""
REMOTE = "remote"
"""The id of the backend that runs layers in a `backend-core worker` process, as over ssh."""


class Backend:
    """A plugin opened on one device for one model. It calls hooks with that model's contexts."""

    def __init__(
        self,
        id: str,
        plugin: Plugin,
        instance: Instance,
        context: Any,
        options: Mapping[str, Any],
        programs: ProgramStore,
    ):
        self.id, self.plugin, self.instance, self.context = id, plugin, instance, context
        self.options = MappingProxyType(dict(options))
        self.capabilities = plugin.info.capabilities
        self.model_context = None
        device = f"{instance.description} {instance.driver}".strip()
        self.model_context = self.call(
            "create_model_context",
            passing=(OptionError, BackendUnavailableError),
            cache=programs.cache(plugin.info.id, device),
        )
        self._listed = instance
        try:
            self.instance = self.call("opened_instance", Instance) or instance
            self.capabilities = self.call("opened_capabilities", Capabilities) or self.capabilities
            self.memory: TensorHandleFactory = (
                self.call("tensor_handle_factory", TensorHandleFactory) or HOST_MEMORY
            )
            self.edge_memories: Sequence[TensorHandleFactory] = (
                self.call("edge_handle_factories", Sequence) or ()
            )
        except BaseException:
            self.call("close_model_context")
            raise

    def call(self, hook: str, returns: Any = object, **arguments: Any) -> Any:
        """Call a hook with this model's contexts and options, and return its result.

        That is None if the hook is not implemented. A result that is not of type `returns`, or an
        exception, raises BackendError, as in `Plugin.call`.
        """
        return self.plugin.call(
            hook,
            returns,
            label=self.id,
            context=self.context,
            model_context=self.model_context,
            options=self.options,
            **arguments,
        )

    def create_stream(self, profiling: bool = False) -> Stream:
        stream: Stream = self.call("create_stream", Stream, profiling=profiling) or Stream()
        return stream

    def precision(self, layer: AnyLayer) -> Precision:
        """Return the arithmetic precision that the backend declares for a layer it accepted."""
        if self.plugin.info.api_version == (1, 0) and not self.plugin.implements("layer_precision"):
            # That version had no hook. Its way to declare half precision was an option so named.
            return Precision(floats="float16" if self.options.get("fp16") else "float32")
        return self.call("layer_precision", Precision, layer=layer) or Precision()

    def shares_device(self, other: Backend) -> bool:
        same = self.plugin is other.plugin and self._listed is other._listed
        return same and self.context is other.context

    def __repr__(self) -> str:
        return f"<backend {self.id!r}>"


class BackendSet:
    """Owns the backends that are open for one model, and iterates them in order of preference.

    It also holds the model's cache of compiled programs.
    """

    def __init__(
        self,
        programs: ProgramStore,
        open_reference: Callable[[], Backend],
        retire: Callable[[Backend], None],
    ):
        self.programs = programs
        self.retire = retire
        """A callback that stops the registry from reusing a backend's device context."""
        self._backends: list[Backend] = []
        self._open_reference = open_reference
        self._reference: Backend | None = None
        self._cleanup = ExitStack()
        self._cleanup.callback(programs.close)

    @property
    def ids(self) -> Sequence[str]:
        return [backend.id for backend in self._backends]

    def add(self, backend: Backend) -> None:
        self._backends.append(backend)
        self._cleanup.callback(backend.call, "close_model_context")

    def reference(self) -> Backend:
        """Return the `ref` backend for constant folding, which is opened even if not selected."""
        if self._reference is None:
            self._reference = self._open_reference()
            self._cleanup.callback(self._reference.call, "close_model_context")
        return self._reference

    def close(self) -> None:
        """Call `close_model_context` on each backend. The devices stay open for other models."""
        self._cleanup.close()

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._backends)
