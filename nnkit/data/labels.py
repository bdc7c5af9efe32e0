"""Class names from a text or CSV file."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from nnkit.errors import FileError
from nnkit.files import read_file

Row = list[str]

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;.)]\s+|[:,;]|\s+)(\S.*)")
_NAME_HEADER = re.compile(
    r"((class|label|category|display)[ _-]?)?names?|labels?|class(es)?|categor(y|ies)", re.I
)
INDEX_HEADER = re.compile(r"((class|label|category)[ _-]?)?(id|index|idx|number|no\.?)|#", re.I)
_DELIMITERS = ",;\t|"


class _Column(NamedTuple):
    header: str
    cells: list[str]

    @property
    def is_index(self) -> bool:
        return bool(INDEX_HEADER.fullmatch(self.header))

    @property
    def is_numbers(self) -> bool:
        return all(map(str.isdecimal, self.cells))


def read_labels(path: Path, counts: Collection[int], column: str | None = None) -> list[str]:
    """`counts` has the numbers of classes that would fit. It tells a header from a label."""
    text = read_text(path)
    if path.suffix.lower() in (".csv", ".tsv") or column is not None:
        rows = [[" ".join(cell.split()) for cell in row] for row in table_rows(text, path)]
    else:
        rows = _lines(text)
    try:
        return _labels(rows, counts, column)
    except ValueError as error:
        raise FileError(f"cannot read labels from {path}: {error}") from None


def read_text(path: Path) -> str:
    try:
        if "\0" in (text := read_file(path).decode("utf-8-sig")):
            raise UnicodeError
    except UnicodeError:
        raise FileError(f"cannot read labels from {path}: save it as UTF-8 text") from None
    return unicodedata.normalize("NFC", text)


def _lines(text: str) -> list[Row]:
    """A label may hold commas. Only a number that starts every line is a column of its own."""
    lines = [" ".join(line.split()) for line in io.StringIO(text, newline=None)]
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    rows = [list(match.groups()) for match in matches if match]
    # In "2 stars" and "3 stars" the number is part of the name.
    are_names = len({name for _, name in rows}) > 0.9 * len(matches)
    if are_names and all(matches) and counted_order([number for number, _ in rows]):
        return rows
    return [[line] for line in lines]


def table_rows(text: str, path: Path) -> list[Row]:
    def split(delimiter: str) -> list[Row]:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            return [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise FileError(f"cannot read labels from {path}: {error}") from None

    def share_split(rows: list[Row]) -> float:
        return sum(len(row) > 1 for row in rows) / max(sum(map(any, rows)), 1)

    # A delimiter is in every row of a table, while a label's own comma is only in some.
    best = max(map(split, _DELIMITERS), key=share_split)
    return best if share_split(best) > 0.5 else split("\0")


def counted_order(cells: Sequence[str]) -> list[int] | None:
    """The rows by their numbers, if the cells count them from 0 or 1."""
    if not all(re.fullmatch(r"[0-9]{1,9}(\.0)?", cell) for cell in cells):
        return None
    numbers = [int(float(cell)) for cell in cells]
    first = min(numbers)
    is_complete = first <= 1 and sorted(numbers) == list(range(first, first + len(numbers)))
    return sorted(range(len(numbers)), key=numbers.__getitem__) if is_complete else None


def _labels(rows: list[Row], counts: Collection[int], column: str | None) -> list[str]:
    if not (filled := [row for row in rows if any(row)]):
        raise ValueError("it has none")
    header, body = _header_and_body(filled, counts, column)
    if header and (longer := [row for row in body if any(row[len(header) :])]):
        raise ValueError(f"the row {longer[0]} is longer than the header; put its label in quotes")
    by_column = itertools.zip_longest(header, *body, fillvalue="")
    columns = [_Column(name, cells) for name, *cells in by_column if name or any(cells)]
    chosen = _label_column(columns, column)
    if not all(labels := chosen.cells):
        raise ValueError(f"label number {labels.index('') + 1} is empty")
    if order := _stated_order([each for each in columns if each is not chosen]):
        return [labels[at] for at in order]
    length = 1 + max(at for at, row in enumerate(rows) if any(row))
    if len(labels) not in counts and len(filled) < length and (not counts or length in counts):
        line = 1 + next(at for at, row in enumerate(rows) if not any(row))
        raise ValueError(f"line {line} is empty: remove it, or give that class a name")
    return labels


def _header_and_body(
    rows: list[Row], counts: Collection[int], column: str | None
) -> tuple[Row, list[Row]]:
    """Lines before the header are a title. A class may be called "label" too."""

    def names_labels(cell: str) -> bool:
        return bool(_NAME_HEADER.fullmatch(cell)) or cell.lower() == str(column).lower()

    for at, row in enumerate(rows[:-1][:10]):
        cells, body = [cell for cell in row if cell], rows[at + 1 :]
        if len(cells) > 1:
            is_named = any(names_labels(cell) or INDEX_HEADER.fullmatch(cell) for cell in cells)
            if is_named and not any(map(str.isdecimal, cells)):
                return row, body
        elif names_labels(cells[0]):
            if not at and len(rows) in counts and column is None:
                raise ValueError(
                    f"if {cells[0]!r} is a header, a label is missing; if not, give a list"
                )
            if not at or (len(rows) not in counts and len(body) in counts):
                return row, body
    return [], rows


def _label_column(columns: Sequence[_Column], name: str | None) -> _Column:
    named = [each for each in columns if _NAME_HEADER.fullmatch(each.header)]
    texts = [each for each in columns if not (each.is_numbers or each.is_index)]
    chosen = [each for each in named if each in texts] or texts or named or columns
    if name is not None:
        chosen = [each for each in columns if each.header.lower() == name.lower()]
    if len(chosen) != 1:
        listed = ", ".join(repr(each.header or each.cells[0]) for each in columns)
        raise ValueError(
            f"its columns start with {listed}; name the labels' header with column=, "
            "or use a .txt file with a label on each line"
        )
    return chosen[0]


def _stated_order(columns: Sequence[_Column]) -> Sequence[int] | None:
    orders = {tuple(order) for each in columns if (order := counted_order(each.cells))}
    if len(orders) > 1:
        raise ValueError("two of its columns number the labels, in different orders")
    for each in columns:
        if not orders and each.is_index and each.cells[0].isdecimal():
            raise ValueError(f"its column {each.header!r} skips or repeats a number")
    return next(iter(orders), None)
