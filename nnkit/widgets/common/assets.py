"""The scripts, styles and templates that widgets and pages share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

import anywidget
import jinja2
import traitlets

from nnkit.errors import InputError
from nnkit.files import check_version
from nnkit.render.text import visible
from nnkit.widgets.common.requests import Reply, Request, answer_requests

Bundle = tuple[dict[str, Any], dict[str, Any]]
"""Data and metadata by MIME type, as `_repr_mimebundle_` returns them."""

STATIC_ROWS = 300
"""How much of a table a notebook saves for viewers that run no widgets."""

_GRAPH_SCRIPTS = (
    *("tree.js", "layout.js", "placement.js", "drawing.js", "viewport.js", "minimap.js"),
    *("controls.js", "inspector.js", "pairing.js", "mount.js"),
)

KEPT_VERSION = 1
"""Of the state that a notebook keeps, for all widgets."""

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


def _static(package: str) -> Traversable:
    return resources.files("nnkit.widgets") / package / "static"


def _joined(package: str, names: Iterable[str]) -> str:
    return "\n".join((_static(package) / name).read_text("utf-8") for name in names)


# All widgets have the same style sheet. A notebook applies each widget's to the whole page, so
# otherwise the shared rules of a later one would override an earlier one's own.
_STYLE = "\n".join(
    _joined(package, sorted(x.name for x in _static(package).iterdir() if x.name.endswith(".css")))
    for package in ("common", "graph", "quantization", "report", "workbench")
)


def frontend(package: str, own: Sequence[str], common: Sequence[str]) -> Frontend:
    """A widget's scripts: the graph's `mountGraph`, `common` files, then its `own`.

    anywidget loads one module from a string, which can import no sibling; so files are joined.
    """
    graph = _joined("graph", _GRAPH_SCRIPTS)
    scripts = (
        _joined("common", ["dom.js", "kept.js", "host.js"]),
        f"const mountGraph = (() => {{\n{graph}\nreturn mountGraph;\n}})();",
        _joined("common", common),
        _joined(package, own),
    )
    return Frontend("\n".join(scripts), _STYLE)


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
    """A widget with a stand-in and kept state, which this package's docstring describes."""

    _subject = ""
    """What it shows, such as a model's name. State is only offered to a view of the same."""
    _most_kept = 5
    """How many states a cell keeps until they are restored or discarded, the current included."""

    _id = traitlets.Unicode().tag(sync=True)
    _kept = traitlets.Dict().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self._id = self.model_id
        self._displayed_state: str | None = None
        answer_requests(self, self._answer_host, "host")

    def _keep(self, state: Any, summary: str, details: str = "") -> None:
        """`details` is text, such as code, that is shown with the offer to restore."""
        text = json.dumps(state, allow_nan=False)
        self._kept = {
            "key": visible(f"{type(self).__name__} {self._subject}".strip()),
            "most": self._most_kept,
            "version": KEPT_VERSION,
            "state": text,
            "summary": visible(summary),
            "details": details,
            # The cell's own code makes the first state again, so that one needs no keeping.
            "is_changed": self._displayed_state not in (None, text),
        }

    def _restore(self, state: Any) -> None:
        raise NotImplementedError

    def _answer_host(self, request: Request) -> Reply | None:
        if request["want"] == "restore":
            check_version("the record", request.get("version", KEPT_VERSION), KEPT_VERSION)
            try:
                self._restore(json.loads(request["state"]))
            except (LookupError, TypeError, ValueError, RecursionError) as error:
                raise InputError("the notebook's record of it is damaged") from error
        elif self._displayed_state is not None:
            stand_in = self._stand_in()
            _publish(stand_in, transient={"display_id": self._id}, update=True)
            return {"output": stand_in}
        return None

    def _text(self) -> str:
        """What a terminal shows."""
        return repr(self)

    def _view(self) -> Bundle:
        data, metadata = super()._repr_mimebundle_() or ({}, {})
        return {**data, "text/plain": self._text()}, metadata

    def _bundle(self, static_html: str) -> Bundle:
        """For `_repr_mimebundle_`: the view and its stand-in."""
        data, metadata = self._view()
        return {**data, "text/html": static_html}, metadata

    def _stand_in(self) -> dict[str, str]:
        content = (self._repr_mimebundle_() or ({}, {}))[0]["text/html"]
        return {"text/html": html("common/templates/stand_in.html", id=self._id, content=content)}

    def _ipython_display_(self) -> None:
        """The view and its stand-in as two outputs, of which one shows.

        Given both in one, JupyterLab picks the view even in a saved notebook whose kernel is gone.
        """
        data, metadata = self._view()
        if self._displayed_state is None:
            self._displayed_state = self._kept.get("state", "")
        _publish(data, metadata=metadata)  # first, so that the browser draws it meanwhile
        _publish(self._stand_in(), transient={"display_id": self._id})


def _publish(data: Mapping[str, Any], **options: Any) -> None:
    from IPython.display import publish_display_data

    publish_display_data(data, **options)  # type: ignore[no-untyped-call]
