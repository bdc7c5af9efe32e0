"""Choosing the elementwise nodes that each kernel applies before it stores."""

from __future__ import annotations

from collections.abc import Collection

from nnkit.ir import Graph, Node
from nnkit.ops import op_of
from nnkit.ops.tensor.shape import Identity, Regrouping
from nnkit.plan.kernels import GENERATORS, suits_device
from nnkit.plan.kernels.expressions import works_on_vectors

Group = tuple[Node, ...]

# A longer tail would only lengthen the compilation.
_MAX_FOLLOWERS = 12


def fused(graph: Graph, stored: Collection[str]) -> list[Group]:
    """The nodes in groups, in running order. No value in `stored` lies inside a group."""
    order = {node.id: index for index, node in enumerate(graph.nodes)}
    groups: list[Group] = []
    taken: set[int] = set()
    for node in graph.nodes:
        if node.id not in taken:
            generator = GENERATORS.get(node.op)
            has_tail = generator and generator.has_tail and suits_device(graph, node)
            grows = has_tail and not only_renames(graph, node)
            groups.append(_grown(graph, node, stored, order, taken) if grows else (node,))
            taken.update(member.id for member in groups[-1])
    # Only the last node's result leaves a group, and by its turn every operand is there.
    return sorted(groups, key=lambda group: order[group[-1].id])


def _grown(
    graph: Graph, head: Node, stored: Collection[str], order: dict[int, int], taken: set[int]
) -> Group:
    """The longest run of followers whose inner values nothing else needs, as in x * sigmoid(x)."""
    shape = graph.value(head.outputs[0]).shape
    members, best = [head], 1
    waiting: set[Node] = set()
    while len(members) <= _MAX_FOLLOWERS and (name := members[-1].outputs[0]) not in stored:
        waiting.update(graph.consumers(name))
        if not graph.consumers(name):
            break
        waiting.remove(node := min(waiting, key=lambda user: order[user.id]))
        fits = node.id not in taken and graph.value(node.outputs[0]).shape == shape
        if not (fits and suits_device(graph, node) and works_on_vectors(graph, node)):
            break
        members.append(node)
        best = best if waiting else len(members)
    return tuple(members[:best])


def only_renames(graph: Graph, node: Node) -> bool:
    """Whether its result is its input's very bytes, so that it needs no kernel."""
    if not (node.present_inputs and suits_device(graph, node)):
        return False
    x, y, op = graph.value(node.present_inputs[0]), graph.value(node.outputs[0]), op_of(node)
    if x.data is not None or x.dtype != y.dtype:
        return False
    if node.op == "Transpose":
        order = node.attrs["perm"] or range(x.rank)[::-1]
        moved = [axis for axis in order if x.shape[axis] != 1]
        return moved == sorted(moved) and x.quant == y.quant
    return node.op == "Reinterpret" or (
        isinstance(op, Regrouping | Identity) and x.quant == y.quant
    )
