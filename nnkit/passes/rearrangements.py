"""The shortest form of Reshapes and Transposes in a row, and of those around a Split.

x ─ Reshape ─ T ─ Reshape ─ T ─ Reshape ─> y      becomes      x ─ Reshape ─ T ─> y

x ─ Split ─┬─ Reshape ─ T ─> q                    becomes      x ─ Reshape ─ T ─ Split ─┬─> q
           └─ Reshape ─ T ─> k                                                          └─> k
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from nnkit.ir import Dim, Graph, Node, Shape, Value, dim_product, dim_sum
from nnkit.ops import op_of
from nnkit.ops.tensor.shape import Shape as ShapeOp
from nnkit.passes.cleanup import bypassed
from nnkit.passes.transposes import readers
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.shape_code import ShapeCode
from nnkit.rewrite.views import (
    REARRANGEMENTS,
    SELECTIONS,
    Rearrangement,
    Run,
    View,
    chain_before,
    view_through,
)

# Runtimes' kernels are slower above this rank, or lack it.
_USUAL_RANK = 5
# A bound on the work at each node.
_MAX_TREE = 32


def _cost(graph: Graph, nodes: Sequence[Node]) -> tuple[int, int, int]:
    """As `Rearrangement.cost`."""
    computed = (n.op == "Reshape" and graph.value(n.present_inputs[1]).known is None for n in nodes)
    return sum(node.op == "Transpose" for node in nodes), len(nodes), sum(computed)


def _is_within_rank(graph: Graph, way: Rearrangement, nodes: Sequence[Node]) -> bool:
    ranks = (graph.value(node.outputs[0]).rank for node in nodes)
    return len(way.middle) <= max(_USUAL_RANK, len(way.first), *ranks)


def only_reader(graph: Graph, name: str) -> Node | None:
    """The one user of a value's elements."""
    users = readers(graph, name)
    return users[0] if len(users) == 1 and name not in graph.outputs else None


def shape_reads(graph: Graph, nodes: Sequence[Node]) -> Iterator[tuple[Value, Shape]]:
    """The results of the Shape ops that read those of `nodes`, and the dims that they hold."""
    for y in (graph.value(node.outputs[0]) for node in nodes):
        for user in graph.consumers(y.name):
            if isinstance(op := op_of(user), ShapeOp):
                yield graph.value(user.outputs[0]), op.dims(y.shape)


@rule(*REARRANGEMENTS, quantized=True)
def merge_rearrangements(patch: Patch, node: Node) -> Value | NoMatch:
    return _merged(patch, node, only_added=False)


@rule(*REARRANGEMENTS, quantized=True)
def merge_added_rearrangements(patch: Patch, node: Node) -> Value | NoMatch:
    """Where a pass has added one of the nodes."""
    return _merged(patch, node, only_added=True)


def _hides_a_layer(graph: Graph, chain: Sequence[Node]) -> bool:
    """Whether the chain holds the only trace of a layer's result, which a comparison needs.

    Provenance cannot say a Reshape to more than one named dim.
    """
    is_traced = True
    for node in chain[:-1]:
        x, y = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])
        if x.origins:
            break
        is_traced &= op_of(node).as_step(x, y) is not None
        if y.origins:
            return not is_traced
    return False


def _merged(patch: Patch, node: Node, only_added: bool) -> Value | NoMatch:
    graph = patch.graph
    chain = chain_before(graph, graph.value(node.outputs[0]), REARRANGEMENTS)
    shared = [i for i, each in enumerate(chain[:-1]) if not only_reader(graph, each.outputs[0])]
    first_own = shared[-1] + 1 if shared else 0
    for start in range(len(chain) - 1):
        removed = chain[max(start, first_own) :]
        if only_added and not any(each.made_by for each in removed):
            break
        if only_added and _hides_a_layer(graph, chain[start:]):
            continue
        view = view_through(graph, chain[start:])
        way = view and view.rearrangement()
        if not (view and way and _is_within_rank(graph, way, chain[start:])):
            continue
        old = _cost(graph, removed)
        code, reads = ShapeCode.near(patch, view.source), list(shape_reads(graph, removed[:-1]))
        is_shorter = way.cost < old and way.cost[1] <= old[1]
        if not (is_shorter and all(code.tells(dim) for _, dims in reads for dim in dims)):
            continue
        if y := way.applied(patch, view.source):
            for shape, dims in reads:
                patch.replace(shape, cast("Value", code.vector(dims)))
            return bypassed(patch, node, y)
    return NoMatch("no fewer Reshapes and Transposes give the same")


@rule(*REARRANGEMENTS, *SELECTIONS)
def rearrange_before_splitting(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """As for the queries, keys and values of a packed projection."""
    graph, x = patch.graph, patch.operands(node)[0]
    if (producer := graph.producer(x.name)) and producer.op in (*REARRANGEMENTS, *SELECTIONS):
        return NoMatch("it is not the first that moves these elements")
    nodes, leaves = _tree(graph, x)
    if len(leaves) < 2 or nodes[0] is not node:
        return NoMatch("it does not begin a split into parts")
    ways = [
        (way.cost, axis, way, found[1])
        for axis in range(len(next(iter(leaves.values())).axes))
        if (found := _side_by_side(leaves, axis)) and (way := found[0].rearrangement())
        if _is_within_rank(graph, way, nodes)
    ]
    if not ways:
        return NoMatch("its parts do not lie side by side along one axis")
    (transposes, count, computed), axis, way, names = min(ways)
    old = _cost(graph, nodes)
    if (transposes, count + 1, computed) >= old or count + 1 > old[1]:
        return NoMatch("one Split would save nothing")
    if not (whole := way.applied(patch, x)):
        return NoMatch("no tensor tells its dims")
    sizes = [graph.value(name).shape[axis] for name in names]
    for name, part in zip(names, patch.ops("Split", [whole, sizes], {"axis": axis}), strict=True):
        patch.replace(graph.value(name), part)
    return graph.outputs_of(node)


def _tree(graph: Graph, x: Value) -> tuple[list[Node], dict[str, View]]:
    """The nodes that only move or pick elements of `x`, and the views that other nodes use."""
    nodes: list[Node] = []
    leaves, pending = {}, [(x, View.of(x))]
    if len(graph.consumers(x.name)) > _MAX_TREE:
        return [], {}
    while pending and len(nodes) < _MAX_TREE:
        value, view = pending.pop()
        users = graph.consumers(value.name)
        steps = {
            user.id: [(y, view.after(graph, user, y)) for y in graph.outputs_of(user)]
            for user in users
            if user.op in (*REARRANGEMENTS, *SELECTIONS) and user.inputs[0] == value.name
            if len(user.outputs) <= _MAX_TREE
        }
        followed = [u for u in users if u.id in steps and all(v for _, v in steps[u.id])]
        if value is not x and (len(followed) < len(users) or value.name in graph.outputs):
            leaves[value.name] = view
        else:
            nodes += followed
            pending += [(y, part) for user in followed for y, part in steps[user.id] if part]
    return ([], {}) if pending else (nodes, leaves)


def _side_by_side(leaves: dict[str, View], axis: int) -> tuple[View, list[str]] | None:
    """The view of which the leaves are the pieces along `axis`, and their order in it."""
    views = list(leaves.values())
    others = {(*view.axes[:axis], *view.axes[axis + 1 :], len(view.axes)) for view in views}
    if len(others) > 1 or any(len(view.axes[axis]) > 1 for view in views):
        return None
    starts = {view.offset: name for name, view in leaves.items()}
    # Pieces of size 1 have no stride of their own.
    strides = {run.stride for view in views for run in view.axes[axis]}
    for stride in strides if len(strides) == 1 else () if strides else starts.keys() - {0}:
        names: list[str] = []
        total: Dim = 0
        while len(names) < len(leaves) and (name := starts.get(dim_product(total, stride))):
            names.append(name)
            total = dim_sum(total, leaves[name].shape[axis])
        if len(set(names)) == len(leaves) and isinstance(total, int):
            return leaves[names[0]].with_axis(axis, [Run(total, stride)]), names
    return None
