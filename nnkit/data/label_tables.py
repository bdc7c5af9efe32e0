"""Each input's label from a CSV file, beside the name of its file or in the inputs' order."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from nnkit.data.labels import INDEX_HEADER, Row, counted_order, read_text, table_rows
from nnkit.errors import FileError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

_LABEL_HEADER = re.compile(
    r"(true[ _-]?)?(labels?|class(es)?|category|targets?|y|(ground[ _-]?)?truth)"
    r"([ _-]?(name|id|index|idx|number))?",
    re.I,
)
_FILE = r".*\.(?:jpe?g|png|bmp|gif|tiff?|webp|p[pg]m|np[yz])"
_FILE_AND_LABEL = re.compile(rf"({_FILE})\s+(\S.*)", re.I)


class LabelTable:
    """Lines before the header are a title, and empty rows are skipped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        text = read_text(path)
        rows = table_rows(text, path)
        # A list as Caffe's has a space after the file's name, and then any label.
        pairs = [_FILE_AND_LABEL.fullmatch(line) for line in map(str.strip, text.splitlines())]
        if all(pair or not any(row) for pair, row in zip(pairs, rows, strict=False)):
            rows = [list(pair.groups()) if pair else [] for pair in pairs]
        width = max(map(len, rows), default=0)
        padded = (row + [""] * (width - len(row)) for row in rows)
        self._rows = {number: row for number, row in enumerate(padded, 1) if any(row)}
        if not self._rows:
            raise self._refusal("it has no rows")
        self._columns = [at for at in range(width) if any(row[at] for row in self._rows.values())]

    @property
    def is_plain_list(self) -> bool:
        """A spreadsheet's single column is none: it may have been sorted by a lost one."""
        return len(self._columns) == 1 and self._path.suffix.lower() == ".txt"

    def in_order(self) -> list[str]:
        """The labels of inputs that have no names."""
        firsts = list(self._rows.items())[:10]
        start = next((n for n, row in firsts if any(map(_LABEL_HEADER.fullmatch, row))), 0)
        header = self._rows.get(start)
        body = {n: row for n, row in self._rows.items() if n > start}
        labels = self._labels(header, body, self._columns)
        # Whether the inputs were sorted along with the rows, nothing tells.
        for at, title in enumerate(header or ()):
            is_index = (not title or INDEX_HEADER.fullmatch(title)) and not _LABEL_HEADER.match(
                title
            )
            order = is_index and counted_order([row[at] for row in body.values()])
            if order and order != sorted(order):
                raise self._refusal(
                    f"its column {at + 1} numbers the rows in another order; sort by that column, "
                    "or remove it if the rows are in the inputs' order"
                )
        return labels

    def by_file(self, folder: Path, files: list[Path]) -> dict[Path, str]:
        """A row gives a path from `folder`, or just the name or stem of one of the `files`."""
        named: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            for name in {file.relative_to(folder).as_posix(), file.name, file.stem}:
                named[unicodedata.normalize("NFC", name)].append(file)

        def found(cell: str) -> list[Path]:
            path = folder / (name := cell.replace("\\", "/"))
            return [path] if os.path.isfile(path) else named.get(name, [])  # noqa: PTH113

        def is_file(cell: str) -> bool:
            return bool(re.fullmatch(_FILE, cell, re.I) or found(cell))

        # Labels and row numbers can be stems too, as of 7.png.
        ranks = {
            at: (len(cells), sum("." in cell for cell in cells))
            for at in self._columns
            if (cells := {row[at] for row in self._rows.values() if is_file(row[at])})
        }
        if not ranks:
            raise self._refusal(f"none of its columns names files in {folder}")
        column, *tied = (at for at in ranks if ranks[at] == max(ranks.values()))
        if tied:
            raise self._refusal("two of its columns name files; keep one, with the files' suffixes")
        start = next(n for n, row in self._rows.items() if is_file(row[column]))
        above = [(n, row) for n, row in self._rows.items() if n < start and sum(map(bool, row)) > 1]
        if above and any(map(str.isdecimal, above[-1][1])):  # no header, but a missing file
            start, _ = above.pop()
        titled = [row for _, row in above if any(map(_LABEL_HEADER.fullmatch, row))]
        header = titled[-1] if titled else above[-1][1] if above else None
        body = {n: row for n, row in self._rows.items() if n >= start and row != header}
        paths: dict[Path, int] = {}
        for number, row in body.items():
            if len(matches := found(row[column])) != 1:
                problem = "names several files" if matches else "is no file"
                raise self._refusal(f"in row {number}, {row[column]!r} {problem} in {folder}")
            if (earlier := paths.setdefault(matches[0], number)) != number:
                raise self._refusal(f"rows {earlier} and {number} both name {row[column]!r}")
        labels = self._labels(header, body, [at for at in self._columns if at != column])
        return dict(zip(paths, labels, strict=True))

    def _labels(self, header: Row | None, body: dict[int, Row], columns: list[int]) -> list[str]:
        filled = [at for at in columns if any(row[at] for row in body.values())]
        titles = header or [""] * (max(self._columns) + 1)
        plain = [at for at in columns if titles[at].lower() == "label"]
        named = [at for at in columns if _LABEL_HEADER.fullmatch(titles[at])]
        # If the labels' own column is empty, another must not stand in for it.
        chosen = plain or [at for at in named if at in filled] or named or filled
        if len(chosen) != 1 or not body:
            problem = "several columns could hold them" if chosen[1:] else "no column holds them"
            raise self._refusal(f"{problem}; give one column the header 'label'")
        [column] = chosen
        for number, row in body.items():
            if not row[column]:
                raise self._refusal(f"row {number} has no label")
            if header and not any(header[column + 1 :]) and any(row[column + 1 :]):
                raise self._refusal(f"row {number} is longer than the header; quote its label")
        return [row[column] for row in body.values()]

    def _refusal(self, problem: str) -> FileError:
        return FileError(f"cannot read labels from {self._path}: {problem}")
