"""What an Attention's mask, lengths and windows come to. Layers that mask alike share the nodes."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from nnkit.ir import Dim, Value
from nnkit.lowering.patch import NodePatch
from nnkit.ops.nn.attention import Attention
from nnkit.rewrite.indices import Index


class Masks(NamedTuple):
    """Each broadcasts against the scores, and is None if it is not needed."""

    bias: Value | None
    """It is added to the scores."""
    visible: Value | None
    """Where it is false, the sum is replaced by -inf."""
    is_empty: Value | None
    """The queries whose result is zero because they see no key."""


def masks_of(
    at: NodePatch, op: Attention, q: Value, new_keys: Value, keys: Value,
    mask: Value | None, past: Value | None, lengths: Value | None,
) -> Masks:  # fmt: skip
    """`keys` are those of the `past` and then the `new_keys`."""
    total = key_count(at, new_keys, past)
    if mask and op.pads_mask:
        mask = padded_mask(at, mask, keys.shape[-2], total)
    mask = mask and at.raise_rank(mask, 1)
    conditions = _by_position(at, op, q, total, past, lengths)
    # A query sees its own position, or the first key if no window ends on its left.
    sees_a_key = not lengths and (op.left_window_size < 0 or q.shape[-2] == new_keys.shape[-2])
    sees_a_key = sees_a_key and not (mask and _may_hide_all(at, mask, bool(conditions)))
    bias = None
    if mask and mask.dtype == bool:
        conditions.append(mask)
    else:
        bias = mask
    visible = reduce(lambda a, b: at.shared("And", a, b), conditions) if conditions else None
    total_bias = bias
    if visible:
        hidden = np.array(-np.inf, q.dtype)
        total_bias = at.shared("Where", visible, bias or np.zeros_like(hidden), hidden)
    is_empty = None
    if op.zeros_empty_rows and total_bias and not sees_a_key:
        # No arithmetic comes before this test, since LiteRT's ends at the lowest finite float.
        is_empty = at.shared("ReduceMin", at.shared("Equal", total_bias, -np.inf), [-1])
    # For that reason too, a bias of the lowest float would not be told from a hidden key in a sum.
    return Masks(bias, visible, is_empty) if bias else Masks(total_bias, None, is_empty)


def key_count(at: NodePatch, new_keys: Value, past: Value | None) -> Index:
    count = at.shared_dim(new_keys, -2)
    return _sum(at, at.shared_dim(past, 2), count) if past else count


def _sum(at: NodePatch, a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return b if a == 0 else a if b == 0 else at.shared("Add", a, b)


def padded_mask(at: NodePatch, mask: Value, dim: Dim, total: Index) -> Value:
    """`mask` with an entry for each key. `dim` and `total` are both their number."""
    if not mask.rank or mask.shape[-1] == dim:
        return mask
    size = at.shared_dim(mask, mask.rank - 1)
    before = np.zeros(2 * mask.rank - 1, np.int64)
    if isinstance(total, int) and isinstance(size, int):
        pads = at.constant([*before, total - size], np.int64)
    else:
        pads = at.shared("Concat", before, at.shared("Sub", total, size), axis=0)
    hidden = np.array(False if mask.dtype == bool else -np.inf, mask.dtype)
    return at.shared("Pad", mask, pads, hidden)


def _may_hide_all(at: NodePatch, mask: Value, with_others: bool) -> bool:
    """Whether a query may be left without keys, where it would have some without `mask`."""
    if mask.quant:
        return True
    if mask.data is not None:
        hidden = ~mask.data if mask.dtype == bool else np.isneginf(mask.data)
        return bool(hidden.any() if with_others else hidden.all(-1).any())
    return True


def _by_position(
    at: NodePatch, op: Attention, q: Value, total: Index, past: Value | None, lengths: Value | None
) -> list[Value]:
    left, right = op.reach
    if left is None and right is None and not lengths:
        return []
    keys, length = _range(at, 0, total), at.shared_dim(q, -2)
    start = at.shared_dim(past, 2) if past else 0
    conditions, ends = [], None
    if lengths:
        ends = at.shared("Reshape", at.cast(lengths, np.int64), [-1, 1, 1, 1])
        conditions.append(at.shared("Less", keys, ends))
    for comparison, reach in (("GreaterOrEqual", left and -left), ("LessOrEqual", right)):
        if reach is not None:
            first = _sum(at, start, reach)
            limits = _range(at, first, _sum(at, first, length))
            limits = at.shared("Unsqueeze", limits, [1])
            if ends:
                limits = at.shared("Add", limits, at.shared("Sub", ends, length))
            conditions.append(at.shared(comparison, keys, limits))
    return conditions


def _range(at: NodePatch, start: Index, end: Index) -> Value:
    if isinstance(start, int) and isinstance(end, int):
        return at.constant(np.arange(start, end, dtype=np.int64))
    bounds = (np.int64(x) if isinstance(x, int) else at.shared("Squeeze", x) for x in (start, end))
    return at.shared("Range", *bounds, 1)
