"""A comparison as a table, and as CSV and JSON. docs/comparing.md describes them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nnkit.comparison.aggregate import Aggregate, LayerAggregate
from nnkit.ir import format_shape

JSON_VERSION = 1

_TEXT, _NUMBER, _COUNT = "object", "float64", "Int64"
_COLUMNS = {
    **dict.fromkeys(("layer", "op", "shape"), _TEXT),
    **dict.fromkeys(("accumulated", "isolated", "tolerance"), _NUMBER),
    **dict.fromkeys(("status", "note", "counterpart"), _TEXT),
    **dict.fromkeys(
        ("max_abs", "mean_abs", "cosine", "sqnr", "steps", "accumulated_sqnr"), _NUMBER
    ),
    **dict.fromkeys(("nan_first", "nan_second", "inf_first", "inf_second"), _COUNT),
    "worst_index": _TEXT,
    **dict.fromkeys(("mean_accumulated", "mean_isolated", "mean_sqnr"), _NUMBER),
    **dict.fromkeys(("worst_input", "module", "node"), _TEXT),
}
_OUTPUT_COLUMNS = {
    **dict.fromkeys(("output", "counterpart", "rearrangement", "result", "measure"), _TEXT),
    **dict.fromkeys(("error", "allowed", "max_abs"), _NUMBER),
    **dict.fromkeys(("worst_input", "note"), _TEXT),
}


def table_of(aggregate: Aggregate) -> pd.DataFrame:
    return _frame([_row(layer) for layer in aggregate.layers], _COLUMNS)


def outputs_of(aggregate: Aggregate) -> pd.DataFrame:
    rows = []
    for name, end in aggregate.ends.items():
        finding = aggregate.finding_on(name)
        row: dict[str, object] = {
            "output": name,
            "counterpart": end.counterpart,
            "rearrangement": end.rearrangement,
            "result": finding.result,
            "note": "" if finding.result == "equal" else finding.text,
        }
        if output := aggregate.outputs.get(name):
            row |= {
                "measure": output.worst.measure,
                "error": output.error,
                "allowed": output.worst.closeness.allowed,
                "max_abs": output.largest,
                "worst_input": output.worst_input,
            }
        rows.append(row)
    return _frame(rows, _OUTPUT_COLUMNS)


def _frame(rows: Sequence[Mapping[str, object]], columns: Mapping[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series([row.get(name) for row in rows], dtype=kind)
            for name, kind in columns.items()
        }
    )


def _row(layer: LayerAggregate) -> dict[str, object]:
    verdict = layer.verdict
    shape = (
        verdict.evidence.isolated.first.shape
        if verdict.evidence
        else verdict.layer.outputs[0].shape
    )
    row: dict[str, object] = {
        "layer": verdict.name,
        "op": verdict.layer.op,
        "shape": format_shape(shape),
        "status": verdict.status,
        "note": verdict.note,
        "counterpart": verdict.counterpart,
        "module": verdict.layer.source.module,
        "node": verdict.layer.source.node,
    }
    if (error := verdict.isolated) is None or verdict.allowance is None:
        return row
    noise = layer.mean(layer.noise_sum)
    return row | {
        "accumulated": layer.accumulated and layer.accumulated.error.relative,
        "isolated": error.relative,
        "tolerance": error.fraction(verdict.allowance),
        "max_abs": error.largest,
        "mean_abs": error.mean,
        "cosine": error.cosine,
        "sqnr": error.sqnr,
        "steps": verdict.step and error.largest / verdict.step,
        "accumulated_sqnr": verdict.accumulated and verdict.accumulated.sqnr,
        **dict(zip(("nan_first", "nan_second"), error.nans, strict=True)),
        **dict(zip(("inf_first", "inf_second"), error.infs, strict=True)),
        "worst_index": error.index,
        "mean_accumulated": layer.mean(layer.accumulated_sum),
        "mean_isolated": layer.mean(layer.isolated_sum),
        "mean_sqnr": -10 * math.log10(noise) if noise else math.inf,
        "worst_input": layer.worst_input,
    }


def to_csv(table: pd.DataFrame) -> bytes:
    """With a byte order mark, without which Excel misreads names that are not ASCII."""
    return table.map(_inert).to_csv(index=False).encode("utf-8-sig")


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula.

    One that splits at semicolons or tabs starts cells after those, so they are guarded too.
    """
    if isinstance(cell, float) and cell == -math.inf:
        cell = str(cell)
    if not isinstance(cell, str):
        return cell
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", cell)


def to_json(summary: Mapping[str, Any], **tables: pd.DataFrame) -> bytes:
    rows = {
        name: [{key: _plain(cell) for key, cell in row.items()} for row in table.to_dict("records")]
        for name, table in tables.items()
    }
    document = {"version": JSON_VERSION, **summary, **rows}
    return json.dumps(document, indent=1, allow_nan=False).encode()


def _plain(cell: object) -> object:
    """JSON has neither NaN nor infinities."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell
