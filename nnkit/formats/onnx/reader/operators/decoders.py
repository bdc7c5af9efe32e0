"""The com.microsoft operators of exported language models."""

from __future__ import annotations

import numpy as np

from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall
from nnkit.formats.onnx.reader.operators.microsoft import reads_contrib
from nnkit.formats.onnx.reader.operators.shaping import positions, scalar
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.rewrite.heads import join_heads, split_heads
from nnkit.rewrite.indices import Indices


@reads_contrib("RotaryEmbedding")
def rotary_embedding(
    call: OnnxCall, x: Value, ids: Value, cos: Value, sin: Value, *,
    interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:  # fmt: skip
    """The position ids are a matrix, or the first position. Ragged batches are not supported."""
    if is_packed_batching or scale != 1:
        raise UnsupportedError("a ragged batch" if is_packed_batching else "a scale")
    require(x.rank in (3, 4) and cos.rank == 2, f"it cannot rotate {x.type} by {cos.type}")
    if ids.rank < 2:
        ids = call.op("Add", _row(call, x, x.rank - 2), scalar(call, ids))
    if x.rank == 3 and not (num_heads and rotary_embedding_dim):
        num_heads = _fixed(x, 2) // max(2 * _fixed(cos, 1), 1)
    return call.op(
        "RotaryEmbedding", x, cos, sin, ids, interleaved=interleaved,
        num_heads=num_heads if x.rank == 3 else 0, rotary_embedding_dim=rotary_embedding_dim,
    )  # fmt: skip


@reads_contrib("GroupQueryAttention")
def group_query_attention(
    call: OnnxCall, q: Value, k: Value | None, v: Value | None,
    past_key: Value | None, past_value: Value | None, last: Value, total: Value,
    cos: Value | None, sin: Value | None, ids: Value | None, bias: Value | None,
    *others: Value | None, num_heads: int, kv_num_heads: int, scale: float = 0.0,
    softcap: float = 0.0, local_window_size: int = -1, do_rotary: int = 0,
    rotary_interleaved: int = 0, smooth_softmax: int = 0, qk_output: int = 0, causal: int = 1,
) -> list[Value]:  # fmt: skip
    """The past may grow, or be a buffer of fixed length. Prompts may be padded on the right, and
    results for the padding are unspecified. A local window counts the token itself. Attention
    sinks, quantized caches, normalized heads and query_seqlens are not supported."""
    if any(others) or smooth_softmax == 1 or not causal:
        raise UnsupportedError(
            "attention sinks, a quantized cache, normalized heads or no causality"
        )
    require(min(num_heads, kv_num_heads) > 0, "it needs heads")
    require(q.rank == 3, f"its queries must have a rank of 3, not {q.rank}")
    require(local_window_size, "its window is empty")
    add, sketch = call.op, call.sketch
    if not (k and v):
        require(not (k or v), "it has only keys or only values")
        size = _fixed(q, 2) // (num_heads + 2 * kv_num_heads)
        widths = [size * heads for heads in (num_heads, kv_num_heads, kv_num_heads)]
        q, k, v = call.as_op("Split", q, widths, axis=2)
    q = split_heads(sketch, q, num_heads)
    k, v = (split_heads(sketch, x, kv_num_heads) for x in (k, v))
    length = add("Shape", q, start=2, end=3)
    total = sketch.cast(sketch.reshape(total, (1,)), np.int64)
    last = sketch.cast(sketch.reshape(last, (-1, 1)), np.int64)
    # Where each sample's new tokens start. A first prompt has no past, whatever the buffer holds.
    is_first = add("Equal", total, length)
    start = add("Where", is_first, 0, add("Sub", add("Add", last, 1), length))
    room = add("Shape", past_key, start=2, end=3) if past_key else sketch.constant([0], np.int64)
    start = _checked(call, start, room)
    if do_rotary:
        if not (cos and sin):
            raise GraphError("it needs both caches to rotate")
        if ids:  # of a first prompt's, only the very first counts
            first = add("Gather", sketch.reshape(ids, (-1,)), 0)
            ids = add("Where", is_first, add("Add", first, _row(call, q, 2)), ids)
        else:
            ids = add("Add", start, _row(call, q, 2))
        attrs = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * _fixed(cos, 1)}
        q, k = (call.as_op("RotaryEmbedding", x, cos, sin, ids, **attrs)[0] for x in (q, k))
    ends = None
    if past_key and past_value:
        rows = _cache_rows(call, k, start, room, add("Max", total, room))
        k, v = _written(call, past_key, k, rows), _written(call, past_value, v, rows)
        ends = sketch.reshape(add("Add", start, length), (-1,))
    else:
        require(not (past_key or past_value), "its past has only keys or only values")
        last = add("Add", last, start)  # it is 0, but must be computed to be checked
    keys = positions(call, bias, 3) if bias else _row(call, k, 2)
    mask = add("LessOrEqual", keys, sketch.reshape(last, (-1, 1, 1, 1)))
    [y] = call.as_op(
        "Attention", q, k, v, add("Where", mask, bias, -np.inf) if bias else mask, None, None, ends,
        is_causal=True, scale=scale or None, softcap=softcap, pads_mask=bool(bias),
        left_window_size=max(local_window_size - 1, -1), zeros_empty_rows=local_window_size > 0,
    )  # fmt: skip
    return [join_heads(sketch, y), k, v]


def _fixed(x: Value, axis: int) -> int:
    require(axis < x.rank, f"{x.name!r} cannot be {x.type}")
    if isinstance(size := x.shape[axis], str):
        raise UnsupportedError(f"{x.name!r}, whose width is not fixed")
    return size


def _row(call: OnnxCall, x: Value, axis: int) -> Value:
    """The positions along one axis of `x`, as a matrix of one row."""
    return call.sketch.reshape(positions(call, x, axis), (1, -1))


def _checked(call: OnnxCall, start: Value, room: Value) -> Value:
    """`start`, through a lookup that refuses lengths which the past does not hold."""
    allowed = call.op("Range", 0, scalar(call, call.op("Add", room, 1)), 1)
    return call.op("Gather", allowed, start, strict=True)


def _cache_rows(call: OnnxCall, new: Value, start: Value, room: Value, size: Value) -> Value:
    """For each of the `size` rows of the present, its place in the past, `new` and a zero row."""
    add, length = call.op, call.op("Shape", new, start=2, end=3)
    places = add("Range", 0, scalar(call, size), 1)
    after = add("Add", add("Min", add("Sub", places, start), length), room)
    rows = add("Unsqueeze", add("Where", add("Less", places, start), places, after), [1, 3])
    indices = Indices(call.sketch)
    return add("Expand", rows, indices.vector([indices.dim(new, 1), 1, 1]))


def _written(call: OnnxCall, past: Value, new: Value, rows: Value) -> Value:
    joined = call.op("Pad", call.op("Concat", past, new, axis=2), [0, 0, 0, 0, 0, 0, 1, 0])
    return call.op("GatherND", joined, rows, batch_dims=2, strict=True)
