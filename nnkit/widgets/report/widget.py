"""A comparison as a widget: errors by layer, and the tensors of the chosen one."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import traitlets

from nnkit.comparison.metrics import Tolerance
from nnkit.comparison.replay import WORST
from nnkit.errors import InputError
from nnkit.files import write_file
from nnkit.render.text import visible
from nnkit.report import REPORT_SUFFIXES, Report
from nnkit.widgets.common import assets
from nnkit.widgets.common.requests import Reply, Request, answer_requests, typed_path
from nnkit.widgets.report.findings import Findings
from nnkit.widgets.report.layer_tensors import Budget
from nnkit.widgets.report.page import FRONTEND, first_state, graph_of, page_of
from nnkit.widgets.report.picture import picture_of

_BUDGET = Budget(cells=256 * 256, points=2000)
_STATIC_OUTPUTS = 10
_OF_THE_ORIGINAL = ("result", "tone", "inputs", "tolerance")


class ReportWidget(assets.Widget):
    """The diff widget. Tensors stay in the kernel until the browser asks for them."""

    _esm, _css = FRONTEND

    report = traitlets.Instance(Report, read_only=True)
    """What is shown: another report, once the tolerance or the input has been changed."""
    selected = traitlets.Unicode(None, allow_none=True)
    """The name of the chosen layer, or None."""
    isolated = traitlets.Bool(True).tag(sync=True)
    """Whether the isolated error is shown, or the accumulated one."""

    _row = traitlets.Int(None, allow_none=True).tag(sync=True)
    _by_effect = traitlets.Bool().tag(sync=True)
    _content = traitlets.Dict().tag(sync=True)
    _graph = traitlets.Dict().tag(sync=True)
    _inputs = traitlets.List().tag(sync=True)  # type: ignore[var-annotated]

    def __init__(self, report: Report) -> None:
        self._original, self._nodes = report, graph_of(report)
        self._adopt(report)
        state = first_state(self._findings, self._nodes)
        self._original_outcome = {key: state["_content"][key] for key in _OF_THE_ORIGINAL}
        labels = [visible(c.label) for c in report.details.replay.choices]
        super().__init__(**state, _inputs=labels)
        self.set_trait("report", report)
        self._subject = " against ".join(report.sides)
        self._keep_choices()
        answer_requests(self, self._answer)

    def _adopt(self, report: Report) -> None:
        self._findings = Findings(report)
        self._tensors = functools.lru_cache(1)(self._findings.tensors)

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
                tensors = self._tensors(request["row"], request["isolated"], _BUDGET)
                return tensors.reply(request["index"], request["window"])
            case "compare":
                return self._compare_again(request["input"], _typed_tolerance(request["tolerance"]))
            case "original":
                self._show(self._original, 0)
            case "rank":
                try:
                    self.report.details.effects.measure()
                finally:
                    self._show(self.report, self._content["input"])
            case "save":
                return self._save(request["path"], request["replace"])
            case "reproduce":
                layer = self._findings.names[request["row"]]
                folder = self.report.save_reproducer(typed_path(request["folder"]), layer)
                return {"done": visible(f"Saved in {folder}")}
        return None

    def _compare_again(self, choice: int, tolerance: Tolerance) -> Reply | None:
        original, replay = self._original, self._original.details.replay
        if choice == 0 and tolerance == original.tolerance:
            self._show(original, 0)
        elif replay.choices[choice].arguments is None and choice != self._content["input"]:
            self._show(original, 0)
            return {"done": "A generator gave these inputs, so they keep their first tolerance."}
        else:
            self._show(replay.run(choice, tolerance), choice)
        return None

    def _show(self, report: Report, choice: int) -> None:
        if report is not self.report:
            self._adopt(report)
        original = None if report is self._original else self._original_outcome
        content = self._findings.content(self._nodes)
        with self.hold_sync():
            self._content = {**content, "input": choice, "original": original}
            self._follow_browser(None)  # a layer with several outputs is named for its worst
            self._keep_choices()
        self.set_trait("report", report)

    def _keep_choices(self) -> None:
        content = self._content
        state = {"input": self._inputs[content["input"]], "tolerance": content["tolerance_fields"]}
        self._keep(state, f"a comparison on {content['inputs']}, with {content['tolerance']}")

    def _restore(self, state: Any) -> None:
        labels = [label.removesuffix(WORST) for label in self._inputs]
        if (label := str(state["input"]).removesuffix(WORST)) not in labels:
            raise InputError(f"this report has no input {label!r}")
        texts = {name: str(state["tolerance"][name]) for name in self._content["tolerance_fields"]}
        self._compare_again(labels.index(label), _typed_tolerance(texts))

    def _save(self, typed: str, replace: bool) -> Reply:
        path = typed_path(typed)
        if path.suffix.lower() in REPORT_SUFFIXES and path.is_file() and not replace:
            return {"exists": visible(f"{path} exists.")}
        if path.suffix.lower() == ".html":
            state = {name: getattr(self, name) for name in ("_graph", "_row", "_by_effect")}
            state |= {"_content": {**self._content, "original": None}, "isolated": self.isolated}
            write_file(path, page_of(self._findings, state).encode())
        else:
            self.report.save(path)
        return {"done": visible(f"Saved {path}")}

    def _repr_mimebundle_(self, **kwargs: Any) -> assets.Bundle:
        content, by_effect = self._content, self._findings.leads_by_effect
        rows = [
            {**row, "#": str(n), "layer": row["label"]} for n, row in enumerate(content["rows"])
        ]
        columns = ["#", "layer", "op", "effect", "isolated", "accumulated", "status"]
        kept = self._findings.worst_first()[: assets.STATIC_ROWS]
        static = assets.html(
            "report/templates/report_table.html",
            content=content,
            outputs=[
                [output[key] for key in ("name", "error", "allowed", "result")]
                for output in content["outputs"][:_STATIC_OUTPUTS]
            ],
            by_effect=by_effect,
            picture=picture_of(self.report, by_effect),
            columns=columns,
            rows=[[rows[n][x] for x in columns] for n in (kept if by_effect else sorted(kept))],
            total=len(rows),
        )
        return self._bundle(static)

    def _text(self) -> str:
        return visible(repr(self.report))


def _typed_tolerance(texts: Mapping[str, str]) -> Tolerance:
    """An empty field stands for the default."""
    numbers = {}
    for name, text in texts.items():
        try:
            numbers.update({name: float(text)} if text.strip() else {})
        except ValueError:
            raise InputError(f"{name} must be a number such as 1e-3, not {text!r}") from None
    return Tolerance(**numbers)
