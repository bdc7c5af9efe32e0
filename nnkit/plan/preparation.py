"""Bringing a graph into the form that kernels want: fixed shapes, channels last, all folded."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from nnkit.ir import Graph, Origin, Shape, layers_of
from nnkit.lowering import Lowering
from nnkit.lowering.decompositions.control import inline_composite
from nnkit.passes import to_nhwc
from nnkit.plan.target import fold_for_device
from nnkit.rewrite import apply_rules, with_input_shapes


def prepared(graph: Graph, shapes: Mapping[str, Shape], keep: Collection[str]) -> Graph:
    """The graph to compute, with origins that name the layer outputs of `graph` itself."""
    named = {value.name for layer in layers_of(graph) for value in layer.outputs}.union(keep)
    graph = with_input_shapes(graph, shapes)
    for value in graph.values:
        origins = (Origin(value.name),) if value.name in named else ()
        graph.put_value(replace(value, origins=origins))
    outputs = graph.outputs
    result = _simplified(graph.copy())
    if lost := set(keep) - {origin.tensor for value in result.values for origin in value.origins}:
        graph.outputs = tuple(dict.fromkeys((*outputs, *sorted(lost))))
        return _simplified(graph)
    return result


def _simplified(graph: Graph) -> Graph:
    apply_rules(graph, [fold_for_device, Lowering(inline_composite, "Composite")])
    return to_nhwc(graph)
