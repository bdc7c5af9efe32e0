"""Tables and reports as terminal text, or as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from nnkit.render.text import visible
from nnkit.report import Report

if TYPE_CHECKING:
    import pandas as pd

_LONG_NAME = 48
_BRIEF_COLUMNS = [
    "layer",
    "module",
    "op",
    "shape",
    "accumulated",
    "isolated",
    "tolerance",
    "status",
    "note",
]


def say(line: str = "") -> None:
    """With control characters spelled out, so that a name cannot control a terminal."""
    click.echo(visible(line))


def say_lines(text: str) -> None:
    """For nnkit's own messages, whose line breaks are kept."""
    for line in text.split("\n"):
        say(line)


def print_table(table: pd.DataFrame, styles: Mapping[Any, str] | None = None) -> None:
    """Text to the left and numbers to the right, with nothing cut off."""
    columns = []
    for title, column in table.items():
        style = {"f": "{:.1e}", "i": "{:,}"}.get(column.dtype.kind, "{}")
        style = (styles or {}).get(title, style)
        cells = [
            "-" if is_missing else visible(style.format(cell))
            for cell, is_missing in zip(column, column.isna(), strict=True)
        ]
        if any(cells):
            width = max(map(len, [str(title), *cells]))
            pad = str.ljust if style == "{}" else str.rjust
            columns.append([pad(cell, width) for cell in [str(title), *cells]])
    if columns and len(columns[0][0]) > _LONG_NAME:
        columns.append(columns.pop(0))  # or a terminal would wrap every row before its numbers
    for row in zip(*columns, strict=True):
        click.echo("  ".join(row).rstrip())


def print_report(report: Report) -> None:
    table = report.table[_BRIEF_COLUMNS]
    if (table["status"] != "not compared").any():
        print_table(table.assign(note=table["note"].mask(table["status"] == "culprit", "")))
        say()
    say(" against ".join(report.sides))
    print_verdict(report)


def print_verdict(report: Report, most_culprits: int | None = None) -> None:
    say(report.verdict)
    for line in report.details.explanations()[:most_culprits]:
        say(line)


def rows_of(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="records"))


def print_json(document: object) -> None:
    """NaN and infinity, which JSON lacks, become null."""
    strict = json.loads(json.dumps(document), parse_constant=lambda _: None)
    click.echo(json.dumps(strict, indent=2))
