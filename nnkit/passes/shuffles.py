"""Shuffles: runs of Reshapes and Transposes, which need one Transpose at most.

A Transpose next to a shuffle is therefore free, once `merge_rearrangements` has joined the two.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from nnkit.ir import Graph, Ints, Node, Value, inverse
from nnkit.passes.rearrangements import only_reader, shape_reads
from nnkit.passes.transposes import perm_of
from nnkit.rewrite.views import REARRANGEMENTS, View


def only_rearranges(graph: Graph, node: Node) -> bool:
    if node.op not in REARRANGEMENTS:
        return False
    x, y = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])
    return x.quant == y.quant and not (x.quant and x.quant.axis is not None)


def _next_in_run(graph: Graph, name: str) -> Node | None:
    user = only_reader(graph, name)
    return user if user and user.inputs[0] == name and only_rearranges(graph, user) else None


def run_from(graph: Graph, first: Node) -> list[Node]:
    """`first` and the rearrangements after it, while each is the only reader of the last."""
    run = [first] if only_rearranges(graph, first) else []
    while run and (node := _next_in_run(graph, run[-1].outputs[0])):
        run.append(node)
    return run


def run_to(graph: Graph, name: str) -> list[Node]:
    """The rearrangements that make a value, each the only reader of the one before."""
    run: list[Node] = []
    while (node := graph.producer(name)) and only_rearranges(graph, node):
        run.append(node)
        if not _next_in_run(graph, name := node.present_inputs[0]):
            break
    return run[::-1]


def has_transpose(run: Sequence[Node]) -> bool:
    return any(node.op == "Transpose" for node in run)


def with_axes(x: Value, perm: Ints) -> Value:
    """`x` with the type that a Transpose would give it."""
    return replace(x, type=x.type.with_shape([x.shape[axis] for axis in perm]))


def added_transposes(graph: Graph, run: Sequence[Node], before: Ints = (), after: Ints = ()) -> int:
    """If the run gets its operand transposed by `before`, or must give its result by `after`."""
    if not has_transpose(run):
        return 1
    x = graph.value(run[0].present_inputs[0])
    # A Shape op that reads a dim that the operand lacks would keep the run as it is.
    read = (dim for _, dims in shape_reads(graph, run) for dim in dims)
    if not all(isinstance(dim, int) or dim in x.shape for dim in read):
        return 1
    start = View.of(with_axes(x, before)).transposed(inverse(before)) if before else View.of(x)
    old, new = _traced(graph, run, View.of(x)), _traced(graph, run, start)
    if old is None or new is None:
        return 1
    return (len((new.transposed(after) if after else new).runs) > 1) - (len(old.runs) > 1)


def _traced(graph: Graph, run: Sequence[Node], start: View) -> View | None:
    view: View | None = start
    for is_transpose, nodes in groupby(run, lambda node: node.op == "Transpose"):
        for node in nodes if is_transpose else list(nodes)[-1:]:
            perm, y = perm_of(graph, node), graph.value(node.outputs[0])
            view = view and (view.reshaped(y.shape) if perm is None else view.transposed(perm))
    return view
