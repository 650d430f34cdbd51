# mypy: disable-error-code="empty-body"
"""The hooks that a backend can implement, each with its documentation.

A backend is a module or an object with functions of these names, each decorated with
`backend_core.plugin.hookimpl`. Three are required: `backend_info`, `is_layer_supported` and
`create_workload`. A hook takes only the arguments that it wants, by name. These recur:

- `context`: what `create_backend_context` returned, one for each instance in a runtime;
- `model_context`: what `create_model_context` returned, shared by all plans of one model;
- `options`: every declared option, with the user's value or the default.

Keep state in the contexts, not in the module. Hooks may be called from any thread. An exception
from one reaches the user as a BackendError that names the backend, the hook and the layer.

A hook, step or stream that finds its device gone raises DeviceLostError. The engine then fails the
runs of every model on that context, and creates a new context for the next load.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pluggy

from .cache.programs import ProgramCache
from .graph.graph import Graph, SubgraphView
from .graph.layer import AnyLayer
from .graph.layers.base import Layout
from .memory.handles import TensorHandleFactory
from .memory.stream import Stream
from .plugin.declarations import BackendInfo, Capabilities, Instance, Support
from .plugin.instruments import Instrument
from .plugin.marker import PROJECT
from .plugin.operators import FileOperator
from .plugin.precision import Precision
from .plugin.views import OptimizationViews
from .plugin.workload import Workload

__all__ = ["IBackendInternal", "ILayerSupport", "IWorkloadFactory"]

_hookspec = pluggy.HookspecMarker(PROJECT)(firstresult=True)
_Options = Mapping[str, Any]


class IBackendInternal:
    """The hooks for a backend's identity, lifetime, memory, graph rewriting and profiling."""

    # Discovery

    @_hookspec
    def backend_info(self) -> BackendInfo:
        """Required. Return the id, API version, priority, options and capabilities.

        Called when the plugin is loaded. It must not touch a device.
        """

    @_hookspec
    def list_instances(self) -> Sequence[Instance]:
        """Return one Instance for each device, best first. By default there is one.

        Called once in a runtime, when the backend is first wanted. Where it cannot work, raise
        BackendUnavailableError with the reason and how to fix it.
        """

    @_hookspec
    def file_operators(self) -> Sequence[FileOperator]:
        """Return readers for ONNX or TFLite operators. Called before a model file is read.

        They may add operators, or replace the engine's own readers.
        """

    # Contexts

    @_hookspec
    def create_backend_context(self, instance: Instance, options: _Options) -> Any:
        """Open the device, and return what later hooks get as `context`.

        Called once in a runtime for each instance and each set of values for the options of
        scope "backend", which are the only ones in `options`. It may raise
        BackendUnavailableError or OptionError.
        """

    @_hookspec
    def close_backend_context(self, context: Any) -> None:
        """Release the device. Called when the runtime closes, after its models are closed."""

    @_hookspec
    def create_model_context(self, context: Any, options: _Options, cache: ProgramCache) -> Any:
        """Return what later hooks get as `model_context`. It may raise OptionError.

        Keep `cache` in it, to store what is compiled for this model between processes.
        """

    @_hookspec
    def opened_instance(self, context: Any, model_context: Any) -> Instance:
        """Return the device's description and driver, if they are known only once it is open.

        Called after `create_model_context`. Reports show it in place of the listed instance.
        Since API version 1.1.
        """

    @_hookspec
    def opened_capabilities(self, context: Any, model_context: Any) -> Capabilities:
        """Return the capabilities for this model, if they depend on the device or the options.

        Called after `create_model_context`. They replace those of `backend_info`. Since API
        version 1.1.
        """

    @_hookspec
    def close_model_context(self, context: Any, model_context: Any) -> None:
        """Release what `create_model_context` made.

        Called when the model closes, after its plans are unloaded and its memory is freed. For a
        model that was dropped without being closed, the garbage collector calls it.
        """

    @_hookspec
    def before_load(self, context: Any, model_context: Any) -> None:
        """Called before the workloads of a plan (a graph compiled for some shapes) are created."""

    @_hookspec
    def after_load(self, context: Any, model_context: Any) -> None:
        """Called when a plan is ready to run."""

    @_hookspec
    def after_run(self, context: Any, model_context: Any) -> None:
        """Called after each complete run of a plan that uses this backend, in that run's thread."""

    @_hookspec
    def before_unload(self, context: Any, model_context: Any) -> None:
        """Called before a plan is unloaded. No run of it is in flight."""

    @_hookspec
    def after_unload(self, context: Any, model_context: Any) -> None:
        """Called when a plan has been unloaded."""

    # Optimization

    @_hookspec
    def preferred_layout(self, context: Any, model_context: Any, options: _Options) -> Layout:
        """Return the layout in which the backend wants convolutions and other spatial layers.

        By default they keep the file's layout.

        The engine adds transposes at the borders only: elementwise layers, concats and the like
        follow their input's layout. When a layer that was converted to this layout is offered to
        `is_layer_supported`, `graph` holds that layer alone.
        """

    @_hookspec
    def optimize_subgraph_view(
        self, subgraph: SubgraphView, context: Any, model_context: Any, options: _Options
    ) -> OptimizationViews:
        """Fuse, precompile, delete or reject layers, and choose how tensors are stored.

        Called for each partition of layers that the backend accepted. By default all stay
        untouched. Replacement layers go to `create_workload` with no further support check. An
        exception rejects the whole subgraph.
        """

    # Memory

    @_hookspec
    def tensor_handle_factory(self, context: Any, model_context: Any) -> TensorHandleFactory:
        """Return the memory that workloads compute in. By default, numpy arrays on the host.

        Called once for each model. Tensors pass between two models with no copy if it returns the
        same object for both.
        """

    @_hookspec
    def edge_handle_factories(
        self, context: Any, model_context: Any
    ) -> Sequence[TensorHandleFactory]:
        """Return other kinds of memory that the backend's workloads can use, best first.

        Called once for each model. A tensor that enters or leaves the backend is put in one of them
        where that saves a copy. The workload's buffer for it then comes from that factory's `view`.
        """

    @_hookspec
    def create_stream(self, context: Any, model_context: Any, profiling: bool) -> Stream:
        """Return a new queue for asynchronous steps. By default a step is done when it returns.

        Called for each working memory, and to upload constants. `profiling` is true only for the
        profiler's stream, on which the profiler calls `Stream.time`.
        """

    # Profiling

    @_hookspec
    def profiling_instruments(self, context: Any, model_context: Any) -> Sequence[Instrument]:
        """Return the instruments that measure this backend's layers. Called for each profile."""

    @_hookspec
    def allocated_bytes(self, context: Any) -> int:
        """Return how many bytes the backend holds now, on its device and in native libraries.

        `conform` fails a backend whose count grows with each load and unload, and `bench` shows
        it. Since API version 1.1.
        """


class ILayerSupport:
    """The hooks that say which layers a backend accepts, and at what cost and precision."""

    @_hookspec
    def is_layer_supported(
        self, layer: AnyLayer, graph: Graph, context: Any, model_context: Any, options: _Options
    ) -> Support:
        """Required. Return `Support.yes()`, or `Support.no(reason)`.

        The layer's tensors give types, shapes, quantization and constant values, and `graph` its
        neighbours. A composite layer that is refused is offered again as its decomposition into
        simpler layers. A layer whose outputs are all empty is offered too, but never reaches
        `create_workload`.
        """

    @_hookspec
    def estimate_cost(
        self, layer: AnyLayer, context: Any, model_context: Any, options: _Options
    ) -> float | None:
        """Return the seconds that an accepted layer would take, or None to have it measured.

        Called only under `placement="fastest"`. If every layer has an estimate on every backend
        that accepts it, the model is placed without being run.
        """

    @_hookspec
    def layer_precision(
        self, layer: AnyLayer, context: Any, model_context: Any, options: _Options
    ) -> Precision | None:
        """Return how precisely an accepted layer is computed, or None if just as it is defined.

        Called by `conform`, `fuzz` and `compare`, which derive their tolerances from the answer
        and print it. It is asked of each layer as it was accepted, before any fusion. Since API
        version 1.1.
        """


class IWorkloadFactory:
    """The hooks that compile the layers that a backend has accepted."""

    @_hookspec
    def create_workload(
        self, layer: AnyLayer, context: Any, model_context: Any, options: _Options
    ) -> Workload:
        """Required. Compile the layer, name its packed weights and declare its scratch memory.

        Called once for each layer of a plan. If it raises, the layer is placed again without this
        backend and a warning is logged, unless the user asked for an error instead.
        """

    @_hookspec
    def after_workloads_created(self, context: Any, model_context: Any) -> None:
        """Called when all of a plan's workloads exist, before any is bound."""
