"""Shuffles: runs of Reshapes and Transposes, which need one Transpose at most.

x ─ T ─ Reshape ─ T ─ Reshape ─ T ─> y      becomes      x ─ Reshape ─ T ─ Reshape ─> y

A Transpose next to a shuffle is therefore free.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from nnkit.ir import Graph, Ints, Node, Shape, Value, inverse
from nnkit.ops import op_of
from nnkit.ops.dims import reshape_target
from nnkit.ops.tensor.shape import Shape as ShapeOp
from nnkit.passes.cleanup import REGROUPINGS, bypassed
from nnkit.passes.factors import (
    Axes,
    Factor,
    axes_of_shape,
    by_first_axis,
    flattened,
    is_in_order,
    permutation_to,
    regrouped,
    reordered,
    shape_of_axes,
)
from nnkit.passes.shapes import constant_target
from nnkit.passes.transposes import dims_read_from, perm_of, readers
from nnkit.rewrite import NoMatch, Patch, rule

# Of a run that cannot be traced as a whole, this many shorter ones are tried.
_MAX_SKIPPED = 4


def only_rearranges(graph: Graph, node: Node) -> bool:
    if node.op != "Transpose" and node.op not in REGROUPINGS:
        return False
    x, y = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])
    return x.quant == y.quant and not (x.quant and x.quant.axis is not None)


def _only_reader(graph: Graph, name: str) -> Node | None:
    users = readers(graph, name)
    is_only = len(users) == 1 and users[0].inputs[0] == name and name not in graph.outputs
    return users[0] if is_only and only_rearranges(graph, users[0]) else None


def run_from(graph: Graph, first: Node) -> list[Node]:
    """`first` and the rearrangements after it, while each is the only reader of the last."""
    run = [first] if only_rearranges(graph, first) else []
    while run and (node := _only_reader(graph, run[-1].outputs[0])):
        run.append(node)
    return run


def run_to(graph: Graph, name: str) -> list[Node]:
    """The rearrangements that make a value, each the only reader of the one before."""
    run: list[Node] = []
    while (node := graph.producer(name)) and only_rearranges(graph, node):
        run.append(node)
        if not _only_reader(graph, name := node.present_inputs[0]):
            break
    return run[::-1]


def has_transpose(run: Sequence[Node]) -> bool:
    return any(node.op == "Transpose" for node in run)


def operand_of(graph: Graph, run: Sequence[Node]) -> Value:
    """What the run starts from, with the names that the Reshapes in it have for its dims."""
    x = graph.value(run[0].present_inputs[0])
    if perm := perm_of(graph, run[0]):
        shape = graph.value(run[0].outputs[0]).shape
        return replace(x, type=x.type.with_shape([shape[axis] for axis in inverse(perm)]))
    return x


def traced(graph: Graph, run: Sequence[Node], start: Axes) -> Axes | None:
    """What the run makes of axes. None if a Reshape cuts across their factors."""
    axes: Axes | None = start
    for is_transpose, nodes in groupby(run, lambda node: node.op == "Transpose"):
        for node in nodes if is_transpose else list(nodes)[-1:]:
            if axes is None:
                return None
            perm, y = perm_of(graph, node), graph.value(node.outputs[0])
            axes = regrouped(axes, y.shape) if perm is None else reordered(axes, perm)
    return axes


def _shape_reads(graph: Graph, run: Sequence[Node]) -> Iterator[tuple[Node, Shape]]:
    for y in (graph.value(node.outputs[0]) for node in run):
        for user in graph.consumers(y.name):
            if isinstance(op := op_of(user), ShapeOp):
                yield user, op.dims(y.shape)


def knows_shapes(graph: Graph, run: Sequence[Node], x: Value) -> bool:
    """Whether `x` has the named dims that Shape ops read from the run, which would keep it."""
    read = (dim for _, dims in _shape_reads(graph, run) for dim in dims)
    return all(isinstance(dim, int) or dim in x.shape for dim in read)


@rule("Transpose", *REGROUPINGS, quantized=True)
def merge_into_shuffle(patch: Patch, node: Node) -> Value | NoMatch:
    """At the end of a run in which a pass has put a Transpose beside another."""
    graph, [y] = patch.graph, patch.graph.outputs_of(node)
    whole = [] if _only_reader(graph, y.name) else run_to(graph, y.name)
    for run in (whole[start:] for start in range(min(len(whole), _MAX_SKIPPED))):
        transposes = [each for each in run if each.op == "Transpose"]
        if len(transposes) < 2 or not any(each.made_by for each in transposes):
            break
        x = operand_of(graph, run)
        axes = traced(graph, run, axes_of_shape(x.shape))
        if not (axes and knows_shapes(graph, run[:-1], x)):
            continue
        layer = min(transposes, key=lambda each: each.made_by is not None)
        for view, perm in _views(axes, x):
            result = _reshaped(patch, patch.value(x.name), x.shape, shape_of_axes(view), x)
            if result and not is_in_order(axes):
                result = patch.recast(layer, "Transpose", result, perm=perm)
            moved = shape_of_axes(reordered(view, perm))
            if result := result and _reshaped(patch, result, moved, shape_of_axes(axes), x):
                for user, dims in _shape_reads(graph, run[:-1]):
                    patch.replace(graph.value(user.outputs[0]), dims_read_from(patch, dims, x))
                return bypassed(patch, node, result)
    return NoMatch("it ends no run whose Transposes can be one")


def _views(axes: Axes, x: Value) -> Iterator[tuple[Axes, Ints]]:
    """Shapes of `x` that one Transpose brings into the order of `axes`, the cheapest first."""
    order, own = flattened(axes), by_first_axis(axes, x.rank)
    if is_in_order(axes):
        yield own, tuple(range(x.rank))
        return
    if perm := permutation_to(own, order):
        yield own, perm
    if back := permutation_to(axes, sorted(order)):
        yield reordered(axes, back), inverse(back)
    # Factors that stay neighbours share an axis. Named dims stay apart, to be copied by a 0.
    is_joined = reshape_target(shape_of_axes(axes)) is not None
    view: list[list[Factor]] = [[] for dim in x.shape[:1] if dim == 1]
    for factor in sorted(order):
        last = view[-1][-1] if view and view[-1] else None
        is_next = last and order.index(factor) == order.index(last) + 1
        if last and is_next and (last.place[0] == factor.place[0] or (is_joined and last.place[0])):
            view[-1].append(factor)
        else:
            view.append([factor])
    if perm := permutation_to(view, order):
        yield view, perm


def _reshaped(patch: Patch, y: Value, old: Shape, new: Shape, x: Value) -> Value | None:
    """`y`, of the shape `old`, in the shape `new`, whose named dims may be read from `x`."""
    if old == new:
        return y
    if target := reshape_target(new) or constant_target(
        replace(y, type=y.type.with_shape(old)), new
    ):
        return patch.op("Reshape", y, target)
    dims = [dim if isinstance(dim, int) or dim in x.shape else -1 for dim in new]
    if dims.count(-1) > 1:
        return None
    return patch.op("Reshape", y, dims_read_from(patch, dims, x), allowzero=-1 not in dims)
