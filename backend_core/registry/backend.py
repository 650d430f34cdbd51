"""Backends as one model sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any, Self

from ..cache.programs import FilePath, Programs
from ..errors import BackendUnavailableError, Error, OptionError
from ..memory.handles import HOST_MEMORY, TensorHandleFactory
from ..memory.stream import Stream
from ..plugin.declarations import Instance
from .plugin import Plugin

REFERENCE = "ref"
"""The id of the backend that folds constants, and that comes last by default."""


class Backend:
    """One instance of a plugin, opened for one model with its options."""

    def __init__(
        self,
        id: str,
        plugin: Plugin,
        instance: Instance,
        context: Any,
        options: Mapping[str, Any],
        programs: Programs,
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
        try:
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
        """Call a hook with this model's contexts and options. See `Plugin.call`."""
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

    def shares_device(self, other: Backend) -> bool:
        same = (self.plugin, self.id) == (other.plugin, other.id)
        return same and self.instance is other.instance and self.context is other.context

    def __repr__(self) -> str:
        return f"<backend {self.id!r}>"


class Selection:
    """The backends of one model, in order of preference, from `Runtime.select`.

    Networks that are optimized for one selection share its weights and working memory.
    """

    _fastest: Callable[[Any], Any]
    """Places an optimized network by time. The runtime sets it, as only that can run one."""

    def __init__(self, open_reference: Callable[[], Backend], programs: Programs):
        self._programs = programs
        self._backends: list[Backend] = []
        self._open_reference = open_reference
        self._reference: Backend | None = None
        self._closed = False
        self._cleanup = ExitStack()
        self._on_close(programs.close)
        self._when_idle: Callable[[Callable[[], None], float | None], None] = lambda act, _: act()

    @property
    def ids(self) -> Sequence[str]:
        return [backend.id for backend in self._backends]

    def save_programs(self, path: FilePath) -> None:
        """Write all that its backends have compiled so far to one file."""
        if self._closed:
            raise Error("the model is closed")
        self._programs.save(path)

    def close(self, timeout: float | None = None) -> None:
        """Wait for the runs in flight, unload its networks and close the model contexts."""
        self._when_idle(self._release, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._backends)

    def _release(self) -> None:
        self._closed = True
        self._cleanup.close()

    def _add(self, backend: Backend) -> None:
        self._backends.append(backend)
        self._on_close(lambda: backend.call("close_model_context"))

    def _on_close(self, callback: Callable[[], object]) -> None:
        self._cleanup.callback(callback)

    def _folding_backend(self) -> Backend:
        """`ref`, whether or not it was selected."""
        if self._reference is None:
            backend = self._reference = self._open_reference()
            self._on_close(lambda: backend.call("close_model_context"))
        return self._reference
