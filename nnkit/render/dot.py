"""A diagram in Graphviz's DOT language, and its layout by `dot`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import graphviz
import networkx as nx
import pygraphviz

from nnkit.errors import UnsupportedError
from nnkit.render.diagram import TEXT_SIZE, Arrow, Box, Diagram
from nnkit.render.text import text_width, visible

# `dot` is superlinear in its nodes, and it adds one for each row that an arrow passes.
MAX_LAYERS = 2000
MAX_ROWS_PASSED = 2000
# Making room for arrows' labels doubles the rows and takes about five times as long.
_MOST_NODES_WITH_ROOM = 750

_LABEL_GAP = 5
_POINTS_PER_INCH = 72

Point = tuple[float, float]


class TooLargeError(UnsupportedError):
    """Laying the graph out would take too long."""


class Route(NamedTuple):
    curve: list[Point]
    """A start, then three points for each cubic Bézier segment."""
    tip: Point
    label: Point | None
    """The middle of the label's left end; None if it would only pile up on an equal label."""


class Placement(NamedTuple):
    """In points, from the top left; in the order of the diagram's boxes and arrows."""

    width: float
    height: float
    centres: list[Point]
    routes: list[Route]


def to_dot(diagram: Diagram) -> str:
    def box_label(box: Box) -> str:
        rows = (" ".join(filter(None, row)) for row in box.rows)
        return _label(*filter(None, (box.title, *rows, box.footer)))

    return _source(diagram, box_label, lambda arrow: _label(arrow.label))


def _source(
    diagram: Diagram, box_label: Callable[[Box], str], arrow_label: Callable[[Arrow], str | None]
) -> str:
    font = {"fontname": "Helvetica", "fontsize": str(TEXT_SIZE)}
    labels = list(map(arrow_label, diagram.arrows))
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.26" if any(labels) else "0.55", "nodesep": "0.3"},
        node_attr={"shape": "box", "style": "rounded,filled", **font},
        edge_attr={"arrowsize": "0.6", **font},
    )
    for number, box in enumerate(diagram.boxes):
        dot.node(
            str(number),
            box_label(box),
            fillcolor=box.colour,
            fontcolor="black" if box.ink == "#000" else "white",
            width=f"{box.width / _POINTS_PER_INCH:.4f}",
            height=f"{box.height / _POINTS_PER_INCH:.4f}",
        )
    for number, (arrow, label) in enumerate(zip(diagram.arrows, labels, strict=True)):
        dot.edge(str(arrow.tail), str(arrow.head), label, id=f"arrow{number}")
    return str(dot.source)


def _label(*lines: str) -> str:
    # Graphviz reads both backslash escapes and HTML entities in a plain label.
    escaped = (graphviz.escape(line.replace("&", "&amp;")) for line in lines)
    label: str = graphviz.nohtml("\\n".join(escaped))
    return label


def lay_out(diagram: Diagram) -> Placement:
    """Graphviz gets empty spaces in place of texts, so that the result depends on no font."""
    has_room = _checked_size(diagram) <= _MOST_NODES_WITH_ROOM
    source = _source(diagram, lambda _: "", lambda arrow: _room(arrow) if has_room else None)
    placed = pygraphviz.AGraph(string=source)
    placed.layout("dot")
    _, _, width, height = map(float, placed.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x, height - y

    edges = {edge.attr["id"]: edge.attr for edge in placed.edges()}
    routes = []
    labelled: set[tuple[int, str]] = set()
    for number, arrow in enumerate(diagram.arrows):
        edge = edges[f"arrow{number}"]
        tip, *curve = map(point, edge["pos"].removeprefix("e,").split())
        if has_room:
            x, y = point(edge["lp"])
            x -= _label_width(arrow) / 2
        else:
            x, y = ((start + end) / 2 for start, end in zip(curve[0], curve[3], strict=True))
            width = max(width, x + _label_width(arrow))
        is_repeat = not has_room and (arrow.tail, arrow.label) in labelled
        labelled.add((arrow.tail, arrow.label))
        routes.append(Route(curve, tip, None if is_repeat else (x + _LABEL_GAP, y)))
    centres = [point(placed.get_node(number).attr["pos"]) for number in range(len(diagram.boxes))]
    return Placement(width, height, centres, routes)


def _room(arrow: Arrow) -> str:
    size = f'fixedsize="true" width="{_label_width(arrow)}" height="14"'
    return f'<<table border="0" {size}><tr><td></td></tr></table>>'


def _label_width(arrow: Arrow) -> int:
    return round(text_width(arrow.label, TEXT_SIZE)) + 2 * _LABEL_GAP


def _checked_size(diagram: Diagram) -> int:
    """How many nodes `dot` would work on."""
    complaint = f"{visible(diagram.graph.name)} is too large for a still picture"
    fix = "close its blocks, or write a .html page"
    if (layers := sum(box.kind in ("layer", "block") for box in diagram.boxes)) > MAX_LAYERS:
        raise TooLargeError(
            f"{complaint}: it has {layers:,} layers, and the limit is {MAX_LAYERS:,}; {fix}"
        )
    if (passed := _rows_passed(diagram)) > MAX_ROWS_PASSED:
        raise TooLargeError(
            f"{complaint}: its long connections pass {passed:,} rows of layers in all, "
            f"and the limit is {MAX_ROWS_PASSED:,}; {fix}"
        )
    return len(diagram.boxes) + passed


def _rows_passed(diagram: Diagram) -> int:
    """An estimate, since `dot` chooses the rows that make arrows shortest."""
    links = nx.MultiDiGraph([(arrow.tail, arrow.head) for arrow in diagram.arrows])
    # Layers that a pass has merged can feed each other; those share a row here.
    acyclic = nx.condensation(links)
    rows = {
        box: row
        for row, groups in enumerate(nx.topological_generations(acyclic))
        for group in groups
        for box in acyclic.nodes[group]["members"]
    }
    for box in sorted(rows, key=rows.__getitem__, reverse=True):
        if links.out_degree(box) >= max(1, links.in_degree(box)):
            rows[box] = min(rows[user] for user in links.successors(box)) - 1
    return sum(max(0, rows[arrow.head] - rows[arrow.tail] - 1) for arrow in diagram.arrows)
