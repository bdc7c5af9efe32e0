"""A report as the data that its view draws. The browser refers to rows by number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nnkit.comparison.metrics import gaps
from nnkit.errors import InputError
from nnkit.ir import tensor_names
from nnkit.ops.axis_roles import axis_roles
from nnkit.render.text import visible
from nnkit.report import Report
from nnkit.widgets.common.requests import Reply
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.report.error_histogram import error_histogram_of
from nnkit.widgets.report.tensor_slice import slice_of

_ERRORS = ("accumulated", "isolated", "tolerance")
_FINDINGS = {"equal": "good", "different": "bad", "inconclusive": "unsure"}
_TEXTS = ("layer", "op", "shape", "status", "note", "counterpart", "module", "node")


class Findings:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.rows = report.table.to_dict("records")
        self.names: list[str] = [row["layer"] for row in self.rows]
        self._verdicts = [report.details.verdicts[name] for name in self.names]
        self._fractions = report.details.in_fractions()
        public = tensor_names(report.graph)
        self._roles = {public[name]: roles for name, roles in axis_roles(report.graph).items()}

    def worst_first(self) -> list[int]:
        """The culprits in running order, then the other rows by falling isolated error."""
        errors = self._fractions["isolated"].tolist()

        def rank(number: int) -> tuple[int, float]:
            if self.rows[number]["status"] == "culprit":
                return 0, 0
            return (2, 0) if math.isnan(errors[number]) else (1, -errors[number])

        return sorted(range(len(self.rows)), key=rank)

    def content(self, graph: GraphContent) -> dict[str, Any]:
        """All that is shown before any tensor is asked for."""
        report, layers = self.report, [verdict.layer.name for verdict in self._verdicts]
        fractions = {key: self._fractions[key].tolist() for key in _ERRORS}
        culprits = [v.layer.name for v in self._verdicts if v.status == "culprit"]
        return {
            "finding": _FINDINGS[report.result],
            "verdict": visible(report.details.headline),
            "details": visible(report.details.reasons),
            "sides": [visible(side) for side in report.sides],
            "tolerance": {
                k: "" if v is None else f"{v:g}" for k, v in asdict(report.tolerance).items()
            },
            "is_quantized": any(verdict.step for verdict in self._verdicts),
            "rows": [self._row(number, graph) for number in range(len(self.rows))],
            "nodes": [graph.number_of(name) for name in layers],
            "numbers": {
                key: [_for_json(number) for number in numbers]
                for key, numbers in {**fractions, "sqnr": report.table["sqnr"].tolist()}.items()
            },
            "overlays": {
                key: graph.overlay(dict(zip(layers, fractions[key], strict=True)), f"{key} error")
                for key in _ERRORS[:2]
            },
            "marks": graph.marks(dict.fromkeys(culprits, "culprit")),
        }

    def _texts(self, number: int) -> dict[str, str]:
        """A row's cells as they are shown."""
        row, in_steps = self.rows[number], self._is_in_steps(number)
        return {
            **{key: visible(row[key] or "") for key in _TEXTS},
            **{key: _error_text(row[key], in_steps) for key in _ERRORS},
            "sqnr": "" if math.isnan(row["sqnr"]) else f"{row['sqnr']:.0f}".replace("inf", "∞"),
        }

    def _row(self, number: int, graph: GraphContent) -> dict[str, str]:
        row, texts = self.rows[number], self._texts(number)
        is_many = self.report.input_count > 1 and row["worst_input"]
        facts = [
            texts["module"] and f"tensor {texts['layer']}",
            texts["op"],
            texts["shape"],
            texts["tolerance"] and f"tolerance {texts['tolerance']}",
            "" if math.isnan(row["cosine"]) else f"isolated cosine {row['cosine']:.6g}",
            f"worst on input {visible(row['worst_input'])}" if is_many else "",
            f"second: {texts['counterpart']}"
            if row["counterpart"] not in (None, row["layer"])
            else "",
            texts["node"] and f"node {texts['node']}",
        ]
        shown = {key: text for key, text in texts.items() if key not in ("shape", "counterpart")}
        # The graph's short form of a long name, so that the two can be read side by side.
        box = None if (node := graph.number_of(row["layer"])) is None else graph.atlas.boxes[node]
        label = (
            box.rows[0].text if box and box.rows and box.name == row["layer"] else texts["layer"]
        )
        return {**shown, "label": label, "facts": " · ".join(filter(None, facts))}

    def _is_in_steps(self, number: int) -> bool:
        evidence = self._verdicts[number].evidence
        return bool(evidence and evidence.isolated.first.dtype.kind in "iub")

    def tensors(
        self,
        number: int,
        isolated: bool,
        most_cells: int,
        most_points: int,
        index: Sequence[int] | None = None,
    ) -> Reply:
        """A slice of a row's tensors and their error histogram, or a message that says why not."""
        name, row = self.names[number], self.rows[number]
        try:
            first, second = self.report.tensors(name, isolated)
        except InputError:
            reason = "the shapes differ" if row["status"] != "not compared" else row["note"]
            return {"message": visible(f"Nothing to draw: {reason}.")}
        try:
            tensor_slice = slice_of(first, second, self._roles.get(name), most_cells, index)
        except InputError as refusal:
            return {"message": visible(f"Nothing to draw: {refusal}.")}
        errors = error_histogram_of(first, second, gaps(first, second), most_points)
        limit = row["tolerance"] if self._is_in_steps(number) else self._verdicts[number].allowance
        return {
            "slice": tensor_slice.header,
            "errors": {**errors.header, "tolerance": _for_json(limit) if isolated else None},
            "buffers": [*tensor_slice.buffers, errors.points],
        }


def _error_text(error: float, in_steps: bool) -> str:
    if not math.isfinite(error):
        return "" if math.isnan(error) else "∞"
    if in_steps and error:
        count = f"{error:.0f}" if error >= 100 else f"{error:.2g}" if error < 1 else f"{error:.3g}"
        return f"{count} step{'s' * (count != '1')}"
    return f"{error:.1e}" if error else "0"


def _for_json(number: float | None) -> float | str | None:
    """JSON has no infinities, but JavaScript's Number reads these words."""
    if number is None or math.isnan(number):
        return None
    return float(f"{number:.4g}") if math.isfinite(number) else f"{'-' * (number < 0)}Infinity"
