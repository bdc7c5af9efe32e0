"""Attention: two matrix products around a Softmax.

q ─┬─ MatMul ─ scale, masks ─ Softmax ─ guard ─┬─ MatMul ─> y      becomes      Attention
kᵀ ┘                                        v ─┘
"""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from nnkit.ir import Graph, Ints, Node, Shape, Value, dim_product
from nnkit.ops import op_of
from nnkit.ops.bounds import bounds_of
from nnkit.ops.dims import known_ints
from nnkit.ops.math.matmul import Einsum
from nnkit.passes.recognition.scores import STEPS, Scores
from nnkit.patterns import Pattern, op, skipping, tensor
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.matching.patterns import Skipped, is_close, scalar
from nnkit.rewrite.views import (
    REARRANGEMENTS,
    REGROUPINGS,
    REPETITIONS,
    View,
    chain_before,
    length_of,
    view_through,
)

# How far back a scale or a repetition of heads is looked for.
_MAX_CHAIN = 10


def _product(a: Pattern, b: Pattern) -> Pattern:
    return op("MatMul", a, b) | op("Einsum", a, b)


_SCORES = skipping(_product(tensor(), tensor()).named("product"), *STEPS, name="steps")
_SOFTMAX = op("Softmax", _SCORES.named("scores"), ...).named("weights")
_IS_NAN = op("IsNaN", _SOFTMAX) | op("Not", op("Equal", _SOFTMAX, _SOFTMAX))
_LOGIC = ("Not", "Cast", "ReduceMin", "ReduceMax", *REGROUPINGS)
_IS_EMPTY = skipping(op("Equal", tensor("scores"), -math.inf), *_LOGIC, name="test")
_GUARDED = op("Where", (_IS_NAN | _IS_EMPTY).named("guard"), tensor("zeros"), _SOFTMAX)
_WEIGHTS = skipping(_SOFTMAX | _GUARDED, "Cast", *REARRANGEMENTS, name="after").named("left")


class _Roles(NamedTuple):
    """The operands of a product, and what brings each into the layout that Attention has."""

    a: Value
    a_perm: Ints
    b: Value
    b_perm: Ints
    result_perm: Ints = ()


@rule(_product(_WEIGHTS, tensor()) | _product(tensor(), _WEIGHTS))
def recognize_attention(
    patch: Patch, node: Node, product: Value, steps: Sequence[Skipped], scores: Value,
    weights: Value, after: Sequence[Skipped], left: Value, guard: Value | None = None,
    zeros: Value | None = None, test: Sequence[Skipped] | None = None,
) -> Value | NoMatch:  # fmt: skip
    graph = patch.graph
    if cast("Node", graph.producer(weights.name)).attrs["axis"] % weights.rank != weights.rank - 1:
        return NoMatch("its Softmax is not along the last axis")
    if zeros and not _is_guard(graph, weights, zeros, test):
        return NoMatch("what replaces its weights is not the guard against empty rows")
    is_swapped = bool(after) and after[-1].node.op == "Transpose"
    first = _first_roles(graph, cast("Node", graph.producer(product.name)))
    second = _second_roles(graph, node, left, after[-1] if is_swapped else None)
    # Single matrices would need four Reshapes, which an export keeps.
    if not (first and second) or product.rank < 3:
        return NoMatch("its products are not those of batches of matrices")
    if second.b.dtype != product.dtype or product.dtype.kind != "f":
        return NoMatch("its queries and its values are not floats of one dtype")
    shapes = [
        product.shape,
        *(s.output.shape for s in (*steps, *after) if s.node.op in REGROUPINGS),
    ]
    lead = _batch_and_heads(graph, first, shapes)
    found = Scores(patch, product, (*lead, *product.shape[-2:]))
    for step in (*steps, *after[: len(after) - is_swapped]):
        if reason := "moves the weights" if step.node.op == "Transpose" else found.take(step):
            return NoMatch(f"{step.node.describe()} {reason}")
    y = _attended(patch, first, second, product.shape, lead, found, bool(guard))
    if isinstance(y, NoMatch):
        return y
    view = View.of(y).reshaped((*found.current[:-2], *y.shape[-2:]))
    result = view and view.transposed(second.result_perm).built(patch)
    return result or NoMatch("no tensor tells the dims of its result")


def _is_guard(graph: Graph, weights: Value, zeros: Value, test: Sequence[Skipped] | None) -> bool:
    """`test` leads from the scores that are -inf to a condition: that all in a row are."""
    if bounds_of(graph, zeros) != (0, 0) or zeros.rank > weights.rank:
        return False
    if test is None:
        return True
    is_negated, reductions = False, 0
    for node, x, _ in test:
        if node.op == "Not":
            is_negated = not is_negated
        elif node.op.startswith("Reduce"):
            axes = known_ints(graph.value(node.present_inputs[-1])) if node.inputs[1:] else None
            is_all = (node.op == "ReduceMax") == is_negated
            if not (is_all and x.shape == weights.shape and axes in ((-1,), (x.rank - 1,))):
                return False
            reductions += 1
    rows = (*weights.shape[:-1], 1)
    return reductions == 1 and not is_negated and test[-1].output.shape == rows


def _labels(graph: Graph, node: Node) -> tuple[str, str, str] | None:
    """Those of a product's operands and result, one for each axis, as in an Einsum."""
    a, b = (graph.value(name) for name in node.present_inputs)
    einsum = op_of(node) if node.op == "Einsum" else Einsum(equation="...ik,...kj->...ij")
    (first, second), result = cast("Einsum", einsum).terms()
    spare = {x.rank - len(term) + 1 for x, term in ((a, first), (b, second)) if "." in term}
    if len(spare) > 1 or not 0 <= (count := max(spare, default=0)) <= len(string.digits):
        return None
    first, second, result = (t.replace(".", string.digits[:count]) for t in (first, second, result))
    return first, second, result


def _perm(labels: str, wanted: str) -> Ints | None:
    is_same = sorted(labels) == sorted(wanted) and len(set(labels)) == len(labels)
    return tuple(map(labels.index, wanted)) if is_same else None


def _first_roles(graph: Graph, node: Node) -> _Roles | None:
    """The queries and the keys."""
    if not (labels := _labels(graph, node)) or len(result := labels[2]) < 2:
        return None
    operands = zip(map(graph.value, node.present_inputs), labels, strict=False)
    (q, q_labels), (k, k_labels) = sorted(operands, key=lambda pair: result[-1] in pair[1])
    summed = "".join(label for label in q_labels if label not in result)
    q_perm = _perm(q_labels, result[:-1] + summed)
    k_perm = _perm(k_labels, result[:-2] + result[-1] + summed)
    return _Roles(q, q_perm, k, k_perm) if q_perm and k_perm and len(summed) == 1 else None


def _second_roles(graph: Graph, node: Node, left: Value, moved: Skipped | None) -> _Roles | None:
    """The weights and the values. The weights may have been `moved` by a Transpose."""
    if not (labels := _labels(graph, node)) or len(set(node.inputs)) < 2:
        return None
    port = node.inputs.index(left.name)
    own, other, result = labels[port], labels[1 - port], labels[2]
    if moved:
        order = moved.node.attrs["perm"] or range(len(own))[::-1]
        own = "".join(label for _, label in sorted(zip(order, own, strict=True)))
    feature = "".join(label for label in other if label not in own)
    v_perm = _perm(other, own[:-2] + own[-1:] + feature)
    result_perm = _perm(own[:-1] + feature, result)
    if not (v_perm and result_perm and len(feature) == 1 and len(own) > 1):
        return None
    return _Roles(left, (), graph.value(node.present_inputs[1 - port]), v_perm, result_perm)


def _batch_and_heads(graph: Graph, first: _Roles, shapes: list[Shape]) -> Shape:
    """How Attention divides the scores' leading axes."""
    if shape := next((shape for shape in shapes if len(shape) == 4), None):
        return shape[:2]
    lead = shapes[0][:-2]
    if len(lead) > 1:
        is_grouped = first.b.shape[first.b_perm[-3]] == 1
        split = len(lead) - (2 if is_grouped else 1)
        return dim_product(*lead[:split]), dim_product(*lead[split:])
    # One axis may hold both.
    chain = chain_before(graph, first.a, REARRANGEMENTS)
    view = view_through(graph, chain) if chain else None
    runs = view.axes[first.a_perm[0]] if view else ()
    return (length_of(runs[:-1]), runs[-1].size) if len(runs) > 1 else (lead[0], 1)


def _attended(
    patch: Patch, first: _Roles, second: _Roles, shape: Shape, lead: Shape, scores: Scores,
    is_guarded: bool,
) -> Value | NoMatch:  # fmt: skip
    graph = patch.graph
    queries = _operands(graph, first.a, first.a_perm, shape, lead, scales=True)
    keys = _operands(graph, first.b, first.b_perm, shape, lead, scales=True)
    values = _operands(graph, second.b, second.b_perm, scores.current, lead, scales=False)
    ways = (
        (q, k, v, scores.scale * q_scale * k_scale)
        for (q, q_scale), (k, k_scale), (v, _) in itertools.product(queries, keys, values)
        if q.shape[:2] == lead and k.shape[:2] == v.shape[:2]
    )
    if not (way := next(ways, None)):
        return NoMatch("its queries, keys and values are not known to agree in batch and heads")
    q, k, v, scale = way
    attrs: dict[str, object] = {"pads_mask": False, "softcap": scores.softcap}
    if not (isinstance(size := q.shape[3], int) and is_close(scale, size**-0.5, second.b.dtype)):
        attrs["scale"] = scale
    views: list[View | None] = [q, k, v]
    if is_flat := len(shape) == len(scores.current) == 3 and lead[1] == 1 and not scores.factors:
        views = [x.reshaped((x.shape[0], *x.shape[2:])) for x in (q, k, v)]
    operands = [view.built(patch) if view else None for view in views]
    if not all(operands):
        return NoMatch("no tensor tells the dims of its heads")
    for name, factor in scores.factors:
        operands[0] = patch.op(name, operands[0], factor)
    attrs |= {"q_num_heads": int(is_flat), "kv_num_heads": int(is_flat)}
    attrs["zeros_empty_rows"] = is_guarded and not scores.is_finite
    return patch.fuse("Attention", *operands, scores.bias, **attrs)


def _operands(
    graph: Graph, x: Value, perm: Ints, scores: Shape, lead: Shape, scales: bool
) -> Iterator[tuple[View, float]]:
    """Ways to get `x` at rank 4, each with the scale that it leaves out. The first leave out most.

    Heads that are repeated for the queries that share them are held once.
    """
    chain = list(_chain(graph, x, scales))
    starts = [i for i, (step, _) in enumerate(chain) if step.node.op not in REARRANGEMENTS]
    for start in (*starts, len(chain)):
        view: View | None = View.of(chain[start][0].operand if start < len(chain) else x)
        for step, _ in chain[start:]:
            if step.node.op not in ("Mul", "Div"):
                view = view and view.after(graph, step.node, step.output)
        view = view and view.transposed(perm)
        view = view and view.expanded((*scores[:-2], *view.shape[-2:]))
        if view := view and view.reshaped((*lead, *view.shape[-2:])):
            if view.axes[1] and view.axes[1][-1].stride == 0:
                view = view.with_axis(1, view.axes[1][:-1])
            if view.rearrangement():
                yield view, math.prod(number for _, number in chain[start:])


def _chain(graph: Graph, x: Value, scales: bool) -> Iterator[tuple[Skipped, float]]:
    """The nodes that move, repeat or scale elements for `x` alone, first to last."""
    chain: list[tuple[Skipped, float]] = []
    while len(chain) < _MAX_CHAIN and (node := graph.producer(x.name)):
        if not (node.inputs and graph.only_consumer(x.name)) or graph.is_quantized(node):
            break
        operands, number = [graph.value(name) for name in node.present_inputs], 1.0
        if scales and node.op in ("Mul", "Div"):
            if node.op == "Mul" and scalar(operands[0]):
                operands.reverse()
            number = scalar(operands[1]) or 0
            if not 0 < number < np.inf or operands[0].shape != x.shape:
                break
            number = 1 / number if node.op == "Div" else number
        elif node.op not in (*REARRANGEMENTS, *REPETITIONS):
            break
        chain.append((Skipped(node, operands[0], x), number))
        x = operands[0]
    return reversed(chain)
