"""`load` and `read`: the short ways from a file to a model or a network."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack, cast

from ..errors import ModelError, OptionError, suggest
from ..formats import Source, import_graph
from ..frontend.imported import ImportedGraph, lower_with_plain_sizes
from ..graph.builder.assembly import Variable
from ..graph.builder.network import Network
from ..limits import Limits
from ..optimizer.optimize import require_outputs
from ..optimizer.settings import OptimizerOptions, OptimizerSettings
from ..plugin.operators import FileOperator
from ..registry.backend import REFERENCE
from ..registry.registry import BackendOptions
from .hints import refuse_onnxruntime_arguments
from .io.inputs import fixed_sizes, with_shapes
from .model import UNDECLARED, Model, _stateless
from .plan.plan import next_name
from .runtime import Runtime
from .settings import RuntimeOptions, require_count
from .shapes.specializer import Specializer

Shapes = Mapping[str, Sequence[int] | int]
"""The type of `shapes=`: maps an input's name to its shape, or a dimension's name to its size."""


class LoadOptions(OptimizerOptions, RuntimeOptions):
    """The optimizer and runtime keywords that `load` accepts besides its named parameters."""


def load(
    source: Source | Network,
    backends: Sequence[object] | None = None,
    options: BackendOptions | None = None,
    *,
    runtime: Runtime | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    max_plans: int = 32,
    extra_outputs: Sequence[str] = (),
    carry: Mapping[str, str] | None = None,
    **keywords: Unpack[LoadOptions],
) -> Model:
    """Load an ONNX or TFLite model from a path or bytes, or a Network.

    `backends` are ids or plugins in order of preference; by default, all that are available.
    `options` holds a dict for each backend id. Without a `runtime`, the model has one of its own.
    `shapes` fixes an input's shape, or a symbolic dimension by its name. `signature` picks one of a
    TFLite file's signatures. At most `max_plans` compiled plans, for different shapes, are kept.
    `extra_outputs` names values inside the model to return as well, which keeps them from being
    fused away. `carry` maps outputs to the inputs that they feed in the next run, as in
    `{"present.*": "past_key_values.*"}`. Those become state, which starts as zeros or empty, and
    are removed from the model's `inputs` and `outputs`.
    """
    return open_model(
        source,
        backends,
        options,
        runtime=runtime,
        shapes=shapes,
        signature=signature,
        max_plans=max_plans,
        extra_outputs=extra_outputs,
        carry=carry,
        **keywords,
    )


def open_model(
    source: Source | Network,
    backends: Sequence[object] | None,
    options: BackendOptions | None = None,
    keep_weights: bool = False,
    /,
    *,
    runtime: Runtime | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    max_plans: int = 32,
    extra_outputs: Sequence[str] = (),
    carry: Mapping[str, str] | None = None,
    **keywords: Any,
) -> Model:
    """Load a model as `load` does, with one more argument, `keep_weights`.

    It stops a static model from freeing the file's weights once the backends have their copies.
    """
    refuse_onnxruntime_arguments(backends, keywords)
    require_count("max_plans", max_plans)
    running, optimizer = _divided(keywords)
    with ExitStack() as on_error:
        shared, runtime = runtime is not None, runtime or on_error.enter_context(Runtime())
        selection = on_error.enter_context(runtime.select(backends, options, **running))
        settings = OptimizerSettings.of(optimizer, selection.ids)
        specializer = Specializer(selection._session, settings, max_plans)
        parsed: Network | ImportedGraph
        if isinstance(source, Network):
            if shapes or signature or carry:
                raise OptionError("shapes, signature and carry apply to files, not to a Network")
            require_outputs(parsed := _exposing(source, extra_outputs))
        else:
            parsed = _returning(_imported(source, specializer, shapes, signature), extra_outputs)
        model = Model(parsed, specializer, selection if shared else runtime, keep_weights, carry)
        on_error.pop_all()
        return model


def read(
    source: Source,
    *,
    shapes: Shapes | None = None,
    signature: str | None = None,
    backends: Sequence[object] = (),
    runtime: Runtime | None = None,
    limits: Limits | None = None,
) -> Network:
    """Read a file into a Network. `shapes` must fix every symbolic input shape.

    `backends` names the plugins whose file operators the model needs. Raises ModelError if the
    model draws random numbers, or if data decides its shapes or branches: those need `load`.
    """
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        selection = cleanup.enter_context(runtime.select(backends or [REFERENCE]))
        specializer = Specializer(
            selection._session, OptimizerSettings(limits=limits or Limits()), 1
        )
        imported = _imported(source, specializer, shapes, signature)
        inputs = _stateless(imported).inputs
        if loose := {name: str(spec) for name, spec in inputs.items() if not spec.is_static}:
            raise OptionError(f"a Network is static: give shapes= for {loose}")
        infos = {name: spec.sample() for name, spec in inputs.items()}
        stage = specializer.specialize(_stateless(imported), infos)
    if stage.computed:
        raise ModelError("it draws random numbers, which a Network cannot; use load")
    if stage.rest is not None:
        raise ModelError(
            "its shapes or branches depend on data, so it is not one Network; use load"
        )
    network = Network.of(stage.network.inputs, stage.network.layers, stage.network.outputs)
    for name, (start, _) in imported.variables.items():
        assert start.constant
        update = network.outputs.pop(next_name(name))
        network.variables[name] = Variable(network.inputs.pop(name), start.constant, update)
    return network


def _imported(
    source: Source, specializer: Specializer, shapes: Shapes | None, signature: str | None
) -> ImportedGraph:
    operators = [
        operator if backend.capabilities.dynamic_shapes else _for_plain_sizes(operator)
        for backend in reversed(list(specializer.session.backends))
        for operator in backend.call("file_operators", Sequence) or ()
    ]
    imported = import_graph(source, operators, specializer.settings.limits, signature)
    inputs = with_shapes(imported.inputs, shapes or {})
    return replace(imported, inputs=inputs, fixed_sizes=fixed_sizes(imported.inputs, inputs))


def _for_plain_sizes(operator: FileOperator) -> FileOperator:
    if not isinstance(operator, FileOperator):
        return operator  # Reading the file says what is wrong with it.
    return replace(operator, lower=functools.partial(lower_with_plain_sizes, operator.lower))


def _divided(keywords: Mapping[str, Any]) -> tuple[RuntimeOptions, OptimizerOptions]:
    known = [*LoadOptions.__annotations__, *inspect.signature(load).parameters]
    for name in keywords:
        if name not in LoadOptions.__annotations__:
            raise OptionError(f"unknown keyword {name!r}. {suggest(name, known)}")
    running = {k: v for k, v in keywords.items() if k in RuntimeOptions.__annotations__}
    optimizer = {k: v for k, v in keywords.items() if k not in running}
    return cast(RuntimeOptions, running), cast(OptimizerOptions, optimizer)


def _returning(imported: ImportedGraph, names: Sequence[str]) -> ImportedGraph:
    _require_values(names, (name for op in imported.operations for name in op.outputs if name))
    extra = {name: UNDECLARED for name in names if name not in imported.outputs}
    return replace(imported, outputs={**imported.outputs, **extra})


def _exposing(network: Network, names: Sequence[str]) -> Network:
    if not names:
        return network
    tensors = {tensor.name: tensor for layer in network for tensor in layer.outputs}
    _require_values(names, tensors)
    extra = {name: tensors[name] for name in names if name not in network.outputs}
    exposed = Network.of(network.inputs, network.layers, network.outputs | extra)
    exposed.variables = network.variables
    return exposed


def _require_values(names: Sequence[str], values: Iterable[str]) -> None:
    if isinstance(names, str):
        raise OptionError(f"extra_outputs takes a list of names, not {names!r}")
    known = dict.fromkeys(values if names else ())
    for name in names:
        if name not in known:
            raise OptionError(f"the model computes no value {name!r}. {suggest(name, known)}")
