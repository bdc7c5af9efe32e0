"""Editing around the nodes whose types rest on a reader's guess at an opaque layer's output.

A Cast or a Reshape that seems to change nothing there may well change something.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import MappingProxyType

from nnkit.ir import Graph, Node
from nnkit.rewrite.nesting import with_subgraphs


def edited_where_typed(graph: Graph, edit: Callable[[Graph], None]) -> Graph:
    """As `edited_everywhere`, but those nodes stay as they are, with the names that they read."""
    outputs, hidden = graph.outputs, _after_guesses(graph)
    if hidden:
        graph, made = graph.copy(), {name for node in hidden for name in node.outputs}
        for node in hidden:
            types = tuple(value.type for value in graph.outputs_of(node))
            attrs = MappingProxyType(
                {"types": types, "reason": "", "original": None, "guessed": ()}
            )
            graph.put_node(replace(node, op="Opaque", attrs=attrs))
        read = (name for node in hidden for name in node.present_inputs if name not in made)
        graph.outputs += tuple(name for name in dict.fromkeys(read) if name not in outputs)
    graph = with_subgraphs(graph, lambda inner: edited_where_typed(inner, edit))
    edit(graph)
    if hidden:
        graph.outputs = outputs
        for node in (node for node in hidden if node.id in graph):
            graph.put_node(node)
    return graph


def _after_guesses(graph: Graph) -> list[Node]:
    guessed, found = set[str](), []
    for node in graph.nodes:
        if guessed and not guessed.isdisjoint(node.inputs):
            guessed.update(node.outputs)
            found.append(node)
        elif node.op == "Opaque":
            guessed.update(node.outputs[port] for port in node.attrs["guessed"])
    return found
