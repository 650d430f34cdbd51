"""Where the boxes and arrows of a diagram go: a layered layout, by Sugiyama's method."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .diagram import Arrow

WIDTH, HEIGHT = 200, 40
"""The size of a box, in pixels."""

_COLUMN, _ROW = WIDTH + 30, HEIGHT + 22
"""The distance between the centres of neighbouring boxes."""
_MARGIN = 60
_MOST_BENDS = 1200
"""The most bends, in all, of the arrows that are routed around boxes.

An arrow has a bend in each row that it passes, and each bend widens that row.
"""

Point = tuple[int, int]
_BoxPair = tuple[int, int]


@dataclass(frozen=True)
class DiagramGeometry:
    """The size of the canvas, and the places of the boxes and arrows on it, in pixels."""

    width: int
    height: int
    centres: Sequence[Point]
    paths: Sequence[str]
    """An SVG path for each arrow."""
    routed: Sequence[bool]
    """For each arrow, whether it avoids the boxes. The longest arrows of a large graph do not."""


def lay_out(count: int, arrows: Sequence[Arrow]) -> DiagramGeometry:
    """Lay out `count` boxes from top to bottom, with unconnected parts side by side."""
    pairs = [(arrow.source, arrow.target) for arrow in arrows]
    centres: dict[int, Point] = {}
    bends: dict[_BoxPair, list[Point]] = {}
    left = _MARGIN + WIDTH // 2
    for boxes, routes in _components(count, _shortest(count, pairs)):
        points = [*boxes.values(), *itertools.chain(*routes.values())]
        shift = left - min(x for x, _ in points)
        centres |= {box: (x + shift, y) for box, (x, y) in boxes.items()}
        bends |= {pair: [(x + shift, y) for x, y in route] for pair, route in routes.items()}
        left = max(x for x, _ in points) + shift + _COLUMN
    paths = [
        _through([centres[a], *bends[a, b], centres[b]])
        if (a, b) in bends
        else _beside(centres[a], centres[b])
        for a, b in pairs
    ]
    return DiagramGeometry(
        width=left - _COLUMN + WIDTH // 2 + _MARGIN,
        height=max((y for _, y in centres.values()), default=0) + HEIGHT,
        centres=[centres[box] for box in range(count)],
        paths=paths,
        routed=[pair in bends for pair in pairs],
    )


def _shortest(count: int, pairs: Sequence[_BoxPair]) -> list[_BoxPair]:
    """Return the (source, target) box pairs whose arrows will be routed around other boxes.

    The shortest arrows are taken, up to `_MOST_BENDS` bends in all. They include one into each box
    that has an incoming arrow.
    """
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


def _components(
    count: int, pairs: Sequence[_BoxPair]
) -> Iterator[tuple[dict[int, Point], dict[_BoxPair, list[Point]]]]:
    """Lay out each connected component, and yield its boxes' centres and its arrows' bends."""
    import fast_sugiyama  # Only a report needs it, not every start of the command.

    # The library numbers the bends that it adds upwards, so the boxes go in as negative numbers.
    edges = [(~source, ~target) for source, target in pairs]
    layouts = fast_sugiyama.from_edges(
        edges, vertex_spacing=_COLUMN, dummy_vertices=True, dummy_size=0.1, transpose=False
    )
    for positions, _, _, links in layouts if edges else ():
        top = max(y for _, (_, y) in positions)
        points = {
            int(node): (round(x), HEIGHT + round((top - y) / _COLUMN) * _ROW)
            for node, (x, y) in positions
        }
        segments = [(int(a), int(b)) for a, b in links or ()]
        following = dict(segments)
        routes = {}
        for source, node in segments:
            if source < 0:
                route = []
                while node >= 0:
                    route.append(points[node])
                    node = following[node]
                routes[~source, ~node] = route
        yield {~node: point for node, point in points.items() if node < 0}, routes
    for box in sorted(set(range(count)).difference(*pairs)):
        yield {box: (0, HEIGHT)}, {}


def _through(points: Sequence[Point]) -> str:
    """Return SVG path data for an arrow via `points`: vertical in a row, curved between rows."""
    half = HEIGHT // 2
    path = f"M{points[0][0]},{points[0][1] + half}"
    for index, ((x0, y0), (x1, y1)) in enumerate(itertools.pairwise(points)):
        middle = (y0 + y1) // 2
        path += f"V{y0 + half}" if index else ""
        path += f"C{x0},{middle} {x1},{middle} {x1},{y1 - half}"
    return path


def _beside(source: Point, target: Point) -> str:
    """Return an SVG curve from the right side of one box to that of another, ignoring obstacles."""
    (x0, y0), (x1, y1) = source, target
    x0, x1 = x0 + WIDTH // 2, x1 + WIDTH // 2
    bulge = max(x0, x1) + _MARGIN
    return f"M{x0},{y0}C{bulge},{y0} {bulge},{y1} {x1},{y1}"
