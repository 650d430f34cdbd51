"""`WorkloadTable`, which implements a backend's hooks from a function for each layer type."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from ..graph.dtypes import numpy_dtype
from ..graph.graph import SubgraphView
from ..graph.layer import AnyLayer
from ..graph.layers.base import Descriptor
from ..graph.tensor import DType
from .declarations import Support
from .marker import hookimpl
from .views import OptimizationViews
from .workload import Buffers, Step, Workload

SupportCheck = Callable[..., str | None]
"""A function that takes a layer, and returns the reason to refuse it, or None to accept it."""
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Registration:
    """One entry of a WorkloadTable: a function that makes workloads, and the layers it accepts."""

    create: Callable[..., Workload] | None
    """The function that makes a layer's Workload, or None if the output aliases the input."""
    check: SupportCheck | None
    dtypes: frozenset[DType] | None
    quantized: bool


class WorkloadTable:
    """A registry of workloads by layer type.

    Its methods `is_layer_supported`, `create_workload` and `optimize_subgraph_view` can serve as a
    backend's hooks of those names.

    >>> table = WorkloadTable()
    >>> is_layer_supported, create_workload = table.is_layer_supported, table.create_workload
    >>> @table.function(layers.Reshape, dtypes=["float32"])
    ... def reshape(layer, x):
    ...     return x.reshape(layer.output.shape)

    A layer is accepted if its type has an entry, its tensors are all among the entry's `dtypes`
    (any, if that is None), none is quantized unless `quantized` is set, and `check` gives no
    reason against it. A type may have several entries: the first that accepts is used.

    Like hooks, `check` and workload functions name the arguments that they want after `layer`:
    `context`, `model_context` and `options`.
    """

    def __init__(self) -> None:
        self._entries: dict[type[Descriptor], list[_Registration]] = {}

    def workload(
        self,
        *types: type[Descriptor],
        check: SupportCheck | None = None,
        dtypes: Iterable[DTypeLike] | None = None,
        quantized: bool = False,
    ) -> Callable[[F], F]:
        """Decorate a function that takes a layer of one of `types` and returns its Workload."""
        allowed = _types(dtypes)

        def register(create: F) -> F:
            for kind in types:
                self._entries.setdefault(kind, []).append(
                    _Registration(create, check, allowed, quantized)
                )
            return create

        return register

    def function(
        self,
        *types: type[Descriptor],
        check: SupportCheck | None = None,
        dtypes: Iterable[DTypeLike] | None = None,
        quantized: bool = False,
    ) -> Callable[[F], F]:
        """Decorate `function(layer, *input_arrays)`, which returns the layer's output arrays.

        The function runs on the host in each run. Even with `dynamic_shapes`, the layer that it is
        given has concrete sizes.
        """
        add = self.workload(*types, check=check, dtypes=dtypes, quantized=quantized)

        def register(function: F) -> F:
            add(lambda layer: Workload(functools.partial(_bind_function, function, layer)))
            return function

        return register

    def alias(
        self,
        *types: type[Descriptor],
        check: SupportCheck | None = None,
        dtypes: Iterable[DTypeLike] | None = None,
        quantized: bool = False,
    ) -> None:
        """Accept layers whose output holds the same bytes as their input, such as a reshape.

        They need no workload, as the table's `optimize_subgraph_view` deletes them. Use that method
        as the backend's hook, or start your own hook from the views that it returns.
        """
        for kind in types:
            self._entries.setdefault(kind, []).append(
                _Registration(None, check, _types(dtypes), quantized)
            )

    @hookimpl
    def optimize_subgraph_view(
        self,
        subgraph: SubgraphView,
        context: Any,
        model_context: Any,
        options: Mapping[str, Any],
    ) -> OptimizationViews:
        offered = {"context": context, "model_context": model_context, "options": options}
        views = OptimizationViews(subgraph)
        for layer in subgraph:
            found = self._find(layer, offered)
            if isinstance(found, _Registration) and found.create is None:
                views.delete(layer)
        return views

    @hookimpl
    def is_layer_supported(
        self, layer: AnyLayer, context: Any, model_context: Any, options: Mapping[str, Any]
    ) -> Support:
        offered = {"context": context, "model_context": model_context, "options": options}
        found = self._find(layer, offered)
        return Support.no(found) if isinstance(found, str) else Support.yes()

    @hookimpl
    def create_workload(
        self, layer: AnyLayer, context: Any, model_context: Any, options: Mapping[str, Any]
    ) -> Workload:
        offered = {"context": context, "model_context": model_context, "options": options}
        found = self._find(layer, offered)
        if isinstance(found, str):
            raise ValueError(found)
        if found.create is None:
            raise ValueError("it is an alias, which needs the table's optimize_subgraph_view")
        workload: Workload = _call(found.create, layer, offered)
        return workload

    def _find(self, layer: AnyLayer, offered: Mapping[str, Any]) -> _Registration | str:
        reasons = []
        for entry in self._entries.get(type(layer.descriptor), ()):
            if (reason := _refusal(entry, layer, offered)) is None:
                return entry
            reasons.append(reason)
        return "; ".join(dict.fromkeys(reasons)) or f"no workload for {layer.type}"


def _bind_function(
    function: Callable[..., Any], layer: AnyLayer, buffers: Buffers
) -> Step | Sequence[Step]:
    plain = buffers.sizes.evaluate(layer)
    return Workload.of_function(functools.partial(function, plain)).bind(buffers)


def _types(dtypes: Iterable[DTypeLike] | None) -> frozenset[DType] | None:
    return None if dtypes is None else frozenset(map(numpy_dtype, dtypes))


def _refusal(entry: _Registration, layer: AnyLayer, offered: Mapping[str, Any]) -> str | None:
    for tensor in layer.inputs + layer.outputs:
        if tensor.quantization and not entry.quantized:
            return f"{layer.type} does not take quantized {tensor.dtype}"
        if entry.dtypes is not None and tensor.dtype not in entry.dtypes:
            return f"{layer.type} does not take {tensor.dtype}"
    if entry.create is None and layer.inputs[0].constant:
        return f"{layer.type} is an alias, which a constant cannot have"
    reason = _call(entry.check, layer, offered) if entry.check else None
    if reason is not None and not isinstance(reason, str):
        raise TypeError(f"a check returns a reason to refuse, or None to accept; not {reason!r}")
    return reason


def _call(function: Callable[..., Any], layer: AnyLayer, offered: Mapping[str, Any]) -> Any:
    return function(layer, **{name: offered[name] for name in _wanted(function) if name in offered})


@functools.lru_cache(maxsize=1024)
def _wanted(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)[1:]
