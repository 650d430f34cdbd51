"""Entry points for comparing backends on a model: `compare` and `assert_backends_agree`."""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from ...errors import OptionError, suggest
from ...formats import Source
from ...graph.builder.network import Network
from ...plugin.precision import Precision
from ...registry.backend import REFERENCE
from ...registry.registry import BackendOptions
from ...runtime.runtime import Runtime
from ..agreement import Tolerance
from ..arrays import NamedSpecs
from ..declared import as_precision
from ..environment import environment
from .accuracy import accuracy
from .candidates import Candidate, candidates
from .judging import Judge, Terms
from .recording import Recorder
from .report import ComparisonReport
from .samples import Samples, SamplesOfModel, gather, input_samples

_FOR_BOTH_SIDES = ("shapes", "signature", "limits", "passes", "max_plans")


def compare(
    model: Source | Network,
    inputs: Samples | SamplesOfModel | None = None,
    backends: Sequence[object] | None = None,
    *,
    options: BackendOptions | None = None,
    reference: object = REFERENCE,
    reference_options: BackendOptions | None = None,
    expected: Samples | None = None,
    tolerance: Tolerance | Mapping[str, Tolerance] | None = None,
    min_share: float = 0.0,
    every_layer: bool = False,
    samples: int = 1,
    seed: int = 0,
    repeats: int = 3,
    reproducers: str | PathLike[str] | None = None,
    runtime: Runtime | None = None,
    precision: Precision | str | None = None,
    classes: Sequence[int] | None = None,
    **loading: Any,
) -> ComparisonReport:
    """Run a model on each backend and on the reference, and rank the layers at fault.

    `backends` are ids, plugins or "file.py[:name]"; by default, all that are available. Each is
    tested alone, with `ref` for the layers that it refuses. A list among them is tested as one
    order of preference. To compare two sets of options, name one backend as `reference` too.

    `inputs` is a dict of arrays or a .npz file, a list of those, or a function that makes such a
    list from the model's input specs. Left out, `samples` sets are drawn from `seed`. `expected`
    holds saved outputs in the same forms, to judge by in place of the reference's. `tolerance`
    replaces the usual rule, for all outputs or by name. `precision` overrides the precision that
    the backends declare. `classes` holds the right class of each sample, to measure accuracy by.

    A backend fails unless it ran some of the work, and at least `min_share` of it. Layers are
    checked one by one after a mismatch, when a backend declares low precision, or always with
    `every_layer`. A test of a backend's worst fault is written in the folder `reproducers`. Times
    are the best of `repeats` further runs. Other keywords are those of `load`, except that
    `late_failure` defaults to "error".
    """
    _check_numbers(min_share, samples=(samples, 1), seed=(seed, 0), repeats=(repeats, 0))
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        against, everyone = Candidate(reference), candidates(backends, runtime)
        loading["options"] = options

        def open_model(who: Candidate, keywords: Mapping[str, Any]) -> closing[Recorder]:
            return closing(Recorder(runtime, model, who.order, **who.keywords(keywords, everyone)))

        common = {key: loading[key] for key in _FOR_BOTH_SIDES if key in loading}
        oracle = cleanup.enter_context(open_model(against, common | {"options": reference_options}))
        distinct = [
            who
            for who in everyone
            if not who.is_same(
                oracle.backends[0], who.keywords(loading, everyone)["options"], runtime
            )
        ]
        if expected is not None:
            distinct = distinct or everyone[:1]
        if not distinct:
            raise OptionError(
                f"{against.ids[0]!r} would be compared only with itself, which shows nothing. "
                "Name another backend, other options, or expected outputs."
            )
        if isinstance(inputs, SamplesOfModel) and inputs.classes:
            classes = inputs.classes(oracle.model)
        given = input_samples(inputs, oracle.model, samples, seed)
        if classes is not None and len(classes) != len(given):
            raise OptionError(f"there are {len(given)} sets of inputs, but {len(classes)} classes")
        wanted, seconds = _targets(oracle, given, expected, repeats)
        classes = None if classes is None else list(classes)
        scored = accuracy(wanted, classes) if classes else None
        terms = Terms(
            given,
            wanted,
            expected is not None,
            oracle,
            _tolerances(tolerance, oracle.model.outputs),
            as_precision(precision),
            classes,
            min_share,
            every_layer,
            repeats,
            None if reproducers is None else Path(reproducers),
        )
        comparisons, used = [], list(oracle.backends)
        for who in distinct:
            with open_model(who, loading) as candidate:
                comparisons.append(Judge(candidate, who.suspects, terms).judge())
                used += candidate.backends
        recorded = environment(used, seed)
        recorded["reference"] = environment(oracle.backends[:1], seed)["backends"]
    label = against.ids[0] if expected is None else "expected outputs"
    return ComparisonReport(label, seconds, len(given), tuple(comparisons), recorded, scored)


def assert_backends_agree(
    model: Source | Network,
    inputs: Samples | None = None,
    backends: Sequence[object] | None = None,
    **keywords: Any,
) -> ComparisonReport:
    """Raise AssertionError unless `compare` passes. It takes the same arguments.

    By default, a test that reproduces a fault is written in a new temporary folder.
    """
    __tracebackhide__ = True
    folder = Path(tempfile.gettempdir(), f"backend-core-fault-{secrets.token_hex(6)}")
    keywords.setdefault("repeats", 0)
    keywords.setdefault("reproducers", folder)
    report = compare(model, inputs, backends, **keywords)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def _targets(
    oracle: Recorder, inputs: Sequence[Mapping[str, Any]], expected: Samples | None, repeats: int
) -> tuple[list[Mapping[str, Any]], float | None]:
    """Return each sample's expected outputs, and the reference's best time on the first sample.

    If `expected` is given, the reference is not run and the time is None.
    """
    if expected is None:
        runs = [oracle.run(sample) for sample in inputs]
        times = [oracle.time(inputs[0]) for _ in range(repeats)]
        return [run.outputs for run in runs], min([runs[0].seconds, *times])
    wanted = gather(expected, oracle.model.outputs, "output")
    if len(wanted) != len(inputs):
        raise OptionError(f"there are {len(inputs)} sets of inputs, but {len(wanted)} of outputs")
    return wanted, None


def _tolerances(
    given: Tolerance | Mapping[str, Tolerance] | None, outputs: NamedSpecs
) -> Mapping[str, Tolerance]:
    rules = given if isinstance(given, Mapping) else dict.fromkeys(outputs, given)
    for name, rule in rules.items():
        if name not in outputs:
            raise OptionError(f"tolerance names {name!r}, not an output. {suggest(name, outputs)}")
        if not isinstance(rule, Tolerance | None):
            raise OptionError(f"expected a rule such as Tolerance(relative=1e-3), not {rule!r}")
    return {name: rule for name, rule in rules.items() if rule}


def _check_numbers(min_share: float, **counts: tuple[int, int]) -> None:
    if not 0 <= min_share <= 1:
        raise OptionError(f"min_share is a fraction from 0 to 1, not {min_share!r}")
    for name, (value, least) in counts.items():
        if not isinstance(value, int) or value < least:
            raise OptionError(f"{name} must be a whole number from {least} up, not {value!r}")
