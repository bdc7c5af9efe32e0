"""Summing up comparisons on many inputs, in memory that does not grow with their number."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnkit.comparison.align.pairs import Reading
from nnkit.comparison.blame import LayerVerdict, measure
from nnkit.comparison.closeness import Result
from nnkit.comparison.comparer import Comparison
from nnkit.comparison.layerwise import NOTHING_LINES_UP, Layers, Screened, Unmatched
from nnkit.comparison.metrics import Difference
from nnkit.comparison.verdict import Finding, OutputAggregate, OutputEnd, decide, severity


class Measured(NamedTuple):
    """One kind of a layer's error, with the tensors and the input that it is of."""

    name: str
    error: Difference
    reading: Reading
    input: str


@dataclass
class LayerAggregate:
    verdict: LayerVerdict
    """On the input that was worst for this layer."""
    worst_input: str
    count: int = 0
    accumulated: Measured | None = None
    """On the input on which it was largest, which need not be `worst_input`."""
    accumulated_sum: float = 0
    isolated_sum: float = 0
    noise_sum: float = 0
    """Of the isolated error's power over the tensor's."""

    def add(self, verdict: LayerVerdict, label: str) -> None:
        self.keep_if_worst(verdict, label)
        if error := verdict.isolated:
            accumulated = verdict.accumulated.relative if verdict.accumulated else math.nan
            self._count(error.relative, error.noise, accumulated)

    def keep_if_worst(self, verdict: LayerVerdict, label: str) -> None:
        if not self.worst_input or verdict.severity > self.verdict.severity:
            self.verdict, self.worst_input = verdict, label
        if verdict.accumulated and verdict.evidence and verdict.evidence.free:
            found = Measured(verdict.name, verdict.accumulated, verdict.evidence.free, label)
            self.accumulated = max(self.accumulated or found, found, key=lambda x: x.error.relative)

    def add_screened(self, found: Screened, name: str, label: str) -> None:
        self._count(found.isolated, found.noise, found.accumulated)
        largest = self.accumulated.error.relative if self.accumulated else -1
        if found.free and found.accumulated > largest:
            self.accumulated = Measured(name, measure(found.free), found.free, label)

    def _count(self, isolated: float, noise: float, accumulated: float) -> None:
        self.count += 1
        self.isolated_sum += isolated
        self.noise_sum += noise
        self.accumulated_sum += accumulated

    @property
    def isolated(self) -> Measured | None:
        verdict = self.verdict
        if not (verdict.isolated and verdict.evidence):
            return None
        return Measured(verdict.name, verdict.isolated, verdict.evidence.isolated, self.worst_input)

    def mean(self, total: float) -> float:
        return total / self.count if self.count else math.nan


def _common(names: list[str], others: list[str]) -> list[str]:
    return list(filter(set(others).__contains__, names))


class Aggregate:
    def __init__(self, empty: Layers, is_noise: bool) -> None:
        """`empty` has compared nothing."""
        self.layers = [LayerAggregate(verdict, "") for verdict in empty.verdicts]
        self.outputs: dict[str, OutputAggregate] = {}
        self.ends: dict[str, OutputEnd] = {}
        self.unmatched = empty.unmatched
        self.count, self.worst, self.worst_input = 0, Comparison(empty), "0"
        self.is_noise = is_noise
        self._findings: dict[Finding, None] = {}
        self._is_informative = False
        self._flat: dict[str, str] = {}
        self._tops = [0, 0]

    def add(self, comparison: Comparison, label: str) -> None:
        self.count += 1
        screened = comparison.layers.screened or {}
        for row, verdict in enumerate(comparison.layers.verdicts):
            if row in screened:
                self.layers[row].add_screened(screened[row], verdict.name, label)
            else:
                self.layers[row].add(verdict, label)
        for check in comparison.outputs:
            name = check.pair.first.name
            self.outputs.setdefault(name, OutputAggregate(check, label)).add(check, label)
        for name, end in comparison.ends.items():
            self.ends[name] = max(self.ends.get(name, end), end, key=lambda x: x.severity)
        self.unmatched = Unmatched(*map(_common, self.unmatched, comparison.layers.unmatched))
        self.note(*comparison.findings)
        flat = comparison.flat if self.count == 1 else self._flat
        self._flat = {name: what for name, what in flat.items() if name in comparison.flat}
        self._is_informative |= comparison.is_informative
        if self.count == 1 or _severity(comparison) > _severity(self.worst):
            self.worst, self.worst_input = comparison, label
        if scores := next((check for check in comparison.outputs if check.is_classifier), None):
            self._tops[not scores.changed] += 1

    def complete_worst(self) -> None:
        if self.worst.in_full is None:
            return
        self.worst = self.worst.in_full()
        self.note(*self.worst.findings)
        for layer, verdict in zip(self.layers, self.worst.layers.verdicts, strict=True):
            layer.keep_if_worst(verdict, self.worst_input)

    def note(self, *findings: Finding) -> None:
        self._findings.update(dict.fromkeys(findings))

    def blame(self, causes: Mapping[str, str]) -> None:
        """Make culprits of layers, by their names, as they were on the worst input."""
        for layer, verdict in zip(self.layers, self.worst.layers.verdicts, strict=True):
            if verdict.name in causes:
                layer.verdict = replace(verdict, status="culprit", note=causes[verdict.name])
                layer.worst_input = self.worst_input

    @property
    def has_layers(self) -> bool:
        return any(layer.count for layer in self.layers)

    @property
    def culprits(self) -> list[str]:
        return [x.verdict.name for x in self.layers if x.verdict.status == "culprit"]

    def finding_on(self, output: str) -> Finding:
        """What stands against comparing the output, or else how close it is."""
        aggregate, end = self.outputs.get(output), self.ends[output]
        found = (
            [aggregate.finding(self.is_noise, self.has_layers and not self.culprits)]
            if aggregate
            else []
        )
        if end.is_random and found and found[0].result != "equal":
            return Finding("inconclusive", f"the output {output!r} depends on random numbers")
        found[:0] = [end.obstacle] if end.obstacle else []
        worst = decide(found, ())
        return next((x for x in found if x.result == worst), Finding("equal", ""))

    @property
    def findings(self) -> list[Finding]:
        """All but those on outputs that are equal."""
        found = [x for x in map(self.finding_on, self.ends) if x.result != "equal"]
        # A blank image may give no layer anything to be known by.
        found += [x for x in self._findings if not (self.has_layers and x == NOTHING_LINES_UP)]
        if not (self._is_informative and self.ends) and decide(found, ()) == "equal":
            what = " but zeros and NaNs, or constants" if self.ends else ""
            found.append(Finding("inconclusive", f"nothing was compared{what}"))
        elif self._is_informative:
            found += [
                Finding(
                    "inconclusive" if what == "NaN" else "equal",
                    f"the output {name!r} was always {what}",
                )
                for name, what in self._flat.items()
            ]
        return found

    @property
    def result(self) -> Result:
        return decide(self.findings, self.culprits)

    @property
    def top1(self) -> float | None:
        return self._tops[True] / sum(self._tops) if any(self._tops) else None


def _severity(comparison: Comparison) -> tuple[int, float]:
    return max(map(severity, comparison.outputs), default=(0, 0))
