"""Attention as two matrix products around a Softmax, at rank 4 or less."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Dim, Value
from nnkit.lowering.decompositions.attention_masks import Masks, masks_of
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.dims import raised
from nnkit.ops.nn.attention import Attention
from nnkit.rewrite.heads import join_heads, split_heads


@decomposes("Attention", on="float", before_layout=True)
def attention_as_matmuls(
    at: NodePatch, op: Attention, q: Value, k: Value, v: Value, mask: Value | None = None,
    past_key: Value | None = None, past_value: Value | None = None, lengths: Value | None = None,
) -> list[Value]:  # fmt: skip
    if _is_one_flat_head(op, q, mask, past_key, lengths):
        masks = masks_of(at, op, q, k, k, mask, None, None)
        return [_attended(at, op, _scaled(at, op, q), k, v, masks)]
    rank, new_keys = q.rank, split_heads(at, k, op.kv_num_heads)
    q = split_heads(at, _scaled(at, op, q), op.q_num_heads)
    k, v = new_keys, split_heads(at, v, op.kv_num_heads)
    if past_key and past_value:
        k, v = at.op("Concat", past_key, k, axis=2), at.op("Concat", past_value, v, axis=2)
    masks = masks_of(at, op, q, new_keys, k, mask, past_key, lengths)
    y = _grouped(at, op, q, k, v, masks)
    return [y if rank == 4 else join_heads(at, y), *([k, v] if past_key else [])]


def _is_one_flat_head(op: Attention, q: Value, mask: Value | None, *others: Value | None) -> bool:
    """Then it needs no axis for heads."""
    return q.rank == 3 and op.q_num_heads == 1 and not any(others) and not (mask and mask.rank > 2)


def _scaled(at: NodePatch, op: Attention, q: Value) -> Value:
    """Scaling before the product keeps it within range where a device computes in float16."""
    size = at.indices.dim(q, q.rank - 1)
    size = at.indices.divide(size, op.q_num_heads) if q.rank == 3 else size
    if op.scale is None and not isinstance(size, int):
        return at.op("Div", q, at.op("Sqrt", at.op("Mul", at.cast(size, q.dtype), _cap(op) ** 2)))
    factor = (size**-0.5 if op.scale is None else op.scale) / _cap(op)  # type: ignore[operator]
    return q if factor == 1 else at.op("Mul", q, factor)


def _cap(op: Attention) -> float:
    """The division inside `softcap * tanh(scores / softcap)` joins the scale."""
    return op.softcap or 1.0


def _grouped(at: NodePatch, op: Attention, q: Value, k: Value, v: Value, masks: Masks) -> Value:
    (_, heads, length, size), groups, width = q.shape, k.shape[1], v.shape[3]
    if groups in (heads, 1):
        return _attended(at, op, q, k, v, masks)
    known = [dim for dim in (heads, groups, size, width) if isinstance(dim, int)]
    if len(known) == 4 and all(_repeats(x, length) for x in masks if x):
        # The queries of the heads that share keys become the rows of one matrix.
        rows = at.op("Reshape", q, [0, known[1], -1, known[2]])
        masks = Masks(*(x and _tiled(at, x, known[0] // known[1]) for x in masks))
        return at.op("Reshape", _attended(at, op, rows, k, v, masks), [0, known[0], -1, known[3]])
    count = at.indices.dim(q, 1)
    shared = at.indices.divide(count, at.indices.dim(k, 1))
    if isinstance(count, int) and isinstance(shared, int):
        picks = at.constant(np.arange(count) // shared)
    else:
        picks = at.op("Div", at.arange(count, 0, 1), shared)
    k, v = (at.op("Gather", x, picks, axis=1, strict=True) for x in (k, v))
    return _attended(at, op, q, k, v, masks)


def _repeats(mask: Value, length: Dim) -> bool:
    """Whether it is the same for each head, and is known to have one row or one for each query."""
    _, heads, rows, _ = raised(mask.shape, 4)
    return heads == 1 and rows in (1, length)


def _tiled(at: NodePatch, mask: Value, count: int) -> Value:
    if raised(mask.shape, 4)[2] == 1:
        return mask
    return at.shared("Concat", *[mask] * count, axis=mask.rank - 2)


def _attended(at: NodePatch, op: Attention, q: Value, k: Value, v: Value, masks: Masks) -> Value:
    scores = at.op("MatMul", q, at.transpose(k, (0, 1, 3, 2) if k.rank == 4 else (0, 2, 1)))
    if op.softcap:
        scores = at.op("Mul", at.op("Tanh", scores), op.softcap)
    if masks.bias:
        scores = at.op("Add", scores, masks.bias)
    if masks.visible:
        scores = at.op("Where", masks.visible, scores, -np.inf)
    y = at.op("MatMul", at.op("Softmax", scores), v)
    return at.op("Where", masks.is_empty, 0, y) if masks.is_empty else y
