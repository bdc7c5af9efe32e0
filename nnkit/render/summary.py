"""The table of a graph's layers."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from nnkit.errors import InputError
from nnkit.ir import Graph, Value, format_shape, layers_of
from nnkit.ops.costs import Cost, Sized, Weights, cost_of
from nnkit.render.text import visible


def summarize(graph: Graph, sized: Sized) -> pd.DataFrame:
    weights = Weights(graph, layers := layers_of(graph))
    rows = [
        (
            layer.name,
            layer.op,
            _shapes(layer.inputs),
            _shapes(layer.outputs),
            layer.outputs[0].dtype.name,
            *cost_of(sized, layer, weights),
            layer.source.module,
            layer.source.node,
        )
        for layer in layers
    ]
    if any(isinstance(cell, int) and cell >= 2**63 for row in rows for cell in row):
        raise InputError(f"{graph.name} has {sized.note or 'costs'} that 64 bits cannot hold")
    columns = ["layer", "op", "input_shapes", "output_shapes", "dtype", *Cost._fields]
    table = pd.DataFrame(rows, columns=[*columns, "module", "node"])
    return with_sizes(
        without_absent_names(table.astype(dict.fromkeys(Cost._fields, "Int64"))), sized
    )


def without_absent_names(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns `module` and `node`, for a model that has neither."""
    names = ["module", "node"]
    return table if table[names].any(axis=None) else table.drop(columns=names)


def with_sizes(table: pd.DataFrame, sized: Sized) -> pd.DataFrame:
    """The table, saying at which sizes it holds: in its corner, and in `attrs` for a program."""
    table.columns.name, table.attrs["sizes"] = visible(sized.note) or None, dict(sized.sizes)
    return table


def _shapes(values: Sequence[Value]) -> str:
    return " ".join(format_shape(value.shape) for value in values)
