"""Writes failing layers as a test that needs neither the model nor its inputs."""

import dataclasses
import math
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ... import layers
from ...formats.exporting import to_onnx
from ...graph.builder.network import Network
from ...memory.handles import as_bytes
from ...plugin.precision import Precision
from ...registry.backend import Backend
from ..agreement import Tolerance
from ..locating import address, is_installed
from .localizing import Finding

_TEST = '''\
"""The smallest part of a model on which `compare` found a backend to be wrong.

Its layers are the saved network beside this file, and the bytes of its inputs are in the .npz.
"""

from pathlib import Path

import numpy as np

import backend_core as bc
from backend_core.testing import Tolerance, assert_backends_agree
{imports}

def test_fault():
    net = bc.read(Path(__file__).with_suffix(".onnx"))
    with np.load(Path(__file__).with_suffix(".npz")) as data:
        inputs = {{k: data[k].view(x.dtype).reshape(x.shape) for k, x in net.inputs.items()}}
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
    """Write a pytest file that reproduces `finding` into `folder`, and return its path.

    Its network and inputs are saved beside it. The test's source holds no text from the model.
    """
    inputs = {f"x{number}": tensor for number, tensor in enumerate(finding.inputs)}
    outputs = {f"y{number}": tensor for number, tensor in enumerate(finding.rules)}
    network = to_onnx(Network.of(inputs, finding.part, outputs), exact=True).SerializeToString()
    # As bytes, since .npz has no bfloat16.
    data = {name: as_bytes(finding.inputs[tensor]) for name, tensor in inputs.items()}
    arguments = {
        "backends": [_findable(backend)],
        "options": _changed_options(backend),
        "reference": _findable(reference),
        "reference_options": _changed_options(reference),
        "tolerance": {name: finding.rules[tensor] for name, tensor in outputs.items()},
        "passes": False,
    }
    arguments |= {"precision": str(precision)} if precision else {}
    imports = _imports(type(layer.descriptor) for layer in finding.part)
    keywords = [f"        {key}={_literal(x, imports)}," for key, x in arguments.items()]
    text = _TEST.format(imports="".join(sorted(imports)), arguments="\n".join(keywords))
    # A name made from the contents overwrites nothing but the same test.
    contents = b"".join([text.encode(), network, *(array.tobytes() for array in data.values())])
    stem = re.sub(r"\W+", "_", f"{backend.id}_{finding.part.layers[0].type}", flags=re.ASCII)
    path = folder / f"test_{stem.lower()}_{zlib.crc32(contents):08x}.py"
    folder.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".onnx").write_bytes(network)
    np.savez_compressed(path.with_suffix(".npz"), allow_pickle=False, **data)
    path.write_text(text, encoding="utf-8")
    return path


def _imports(kinds: Iterable[type]) -> set[str]:
    """Return import lines for the types that a plugin defines.

    Reading a saved network does not import them.
    """
    own = (kind for kind in kinds if getattr(layers, kind.__name__, None) is not kind)
    return {f"from {kind.__module__} import {kind.__name__}\n" for kind in own}


def _literal(value: Any, imports: set[str]) -> str:
    """Return Python source for an option or a tolerance, and add its imports to `imports`."""
    match value:
        case np.dtype():
            return "bc.bfloat16" if value.name == "bfloat16" else repr(value.name)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case PurePath():
            return f"Path({str(value)!a})"
        case Mapping():
            return "{" + ", ".join(f"{k!a}: {_literal(x, imports)}" for k, x in value.items()) + "}"
        case list() | tuple():
            items = ", ".join(_literal(item, imports) for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * bool(value)})"
        case _ if dataclasses.is_dataclass(value):
            imports |= set() if isinstance(value, Tolerance) else _imports([type(value)])
            given = (
                f"{field.name}={_literal(getattr(value, field.name), imports)}"
                for field in dataclasses.fields(value)
                if field.init and getattr(value, field.name) != field.default
            )
            return f"{type(value).__name__}({', '.join(given)})"
    return ascii(value)


def _findable(backend: Backend) -> str:
    """Return text by which a generated test can load this backend: its id, or else "file.py:name".

    The file is given only for a plugin that is not installed.
    """
    installed = is_installed(backend.plugin.source, backend.plugin.info.id)
    return backend.id if installed else address(backend.plugin.source) or backend.id


def _changed_options(backend: Backend) -> dict[str, dict[str, Any]]:
    defaults = {option.name: option.default for option in backend.plugin.info.options}
    changed = {name: value for name, value in backend.options.items() if value != defaults[name]}
    return {backend.id: changed} if changed else {}
