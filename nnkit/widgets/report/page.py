"""A report as a page of its own, with a bounded part of its tensors."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

from nnkit.ir import Module
from nnkit.model import Model
from nnkit.report import Report
from nnkit.widgets.common import assets
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.report.findings import Findings
from nnkit.widgets.report.layer_tensors import Budget

FRONTEND = assets.frontend(
    "report",
    [
        *("slices.js", "colour_scales.js", "heatmap.js", "charts.js", "profile.js", "outcome.js"),
        *("report_forms.js", "report_table.js", "report_detail.js", "report.js"),
    ],
    ["requests.js", "forms.js"],
)

# A page has no kernel to ask, so it carries one slice for each layer and kind of error. The
# worst few layers get large ones, and the rest share a budget.
_LAYERS = 300
_FEATURED_LAYERS = 3
_FEATURED_CELLS = 96 * 96
_SHARED_CELLS = 60_000
_CELLS_PER_POINT = 8


def graph_of(report: Report) -> GraphContent:
    return GraphContent(Model(Module.of(report.graph)))


def first_state(findings: Findings, graph: GraphContent) -> dict[str, Any]:
    """The first values of the traits that a widget and a page both have."""
    return {
        "_content": {**findings.content(graph), "input": 0},
        "_graph": graph.data,
        "_row": next(iter(findings.worst_first()), None),
        "_by_effect": findings.leads_by_effect,
        "isolated": True,
    }


def report_page(report: Report) -> str:
    """A self-contained HTML page of the report."""
    findings = Findings(report)
    return page_of(findings, first_state(findings, graph_of(report)))


def page_of(findings: Findings, state: Mapping[str, Any]) -> str:
    """It opens on the row that `state` selects, which is therefore among those that it holds."""
    selected = [] if state["_row"] is None else [state["_row"]]
    carried = list(dict.fromkeys([*selected, *findings.worst_first()]))[:_LAYERS]
    share = min(_FEATURED_CELLS, _SHARED_CELLS // (2 * len(carried) or 1))
    featured = Budget(_FEATURED_CELLS, _FEATURED_CELLS // _CELLS_PER_POINT)
    shared = Budget(share, share // _CELLS_PER_POINT, profiles=1)
    replies = {}
    for rank, number in enumerate(carried):
        for isolated in (False, True):
            budget = featured if rank < _FEATURED_LAYERS else shared
            reply = findings.tensors(number, isolated, budget).reply()
            encoded = [base64.b64encode(buffer).decode() for buffer in reply.get("buffers", ())]
            replies[f"{number},{int(isolated)}"] = {**reply, "buffers": encoded}
    which = "each layer" if len(carried) == len(findings.rows) else f"the {_LAYERS} worst layers"
    limit = f"This page holds only the worst slice of {which}, reduced if it is large."
    title = " against ".join(findings.report.sides)
    return assets.page(title, FRONTEND, {**state, "_replies": replies, "_page_limit": limit})
