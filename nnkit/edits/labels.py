"""Class names from a text or CSV file."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from nnkit.errors import FileError
from nnkit.files import read_file

Row = list[str]

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;.)]\s+|[:,;]|\s+)(\S.*)")
_NAME_HEADER = re.compile(
    r"((class|label|category|display)[ _-]?)?names?|labels?|class(es)?|categor(y|ies)", re.I
)
_INDEX_HEADER = re.compile(r"((class|label|category)[ _-]?)?(id|index|idx|number|no\.?)|#", re.I)
_DELIMITERS = ",;\t|"


def read_labels(path: Path, counts: Collection[int], column: str | None = None) -> list[str]:
    """`counts` has the numbers of classes that would fit. It tells a header from a label."""
    try:
        text = read_file(path).decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        is_table = path.suffix.lower() in (".csv", ".tsv") or column is not None
        rows = _table(text) if is_table else _lines(text)
        return _labels(rows, counts, column)
    except UnicodeError:
        raise FileError(f"cannot read labels from {path}: save it as UTF-8 text") from None
    except (csv.Error, ValueError) as error:
        raise FileError(f"cannot read labels from {path}: {error}") from None


def _lines(text: str) -> list[Row]:
    """A label may hold commas. Only a number that starts every line is a column of its own."""
    lines = [line.strip() for line in io.StringIO(text, newline=None)]
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    rows = [list(match.groups()) for match in matches if match]
    if rows and all(matches) and _order([row[0] for row in rows]):
        return rows
    return [[line] for line in lines]


def _table(text: str) -> list[Row]:
    def split(delimiter: str) -> list[Row]:
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        return [[" ".join(cell.split()) for cell in row] for row in reader]

    # A delimiter is in every row of a table, while a label's own comma is only in some.
    return max(map(split, _DELIMITERS), key=lambda rows: sum(len(row) > 1 for row in rows))


def _order(cells: Sequence[str]) -> list[int] | None:
    """The rows by their numbers, if the cells count them from 0 or 1."""
    if not all(re.fullmatch(r"[0-9]{1,9}(\.0)?", cell) for cell in cells):
        return None
    numbers = [int(float(cell)) for cell in cells]
    first = min(numbers)
    is_complete = first <= 1 and sorted(numbers) == list(range(first, first + len(numbers)))
    return sorted(range(len(numbers)), key=numbers.__getitem__) if is_complete else None


def _labels(rows: list[Row], counts: Collection[int], column: str | None) -> list[str]:
    filled = [row for row in rows if any(row)]
    if not filled:
        raise ValueError("it has none")
    header, body = _header_and_body(filled, counts, column)
    width = max(map(len, [header, *body]))
    columns = [[row[at] if at < len(row) else "" for row in body] for at in range(width)]
    header += [""] * (width - len(header))
    used = [at for at in range(width) if any(columns[at])]
    if column is not None:
        chosen = [at for at in used if header[at].lower() == column.lower()]
    else:
        texts = [
            at
            for at in used
            if not all(map(str.isdecimal, columns[at])) and not _INDEX_HEADER.fullmatch(header[at])
        ]
        named = [at for at in used if _NAME_HEADER.fullmatch(header[at])]
        chosen = [at for at in named if at in texts] or texts or named or used
    if len(chosen) != 1:
        listed = ", ".join(repr(header[at] or columns[at][0]) for at in used)
        raise ValueError(
            f"its columns start with {listed}; name the labels' header with column=, "
            "or use a .txt file with a label on each line"
        )
    labels = columns[chosen[0]]
    indices = [
        at
        for at in used
        if at != chosen[0]
        and (_INDEX_HEADER.fullmatch(header[at]) or all(map(str.isdecimal, columns[at])))
    ]
    orders = {tuple(order) for at in indices if (order := _order(columns[at]))}
    if len(orders) > 1:
        raise ValueError("two of its columns number the labels, in different orders")
    if (
        not orders
        and (named := [at for at in indices if _INDEX_HEADER.fullmatch(header[at])])
        and columns[named[0]][0].isdecimal()
    ):
        raise ValueError(f"its column {header[named[0]]!r} skips or repeats a number")
    if not all(labels):
        raise ValueError(f"label number {labels.index('') + 1} is empty")
    if orders:
        return [labels[at] for at in orders.pop()]
    last = max(at for at, row in enumerate(rows) if any(row))
    if len(labels) not in counts and len(filled) <= last and (not counts or last + 1 in counts):
        line = 1 + next(at for at, row in enumerate(rows) if not any(row))
        raise ValueError(f"line {line} is empty: remove it, or give that class a name")
    return labels


def _header_and_body(
    rows: list[Row], counts: Collection[int], column: str | None
) -> tuple[Row, list[Row]]:
    """Lines before the header are a title. A class may be called "label" too."""
    for at, row in enumerate(rows[:-1][:10]):
        cells = [cell for cell in row if cell]
        is_named = any(
            _NAME_HEADER.fullmatch(cell) or cell.lower() == str(column).lower() for cell in cells
        )
        if len(cells) > 1:
            is_header = (is_named or any(map(_INDEX_HEADER.fullmatch, cells))) and not any(
                map(str.isdecimal, cells)
            )
        else:
            is_header = (
                is_named and len(rows) not in counts and (not at or len(rows) - at - 1 in counts)
            )
        if is_header:
            return list(row), rows[at + 1 :]
    return [], rows
