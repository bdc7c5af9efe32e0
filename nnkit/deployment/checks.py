"""The checks that a quantized file must pass, each with one sentence on what was found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from nnkit.deployment.measuring import Run
from nnkit.quantization.quality import Goal, Outputs, Quality, measured_by_outputs
from nnkit.quantization.recipe import BITS
from nnkit.quantization.report import QuantizationReport
from nnkit.report import Report

Outcome = Literal["passed", "failed", "skipped"]
RUNS, SAME = "Runs on the runtime", "Is the same network"
_MAX_EXPLAINED = 3
# A fault that is as large as the quantization's own error makes that 1.41 times as large.
_DRIFT = 1.25


class Check(NamedTuple):
    check: str
    result: Outcome
    finding: str


def _outcome(holds: bool) -> Outcome:
    return "passed" if holds else "failed"


def runs(run: Run, must_be_whole: bool) -> Check:
    if run.is_whole:
        return Check(RUNS, "passed", f"{run.runtime} runs the whole file.")
    finding = f"{run.runtime} leaves some of the file to LiteRT's own kernels."
    advice = "" if must_be_whole else " A file that is saved for a target avoids those that it can."
    return Check(RUNS, _outcome(not must_be_whole), finding + advice)


def same_network(comparison: Report, expected: float | None, error: float | None) -> Check:
    """`error` is the file's against the float model, and `expected` that of the model on NumPy."""
    count = comparison.input_count
    sides = f"{comparison.sides[1]} against the quantized model on NumPy"
    explained = comparison.details.explanations()[:_MAX_EXPLAINED]
    finding = " ".join([f"{sides}. {comparison.verdict}.", *explained])
    if comparison.result != "inconclusive":
        return Check(SAME, _outcome(comparison.ok), finding)
    if expected is None or error is None or comparison.culprits:
        return Check(SAME, "skipped", finding)
    # Runtimes round differently, which can change a close answer. A fault would add to the error.
    drift = (
        f"{sides}. On {count} inputs no compared layer differs, but rounding drifts apart. "
        f"The file is {error:.1%} from the float model, and the model on NumPy {expected:.1%}."
    )
    return Check(SAME, _outcome(error <= _DRIFT * expected), drift)


def on_runtime(
    report: QuantizationReport, exact: Sequence[Outputs], run: Run, goal: Goal
) -> QuantizationReport:
    """The report, with the figures that the file's outputs give in place of NumPy's."""
    is_classifier = report.agreement is not None
    found = measured_by_outputs(exact, run.outputs, is_classifier, goal.metric)
    return replace(report, error=found.error, agreement=found.agreement, metric=found.metric)


def quality(report: QuantizationReport, goal: Goal) -> Check:
    title = "Keeps the float model's results"
    if report.error is None:
        return Check(title, "skipped", report.quality)
    if report.is_ruined:
        is_calibrated = report.recipe["precision"] in BITS
        advice = "Check the inputs' preprocessing, or set a goal that widens layers"
        ruined = f"The model is ruined. {advice if is_calibrated else 'Use more bits'}."
        return Check(title, "failed", f"{report.quality} {ruined}")
    if not goal:
        return Check(title, "passed", f"{report.quality} No goal was set.")
    # The search has already held the expected agreement to the goal, with its margin of safety.
    is_met = goal.excess(Quality(report.error, report.agreement, 1.0, report.metric)) <= 1
    missed = "That misses the goal; ask for a little more, or give more inputs."
    ending = "That meets the goal." if is_met else missed
    return Check(title, _outcome(is_met), f"{report.quality} {ending}")
