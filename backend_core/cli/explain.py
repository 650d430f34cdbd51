"""The subcommand `backend-core explain`, which shows how a model is divided among backends."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from .. import report
from ..report.explanation import Explanation, Gap
from ..report.text import format_bytes
from ..runtime.inspection import Inspector
from .inputs import InputFlags
from .loading import LoadFlags, ModelArgument, flag
from .output import Output, table

_ROWS, _NAMES, _NAME_WIDTH = 20, 3, 40
"""The limits on rows, names in a row and a name's width, unless `--all` is given."""


def explain(
    source: ModelArgument,
    loading: LoadFlags,
    given: InputFlags,
    out: Output,
    html: Annotated[Path | None, flag(metavar="FILE", help="Write the report as a page.")] = None,
    dot: Annotated[Path | None, flag(metavar="FILE", help="Write the graph for Graphviz.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every row and name in full.")
    ] = False,
) -> None:
    """Show how a model is divided among backends, and why.

    It lists the partitions, fusions, copies, refused layers and conditions on symbolic sizes, and
    names the unsupported layer type that causes the most copies.
    """
    with loading.load(source, out) as model:
        if not Inspector(model).is_static:
            Inspector(model).assume_sizes_vary()
            inputs = given.arrays(model.inputs, out, model)
            with out.working("Running"):
                model.run(inputs)
        explanation = report.explain(model)
        if html:
            with out.working("Drawing"):
                html.write_text(report.html(model, title=Path(source).name), encoding="utf-8")
        if dot:
            dot.write_text(report.dot(model), encoding="utf-8")
        summary = {"model": source, "backends": model.backends, "placement": model.placement}
    out.result(summary | vars(explanation) | {"html": html, "dot": dot})
    _show(explanation, everything, out)


def _show(explanation: Explanation, everything: bool, out: Output) -> None:
    def short(name: str) -> str:
        """Shorten a name in the middle. A TFLite name may list every operator fused into it."""
        half = _NAME_WIDTH // 2 - 1
        return name if everything or len(name) <= _NAME_WIDTH else f"{name[:half]}...{name[-half:]}"

    def names(listed: Sequence[str]) -> str:
        shown = [short(name) for name in (listed if everything else listed[:_NAMES])]
        while not everything and len(shown) > 1 and len(", ".join(shown)) > 1.5 * _NAME_WIDTH:
            shown.pop()
        return ", ".join(shown) + (", ..." if len(shown) < len(listed) else "")

    def section(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        shown = rows if everything else rows[:_ROWS]
        out.print(table(*headers, rows=shown, title=title) if rows else f"{title}: none.")
        if len(shown) < len(rows):
            out.print(f"... and {len(rows) - len(shown)} more, which --all lists.")
        out.print("")

    section(
        "Partitions",
        (">#", "backend", ">layers", "first", "last"),
        [
            (number, part.backend, len(part.layers), short(part.layers[0]), short(part.layers[-1]))
            for number, part in enumerate(explanation.partitions, 1)
        ],
    )
    groups: dict[tuple[str, str], list[str]] = {}
    for fusion in explanation.fusions:
        groups.setdefault((fusion.by, fusion.type), []).append(fusion.layer)
    section(
        "Fusions",
        ("by", "into", ">count", "layers"),
        [(*key, len(layers), names(layers)) for key, layers in groups.items()],
    )
    section(
        "Crossings",
        ("tensor", "from", "to", "by", ">size"),
        [
            (short(c.tensor), c.source, c.destination, c.kind, format_bytes(c.nbytes))
            for c in explanation.crossings
        ],
    )
    section(
        "Refusals",
        ("backend", ">count", "reason", "layers"),
        [(r.backend, len(r.layers), r.reason, names(r.layers)) for r in explanation.refusals],
    )
    if explanation.guards:
        rows = [(guard.condition, guard.node or "the inputs") for guard in explanation.guards]
        section("Guards", ("the plan holds while", "because of"), rows)
    kinds = Counter(crossing.kind for crossing in explanation.crossings)
    copied = sum(crossing.nbytes for crossing in explanation.crossings if crossing.kind == "copy")
    out.print(
        f"Crossings: {kinds.total()}, of which copies: {kinds['copy']} ({format_bytes(copied)})."
    )
    if explanation.gaps:
        out.print(_advice(explanation.gaps[0]))
    elif kinds:
        out.print("No one missing layer would remove a crossing.")


def _advice(gap: Gap) -> str:
    saved = _counted(gap.crossings, "crossing", "crossings")
    if gap.copies > 0:
        saved = f"{_counted(gap.copies, 'copy', 'copies')} ({format_bytes(gap.copied_bytes)})"
    layers = _counted(gap.layers, "layer", "layers")
    return f"{gap.type} on {gap.backend} ({layers}) would remove the most: {saved}."


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"
