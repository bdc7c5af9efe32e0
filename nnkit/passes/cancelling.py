"""Cancelling Transposes, and making cheaper ops of those that are left.

x ─ T ─ HardSwish ─ T⁻¹ ─> y      becomes      x ─ HardSwish ─> y
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from nnkit.ir import Graph, Node, Value, inverse
from nnkit.ops import op_of
from nnkit.ops.dims import reshape_target
from nnkit.ops.math.elementwise import Unary
from nnkit.passes.base import Pass
from nnkit.passes.cleanup import bypassed, merge_regroupings, remove_identity
from nnkit.passes.dense import absorb, flattening_of
from nnkit.passes.folding import fold
from nnkit.passes.rearrangements import merge_added_rearrangements, merge_rearrangements
from nnkit.passes.transposes import (
    is_identity,
    moves_elements,
    perm_of,
    push_transposes,
    transposed,
)
from nnkit.patterns import op, tensor
from nnkit.rewrite import NoMatch, Patch, Rule, apply_rules, edited_everywhere, rule


@Pass
def cancel_transposes(graph: Graph) -> Graph:
    """Push Transposes through other ops, wherever fewer elements are transposed afterwards.

    Those that meet cancel, a dense layer takes one into its weights, and one that moves no
    element becomes a Reshape. Convolutions and pools keep their layout.
    """
    return edited_everywhere(graph, cancel_in_place)


def cancel_in_place(graph: Graph) -> None:
    apply_rules(graph, [merge_transposes, shape_before_transpose])
    perms = {perm for node in graph.nodes if (perm := perm_of(graph, node))}
    for perm in sorted(perms | set(map(inverse, perms))):
        edits = len(graph.log)
        push_transposes(graph, perm, "cancel_transposes")
        # A Transpose that is about to vanish must not count as a gain for moving everything back.
        if len(graph.log) > edits:
            apply_rules(graph, [merge_transposes, shape_before_transpose, transpose_into_weights])
    if perms:
        apply_rules(graph, [*_CANCELLING, transpose_into_weights, merge_rearrangements])
        apply_rules(graph, [transpose_to_reshape, merge_regroupings, _only_added(remove_identity)])


def tidy_transposes(graph: Graph) -> None:
    """Cancel, fold and simplify, in place, the Transposes that a change of layout left."""
    apply_rules(graph, [*_CANCELLING, _only_added(transpose_into_weights), *AFTER_LOWERING])
    apply_rules(graph, [_only_added(transpose_to_reshape), merge_reshapes])


def _only_added(general: Rule) -> Rule:
    """The rule for nodes that a pass has added. The source's own layers stay."""

    def rewrite(patch: Patch, node: Node) -> Value | Sequence[Value] | NoMatch | None:
        return general.rewrite(patch, node) if node.made_by else NoMatch("it is the source's")

    rewrite.__name__ = general.name
    return Rule(rewrite, general.roots, quantized=True)


@rule("Transpose", quantized=True)
def merge_transposes(patch: Patch, node: Node) -> Value | NoMatch:
    graph = patch.graph
    x, perm = graph.value(node.present_inputs[0]), perm_of(graph, node)
    if perm is None or not (is_identity(perm) or perm_of(graph, graph.producer(x.name))):
        return NoMatch("it neither follows a Transpose nor keeps the order")
    return bypassed(patch, node, transposed(patch, x, perm))


@rule("Transpose", "Unsqueeze", quantized=True)
def fold_moved_constants(patch: Patch, node: Node) -> Sequence[Value] | NoMatch:
    return fold(patch, node) if node.made_by else NoMatch("it is a layer of the source")


@rule("Transpose", quantized=True)
def transpose_stored_weights(patch: Patch, node: Node) -> Value | NoMatch:
    """Weights that are widened at run time are transposed before that, once."""
    graph = patch.graph
    widened, perm = node.present_inputs[0], perm_of(graph, node)
    widening = graph.producer(widened)
    if not (perm and node.made_by and widening and isinstance(op_of(widening), Unary)):
        return NoMatch("no pass has put it after an elementwise op")
    stored, *others = graph.inputs_of(widening)
    if stored is None or stored.data is None or not graph.only_consumer(widened):
        return NoMatch("it does not have a constant's only use")
    quants = [graph.value(node.outputs[0]).quant]
    return patch.redo(widening, [patch.transpose(stored, perm), *others], quants)[0]


@rule("Shape", quantized=True)
def shape_before_transpose(patch: Patch, node: Node) -> Value | NoMatch:
    """Reading a shape must not keep a Transpose alive."""
    graph = patch.graph
    transpose = graph.producer(node.present_inputs[0])
    if not (transpose and (perm := perm_of(graph, transpose))):
        return NoMatch("it follows no Transpose")
    axes = patch.constant(perm[node.attrs["start"] : node.attrs["end"]], "int64")
    return patch.op("Gather", patch.recast(node, "Shape", patch.operands(transpose)[0]), axes)


@rule("Gather")
def merge_reorderings(patch: Patch, node: Node) -> Value | NoMatch:
    """A shape that is read before a Transpose, for an op that has followed that Transpose."""
    between, second = patch.operands(node)
    inner = patch.producer(between, "Gather")
    if not (inner and inner.made_by and node.made_by):
        return NoMatch("no pass has put one Gather after another")
    x, first = patch.operands(inner)
    if x.quant or first.data is None or second.data is None or not x.rank == first.rank == 1:
        return NoMatch("they do not reorder a vector")
    order = first.data[second.data]
    if order.shape == x.shape and order.tolist() == list(range(order.size)):
        return bypassed(patch, node, x)
    return patch.op("Gather", x, order)


@rule("Transpose", quantized=True)
def transpose_into_weights(patch: Patch, node: Node) -> Value | NoMatch:
    graph = patch.graph
    [x], [y], perm = patch.operands(node), graph.outputs_of(node), perm_of(graph, node)
    user = graph.only_consumer(y.name)
    if not (perm and user and moves_elements(x.shape, perm)):
        return NoMatch("it moves no elements, or has several uses")
    if not (found := flattening_of(graph, y, perm, user)):
        return NoMatch("it is not flattened into a dense layer with weights of its own")
    absorb(patch, x, perm, found)
    return y


@rule(op("Transpose", op("MatMul", tensor("a"), op("Transpose", tensor("b"), ...)), ...))
def transpose_product(patch: Patch, node: Node, a: Value, b: Value) -> Value | NoMatch:
    """(a bᵀ)ᵀ is b aᵀ, with one Transpose less."""
    graph, swap = patch.graph, (*range(b.rank - 2), b.rank - 1, b.rank - 2)
    product = cast("Node", graph.producer(node.present_inputs[0]))
    perms = {perm_of(graph, node), perm_of(graph, graph.producer(product.present_inputs[1]))}
    if not (node.made_by and a.rank == b.rank and perms == {swap}):
        return NoMatch("no pass has swapped the axes of both an operand and the result")
    return patch.recast(product, "MatMul", b, transposed(patch, a, swap))


@rule("Transpose", quantized=True)
def transpose_to_reshape(patch: Patch, node: Node) -> Value | NoMatch:
    x, [y] = patch.value(node.present_inputs[0]), patch.graph.outputs_of(node)
    perm, target = perm_of(patch.graph, node), reshape_target(y.shape)
    if perm is None or moves_elements(x.shape, perm):
        return NoMatch("it moves elements")
    if target is None or x.quant != y.quant or (x.quant and x.quant.axis is not None):
        return NoMatch("a Reshape cannot say the same")
    return bypassed(patch, node, patch.reshape(x, target))


@rule("Reshape", quantized=True)
def merge_reshapes(patch: Patch, node: Node) -> Value | NoMatch:
    graph = patch.graph
    inner, [y] = graph.producer(node.present_inputs[0]), graph.outputs_of(node)
    if not (inner and inner.op in ("Reshape", "Unsqueeze") and (inner.made_by or node.made_by)):
        return NoMatch("no pass has put one Reshape after another")
    x, target = graph.value(inner.present_inputs[0]), reshape_target(y.shape)
    if target is None or not x.quant == graph.value(inner.outputs[0]).quant == y.quant:
        return NoMatch("one Reshape cannot say the same")
    if x.shape == y.shape and y.name not in graph.outputs:
        return x
    return patch.redo(inner if node.made_by and inner.op == "Reshape" else node, [x, target])[0]


AFTER_LOWERING = merge_added_rearrangements, transpose_product
"""These leave the source's own layers alone, unless a pass has put a node beside them."""
_CANCELLING = (
    merge_transposes,
    fold_moved_constants,
    transpose_stored_weights,
    shape_before_transpose,
    merge_reorderings,
)
