"""What a comparison found, as the public Report and the diff widget both read it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from nnkit.comparison.aggregate import Aggregate
from nnkit.comparison.export.verdict_line import verdict_parts
from nnkit.comparison.replay import Replay

if TYPE_CHECKING:
    import pandas as pd


class Details:
    def __init__(self, aggregate: Aggregate, replay: Replay) -> None:
        self.aggregate, self.replay = aggregate, replay
        self.verdicts = {layer.verdict.name: layer.verdict for layer in aggregate.layers}
        self.headline, self.reasons = verdict_parts(aggregate)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        from nnkit.comparison.export.tables import table_of

        return table_of(self.aggregate)

    def in_fractions(self) -> pd.DataFrame:
        """The table with all errors in one unit, so that they can share a scale."""
        errors = [verdict.isolated for verdict in self.verdicts.values()]
        factors = [e.scale / e.peak if e and e.peak else 1 for e in errors]  # steps to fractions
        columns = ("accumulated", "isolated", "tolerance")
        return self.table.assign(**{name: self.table[name] * factors for name in columns})
