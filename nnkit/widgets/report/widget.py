"""A comparison as a widget, and as a page: errors by layer, and the tensors of the chosen one."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import Any

import traitlets

from nnkit.comparison.metrics import Tolerance
from nnkit.errors import InputError
from nnkit.ir import Module
from nnkit.model import Model
from nnkit.render.text import visible
from nnkit.report import Report
from nnkit.widgets.common import assets
from nnkit.widgets.common.requests import Reply, Request, answer_requests, typed_path
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.report.findings import Findings

_FRONTEND = assets.frontend(
    "report",
    ["heatmap.js", "charts.js", "report_table.js", "report_detail.js", "report.js", "report.css"],
    ["requests.js", "forms.js", "forms.css"],
)

WIDGET_CELLS, WIDGET_POINTS = 256 * 256, 2000

# A page has no kernel to ask, so it carries one slice for each layer and kind of error. The
# worst few layers get large ones, and the rest share a budget.
PAGE_LAYERS = 300
PAGE_FEATURED_LAYERS = 3
PAGE_FEATURED_CELLS = 96 * 96
PAGE_SHARED_CELLS = 60_000
_CELLS_PER_POINT = 8


class ReportWidget(assets.Widget):
    """The diff widget. Tensors stay in the kernel until the browser asks for them."""

    _esm, _css = _FRONTEND

    report = traitlets.Instance(Report, read_only=True)
    """What is shown: another report, once the tolerance or the input has been changed."""
    selected = traitlets.Unicode(None, allow_none=True)
    """The name of the chosen layer, or None."""
    isolated = traitlets.Bool(True).tag(sync=True)
    """Whether the isolated error is shown, or the accumulated one."""

    _row = traitlets.Int(None, allow_none=True).tag(sync=True)
    _content = traitlets.Dict().tag(sync=True)
    _graph = traitlets.Dict().tag(sync=True)
    _inputs = traitlets.List().tag(sync=True)  # type: ignore[var-annotated]

    def __init__(self, report: Report) -> None:
        self._findings, self._nodes, self._first = Findings(report), _graph_of(report), report
        labels = [visible(c.label) for c in report.details.replay.choices]
        super().__init__(**_state(self._findings, self._nodes), _inputs=labels)
        self.set_trait("report", report)
        answer_requests(self, self._answer)

    @traitlets.validate("selected")
    def _check_name(self, proposal: dict[str, Any]) -> Any:
        name = proposal["value"]
        return None if name is None else self._findings.report._verdict_on(name).name

    @traitlets.observe("selected")
    def _tell_browser(self, _: object) -> None:
        self._row = None if self.selected is None else self._findings.names.index(self.selected)

    @traitlets.observe("_row")
    def _follow_browser(self, _: object) -> None:
        self.selected = None if self._row is None else self._findings.names[self._row]

    def _answer(self, request: Request) -> Reply | None:
        match request["action"]:
            case "tensors":
                row, isolated, index = request["row"], request["isolated"], request["index"]
                return self._findings.tensors(row, isolated, WIDGET_CELLS, WIDGET_POINTS, index)
            case "compare":
                self._compare_again(request["input"], _typed_tolerance(request["tolerance"]))
            case "reproduce":
                layer = self._findings.names[request["row"]]
                folder = self.report.save_reproducer(typed_path(request["folder"]), layer)
                return {"done": visible(f"Saved in {folder}")}
        return None

    def _compare_again(self, choice: int, tolerance: Tolerance) -> None:
        first = self._first
        is_first = choice == 0 and tolerance == first.tolerance
        report = first if is_first else first.details.replay.run(choice, tolerance)
        self._findings = Findings(report)
        with self.hold_sync():
            self._content = {**self._findings.content(self._nodes), "input": choice}
            self._follow_browser(None)  # a layer with several outputs is named for its worst
        self.set_trait("report", report)

    def _repr_mimebundle_(self, **kwargs: Any) -> assets.Bundle:
        rows, columns = self._content["rows"], ["layer", "op", "accumulated", "isolated", "status"]
        if any(row["module"] for row in rows):
            columns.insert(1, "module")
        kept = sorted(self._findings.worst_first()[: assets.STATIC_ROWS])
        static = assets.html(
            "report/templates/report_table.html",
            content=self._content,
            picture=_picture(self.report),
            columns=columns,
            rows=[[rows[number][column] for column in columns] for number in kept],
            total=len(rows),
        )
        return self._bundle(static, visible(repr(self.report)))


def _picture(report: Report) -> str:
    """Error by depth as a PNG in base64. It has no names, as Matplotlib's font lacks scripts."""
    from nnkit.comparison.export.plotting import plot_errors

    figure = plot_errors(report.details.in_fractions().assign(layer="", module=""), "", None)
    figure.savefig(png := io.BytesIO(), format="png", dpi=80)
    return base64.b64encode(png.getvalue()).decode()


def _graph_of(report: Report) -> GraphContent:
    return GraphContent(Model(Module.of(report.graph)))


def _state(findings: Findings, graph: GraphContent) -> dict[str, Any]:
    """The first values of the traits that a page has too."""
    return {
        "_content": {**findings.content(graph), "input": 0},
        "_graph": graph.data,
        "_row": next(iter(findings.worst_first()), None),
        "isolated": True,
    }


def _typed_tolerance(texts: Mapping[str, str]) -> Tolerance:
    """An empty field stands for the default."""
    numbers = {}
    for name, text in texts.items():
        try:
            numbers.update({name: float(text)} if text.strip() else {})
        except ValueError:
            raise InputError(f"{name} must be a number such as 1e-3, not {text!r}") from None
    return Tolerance(**numbers)


def report_page(report: Report) -> str:
    """A self-contained HTML page of the report, with a bounded part of its tensors."""
    findings = Findings(report)
    carried = findings.worst_first()[:PAGE_LAYERS]
    share = min(PAGE_FEATURED_CELLS, PAGE_SHARED_CELLS // (2 * len(carried) or 1))
    replies = {}
    for rank, number in enumerate(carried):
        cells = PAGE_FEATURED_CELLS if rank < PAGE_FEATURED_LAYERS else share
        for isolated in (False, True):
            reply = findings.tensors(number, isolated, cells, cells // _CELLS_PER_POINT)
            encoded = [base64.b64encode(buffer).decode() for buffer in reply.get("buffers", ())]
            replies[f"{number},{int(isolated)}"] = {**reply, "buffers": encoded}
    which = (
        "each layer" if len(carried) == len(findings.rows) else f"the {PAGE_LAYERS} worst layers"
    )
    limit = f"This page holds only the worst channel of {which}, reduced if it is large."
    state = {**_state(findings, _graph_of(report)), "_replies": replies, "_page_limit": limit}
    return assets.page(" against ".join(report.sides), _FRONTEND, state)
