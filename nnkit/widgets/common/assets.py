"""The scripts, styles and templates that widgets and pages share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import anywidget
import jinja2

from nnkit.render.text import visible

Bundle = tuple[dict[str, Any], dict[str, Any]]
"""Data and metadata by MIME type, as `_repr_mimebundle_` returns them."""

STATIC_ROWS = 300
"""How much of a table a notebook saves for viewers that run no widgets."""

_GRAPH_SCRIPTS = (
    *("tree.js", "layout.js", "placement.js", "drawing.js", "viewport.js", "minimap.js"),
    *("controls.js", "inspector.js", "mount.js"),
)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nnkit.widgets", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["visible"] = visible
_TEMPLATES.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}


class Frontend(NamedTuple):
    script: str
    style: str


def _joined(package: str, names: Iterable[str], suffix: str = "") -> str:
    folder = resources.files(f"nnkit.widgets.{package}") / "static"
    return "\n".join((folder / name).read_text("utf-8") for name in names if name.endswith(suffix))


def frontend(package: str, own: Sequence[str], common: Sequence[str]) -> Frontend:
    """A widget's scripts and styles: the graph's `mountGraph`, `common` files, then its `own`.

    anywidget loads one module from a string, which can import no sibling; so files are joined.
    """
    graph = _joined("graph", _GRAPH_SCRIPTS)
    scripts = (
        _joined("common", ["dom.js"]),
        f"const mountGraph = (() => {{\n{graph}\nreturn mountGraph;\n}})();",
        _joined("common", common, ".js"),
        _joined(package, own, ".js"),
    )
    styles = (
        _joined("common", ["base.css"]),
        _joined("graph", ["graph.css"]),
        _joined("common", common, ".css"),
        _joined(package, own, ".css"),
    )
    return Frontend("\n".join(scripts), "\n".join(styles))


GRAPH = frontend("graph", ["widget.js"], ["requests.js"])


def html(template: str, **context: Any) -> str:
    return _TEMPLATES.get_template(template).render(context)


def page(title: str, frontend: Frontend, state: Mapping[str, Any]) -> str:
    """A widget's own front end around `state`, which stands in for its synced traits."""
    script = f"{frontend.script}\n{_joined('common', ['page.js'])}"
    return html(
        "common/templates/page.html", title=title, style=frontend.style, script=script, state=state
    )


class Widget(anywidget.AnyWidget):
    """A widget with a static stand-in, for where widgets cannot run."""

    def _bundle(self, static_html: str, text: str) -> Bundle:
        """For `_repr_mimebundle_`: the view and its stand-in."""
        data, metadata = super()._repr_mimebundle_() or ({}, {})
        return {**data, "text/html": static_html, "text/plain": text}, metadata

    def _ipython_display_(self) -> None:
        """The view and its stand-in as two outputs, of which one shows.

        Given both in one, JupyterLab picks the view even in a saved notebook whose kernel is gone.
        """
        from IPython.display import publish_display_data as publish

        data, metadata = self._repr_mimebundle_() or ({}, {})
        self.add_class(f"nnkit-live-{self.model_id}")
        stand_in = html(
            "common/templates/stand_in.html", id=self.model_id, content=data.pop("text/html")
        )
        for output in (data, {"text/html": stand_in}):
            publish(output, metadata)  # type: ignore[no-untyped-call]
