"""The stand-in for `onnxruntime.InferenceSession`, and its descriptions of a model."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, OptionError, suggest
from ..graph.constant import Array
from ..graph.tensor import TensorSpec
from ..registry.backend import REFERENCE
from ..registry.registry import BackendOptions
from ..runtime.inspection import Inspector
from ..runtime.load import load
from .environment import CPU
from .errors import MissingInputError, translated
from .options import RunOptions, SessionOptions, check_run_options, check_session_options
from .redirection import ACTIVE, Redirection, StandIn, in_engine
from .values import IOBinding, OrtValue, type_name, unwrapped

log = logging.getLogger("backend_core")

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    """Describes a model's input or output, as `onnxruntime.NodeArg` does.

    In `shape`, a symbolic size is its name, or None if it has none.
    """

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """A model's producer, names, version and custom metadata, as in `onnxruntime.ModelMetadata`."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, Any]


class InferenceSession(StandIn):
    """Loads a model and runs it on this engine, with the API of `onnxruntime.InferenceSession`.

    Any thread may call it. `backends` and `options` are those of `bc.load`. Left out, they are
    those of the enclosing `patched` block, or else all backends that are available.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backends: Sequence[object] | None = None,
        options: BackendOptions | None = None,
        **kwargs: Any,
    ):
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        # Libraries read these three private members of ONNX Runtime's class.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        check_session_options(self._sess_options)
        self.set_providers(providers, provider_options)
        redirection = ACTIVE[-1] if ACTIVE else Redirection()
        backends = redirection.backends if backends is None else backends
        loading = {**redirection.loading, **({"options": options} if options else {})}
        source = Path(self._model_path).absolute() if self._model_path else self._model_bytes or b""
        is_missing = isinstance(source, Path) and not source.exists()
        with translated("NoSuchFile" if is_missing else None), in_engine():
            self.model = load(source, backends, **loading)
            """The underlying Model, for reading its `placement` or closing it."""
            self._check = None
            if redirection.check:
                from .checking import SessionCheck

                if self.model.backends == (REFERENCE,):
                    raise OptionError("check needs a backend to compare with the reference")
                chosen = backends or self.model.backends
                self._check = SessionCheck(source, chosen, loading, redirection)
        self._sizes: dict[str, int] = dict(getattr(self._sess_options, "_sizes", {}))
        self._threads = ThreadPoolExecutor(thread_name_prefix="backend-core run_async")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """Run the model and return the named outputs in order, or all of them if none is named."""
        __tracebackhide__ = True
        with translated(), in_engine():
            check_run_options(run_options)
            names, inputs = self._output_names(output_names), self._inputs(input_feed)
            outputs = self.model.run(inputs)
            if self._check:
                self._check.verify(inputs, outputs)
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and then call `callback(outputs, user_data, error)` there.

        `error` is "" after a run that worked.
        """

        def run() -> None:
            try:
                outputs, problem = self.run(names, inputs, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, problem)
            except Exception:
                log.exception("The callback of run_async failed")

        with translated():
            names, inputs = self._output_names(output_names), self._inputs(input_feed)
        self._threads.submit(run)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        inspector = Inspector(self.model)
        # Before version 4 of the format, every initializer had to be listed as an input.
        return self._described(inspector.defaults) if inspector.file.ir_version >= 4 else []

    def get_modelmeta(self) -> ModelMetadata:
        file = Inspector(self.model).file
        return ModelMetadata(
            file.producer_name,
            file.graph_name,
            file.domain,
            file.description,
            file.graph_description,
            file.version,
            dict(file.entries),
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Check the names of ONNX Runtime execution providers, and otherwise ignore them.

        The session keeps its backends. A name that does not end in "ExecutionProvider" raises
        OptionError, and any provider but the CPU's gives a warning.
        """
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if not name.endswith("ExecutionProvider"):
                raise OptionError(f"{name!r} is not a provider. Name backends with backends=[...]")
            if name != CPU:
                message = f"the provider {name!r} is not available; backend-core's backends run it"
                warnings.warn(message, stacklevel=2)

    def enable_fallback(self) -> None:
        """Has no effect: the list of backends says where a layer may go."""

    def disable_fallback(self) -> None:
        """Has no effect: the list of backends says where a layer may go."""

    def end_profiling(self) -> str:
        """Return "" as the profile's file name, since no profile is written."""
        return ""

    def _described(self, specs: Mapping[str, TensorSpec]) -> list[NodeArg]:
        sizes: dict[int | str, int | None] = {"?": None}
        sizes.update(self._sizes.items())
        return [
            NodeArg(name, type_name(spec.dtype), [sizes.get(n, n) for n in spec.shape or ()])
            for name, spec in specs.items()
        ]

    def _output_names(self, names: Sequence[str] | None) -> Sequence[str]:
        known = self.model.outputs
        if isinstance(names, str | Mapping):
            raise InputError(f"output_names must be a list of names or None, not {type(names)}")
        for name in names or ():
            if name not in known:
                raise InputError(f"the model has no output {name!r}. {suggest(name, known)}")
        return list(names or known)

    def _inputs(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self.model.inputs if name not in feed]:
            raise MissingInputError(f"the inputs {missing} are missing from {list(feed)}")
        inputs = {name: unwrapped(value) for name, value in feed.items()}
        for name, spec in self.model.inputs.items():
            # ONNX Runtime does not check the rank of an input that is declared as a scalar.
            if spec.shape == () and np.ndim(inputs[name]) and np.size(inputs[name]) == 1:
                value = inputs[name]
                inputs[name] = value[0] if isinstance(value, list) else np.reshape(value, ())
            shape = np.shape(inputs[name]) if self._sizes else ()
            for symbol, size in zip(spec.shape or (), shape, strict=False):
                if (fixed := self._sizes.get(str(symbol), size)) != size:
                    raise InputError(f"input {name!r}: {symbol} is fixed to {fixed}, not {size}")
        return inputs
