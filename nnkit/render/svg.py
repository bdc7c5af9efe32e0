"""A diagram as SVG or PNG. `dot` places the parts; the template draws them."""

from __future__ import annotations

import math
from typing import NamedTuple

import jinja2
import resvg_py

from nnkit.render import diagram as style
from nnkit.render.diagram import Diagram
from nnkit.render.dot import Point, Route, lay_out
from nnkit.render.overlay import Overlay
from nnkit.render.text import text_width, visible

_BORDER = 8
_ARROW_HALF_WIDTH = 3
_LEGEND_WIDTH, _LEGEND_ROW = 280, 16
# Image viewers commonly refuse more than these.
_MOST_PIXELS, _LONGEST_SIDE = 64_000_000, 32_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Picture(NamedTuple):
    svg: str
    width: int
    height: int

    def png(self) -> bytes:
        """At twice the size, as far as that stays within what viewers open."""
        zoom = min(
            2,
            math.sqrt(_MOST_PIXELS / (self.width * self.height)),
            _LONGEST_SIDE / max(self.width, self.height),
        )
        return bytes(resvg_py.svg_to_bytes(svg_string=self.svg, zoom=zoom))


def picture_of(diagram: Diagram, legend: Overlay | None = None, is_themed: bool = False) -> Picture:
    """A themed picture has no ground, and follows the light or dark page that it is on.

    Raises TooLargeError, at once, for a diagram that would take too long.
    """
    layout = lay_out(diagram)
    top = _LEGEND_ROW * (3 + len(legend.scales) + len(legend.categories)) if legend else 0
    note = visible(diagram.note)
    least = max(_LEGEND_WIDTH if legend else 0, text_width(note, style.TEXT_SIZE))
    width = math.ceil(max(layout.width, least)) + 2 * _BORDER
    height = math.ceil(layout.height) + top + 2 * _BORDER + (_LEGEND_ROW if note else 0)
    boxes = [
        (box, visible(box.name), _points((x - box.width / 2, y - box.height / 2)))
        for box, (x, y) in zip(diagram.boxes, layout.centres, strict=True)
    ]
    arrows = [
        {
            **arrow._asdict(),
            "curve": f"M{_points(route.curve[0])}C{_points(*route.curve[1:])}",
            "point": _arrowhead(route),
            "label_at": route.label,
        }
        for arrow, route in zip(diagram.arrows, layout.routes, strict=True)
    ]
    svg = _TEMPLATES.get_template("graph.svg").render(
        name=visible(diagram.graph.name),
        width=width,
        height=height,
        corner=_points(((width - layout.width) / 2, top + _BORDER)),
        note=note,
        is_themed=is_themed,
        legend=legend,
        legend_row=_LEGEND_ROW,
        boxes=boxes,
        arrows=arrows,
        style=style,
    )
    return Picture(svg, width, height)


def _arrowhead(route: Route) -> str:
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    angle = math.atan2(tip_y - y, tip_x - x)
    dx, dy = _ARROW_HALF_WIDTH * math.sin(angle), -_ARROW_HALF_WIDTH * math.cos(angle)
    return _points((x + dx, y + dy), route.tip, (x - dx, y - dy))


def _points(*points: Point) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
