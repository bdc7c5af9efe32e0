"""What a quantized model tells of itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.ir import Graph
from nnkit.ops import OPS
from nnkit.quantization.placement import BESIDE_FLOAT, is_product
from nnkit.quantization.quality import Quality
from nnkit.quantization.quantizer import Attempt
from nnkit.quantization.recipe import BITS, FLOAT, Recipe
from nnkit.quantization.sensitivity import Cost, layer_of

if TYPE_CHECKING:
    import pandas as pd

_RUINOUS_AGREEMENT = 0.8
_RUINOUS_ERROR = 0.25


@dataclass(frozen=True)
class QuantizationReport:
    """The size and the quality of a quantized model. docs/quantizing.md describes the members."""

    recipe: dict[str, Any]
    float_bytes: int
    weight_bytes: int
    calibrating_count: int
    held_out_count: int
    error: float | None
    agreement: float | None
    expected_agreement: float | None
    metric: float | None
    rows: Sequence[tuple[str, str, str, str]]

    @property
    def wider(self) -> pd.DataFrame:
        """A row for each layer that is not in the recipe's precision, with the reason."""
        import pandas as pd  # slow to load

        return pd.DataFrame(list(self.rows), columns=["layer", "op", "precision", "reason"])

    @property
    def is_ruined(self) -> bool:
        """Whether so many answers change, or the outputs so much, that it is not to be used."""
        if self.agreement is not None and self.expected_agreement is not None:
            if (self.agreement + self.expected_agreement) / 2 < _RUINOUS_AGREEMENT:
                return True
            # What looks like scores may be none, and then only the error tells.
            return (self.error or 0) > 2 * _RUINOUS_ERROR
        return (self.error or 0) > _RUINOUS_ERROR

    @property
    def quality(self) -> str:
        """One sentence on the held-out inputs."""
        if self.error is None:
            return "Its quality was not measured, since no inputs were given."
        parts = [f"the outputs are off by {self.error:.1%}"]
        if self.agreement is not None:
            expected = f"{self.expected_agreement:.1%} is expected of more"
            parts.append(f"{self.agreement:.1%} get the float model's answer ({expected})")
        if self.metric is not None:
            parts.append(f"the metric is {self.metric:.4g}")
        return f"On {self.held_out_count} held-out inputs, {', and '.join(parts)}."

    def wider_groups(self) -> dict[tuple[str, str], list[str]]:
        """The layers of `wider`, by their precision and its reason."""
        groups = defaultdict(list)
        for layer, _, precision, reason in self.rows:
            groups[precision, reason].append(layer)
        return groups

    def wider_lines(self) -> Iterator[str]:
        for (precision, reason), names in self.wider_groups().items():
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            yield f"In {precision}, as {reason}: {', '.join(map(repr, names[:3]))}{more}"

    def __repr__(self) -> str:
        size = f"{self.weight_bytes:,} bytes of weights instead of {self.float_bytes:,}"
        first = f"{self.recipe['precision']}: {size}."
        return "\n".join([first, self.quality, *self.wider_lines()])


def report_of(
    source: Graph, attempt: Attempt, counts: tuple[int, int], given: Recipe
) -> QuantizationReport:
    """`given` is the recipe before any search."""
    figures = attempt.quality._asdict() if attempt.quality else dict.fromkeys(Quality._fields)
    sizes = _weight_bytes(source), _weight_bytes(attempt.graph)
    rows = _wider(source, attempt, given)
    return QuantizationReport(attempt.recipe.as_dict(), *sizes, *counts, rows=rows, **figures)


def _weight_bytes(graph: Graph) -> int:
    constants = ((x.data, x.quant) for x in graph.values if x.data is not None)
    return sum(
        data.size * (quant.bits or 8 * data.itemsize) // 8 + quant.scale.nbytes
        if quant
        else data.nbytes
        for data, quant in constants
    )


def _wider(source: Graph, attempt: Attempt, given: Recipe) -> list[tuple[str, str, str, str]]:
    recipe, rows = attempt.recipe, dict[str, tuple[str, str, str, str]]()
    placement = attempt.calibration and attempt.calibration.placement
    nodes, bits = (placement.graph.nodes, placement.bits) if placement else (source.nodes, {})
    integer = {layer_of(node) for node in nodes if is_product(node) and node.id in bits}
    for node in nodes:
        precision, reason = recipe.precision_of(node), placement and placement.reasons.get(node.id)
        if precision != recipe.precision and (reason or not placement or node.id in bits):
            reason = "the recipe says so" if given.choice_for(node) else "the goal needs it"
        elif reason == BESIDE_FLOAT and layer_of(node) in integer:
            continue  # only a factor or an activation that belongs to an integer layer
        elif reason and precision in BITS:
            precision = FLOAT
        else:
            continue
        if is_product(node) or not OPS[node.op].moves_data:
            rows.setdefault(
                layer_of(node), (layer_of(node), node.sources[-1].op, precision, reason)
            )
    return list(rows.values())


def cost_table(costs: Sequence[Cost]) -> pd.DataFrame:
    import pandas as pd  # slow to load

    rows = [
        (
            layer_of(x.node),
            x.node.sources[-1].op,
            x.noise * (not x.tensor),
            x.noise * bool(x.tensor),
        )
        for x in costs
    ]
    table = pd.DataFrame(rows, columns=["layer", "op", "weights", "activations"])
    table = table.groupby(["layer", "op"], sort=False, as_index=False).sum()
    noise = table["weights"] + table["activations"]
    table[["weights", "activations"]] = np.sqrt(table[["weights", "activations"]])
    table.insert(2, "error", np.sqrt(noise))
    table.insert(3, "share", noise / (noise.sum() or 1))
    return table.sort_values("error", ascending=False, kind="stable", ignore_index=True)
