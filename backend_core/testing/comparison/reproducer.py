"""Writes failing layers as a test that needs neither the model nor its inputs."""

import dataclasses
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ... import layers
from ...graph.constant import Array
from ...graph.tensor import Quantization, Tensor, bfloat16
from ...memory.handles import as_bytes
from ...plugin.precision import Precision
from ...registry.backend import Backend
from ..agreement import Tolerance
from ..locating import address, is_installed
from .localizing import Finding

_TEST = '''\
"""The smallest part of a model on which `compare` found a backend to be wrong."""

from pathlib import Path

import numpy as np

import backend_core as bc
from backend_core import layers
from backend_core.testing import Tolerance, assert_backends_agree
{imports}

def saved(name, dtype, shape):
    with np.load(Path(__file__).with_suffix(".npz")) as data:
        return data[name].view(dtype).reshape(shape)


def test_fault():
    net, inputs = bc.Network(), {{}}
{body}
    assert_backends_agree(
        net,
        inputs,
{arguments}
    )


if __name__ == "__main__":
    test_fault()
'''


def write_test(
    folder: Path,
    finding: Finding,
    backend: Backend,
    reference: Backend,
    precision: Precision | None,
) -> Path:
    """Write a test, and its data beside it. Text from the model appears only in literals."""
    source = _TestSource()
    for tensor, value in finding.inputs.items():
        source.input(tensor, value)
    for layer in finding.part:
        operands = [source.name(tensor) for tensor in layer.inputs]
        call = [source.literal(layer.descriptor), *operands, f"name={layer.name!a}"]
        if layer.output.quantization and isinstance(layer.descriptor, layers.Arithmetic):
            call.append(f"quantization={source.literal(layer.output.quantization)}")
            call.append(f"stored_as={source.literal(layer.output.dtype)}")
        results = ", ".join(map(source.name, layer.outputs))
        source.lines.append(f"with net.scope({layer.name!a}, {layer.origins!a}):")
        source.lines.append(f"    [{results}] = net.layer({', '.join(call)})")
    rules = {source.name(tensor): rule for tensor, rule in finding.rules.items()}
    source.lines += [f"net.output({name!r}, {name})" for name in rules]
    arguments = {
        "backends": [_findable(backend)],
        "options": _changed_options(backend),
        "reference": _findable(reference),
        "reference_options": _changed_options(reference),
        "tolerance": rules,
        "passes": False,
    }
    arguments |= {"precision": str(precision)} if precision else {}
    keywords = [f"        {key}={source.literal(value)}," for key, value in arguments.items()]
    text = _TEST.format(
        imports="".join(f"{line}\n" for line in sorted(source.imports)),
        body="\n".join(f"    {line}" for line in source.lines),
        arguments="\n".join(keywords),
    )
    # A name made from the contents overwrites nothing but the same test.
    contents = b"".join([text.encode(), *(data.tobytes() for data in source.data.values())])
    stem = re.sub(r"\W+", "_", f"{backend.id}_{finding.part.layers[0].type}", flags=re.ASCII)
    path = folder / f"test_{stem.lower()}_{zlib.crc32(contents):08x}.py"
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path.with_suffix(".npz"), allow_pickle=False, **source.data)
    path.write_text(text, encoding="utf-8")
    return path


class _TestSource:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.imports: set[str] = set()
        self.data: dict[str, Array] = {}
        self._names: dict[Tensor, str] = {}

    def name(self, tensor: Tensor) -> str:
        """The tensor's variable. A constant is defined when it is first named."""
        if tensor not in self._names:
            name = self._names[tensor] = f"t{len(self._names)}"
            if tensor.constant:
                value = self._saved(name, tensor, tensor.value)
                quantization = self.literal(tensor.quantization)
                self.lines.append(f"{name} = net.constant({value}, quantization={quantization})")
        return self._names[tensor]

    def input(self, tensor: Tensor, value: Array) -> None:
        name = self.name(tensor)
        info = ", ".join(map(self.literal, (tensor.shape, tensor.dtype, tensor.quantization)))
        self.lines.append(f"{name} = net.input({name!r}, {info})")
        self.lines.append(f"inputs[{name!r}] = {self._saved(name, tensor, value)}")

    def literal(self, value: Any) -> str:
        """An expression for a value."""
        match value:
            case np.dtype():
                return "bc.bfloat16" if value == bfloat16 else repr(value.name)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case PurePath():
                return f"Path({str(value)!a})"
            case Quantization(axis=None):
                return f"bc.Quantization({value.scale!r}, {value.zero_point})"
            case Quantization():
                scales, zeros = map(self._array, (value.scales, value.zero_points))
                return f"bc.Quantization({scales}, {zeros}, {value.axis})"
            case Mapping():
                pairs = (f"{key!a}: {self.literal(item)}" for key, item in value.items())
                return "{" + ", ".join(pairs) + "}"
            case list():
                return "[" + ", ".join(map(self.literal, value)) + "]"
            case tuple():
                return "(" + ", ".join(map(self.literal, value)) + "," * (len(value) == 1) + ")"
            case _ if dataclasses.is_dataclass(value):
                return self._instance(value)
        return ascii(value)

    def _instance(self, value: Any) -> str:
        kind = type(value)
        name = kind.__name__
        if getattr(layers, name, None) is kind:
            name = f"layers.{name}"
        elif kind is not Tolerance:
            self.imports.add(f"from {kind.__module__} import {name}")
        given = (
            f"{field.name}={self.literal(getattr(value, field.name))}"
            for field in dataclasses.fields(value)
            if field.init and getattr(value, field.name) != field.default
        )
        return f"{name}({', '.join(given)})"

    def _array(self, values: Sequence[float]) -> str:
        name, array = f"q{len(self.data)}", np.array(values)
        self.data[name] = as_bytes(array)
        return f"saved({name!r}, {array.dtype.name!r}, -1)"

    def _saved(self, name: str, tensor: Tensor, value: Array) -> str:
        """Saved as bytes, since .npz has no bfloat16."""
        self.data[name] = as_bytes(value)
        return f"saved({name!r}, {self.literal(tensor.dtype)}, {tensor.shape})"


def _findable(backend: Backend) -> str:
    """Its id, or where to load it from if it is not installed."""
    installed = is_installed(backend.plugin.source, backend.plugin.info.id)
    return backend.id if installed else address(backend.plugin.source) or backend.id


def _changed_options(backend: Backend) -> dict[str, dict[str, Any]]:
    defaults = {option.name: option.default for option in backend.plugin.info.options}
    changed = {name: value for name, value in backend.options.items() if value != defaults[name]}
    return {backend.id: changed} if changed else {}
