"""What is needed to repeat a comparison with another tolerance or on another input."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from nnkit.comparison.aggregate import Aggregate
from nnkit.comparison.metrics import Tolerance
from nnkit.data.datasets import Dataset, label_of, several_inputs
from nnkit.errors import InputError
from nnkit.ir import Array, Graph

WORST = " (worst)"
_OTHER_SEEDS = 4


class Choice(NamedTuple):
    label: str
    description: str
    """For a reader who does not see the other choices."""
    arguments: Mapping[str, Any] | None
    """For `compare`. None if these inputs are gone."""


class Replay(NamedTuple):
    """It holds no compiled backend, so a report keeps no memory on a device."""

    compare: Callable[..., Any]
    choices: Sequence[Choice]
    """The first is what was compared."""

    def run(self, choice: int, tolerance: Tolerance) -> Any:
        if (arguments := self.choices[choice].arguments) is None:
            raise InputError(
                "a generator gave the inputs, and only the worst was kept; choose that"
            )
        report = self.compare(**arguments, **asdict(tolerance))
        report.details.inputs = self.choices[choice].description
        return report


def choices_of(
    graph: Graph,
    inputs: Dataset | None,
    seed: int,
    aggregate: Aggregate,
    worst: Mapping[str, Array],
) -> list[Choice]:
    """`worst` is the input on which the outputs differed most."""
    if inputs is None:
        seeds = range(seed, seed + 1 + _OTHER_SEEDS)
        return [Choice(text := f"noise, seed {each}", text, {"seed": each}) for each in seeds]
    count, worst_label = aggregate.count, aggregate.worst_input
    if count == 1 and worst_label == "0":
        return [Choice("as given", "1 given input", {"inputs": worst})]
    if count == 1:
        return [Choice(worst_label, worst_label, {"inputs": worst})]

    def one(label: str, item: object) -> Choice:
        text = f"input {label} of {count}"
        return Choice(label + WORST * (label == worst_label), text, {"inputs": item})

    everything = Choice(f"all {count}", f"{count} given inputs", None)
    if (items := several_inputs(graph, inputs)) is None:  # a batch that was split
        return [everything._replace(arguments={"inputs": inputs}), one(worst_label, worst)]
    if not isinstance(items, Sequence):
        return [everything, one(worst_label, worst)]
    labels = [label_of(item, number) for number, item in enumerate(items)]
    last = labels[-1].removeprefix(f"{Path(labels[0]).parent}{os.sep}")
    span = "" if labels[0] == "0" else f", {labels[0]} to {last}"
    return [
        Choice(everything.label, everything.description + span, {"inputs": list(items)}),
        *map(one, labels, items),
    ]
