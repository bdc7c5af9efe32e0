"""The changes to a model's inputs and outputs that a runtime needs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Graph, Value, format_shape
from nnkit.passes import fix_input_shapes
from nnkit.rewrite.naming import add_cast, set_aside


def with_fixed_sizes(graph: Graph, target: object) -> Graph:
    """A free batch becomes 1. Other sizes are the user's to choose."""
    free = [x for x in graph.own_inputs if x.type.size is None]
    batches = {x.shape[0] for x in free if x.rank > 1}
    if open_ := [x for x in free if any(isinstance(d, str) and d not in batches for d in x.shape)]:
        example = {
            x.name: format_shape(tuple(1 if d in batches else d for d in x.shape)) for x in open_
        }
        listed = ", ".join(f"{name!r}: {shape}" for name, shape in example.items())
        raise InputError(
            f"{target} needs fixed sizes for {graph.name}: load it with shapes={{{listed}}} "
            "(--shape on the command line), with a size in place of each name"
        )
    return fix_input_shapes(graph) if free else graph


def with_int32_ends(graph: Graph) -> Graph:
    graph = graph.copy()
    for old in dict.fromkeys((*graph.own_inputs, *graph.own_outputs)):
        if old.dtype == np.int64 and not (old.name in graph.inputs and old.name in graph.outputs):
            inner = set_aside(graph, old.name)
            if old.name in graph.inputs:
                graph.put_value(new := Value(old.name, replace(old.type, dtype=np.dtype(np.int32))))
                add_cast(graph, new, inner.name, np.int64, "int32_interface")
            else:
                add_cast(graph, inner, old.name, np.int32, "int32_interface")
    return graph


def changes(before: Graph, after: Graph) -> list[str]:
    sides = {
        "input": zip(before.own_inputs, after.own_inputs, strict=True),
        "output": zip(before.own_outputs, after.own_outputs, strict=True),
    }
    return [
        f"the {side} {old.name!r} is {new.type} instead of {old.type}"
        for side, pairs in sides.items()
        for old, new in pairs
        if old.dtype != new.dtype or (side == "input" and old.shape != new.shape)
    ]
