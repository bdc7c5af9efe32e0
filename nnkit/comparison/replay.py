"""What is needed to repeat a comparison with another tolerance or on another input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from nnkit.comparison.aggregate import Aggregate
from nnkit.comparison.metrics import Tolerance
from nnkit.data.datasets import Dataset, label_of, several_inputs
from nnkit.errors import InputError
from nnkit.ir import Array, Graph

_OTHER_SEEDS = 4


class Choice(NamedTuple):
    label: str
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
        return self.compare(**arguments, **asdict(tolerance))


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
        return [Choice(f"noise, seed {each}", {"seed": each}) for each in seeds]
    if aggregate.count == 1:
        label = "as given" if aggregate.worst_input == "0" else aggregate.worst_input
        return [Choice(label, {"inputs": worst})]
    everything = f"all {aggregate.count}"
    if not isinstance(items := several_inputs(graph, inputs), Sequence):
        return [
            Choice(everything, None),
            Choice(f"{aggregate.worst_input} (worst)", {"inputs": worst}),
        ]
    labels = [label_of(item, number) for number, item in enumerate(items)]
    return [
        Choice(everything, {"inputs": list(items)}),
        *(
            Choice(label + " (worst)" * (label == aggregate.worst_input), {"inputs": item})
            for label, item in zip(labels, items, strict=True)
        ),
    ]
