"""What a target does not take, as a table."""

from __future__ import annotations

import pandas as pd

from nnkit.ir import Graph
from nnkit.lowering.legalizer import legalize, refusals
from nnkit.lowering.target import Target


def refusal_table(graph: Graph, target: Target) -> pd.DataFrame:
    """A row for each layer and reason. `can_lower` says whether rewriting overcomes it."""
    stuck = {node.layer_name for node, _ in refusals(legalize(graph, target), target)}
    rows = dict.fromkeys(
        (node.layer_name, node.op, reason, node.layer_name not in stuck)
        for node, reason in refusals(graph, target)
    )
    return pd.DataFrame(list(rows), columns=["layer", "op", "reason", "can_lower"])
