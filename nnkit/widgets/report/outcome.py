"""What a report's view says first: the verdict, what it is of, its reasons and the outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from nnkit.render.text import visible
from nnkit.report import Report

_TONES = {"equal": "good", "different": "bad", "inconclusive": "unsure"}
_MOST_OUTPUTS = 300


def outcome_of(report: Report) -> dict[str, Any]:
    details = report.details
    is_quantized = any(verdict.step for verdict in details.verdicts.values())
    fields = {key: "" if x is None else repr(float(x)) for key, x in vars(report.tolerance).items()}
    fields = {key: text.removesuffix(".0") for key, text in fields.items()}
    named = [key for key, text in fields.items() if key != "steps" or text or is_quantized]
    outputs = report.outputs.to_dict("records")
    outputs.sort(key=lambda x: ("different", "inconclusive", "equal").index(x["result"]))
    rows = {name: number for number, name in enumerate(report.table["layer"])}
    return {
        "result": report.result,
        "tone": _TONES[report.result],
        "verdict": visible(details.headline),
        "reasons": [[_TONES[x.result], visible(x.text)] for x in details.findings],
        "sides": [visible(side) for side in report.sides],
        "inputs": visible(details.inputs),
        "tolerance": ", ".join(f"{key} {fields[key] or 'auto'}" for key in named),
        "tolerance_fields": fields,
        "has_steps": "steps" in named,
        "outputs": [
            _output(x, report.input_count) | {"row": rows.get(x["output"])}
            for x in outputs[:_MOST_OUTPUTS]
        ],
        "output_count": len(outputs),
    }


def _output(row: Mapping[Any, Any], input_count: int) -> dict[str, Any]:
    is_share = row["measure"] in ("quantized", "drift")

    def amount(number: float) -> str:
        return "" if math.isnan(number) else f"{number:.1%}" if is_share else f"{number:.2g}"

    facts = [
        row["counterpart"] not in (None, row["output"]) and f"second: {row['counterpart']}",
        row["rearrangement"],
        row["measure"] and f"measure: {row['measure']}",
        input_count > 1 and row["worst_input"] and f"worst on input {row['worst_input']}",
    ]
    return {
        "name": visible(row["output"]),
        "result": row["result"],
        "tone": _TONES[row["result"]],
        "error": amount(row["error"]),
        "allowed": amount(row["allowed"]),
        "facts": visible(" · ".join(str(fact) for fact in facts if fact)),
    }
