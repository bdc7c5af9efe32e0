"""Keeping a GPU from merging an operator with those before it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nnkit.ir import Graph, Node
from nnkit.rewrite import Patch


def separated(graph: Graph, nodes: Iterable[Node]) -> Graph:
    """Each computed operand of those nodes passes through a Max of its own that changes nothing."""
    keys = [node.id for node in nodes if node.id in graph and graph.node(node.id) is node]
    graph, lowest = graph.copy(), np.finfo(np.float32).min
    for node in (graph.node(key) for key in dict.fromkeys(keys) if key in graph):
        patch = Patch(graph, node, "separate")
        operands = [
            patch.op("Max", x, lowest) if x and x.data is None and x.dtype == np.float32 else x
            for x in graph.inputs_of(node)
        ]
        if node.op != "Opaque":
            for old, new in zip(graph.outputs_of(node), patch.redo(node, operands), strict=True):
                patch.replace(old, new)
            patch.commit()
    return graph
