"""Where the boxes and arrows of a diagram go. Graphviz decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .diagram import Arrow

WIDTH, HEIGHT = 200, 40
"""Of a box, in pixels."""

_INCH = 72
_MARGIN = 60
_MOST_BENDS = 1200
"""Graphviz adds a node for each rank that an arrow passes, and slows sharply beyond this many."""

Point = tuple[int, int]


@dataclass(frozen=True)
class DiagramGeometry:
    width: int
    height: int
    centres: Sequence[Point]
    paths: Sequence[str]
    """An SVG path for each arrow."""
    routed: Sequence[bool]
    """For each arrow, whether it goes round the boxes. The longest of a large graph do not."""


def lay_out(count: int, arrows: Sequence[Arrow]) -> DiagramGeometry:
    """Lay out `count` boxes from top to bottom."""
    pairs = [(arrow.source, arrow.target) for arrow in arrows]
    height, width, nodes, splines = _graphviz(count, _affordable(count, pairs))

    def point(x: float, y: float) -> Point:
        return round(x) + _MARGIN, round(height - y) + _MARGIN // 3

    centres = [point(*nodes[index]) for index in range(count)]
    paths = []
    for source, target in pairs:
        if spline := splines.get((source, target)):
            points = [point(*pair) for pair in zip(spline[::2], spline[1::2], strict=True)]
        else:
            (x0, y0), (x1, y1) = centres[source], centres[target]
            x0, x1 = x0 + WIDTH // 2, x1 + WIDTH // 2
            bulge = max(x0, x1) + _MARGIN
            points = [(x0, y0), (bulge, y0), (bulge, y1), (x1, y1)]
        first, *rest = (f"{x},{y}" for x, y in points)
        paths.append(f"M{first}C{' '.join(rest)}")
    right, bottom = point(width, 0)
    routed = [pair in splines for pair in pairs]
    return DiagramGeometry(right + _MARGIN, bottom + _MARGIN // 3, centres, paths, routed)


def _affordable(count: int, pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The shortest arrows, which include one into each box that has any."""
    ranks = [0] * count
    for source, target in pairs:
        ranks[target] = max(ranks[target], ranks[source] + 1)
    bends = {(source, target): ranks[target] - ranks[source] - 1 for source, target in pairs}
    chosen, total = [], 0
    for pair in sorted(bends, key=bends.__getitem__):
        if (total := total + bends[pair]) > _MOST_BENDS:
            break
        chosen.append(pair)
    return sorted(chosen)


def _graphviz(
    count: int, pairs: Sequence[tuple[int, int]]
) -> tuple[float, float, dict[int, Sequence[float]], dict[tuple[int, int], Sequence[float]]]:
    """The height, width, centres and splines, in pixels. It is never given a name."""
    import pygraphviz  # Loading its libraries would slow every start of the command.

    graph = pygraphviz.AGraph(directed=True, ranksep=0.25, nodesep=0.3, nslimit=8, mclimit=0.5)
    graph.node_attr.update(
        shape="box", label="", fixedsize=True, width=WIDTH / _INCH, height=HEIGHT / _INCH
    )
    graph.edge_attr.update(arrowhead="none")
    graph.add_nodes_from(range(count))
    graph.add_edges_from(pairs)
    graph.layout("dot")
    _, _, width, height = _numbers(graph.graph_attr["bb"])
    nodes = {int(node): _numbers(node.attr["pos"]) for node in graph.nodes()}
    splines = {(int(e[0]), int(e[1])): _numbers(e.attr["pos"] or "") for e in graph.edges()}
    return height, width, nodes, splines


def _numbers(points: str) -> Sequence[float]:
    return [float(number) for number in points.replace(",", " ").split()]
