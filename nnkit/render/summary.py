"""The table of a graph's layers."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from nnkit.ir import Graph, Value, format_shape, layers_of
from nnkit.ops.costs import Cost, cost_of


def summarize(graph: Graph) -> pd.DataFrame:
    rows = [
        (
            layer.name,
            layer.op,
            _shapes(layer.inputs),
            _shapes(layer.outputs),
            layer.outputs[0].dtype.name,
            *cost_of(graph, layer),
        )
        for layer in layers_of(graph)
    ]
    columns = ["layer", "op", "input_shapes", "output_shapes", "dtype", *Cost._fields]
    table = pd.DataFrame(rows, columns=columns)
    return table.astype(dict.fromkeys(Cost._fields, "Int64"))


def _shapes(values: Sequence[Value]) -> str:
    return " ".join(format_shape(value.shape) for value in values)
