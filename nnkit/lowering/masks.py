"""Attention masks as moderate numbers, without infinities and without guards against NaN.

A key is hidden by adding `hidden` to its score. Where a query may see no key, a factor of 0 on its
row gives what the source gives there: zeros after -inf, and equal weights after a huge number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Graph, Node, Value, read_only
from nnkit.lowering.decompositions.attention_masks import masks_of
from nnkit.lowering.legalizer import rewrite_node
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import Lowering
from nnkit.ops import op_of
from nnkit.ops.nn.attention import Attention
from nnkit.rewrite.heads import join_heads, split_heads

IN_FLOAT32 = -1e30
"""A float32 score that is added to this leaves it as it is."""
IN_FLOAT16 = -3e4
"""Two of these still have a sum in float16."""
_CARRYING = ("Add", "Mul", "Where", "Max", "Min", "Cast", "Identity")


def tame_masks(graph: Graph, hidden: float) -> None:
    """In place."""
    for node in graph.nodes:
        if node.op == "Attention":
            rewrite_node(Lowering(mask_as_bias, "Attention", on="float32"), graph, node)
    for mask in _masks(graph, hidden):
        for node in mask.users:
            _repair_empty_rows(NodePatch(graph, graph.node(node.id), "tame_masks"), mask, hidden)
        for x in map(graph.value, mask.constants):
            # In place, since the new numbers are no longer those of a source's tensor.
            data = np.asarray(np.maximum(np.asarray(x.data), np.float32(hidden)))
            graph.put_value(replace(x, data=read_only(data), origins=()))


def mask_as_bias(
    at: NodePatch, op: Attention, q: Value, k: Value, v: Value, mask: Value | None = None,
    past_key: Value | None = None, past_value: Value | None = None, lengths: Value | None = None,
) -> list[Value] | None:  # fmt: skip
    """The same attention at rank 4, with one float mask for all that hides a key."""
    if not (mask or lengths or op.reach != (None, None)):
        return None
    rank, q = q.rank, split_heads(at, q, op.q_num_heads)
    k, v = (split_heads(at, x, op.kv_num_heads) for x in (k, v))
    keys = at.op("Concat", past_key, k, axis=2) if past_key else k
    bias, visible, is_empty = masks_of(at, op, q, k, keys, mask, past_key, lengths)
    if visible:
        bias = at.shared("Add", bias, at.shared("Where", visible, np.float32(0), -np.inf))
    attrs = {"scale": op.scale, "softcap": op.softcap, "pads_mask": False}
    operands = [q, k, v, bias, past_key, past_value]
    y, *presents = at.ops("Attention", operands, attrs | {"zeros_empty_rows": bool(is_empty)})
    return [y if rank == 4 else join_heads(at, y), *presents]


class _Mask(NamedTuple):
    """Constants that only hide keys, and the Attentions and Softmaxes that they reach."""

    constants: Sequence[str]
    users: Sequence[Node]
    is_infinite: bool


def _masks(graph: Graph, hidden: float) -> list[_Mask]:
    found: dict[bool, dict[str, set[int]]] = {True: {}, False: {}}
    for x in graph.values:
        if x.data is not None and x.dtype == np.float32 and x.data.size and x.data.min() < hidden:
            is_infinite = bool(np.isneginf(x.data).any())
            if (is_infinite or hidden > IN_FLOAT32) and (users := _reached(graph, x)):
                found[is_infinite][x.name] = users
    reached = {kind: set().union(*users.values()) for kind, users in found.items()}
    masks = []
    for kind, constants in found.items():
        # Under both kinds, a row's greatest score would not tell which has emptied it.
        apart = [
            x for x, users in constants.items() if not _is_mixed(graph, users & reached[not kind])
        ]
        keys = sorted({key for name in apart for key in constants[name]})
        masks.append(_Mask(apart, list(map(graph.node, keys)), kind))
    return masks


def _is_mixed(graph: Graph, users: set[int]) -> bool:
    return any(graph.node(key).attrs.get("zeros_empty_rows", True) for key in users)


def _reached(graph: Graph, constant: Value) -> set[int] | None:
    """The ops that it masks. None if its numbers can get anywhere else."""
    users, pending, seen = set(), [constant.name], set()
    while pending:
        if (name := pending.pop()) in graph.outputs:
            return None
        for node in graph.consumers(name):
            op, ports = op_of(node), [i for i, x in enumerate(node.inputs) if x == name]
            is_softmax = node.op == "Softmax" and not _is_tested(graph, node)
            if is_softmax or (node.op == "Attention" and ports == [3]):
                users.add(node.id)
            elif node.op != "Shape" and node.id not in seen:
                stays = all(y.dtype == np.float32 and not y.quant for y in graph.outputs_of(node))
                if not (stays and (node.op in _CARRYING or op.moves_data)):
                    return None
                seen.add(node.id)
                pending += node.outputs
    return users


def _is_tested(graph: Graph, softmax: Node) -> bool:
    return any(user.op in ("IsNaN", "Equal") for user in graph.consumers(softmax.outputs[0]))


def _repair_empty_rows(at: NodePatch, mask: _Mask, hidden: float) -> None:
    node, operands = at.node, at.graph.inputs_of(at.node)
    is_attention = node.op == "Attention"
    scores = operands[3 if is_attention else 0]
    assert scores
    zeros = mask.is_infinite and is_attention and node.attrs["zeros_empty_rows"]
    levels = not mask.is_infinite and hidden > IN_FLOAT32
    if scores.data is not None and scores.rank and (scores.data.max(-1) > hidden / 2).all():
        zeros = levels = False
    peak = at.shared("ReduceMax", at.raise_rank(scores, 1), [node.attrs.get("axis", -1)])
    sees_a_key = at.shared("Clip", at.shared("Add", at.shared("Mul", peak, -4 / hidden), 3), 0, 1)
    if levels:
        operands[0] = at.op("Mul", operands[0], sees_a_key)
    attrs: dict[str, Any] = {"zeros_empty_rows": False} if is_attention else {}
    y, *presents = at.redo(node, operands, **attrs)
    for old, new in zip(
        at.outputs, (at.op("Mul", y, sees_a_key) if zeros else y, *presents), strict=True
    ):
        at.replace(old, new)
    at.commit()
