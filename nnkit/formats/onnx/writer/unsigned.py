"""Q/DQ ops on uint8 in the place of int8, for the same real numbers."""

from __future__ import annotations

import numpy as np

from nnkit.formats.signs import flipped
from nnkit.ir import Graph, Value
from nnkit.rewrite import Rebuild


def with_unsigned_activations(graph: Graph) -> Graph:
    """On x86, onnxruntime does not fuse the layers around an int8 tensor with several readers."""
    chosen = {x.name for x in graph.values if _is_activation(graph, x)}
    new = Rebuild(graph, "with_unsigned_activations", {})
    for node in graph.nodes:
        old = graph.inputs_of(node)
        operands = [x and new[x.name] for x in old]
        if chosen.isdisjoint((*node.inputs[:1], *node.outputs)) or node.op == "Shape":
            new.keep(node, operands)
            continue
        for port, x in enumerate(old):
            if x and x.data is not None and x.dtype == np.int8:
                operands[port] = new.constant(f"{x.name}/uint8", flipped(x.data, np.uint8))
        new.add(node, node.op, operands, node.attrs, names=node.outputs)
    return new.finish()


def _is_activation(graph: Graph, x: Value) -> bool:
    """Or a constant with one grid, which has to match the activation that it is joined with."""
    if x.dtype != np.int8 or x.name in graph.outputs:
        return False
    maker = graph.producer(x.name)
    users = [user for user in graph.consumers(x.name) if user.op != "Shape"]
    if x.data is None and not (maker and maker.op == "QuantizeLinear"):
        return False
    if not all(user.op == "DequantizeLinear" and user.inputs[0] == x.name for user in users):
        return False
    zeros = [(*graph.inputs_of(node), None)[2] for node in (*users, maker) if node]
    return all(zero and zero.data is not None and zero.rank == 0 for zero in zeros)
