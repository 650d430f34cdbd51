"""`load` and `read`: the short ways from a file to a model or a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from ..cache.programs import FilePath
from ..errors import ModelError, OptionError, suggest
from ..formats import Source, read_template
from ..graph.assembly import Variable
from ..graph.network import Network
from ..graph.template import NetworkTemplate
from ..limits import Limits
from ..optimizer.optimize import require_outputs
from ..optimizer.settings import OptimizerOptions, Settings
from ..registry.backend import REFERENCE
from ..registry.registry import BackendOptions
from .model import Model, _stateless
from .planner import Planner
from .runtime import Runtime
from .state import next_name

Shapes = Mapping[str, Sequence[int]]


def load(
    source: Source | Network,
    backends: Sequence[object] | None = None,
    options: BackendOptions | None = None,
    *,
    runtime: Runtime | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    max_plans: int = 32,
    programs: FilePath | None = None,
    **optimizer: Unpack[OptimizerOptions],
) -> Model:
    """Load an ONNX or TFLite model from a path or bytes, or a Network.

    `backends` are ids or plugins in order of preference; by default, all that are available.
    `options` holds a dict for each backend id. Without a `runtime`, the model has one of its own.
    `shapes` fixes symbolic input shapes. `signature` picks one of a TFLite file's. At most
    `max_plans` plans are kept for different shapes. `programs` is a file from `save_programs`.
    """
    if not isinstance(max_plans, int) or max_plans < 1:
        raise OptionError(f"max_plans must be a positive integer, not {max_plans!r}")
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        selection = cleanup.enter_context(runtime.select(backends, options, programs=programs))
        planner = Planner(runtime, selection, Settings.of(optimizer, selection.ids), max_plans)
        parsed: Network | NetworkTemplate
        if isinstance(source, Network):
            if shapes or signature:
                raise OptionError("shapes and signature apply to files, not to a Network")
            require_outputs(parsed := source)
        else:
            parsed = _template(source, planner, shapes, signature)
        model = Model(parsed, planner, owned := ExitStack())
        owned.push(cleanup.pop_all())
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

    `backends` names the plugins whose file operators the model needs.
    """
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        selection = cleanup.enter_context(runtime.select(backends or [REFERENCE]))
        planner = Planner(runtime, selection, Settings(limits=limits or Limits()), 1)
        template = _template(source, planner, shapes, signature)
        inputs = _stateless(template).inputs
        if loose := {name: str(spec) for name, spec in inputs.items() if not spec.is_static}:
            raise OptionError(f"a Network is static: give shapes= for {loose}")
        infos = {name: spec.sample() for name, spec in inputs.items()}
        stage = planner.trace(_stateless(template), infos, {})
    if stage.rest is not None:
        raise ModelError(
            "its shapes or branches depend on data, so it is not one Network; use load"
        )
    network = Network.of(stage.network.inputs, stage.network.layers, stage.network.outputs)
    for name, (start, _) in template.variables.items():
        assert start.constant
        update = network.outputs.pop(next_name(name))
        network.variables[name] = Variable(network.inputs.pop(name), start.constant, update)
    return network


def _template(
    source: Source, planner: Planner, shapes: Shapes | None, signature: str | None
) -> NetworkTemplate:
    lists = [backend.call("file_operators", Sequence) or () for backend in planner.backends]
    operators = [operator for listed in reversed(lists) for operator in listed]
    template = read_template(source, operators, planner.settings.limits, signature)
    inputs = dict(template.inputs)
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise OptionError(f"shapes names {name!r}, not an input. {suggest(name, inputs)}")
        if not inputs[name].accepts(tuple(shape)):
            raise OptionError(f"input {name!r} is {inputs[name]}, and cannot be {list(shape)}")
        inputs[name] = replace(inputs[name], shape=tuple(shape))
    return replace(template, inputs=inputs)
