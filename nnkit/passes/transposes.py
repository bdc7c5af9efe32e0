"""Pushing Transposes through ops, by the ops' own axis rules, until they cancel.

T ─ Relu ─┬─ T⁻¹ ─> a                  Relu ─┬─> a
          └─ Mean ─> b      becomes          └─ Mean' ─> b
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import networkx as nx

from nnkit.ir import Graph, Ints, Node, Shape, Value, inverse
from nnkit.ops import Permuted, op_of
from nnkit.ops.base import without_controls
from nnkit.ops.dims import raised
from nnkit.passes.broadcasts import stretched_constant
from nnkit.passes.dense import flattening_of
from nnkit.rewrite import Operand, Patch
from nnkit.rewrite.shape_code import ShapeCode

# Stands in for a named dim when costs are weighed.
_TYPICAL_DIM = 16


def compute_permuted(graph: Graph, node: Node, perm: Ints, how: Permuted, rule_name: str) -> None:
    """Have `node` work on operands transposed by `perm`, and transpose its results back."""
    patch = Patch(graph, node, rule_name)
    operands: dict[int, Operand] = dict(enumerate(graph.inputs_of(node)))
    done: dict[str, Value] = {}
    for port in how.ports:
        if (name := str(node.inputs[port])) not in done:
            done[name] = _transposed_operand(patch, graph.value(name), perm)
        operands[port] = done[name]
    operands.update(how.operands)
    for port, order in how.reordered.items():
        operands[port] = patch.op("Gather", operands[port], order)
    olds = graph.outputs_of(node)
    if how.op == "Reshape" and not how.operands:  # no constant can say its target
        x = graph.value(node.present_inputs[0])
        x = replace(done[x.name], type=x.type.with_shape([x.shape[axis] for axis in perm]))
        operands[1] = ShapeCode.near(patch, x).vector([olds[0].shape[axis] for axis in how.result])
    quants = [old.quant and old.quant.transposed(how.result) for old in olds]
    listed = [operands.get(port) for port in range(max(operands) + 1)]
    if how.op:
        news = [patch.recast(node, how.op, *listed, quant=quants[0], **how.attrs)]
    else:
        news = patch.redo(node, listed, quants, **how.attrs)
    for old, new in zip(olds, news, strict=True):
        patch.replace(old, transposed(patch, new, inverse(how.result)) if new.rank else new)
    patch.commit()


def _transposed_operand(patch: Patch, x: Value, perm: Ints) -> Value:
    if x.data is not None and x.rank < len(perm) and (x.quant or not x.origins):
        x = stretched_constant(patch, x, cast("Ints", raised(x.shape, len(perm))))
    elif x.data is None or x.origins or not patch.graph.only_consumer(x.name):
        # A shared constant gets a node, which its other users find, and is folded later.
        return transposed(patch, patch.raise_rank(x, len(perm)), perm)
    return patch.transpose(x, perm)


def transposed(patch: Patch, x: Value, perm: Ints) -> Value:
    """`x` transposed, without a new node where the graph has that already."""
    graph = patch.graph
    if x.name in graph and (earlier := perm_of(graph, producer := graph.producer(x.name))):
        assert producer is not None
        x, perm = graph.value(producer.present_inputs[0]), tuple(earlier[axis] for axis in perm)
    if is_identity(perm):
        return x
    for user in graph.consumers(x.name) if x.name in graph else ():
        if perm_of(graph, user) == perm:
            return graph.value(user.outputs[0])
    return patch.op("Transpose", x, perm=perm)


def perm_of(graph: Graph, node: Node | None) -> Ints | None:
    """The permutation of a Transpose that does not requantize."""
    if node is None or node.op != "Transpose":
        return None
    x = graph.value(node.present_inputs[0])
    perm: Ints = node.attrs["perm"] or tuple(reversed(range(x.rank)))
    kept = graph.value(node.outputs[0]).quant == (x.quant and x.quant.transposed(perm))
    return perm if kept else None


def is_identity(perm: Ints) -> bool:
    return list(perm) == sorted(perm)


def moves_elements(shape: Shape, perm: Ints) -> bool:
    return not is_identity(tuple(axis for axis in perm if shape[axis] != 1))


def push_transposes(graph: Graph, perm: Ints, rule_name: str) -> None:
    """Permute, in place, each connected region of ops where that makes Transposes cheaper.

    Whole regions move at once because a single step, such as through one side of a residual
    block, often gains nothing by itself.
    """
    pending, seen = [perm], {perm}
    while pending:  # an op that changes the rank hands another permutation on
        results = _push_once(graph, pending.pop(), rule_name)
        pending += sorted(result for result in results - seen if not is_identity(result))
        seen |= results


def _push_once(graph: Graph, perm: Ints, rule_name: str) -> set[Ints]:
    movable = {node.id: how for node in graph.nodes if (how := how_to_permute(graph, node, perm))}
    together = nx.utils.UnionFind(movable)
    for key, how in movable.items():
        for port in how.ports:
            producer = graph.producer(str(graph.node(key).inputs[port]))
            if producer and producer.id in movable and movable[producer.id].result == perm:
                together.union(key, producer.id)
    regions: dict[int, dict[int, Permuted]] = {}
    for key, how in movable.items():
        regions.setdefault(together[key], {})[key] = how
    results = set()
    for region in regions.values():
        if all(key in graph for key in region) and _change_in_cost(graph, region, perm) < (0, 0, 0):
            for key, how in region.items():
                compute_permuted(graph, graph.node(key), perm, how, rule_name)
                results.add(how.result)
    return results


def how_to_permute(graph: Graph, node: Node, perm: Ints) -> Permuted | None:
    op, operands = op_of(node), graph.inputs_of(node)
    ranks = [value.rank for value in without_controls(op, operands)]
    if node.op == "Expand" or op.elementwise:  # the shape or the condition may have more axes
        ranks = [graph.value(node.outputs[0]).rank]
    if max(ranks, default=0) != len(perm):
        return None
    how = op.permuted(perm, *operands)
    per_axis = any(
        v and v.data is None and v.quant and v.quant.axis is not None and v.rank < len(perm)
        for v in operands
    )
    return None if per_axis else how


def _change_in_cost(graph: Graph, region: dict[int, Permuted], perm: Ints) -> Ints:
    """How permuting `region` changes the elements transposed, the Transposes, and those before it.

    The last number breaks ties downstream, which keeps a Conv next to its activation.
    """
    elements = feeding = following = 0
    entries: dict[str, None] = {}
    for key, how in region.items():
        node = graph.node(key)
        entries.update({str(node.inputs[port]): None for port in how.ports})
        for value in graph.outputs_of(node):
            change = _change_at_exit(graph, region, value, how.result, perm)
            elements += change * cost_of(value.shape, how.result)
            following += change
    for name in entries:
        value, producer = graph.value(name), graph.producer(name)
        if value.data is not None or (producer and producer.id in region):
            continue
        cost = cost_of(raised(value.shape, len(perm)), perm)
        if producer and perm_of(graph, producer) == inverse(perm):
            # In x + T(x), a Transpose that is its own inverse would serve the other operand.
            is_reused = perm == inverse(perm) and producer.inputs[0] in entries
            is_kept = is_reused or name in graph.outputs
            if not is_kept and _only_permuted_in(region, readers(graph, name), name):
                elements, feeding = elements - cost, feeding - 1
        elif not any(perm_of(graph, user) == perm for user in graph.consumers(name)):
            elements, feeding = elements + cost, feeding + 1
    return elements, feeding + following, feeding


def _change_at_exit(
    graph: Graph, region: dict[int, Permuted], value: Value, result: Ints, perm: Ints
) -> int:
    """How many more Transposes follow `value`."""
    users = readers(graph, value.name)
    if (
        len(users) == 1
        and value.name not in graph.outputs
        and flattening_of(graph, value, result, *users)
    ):
        return 0
    others = [user for user in users if perm_of(graph, user) != result]
    stays_inside = not others or (result == perm and _only_permuted_in(region, others, value.name))
    needs_way_back = value.name in graph.outputs or not stays_inside
    return needs_way_back - (len(others) < len(users))


def readers(graph: Graph, name: str) -> list[Node]:
    """The users of a value's elements. Its shape can be read in any layout."""
    return [user for user in graph.consumers(name) if user.op != "Shape"]


def _only_permuted_in(region: dict[int, Permuted], users: Iterable[Node], name: str) -> bool:
    return all(
        user.id in region and port in region[user.id].ports
        for user in users
        for port, used in enumerate(user.inputs)
        if used == name
    )


def cost_of(shape: Shape, perm: Ints) -> int:
    if not moves_elements(shape, perm):
        return 0 if is_identity(perm) else 1  # a Reshape: nearly free, but a node
    return math.prod(dim if isinstance(dim, int) else _TYPICAL_DIM for dim in shape)
