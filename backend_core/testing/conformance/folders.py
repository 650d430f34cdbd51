"""Exports conformance cases as ONNX test folders, and checks the outputs that come back.

This tests a device that has no Python. A case's folder has the layout of ONNX's own backend tests:
`model.onnx`, and `test_data_set_0` with `input_N.pb` and `output_N.pb`. `data.json` holds the
tolerances. The user's runner adds `actual_N.pb` or `actual_N.raw` for each output.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ...errors import Error, OptionError, UnsupportedLayerError
from ...formats.onnx.export import ExportSettings, write_standard
from ...formats.onnx.tensors import TensorReader
from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.tensor import FLOATS, Quantization, TensorInfo
from ...limits import Limits
from ...plugin.precision import Precision
from ...registry.backend import REFERENCE
from ...runtime.load import load
from ...runtime.runtime import Runtime
from ..agreement import Tolerance, check_agreement
from ..cases import Case, all_cases
from ..declared import as_precision, loosened
from ..environment import environment
from .known import KnownFailures, Listing
from .report import CaseResult, ConformanceReport, Listed
from .suite import choose_cases, our_cases

_VERSION = 1
_INDEX, _DATA = "cases.json", "test_data_set_0"


def export_cases(
    folder: Path,
    *,
    cases: Iterable[str] = (),
    quick: bool = False,
    seed: int = 0,
    opset: int = 21,
    progress: Callable[[str], object] = lambda name: None,
) -> dict[str, Any]:
    """Write conformance cases as ONNX test folders, to run on a device that has no Python.

    `folder` must be new or empty. Returns the index that is saved there, which lists the cases
    written, and those left out because standard ONNX cannot express them.
    """
    settings, known = ExportSettings(opset, False), {case.name: case for case in all_cases()}
    chosen = choose_cases(our_cases(), cases, quick)
    if folder.exists() and any(folder.iterdir()):
        raise OptionError(f"the folder {folder} is not empty; export into a new one")
    index: dict[str, Any] = {"version": _VERSION, "opset": opset, "cases": [], "left_out": {}}
    with Runtime() as runtime:
        index["environment"] = environment([], seed)
        for entry in chosen:
            progress(entry.name)
            try:
                _export(known[entry.name], folder / entry.name, settings, seed, runtime)
                index["cases"].append(entry._asdict())
            except UnsupportedLayerError as error:
                index["left_out"][entry.name] = str(error).splitlines()[-1].strip()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")
    return index


def judge_outputs(
    folder: Path,
    *,
    cases: Iterable[str] = (),
    quick: bool = False,
    known_failures: Listing = (),
    precision: str | None = None,
) -> ConformanceReport:
    """Check the `actual_N` output files added to an exported folder, and return the report.

    The expected values and tolerances are the folder's own, whichever release wrote it. A case with
    no output at all counts as refused.
    """
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        if index["version"] != _VERSION:
            raise OptionError(f"{folder} has version {index['version']}; upgrade backend-core")
        listed = [Listed(**entry) for entry in index["cases"]]
        noted = {**index["environment"], "backends": {"outputs": _OUTPUTS}}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OptionError(f"{folder} was not written by `conform --export`: {error!r}") from None
    known = KnownFailures(known_failures, listed)
    chosen = choose_cases(listed, cases, quick)
    declared = as_precision(precision) or Precision()
    results = tuple(known.judge(_judged(case, folder / case.name, declared)) for case in chosen)
    results = tuple(replace(result, precision=precision or "") for result in results)
    refused = {result.name for result in results if result.status == "refused"}
    problems = known.stale(lambda case: case.name in refused)
    if len(refused) == len(results):
        problems.insert(0, f"no case has a {_DATA}/actual_0.pb or .raw, so nothing was tested")
    return ConformanceReport("outputs", results, tuple(problems), noted)


_OUTPUTS: Mapping[str, Any] = {
    "device": "outputs that were brought back",
    "driver": "",
    "options": {},
}


def _export(
    case: Case, folder: Path, settings: ExportSettings, seed: int, runtime: Runtime
) -> None:
    network, inputs = case.network(), case.inputs(seed)
    # A variable is one more input. Its next value is left out, as the case has no rule for it.
    state = {name: variable.tensor for name, variable in network.variables.items()}
    inputs |= {name: variable.initial.value for name, variable in network.variables.items()}
    network = Network.of(network.inputs | state, network.layers, network.outputs)
    with load(network, [REFERENCE], runtime=runtime, passes=False) as reference:
        expected = reference.run(inputs)
    constants = [x.value for layer in network for x in layer.inputs if x.constant]
    values = (*inputs.values(), *constants, *expected.values())
    special = any(x.dtype in FLOATS and not np.isfinite(x).all() for x in values)
    model, rounded = write_standard(network, replace(settings, strict_nan=special))
    rules = {
        name: Tolerance(absolute=1) if rounded and rule == Tolerance() else rule
        for name, rule in case.tolerances().items()
    }
    (folder / _DATA).mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    ordered = {name: inputs[name] for name in network.inputs}
    for stem, arrays in (("input", ordered), ("output", expected)):
        for number, (name, array) in enumerate(arrays.items()):
            onnx.save_tensor(
                numpy_helper.from_array(array, name), folder / _DATA / f"{stem}_{number}.pb"
            )
    outputs = [
        {
            "name": name,
            "tolerance": asdict(rules[name]),
            "quantization": tensor.quantization and asdict(tensor.quantization),
        }
        for name, tensor in network.outputs.items()
    ]
    atol = max(_element_bound(rules[name], array) for name, array in expected.items())
    data = {"model_name": case.name, "rtol": 0, "atol": atol, "outputs": outputs}
    (folder / "data.json").write_text(json.dumps(data, indent=1), encoding="utf-8")


def _element_bound(rule: Tolerance, expected: Array) -> float:
    """Convert a tolerance to one absolute bound per element, for a test runner without Python."""
    values = expected.astype(np.float64)
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return max(rule.absolute, rule.relative * largest)


def _judged(case: Listed, folder: Path, precision: Precision) -> CaseResult:
    try:
        outputs = json.loads((folder / "data.json").read_bytes())["outputs"]
        if not any((folder / _DATA).glob("actual_*")):
            return CaseResult.of(case, "refused", detail="no outputs were brought back")
        for number, output in enumerate(outputs):
            expected = _tensor(folder / _DATA / f"output_{number}.pb")
            actual = _actual(folder / _DATA / f"actual_{number}.pb", expected)
            scaled = output["quantization"] and Quantization(**output["quantization"])
            info = TensorInfo(expected.shape, expected.dtype, scaled)
            rule = loosened(Tolerance(**output["tolerance"]), info, precision)
            verdict = check_agreement(actual, expected, rule, scaled)
            if not verdict:
                detail = f"output {output['name']!r} has {verdict}"
                return CaseResult.of(case, "failed", "results", detail)
    except (Error, OSError, ValueError, KeyError, TypeError) as error:
        return CaseResult.of(case, "failed", "outputs written", f"cannot read its files: {error}")
    return CaseResult.of(case, "passed")


def _actual(path: Path, expected: Array) -> Array:
    if path.exists() or not (raw := path.with_suffix(".raw")).exists():
        return _tensor(path)
    if len(data := raw.read_bytes()) != expected.nbytes:
        raise ValueError(f"{raw.name} has {len(data):,} bytes, not {expected.nbytes:,}")
    return np.frombuffer(data, expected.dtype).reshape(expected.shape)


def _tensor(path: Path) -> Array:
    try:
        proto = onnx.TensorProto.FromString(path.read_bytes())
    except DecodeError:
        raise ValueError(f"{path.name} is not an ONNX TensorProto") from None
    return TensorReader(None, Limits()).dense(proto)
