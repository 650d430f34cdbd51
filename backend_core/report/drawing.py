"""Draws a model's graph in Graphviz's dot language."""

from .diagram import Diagram
from .explanation import Networks, listed
from .text import format_bytes


def dot(networks: Networks) -> str:
    """Return Graphviz dot source: the layers, coloured by backend, and the tensors between them."""
    diagram = Diagram(listed(networks))
    lines = [
        "digraph model {",
        '  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=10];',
        '  edge [fontname="Helvetica", fontsize=9];',
    ]
    for index, box in enumerate(diagram.boxes):
        heading = f"{box.type} on {box.backend}" if box.backend else box.type
        label = _quoted(heading, box.name, *(f"{k} = {v}" for k, v in box.parameters.items()))
        colour = diagram.colours.get(box.backend, "#808080")
        lines.append(f'  n{index} [label={label}, color="{colour}", fillcolor="{colour}30"];')
    for arrow in diagram.arrows:
        notes = [f"{arrow.crossing}, {format_bytes(arrow.info.nbytes)}"] if arrow.crossing else []
        style = ", style=dashed" if arrow.crossing else ""
        label = _quoted(str(arrow.info), *notes)
        lines.append(f"  n{arrow.source} -> n{arrow.target} [label={label}{style}];")
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """Join lines into a quoted Graphviz label, escaping backslashes, quotes and HTML entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "".join(f"{line[:200].translate(escapes)}\\l" for line in lines) + '"'
