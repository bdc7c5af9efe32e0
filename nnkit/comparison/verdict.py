"""The verdict: whether two sides are equal, by the outputs of their free runs.

Everything that compares comes here for its answer. What the layers show can make the result worse,
and never better.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nnkit.comparison.closeness import MAX_CHANGED, RESULTS, Result, result_of_noise
from nnkit.comparison.output_checks import OutputCheck

# With an error this large, relative to its spread, an output counts as another answer.
_UNRECOGNIZABLE = 1


class Finding(NamedTuple):
    """A sentence for the verdict line. One whose result is "equal" is only a remark."""

    result: Result
    text: str


class OutputEnd(NamedTuple):
    """An output's counterpart in the second model, and how it is rearranged there."""

    counterpart: str | None = None
    rearrangement: str = ""
    obstacle: Finding | None = None
    """What speaks against it, whatever its numbers."""
    is_random: bool = False

    @property
    def severity(self) -> tuple[int, bool]:
        return RESULTS.index(self.obstacle.result) if self.obstacle else 0, bool(self.rearrangement)


def decide(findings: Iterable[Finding], culprits: Iterable[str]) -> Result:
    results = [finding.result for finding in findings] + ["different" for _ in culprits]
    return RESULTS[max(map(RESULTS.index, results), default=0)]


@dataclass
class OutputAggregate:
    """One output over all inputs."""

    worst: OutputCheck
    worst_input: str
    count: int = 0
    error_sum: float = 0
    largest: float = 0
    answers: int = 0
    changed: int = 0
    tied: int = 0

    def add(self, check: OutputCheck, label: str) -> None:
        if severity(check) > severity(self.worst):
            self.worst, self.worst_input = check, label
        self.count += 1
        self.error_sum += check.closeness.error
        self.largest = max(self.largest, check.largest)
        is_lost = self.is_quantized and check.closeness.error > _UNRECOGNIZABLE
        self.answers += check.answers or 1
        self.changed += (check.answers or 1) if is_lost else check.changed
        self.tied += 0 if is_lost else check.tied

    @property
    def is_quantized(self) -> bool:
        return self.worst.is_quantized

    @property
    def error(self) -> float:
        """Of a quantized output the mean over the inputs; of any other the worst."""
        return self.error_sum / self.count if self.is_quantized else self.worst.closeness.error

    def finding(self, is_noise: bool, layers_agree: bool) -> Finding:
        """`is_noise` is for made-up inputs. Layers agree only if some were compared."""
        name, closeness = self.worst.pair.first.name, self.worst.closeness
        if not self.is_quantized:
            text = (
                f"the output {name!r} is off by {self.error:.2g} at {list(closeness.index or ())}, "
                f"where {closeness.allowed:.2g} is allowed"
            )
            if closeness.result == "inconclusive":
                text += ", but rounding alone may move it as far"
            return Finding(closeness.result, text)
        result = result_of_noise(self.error, closeness.allowed)
        text = (
            f"the output {name!r} is off by {self.error:.1%} of its spread, "
            f"where {100 * closeness.allowed:.3g}% is allowed"
        )
        is_drift = self.worst.measure == "drift"
        # Among the many positions of a sequence, some classes always tie.
        changed = self.changed - (self.tied if is_noise or not self.worst.is_classifier else 0)
        # Half a standard error on top keeps a few inputs from deciding by chance.
        most = 0 if is_drift else MAX_CHANGED * self.answers + math.sqrt(self.answers) / 2
        if changed > most:
            text += f", and the answer changes in {self.changed} of {self.answers}"
            result = "inconclusive" if result == "equal" else result
        if result != "equal" and layers_agree and (is_drift or is_noise):
            cause = "rounding may drift that far" if is_drift else "noise may not suit its ranges"
            return Finding(
                "inconclusive", f"{text}; {cause}" + (", so give real inputs" if is_noise else "")
            )
        return Finding(result, text)


def severity(check: OutputCheck) -> tuple[int, float]:
    """For choosing the worst of several checks."""
    error = check.closeness.error if check.is_quantized else check.relative
    return RESULTS.index(check.closeness.result), error
