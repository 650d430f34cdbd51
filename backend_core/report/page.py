"""Writes the HTML report, a single self-contained file."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jinja2

from ..runtime.model import Model
from .diagram import Diagram
from .explanation import Networks, explain, listed
from .layout import HEIGHT, WIDTH, lay_out
from .text import format_bytes, printable
from .usage import live_bytes


def html(
    networks: Networks,
    *,
    title: str = "Model",
    times: Mapping[str, float] | None = None,
    errors: Mapping[str, float] | None = None,
    faults: Collection[str] = (),
    facts: Mapping[str, object] | None = None,
    summary: Sequence[str] = (),
) -> str:
    """Return an HTML report: the graph coloured by backend, layer details, and memory over time.

    `times` (in seconds) and `errors` (deviations from a reference) are keyed by the layer names in
    the model's `placement`, and `faults` names the layers to mark as wrong. A fused group has its
    first layer's name. `facts`, such as the device and the seed, are listed as given. The page
    opens with the lines of `summary`, the first as a headline.
    """
    stages = listed(networks)
    diagram = Diagram(stages)
    seconds, deviations = (
        {printable(name): float(value) for name, value in (figures or {}).items()}
        for figures in (times, errors)
    )
    at_fault = set(map(printable, faults))
    boxes: list[dict[str, Any]] = [
        vars(box)
        | {
            "time": _finite(seconds.get(box.name)) if box.backend else None,
            "error": _finite(deviations.get(box.name)) if box.backend else None,
            "fault": bool(box.backend) and box.name in at_fault,
        }
        for box in diagram.boxes
    ]
    steps = [
        {"box": diagram.positions[layer], "bytes": [held.get(b, 0) for b in diagram.colours]}
        for stage in stages
        for layer, held in live_bytes(stage)
    ]
    layout = lay_out(len(boxes), diagram.arrows)
    arrows = [
        [arrow.source, arrow.target, arrow.crossing, path, routed]
        for arrow, path, routed in zip(diagram.arrows, layout.paths, layout.routed, strict=True)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["size"] = format_bytes
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        title=title,
        summary=summary,
        facts={str(name): str(value) for name, value in (facts or {}).items()},
        colours=diagram.colours,
        counts=Counter(box.backend for box in diagram.boxes if box.backend),
        explanation=explain(networks if isinstance(networks, Model) else stages),
        data={
            "backends": list(diagram.colours.items()),
            "boxes": boxes,
            "arrows": arrows,
            "steps": steps,
            "centres": layout.centres,
            "canvas": [layout.width, layout.height],
            "box": [WIDTH, HEIGHT],
        },
    )


def _finite(value: float | None) -> float | str | None:
    """Return `value` for JSON: unchanged, or as "nan", "inf" or "-inf" if it is not finite."""
    return value if value is None or math.isfinite(value) else str(value)
