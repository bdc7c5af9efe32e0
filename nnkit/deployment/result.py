"""What `deploy` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from nnkit.deployment.checks import Check
from nnkit.errors import InputError
from nnkit.files import PathLike, write_file
from nnkit.formats.sources import SOURCES
from nnkit.model import Model
from nnkit.quantization.quality import Outputs, answer_of
from nnkit.quantization.report import QuantizationReport
from nnkit.quantization.samples import Sample
from nnkit.quantizing import Quantized
from nnkit.render.text import number_text
from nnkit.report import Report

if TYPE_CHECKING:
    import pandas as pd


class ChangedAnswer(NamedTuple):
    input: str
    float_answer: int
    answer: int


def changed_answers(
    samples: Sequence[Sample], exact: Sequence[Outputs], found: Sequence[Outputs]
) -> list[ChangedAnswer]:
    return [
        ChangedAnswer(sample.label, int(before), int(after))
        for sample, ours, theirs in zip(samples, exact, found, strict=True)
        for before, after in zip(answer_of(ours), answer_of(theirs), strict=True)
        if before != after
    ]


class Measurements(NamedTuple):
    checks: Sequence[Check]
    runtime: str
    report: QuantizationReport
    comparison: Report | None = None
    changed: Sequence[ChangedAnswer] = ()
    float_seconds: float | None = None
    seconds: float | None = None


class Deployment:
    """A quantized file and what its checks found. docs/deploying.md describes the members."""

    def __init__(
        self, source: Model, made: Quantized, written: Model, target: str | None,
        found: Measurements, preprocess: Mapping[str, Any], notes: Sequence[str],
    ) -> None:  # fmt: skip
        self.source, self.model, self.written, self.target = source, made.model, written, target
        self.runtime, self.report, self.comparison = found.runtime, found.report, found.comparison
        self.float_seconds, self.seconds = found.float_seconds, found.seconds
        self.float_bytes, self.file_bytes = _file_bytes(source), _file_bytes(written) or 0
        self.preprocess, self.notes = dict(preprocess), list(notes)
        self._made, self._found = made, found

    @property
    def result(self) -> Literal["passed", "failed", "incomplete"]:
        """It is "incomplete" if no check has failed, but one could not be made."""
        results = {check.result for check in self._found.checks}
        if "failed" in results:
            return "failed"
        return "incomplete" if "skipped" in results else "passed"

    @property
    def ok(self) -> bool:
        """Whether every check has passed. The deployment itself is true or false likewise."""
        return self.result == "passed"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        name = self.written.name
        if self.ok:
            report = self.report
            figure = f"its outputs are off by {report.error:.1%}"
            if report.agreement is not None:
                figure = f"{report.agreement:.1%} of the answers stay as in float"
            return f"Passed: {name} runs on {self.runtime} as it was quantized, and {figure}."
        wanted = "failed" if self.result == "failed" else "skipped"
        titles = " and ".join(f'"{x.check}"' for x in self._found.checks if x.result == wanted)
        if self.result == "failed":
            return f"Failed: {name} does not pass {titles}."
        return f"Incomplete: nothing speaks against {name}, but {titles} could not be checked."

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each check, with its result and what it found."""
        return _table(self._found.checks, Check._fields)

    @property
    def changed(self) -> pd.DataFrame:
        """A row for each held-out input that the file classifies otherwise than the float model."""
        return _table(self._found.changed, ChangedAnswer._fields)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """As `nnkit.sensitivity` gives it, measured on first use."""
        return self._made.costs()

    @cached_property
    def ram(self) -> int | None:
        """For TFLite Micro, the bytes of the arena that the file needs."""
        from nnkit.codegen.micro.arena import arena_of
        from nnkit.formats.tflite import flatfile

        if self.target != "litert:micro":
            return None
        return arena_of(flatfile.parse(SOURCES[self.written.graph].contents.data)).size

    def save(self, path: PathLike) -> None:
        """Write one self-contained .html page."""
        from nnkit.deployment.page import page_of

        if Path(path).suffix.lower() != ".html":
            raise InputError(f"{path} must end in .html")
        write_file(path, page_of(self).encode())

    def _lines(self) -> Iterator[str]:
        size = number_text(self.file_bytes, "B")
        before = f" instead of {number_text(self.float_bytes, 'B')}" if self.float_bytes else ""
        yield f"{self.written.name}: {self.report.recipe['precision']}, {size}{before}."
        if self.ram:
            yield f"Its arena takes about {number_text(self.ram, 'B')} of RAM."
        if self.seconds is not None:
            before = f" instead of {time_text(self.float_seconds)}" if self.float_seconds else ""
            yield f"On this computer, a run takes {time_text(self.seconds)}{before}."
        yield from self.report.wider_lines()
        yield from (f"Note: {note}" for note in self.notes)
        yield from (f"{x.check}: {x.result}. {x.finding}" for x in self._found.checks)
        yield self.verdict

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        from nnkit.deployment.page import fragment_of

        return fragment_of(self)


def time_text(seconds: float) -> str:
    return number_text(seconds, "s") if seconds >= 1 else number_text(1000 * seconds, "ms")


def _file_bytes(model: Model) -> int | None:
    """None for a model that no file holds as it is."""
    files = () if model.module.changes else model.module.files
    return sum(file.stat().st_size for file in files if file.is_file()) or None


def _table(rows: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    import pandas as pd  # slow to load

    return pd.DataFrame(list(rows), columns=list(columns))
