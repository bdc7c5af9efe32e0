"""What a comparison found, as the public Report and the diff widget both read it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from nnkit.comparison.aggregate import Aggregate, Measured
from nnkit.comparison.blame import LayerVerdict
from nnkit.comparison.diagnose.effects import Effects
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.layerwise import HOST_STEP, Unmatched
from nnkit.comparison.replay import Replay
from nnkit.comparison.verdict import Finding

if TYPE_CHECKING:
    import pandas as pd

_MAX_NAMED, _MAX_REMARKS = 3, 8


class Details:
    def __init__(self, aggregate: Aggregate, replay: Replay, graphs: Sequence[GraphIndex]) -> None:
        self.aggregate, self.replay = aggregate, replay
        self.verdicts = {layer.verdict.name: layer.verdict for layer in aggregate.layers}
        self.headline, self.findings = _verdict_parts(aggregate, self.verdicts)
        self.reasons = "; ".join(finding.text for finding in self.findings)
        self.effects = Effects(graphs, aggregate.worst)
        self.inputs = replay.choices[0].description

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        from nnkit.comparison.export.tables import table_of

        return table_of(self.aggregate)

    def ranking(self) -> pd.DataFrame:
        """The table's compared rows by their effect, as far as that has been measured."""
        table = self.table.assign(effect=self.effects.values).dropna(subset="mean_sqnr")
        return table.sort_values(["effect", "mean_sqnr"], ascending=[False, True])

    def explanations(self) -> list[str]:
        """A line for each culprit, with what differs."""
        verdicts = (self.verdicts[name] for name in self.aggregate.culprits)
        return [f"  {_label(verdict)}: {verdict.note}" for verdict in verdicts]

    def in_fractions(self) -> pd.DataFrame:
        """The table with all errors in one unit, so that they can share a scale."""
        isolated = [_step_as_fraction(layer.isolated) for layer in self.aggregate.layers]
        accumulated = [_step_as_fraction(layer.accumulated) for layer in self.aggregate.layers]
        factors = {"accumulated": accumulated, "isolated": isolated, "tolerance": isolated}
        return self.table.assign(**{name: self.table[name] * x for name, x in factors.items()})


def _step_as_fraction(measured: Measured | None) -> float:
    if measured is None:
        return math.nan
    return measured.error.scale / measured.error.peak if measured.error.peak else 1


def _verdict_parts(
    aggregate: Aggregate, verdicts: Mapping[str, LayerVerdict]
) -> tuple[str, list[Finding]]:
    """The result with how much was compared; then its reasons, the outputs' error and remarks."""
    findings, culprits = aggregate.findings, aggregate.culprits
    # The worst come first, and the rest keep their order.
    reasons = [x for kind in ("different", "inconclusive") for x in findings if x.result == kind]
    remarks = _first([x for x in findings if x.result == "equal"], _MAX_REMARKS)
    details = [*_first(reasons, _MAX_NAMED), Finding("equal", _error(aggregate))]
    if culprits:
        more = f" and {len(culprits) - _MAX_NAMED} more" if len(culprits) > _MAX_NAMED else ""
        cited = (verdicts[name].layer.source.cite(name) for name in culprits[:_MAX_NAMED])
        head = f"Different at {', '.join(cited)}{more}"
    elif reasons:
        head = aggregate.result.capitalize()
    else:
        head = "Equal within tolerance"
    return f"{head} ({'; '.join(_extent(aggregate))})", [*details, *remarks]


def _label(verdict: LayerVerdict) -> str:
    source = verdict.layer.source
    place = source.module or source.node
    return f"{place} ({verdict.name})" if place else verdict.name


def _first(findings: list[Finding], count: int) -> list[Finding]:
    if not (rest := findings[count:]):
        return findings
    return [*findings[:count], Finding(rest[0].result, f"and {len(rest)} more")]


def _extent(aggregate: Aggregate) -> Iterator[str]:
    verdicts = [layer.verdict for layer in aggregate.layers]
    compared = sum(verdict.status != "not compared" for verdict in verdicts)
    inputs = f" on {aggregate.count} inputs" if aggregate.count > 1 else ""
    yield f"{compared} of {len(verdicts)} layers compared{inputs}"
    if inputs and not aggregate.is_noise and aggregate.top1 is not None:
        yield f"top-1 agrees on {aggregate.top1:.1%}"
    for names, which in zip(aggregate.unmatched, Unmatched._fields, strict=True):
        if names and compared:
            yield f"{len(names)} unmatched in the {which} model"
    if on_host := sum(verdict.note == HOST_STEP for verdict in verdicts):
        yield f"NumPy ran {on_host} in place of the device"


def _error(aggregate: Aggregate) -> str:
    if not (outputs := aggregate.outputs.values()):
        return "no output's error could be measured"
    text = f"the outputs are off by at most {max(output.largest for output in outputs):.2g}"
    if shares := [output.error for output in outputs if output.is_quantized]:
        text += f", and by {max(shares):.1%} of their spread"
    return text
