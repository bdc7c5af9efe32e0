"""Attention and RotaryEmbedding in the forms that onnxruntime's kernels take.

They broadcast less than ONNX allows, and take the lowest float in a mask for -inf.
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.lowering import NodePatch, lowering
from nnkit.lowering.decompositions.attention_masks import key_count, padded_mask
from nnkit.ops import op_of
from nnkit.ops.nn.attention import Attention, RotaryEmbedding

SINCE = 23


def wrong_attention(graph: Graph, node: Node, opset: int) -> str | None:
    """Why onnxruntime would not compute an Attention as ONNX defines it."""
    if not isinstance(op := op_of(node), Attention):
        return None
    if op.scale is not None and op.scale <= 0:
        return "onnxruntime's Attention takes only a positive scale"
    q, k, _, _, past = [*graph.inputs_of(node), None, None][:5]
    if q and k and past and op.is_causal and opset < 25:
        length, keys = q.shape[-2], k.shape[-2]
        if length != keys and (isinstance(length, str) or length == 1):
            return "onnxruntime's Attention ignores is_causal for a single query with a past"
    return None


@lowering("Attention")
def complete_mask(
    at: NodePatch, op: Attention, q: Value, k: Value, v: Value, mask: Value | None = None,
    past: Value | None = None, *others: Value | None,
) -> list[Value] | None:  # fmt: skip
    if not mask or mask.quant:
        return None
    given, total = mask, key_count(at, k, past)
    dims = q.shape[-2], op.head_shapes(q, k, v, past)[1][2]
    if mask.dtype != bool and _may_hold_lowest(at, mask):
        lowest = np.finfo(mask.dtype).min
        above = np.nextafter(lowest, -lowest)
        mask = at.shared("Where", at.shared("Equal", mask, lowest), above, mask)
    if op.pads_mask:
        mask = padded_mask(at, mask, dims[1], total)
    if mask.shape[-2:] != dims:
        sizes = (
            np.array([x], np.int64) if isinstance(x, int) else x
            for x in (at.shared_dim(q, -2), total)
        )
        mask = at.shared("Expand", mask, at.shared("Concat", *sizes, axis=0))
    return None if mask is given else at.redo(at.node, [q, k, v, mask, past, *others])


def _may_hold_lowest(at: NodePatch, mask: Value) -> bool:
    lowest, pending, seen = np.finfo(mask.dtype).min, [mask], set()
    while pending:
        if (x := pending.pop()).name in seen or x.dtype != mask.dtype:
            continue
        seen.add(x.name)
        node = at.graph.producer(x.name)
        if node and op_of(node).moves_data:
            pending += at.operands(node)
        elif x.data is None or (x.data == lowest).any():
            return True
    return False


@lowering("RotaryEmbedding")
def angles_for_each_sample(
    at: NodePatch, op: RotaryEmbedding, x: Value, cos: Value, sin: Value, ids: Value | None = None
) -> Value | None:
    given, length, rows = (cos, ids), x.shape[-2], cos.shape[0]
    if ids and isinstance(length, int) and isinstance(rows, int) and length > rows:
        cos, sin = (at.shared("Gather", cache, ids) for cache in (cos, sin))
        ids = None

    def expanded(y: Value) -> Value:
        if y.shape[0] == x.shape[0]:
            return y
        batch = at.shared_dim(x, 0)
        first = np.array([batch], np.int64) if isinstance(batch, int) else batch
        return at.shared("Expand", y, at.shared("Concat", first, [1] * (y.rank - 1), axis=0))

    cos, sin, ids = (cos, sin, expanded(ids)) if ids else (expanded(cos), expanded(sin), None)
    return None if (cos, ids) == given else at.again(x, cos, sin, ids)
