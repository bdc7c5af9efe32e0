"""A region's weights and bias, with the scales and offsets after them folded in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit.comparison.diagnose.changes import job_of
from nnkit.comparison.diagnose.weights import SCALED, Constant, weights_of
from nnkit.comparison.graph_index import PASSING, GraphIndex
from nnkit.ir import Array, Node
from nnkit.ops import op_of
from nnkit.ops.evaluation import evaluate


class Linear(NamedTuple):
    job: str
    weights: Constant
    bias: Constant | None
    """None if it is not known."""


def linear_layer(side: GraphIndex, nodes: Sequence[Node]) -> Linear | None:
    """Of the one weighted node, unless another node could have been folded in unseen."""
    heads = [node for node in nodes if side.roles[node.id] == "weighted"]
    if len(heads) != 1 or not (stored := weights_of(side, heads[0])) or not stored[0]:
        return None
    if any(node.op == "Reinterpret" for node in nodes):  # its scale undoes a factor before it
        return None
    [head], weights, bias = heads, stored[0], (*stored, None)[1]
    chain, last = [], head.outputs[0]
    for node in nodes:
        if side.roles[node.id] == "affine" and side.operands(node) == [last]:
            chain.append(node)
            last = node.outputs[0]
    if (folded := _factor_and_offset(side, head, chain, len(weights.numbers))) is None:
        chain = []
    rest = [
        n for n in nodes if n is not head and n not in chain and side.roles[n.id] not in PASSING
    ]
    offsets = [n for n in rest if side.roles[n.id] == "affine" and n.op == "Add"]
    if any(side.roles[n.id] != "pointwise" and n.op != "Pad" and n not in offsets for n in rest):
        return None
    is_bias_known = not offsets and (bias or len(head.present_inputs) == 2)
    if not bias:
        zeros = np.zeros(len(weights.numbers), np.float32)
        bias = Constant("the bias", zeros, 0.0, None, (0,))
    if folded and bias.numbers.size == folded[0].size:
        factor, offset = folded
        bias = _times(bias._replace(numbers=bias.numbers.ravel(), axes=(0,)), factor)
        bias = bias._replace(numbers=bias.numbers + offset)
    elif folded:
        is_bias_known = False
    if folded:
        weights = _times(weights, folded[0].reshape(-1, *[1] * (weights.numbers.ndim - 1)))
    return Linear(job_of(head), weights, bias if is_bias_known else None)


def _times(constant: Constant, factor: Array) -> Constant:
    if (factor == 1).all():
        return constant
    return constant._replace(
        name=constant.name + SCALED,
        numbers=constant.numbers * factor,
        step=np.broadcast_to(constant.step * np.abs(factor), constant.numbers.shape),
    )


def _factor_and_offset(
    side: GraphIndex, head: Node, chain: Sequence[Node], filters: int
) -> tuple[Array, Array] | None:
    """For each filter, what a chain of affine nodes does to its sums."""
    result = side.graph.value(head.outputs[0])
    if not chain or head.op == "ConvTranspose" or result.dtype.kind != "f" or result.rank < 2:
        return None
    shape = [1] * result.rank
    shape[1 if head.op == "Conv" and not head.attrs.get("channels_last") else -1] = filters
    ends = []
    for start in (0.0, 1.0):
        x = np.full(shape, start)
        for node in chain:
            given = side.arguments(node, x)
            is_reciprocal = node.op == "Div" and given[1] is x
            if is_reciprocal or any(array is None for array in given):
                return None
            x = evaluate(op_of(node), [np.asarray(array, np.float64) for array in given])[0]
        if list(x.shape) != shape:
            return None
        ends.append(x.ravel())
    return ends[1] - ends[0], ends[0]
