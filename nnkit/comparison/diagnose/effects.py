"""Each layer's effect on the outputs, measured as far as there is time."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from nnkit.comparison.comparer import Comparison
from nnkit.comparison.diagnose.substitution import Substitution
from nnkit.comparison.graph_index import GraphIndex
from nnkit.progress import progress


class Effects:
    """A layer with an error takes a partial run, so culprits and noisy layers come first."""

    def __init__(self, graphs: Sequence[GraphIndex], comparison: Comparison) -> None:
        self._graphs, self._comparison = graphs, comparison
        verdicts = comparison.layers.verdicts
        self.values = [0.0 if x.isolated and not x.isolated.largest else math.nan for x in verdicts]
        """By row. NaN for a layer that is not compared, or not measured yet."""
        turns = {
            row: (x.status != "culprit", x.isolated.sqnr)
            for row, x in enumerate(verdicts)
            if x.isolated and x.isolated.largest
        }
        self.pending = sorted(turns, key=turns.__getitem__)

    def measure(self, seconds: float = math.inf, most: int | None = None) -> None:
        """Go on with the `most` next layers, and start none after `seconds`."""
        if not (rows := self.pending[:most]):
            return
        deadline = time.monotonic() + seconds
        substitution = Substitution(self._graphs, self._comparison)
        with progress("Ranking", len(rows)) as step_done:
            for row in rows:
                self.values[row] = substitution.effect(self._comparison.layers.verdicts[row].name)
                self.pending.remove(row)
                step_done()
                if time.monotonic() > deadline:
                    break
