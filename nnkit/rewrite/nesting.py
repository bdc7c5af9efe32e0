"""Reaching the subgraphs of If, While, Loop and Composite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MappingProxyType

from nnkit.ir import Graph, Value, subgraphs_of
from nnkit.ops.base import require
from nnkit.rewrite.patch import Patch


def with_subgraphs(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """An editable copy of `graph`, after `transform` of each of its nodes' own subgraphs.

    The transform must keep a subgraph's interface. One that nodes share stays shared.
    """
    graph = graph.copy()
    done: dict[Graph, Graph] = {}
    for node in graph.nodes:
        for inner in subgraphs_of(node):
            if inner not in done:
                done[inner] = transform(inner).freeze()
                graph.log += done[inner].log[len(inner.log) :]
        if changed := {k: done[v] for k, v in node.attrs.items() if isinstance(v, Graph)}:
            graph.put_node(replace(node, attrs=MappingProxyType({**node.attrs, **changed})))
    return graph


def edited_everywhere(graph: Graph, edit: Callable[[Graph], None]) -> Graph:
    """A copy of `graph` after `edit`, which works in place, of it and of all graphs within it."""
    graph = with_subgraphs(graph, lambda inner: edited_everywhere(inner, edit))
    edit(graph)
    return graph


def inlined(patch: Patch, body: Graph, arguments: Sequence[Value], as_layers: bool) -> list[Value]:
    """Add the nodes of `body` to `patch`, and return its outputs.

    They stay in their own source layers with `as_layers`, and otherwise join the patch's.
    """
    values = dict(zip(body.inputs, arguments, strict=True))
    for value in body.values:
        if value.data is not None:
            values[value.name] = patch.constant(value.data, name=value.name, quant=value.quant)
    for node in body.nodes:
        require(node.outputs, f"{node.describe()} has no output")
        operands = [None if name is None else values[name] for name in node.inputs]
        quants = [value.quant for value in body.outputs_of(node)]
        if as_layers:
            results = patch.redo(node, operands, quants)
        else:
            results = patch.ops(node.op, operands, node.attrs, quants)
        values.update(zip(node.outputs, results, strict=True))
    return [values[name] for name in body.outputs]
