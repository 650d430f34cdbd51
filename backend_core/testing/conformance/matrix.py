"""A conformance report as a table to publish: what a backend supports, by layer and type."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import jinja2

_LEGEND = (
    "yes: every case passes. A fraction: so many pass, and the others are refused. "
    "no: all are refused. An empty cell has no case."
)
_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{{ title }}</title>
<style>
  body { font: 15px system-ui, sans-serif; margin: 2em; }
  table { border-collapse: collapse; }
  th, td { border: 1px solid #ccc; padding: .2em .7em; text-align: left; }
  thead th { position: sticky; top: 0; background: #eee; }
</style>
<h1>{{ title }}</h1>
{% for line in notes %}<p>{{ line }}</p>
{% endfor %}<table>
<thead><tr>{% for cell in rows[0] %}<th>{{ cell }}</th>{% endfor %}</tr></thead>
{% for row in rows[1:] %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>
</html>
"""


class SupportMatrix:
    """Renders a table of what a backend supports, by layer and data type, as Markdown or HTML.

    Each of `entries` holds a row's name, a data type, and the status of one case.
    """

    def __init__(self, title: str, notes: Sequence[str], entries: Sequence[tuple[str, str, str]]):
        self._title, self._notes = title, [*notes, _LEGEND]
        cells: dict[str, dict[str, Counter[str]]] = {}
        for name, kind, status in entries:
            cells.setdefault(name, {}).setdefault(kind, Counter())[status] += 1
        types = list(dict.fromkeys(kind for _, kind, _ in entries))
        self._rows = [["Layer", *types]]
        self._rows += [
            [name, *(_cell(cells[name].get(t)) for t in types)] for name in sorted(cells)
        ]

    def markdown(self) -> str:
        head, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in self._rows)
        table = "\n".join([head, "|---" * len(self._rows[0]) + "|", *body])
        return (
            "\n\n".join([f"# {_escaped(self._title)}", *map(_escaped, self._notes), table]) + "\n"
        )

    def html(self) -> str:
        template = jinja2.Environment(autoescape=True).from_string(_PAGE)
        return template.render(title=self._title, notes=self._notes, rows=self._rows)


def _cell(counts: Counter[str] | None) -> str:
    if not counts:
        return ""
    if wrong := counts["failed"] + counts["known failure"]:
        return f"{wrong} of {counts.total()} fail"
    if counts["passed"] and counts["refused"]:
        return f"{counts['passed']}/{counts.total()}"
    return "yes" if counts["passed"] else "no"


def _escaped(text: str) -> str:
    """Escape Markdown in `text`, so that a device name from a driver stays plain text."""
    return re.sub(r"[\\`*\[\]<>|&~#]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
