"""ONNX's backend interface, for its test runner and for scripts that are written against it.

>>> from backend_core.onnx_backend import Backend
>>> (y,) = Backend.using(["cl", "ref"]).prepare(model).run([x])

As ONNX's convention has it, this module can stand in for the class.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from .errors import InputError, OptionError
from .formats import Source
from .runtime.load import load
from .runtime.model import Model

__all__ = ["Backend", "BackendRep"]


class BackendRep(base.BackendRep):
    """A model that `Backend.prepare` has loaded, ready to run."""

    def __init__(self, model: Model):
        self.model = model
        """The underlying Model, for reading its `placement` or closing it."""
        self._outputs = base.namedtupledict("Outputs", list(model.outputs))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a list of arrays, a dict of them, or one array, and return a tuple of outputs.

        The tuple can be indexed by position or by output name.
        """
        if not isinstance(inputs, Mapping):
            names = list(self.model.inputs)
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise InputError(f"expected the {len(names)} inputs {names}, not {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        return self._outputs(*self.model.run(inputs, **kwargs).values())


class Backend(base.Backend):
    """Runs models on every available backend, or on those given to `using`.

    ONNX's "CPU" is the only device, as arrays are always on the host. The backends decide where
    the work is done.
    """

    _settings: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def using(cls, backends: Sequence[object] | None = None, **settings: Any) -> type[Self]:
        """Return a subclass of Backend that passes these arguments on to `load`."""
        merged = {**cls._settings, "backends": backends, **settings}
        return type(cls.__name__, (cls,), {"_settings": merged})

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a ModelProto, a path or bytes, ready to run. Other keywords are those of `load`."""
        if not cls.supports_device(device):
            raise OptionError(f"the device must be 'CPU', not {device!r}; choose with `using`")
        # ONNX's test runner hands its tolerances to the backend as well.
        settings = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(load(model, **{**cls._settings, **settings}))

    @classmethod
    def run_model(
        cls, model: Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.model:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the newest opset unless `opset_version` is given."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"expected the {len(names)} inputs {names}, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in arrays.items()
            ],
            # The types of outputs come from running the node, whatever is declared.
            [
                helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None)
                for n in node.output
                if n
            ],
        )
        opsets = {node.domain: 1, "": kwargs.pop("opset_version", onnx.defs.onnx_opset_version())}
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        return cls.run_model(
            helper.make_model(graph, opset_imports=imports), arrays, device, **kwargs
        )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
