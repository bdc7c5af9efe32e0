"""onnxruntime's fused embedding and attention operators, float and quantized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall
from nnkit.formats.onnx.reader.operators.microsoft import matmul_to_float, reads_contrib
from nnkit.formats.onnx.reader.operators.shaping import positions
from nnkit.ir import Ints, Value
from nnkit.ir.dims import dim_product
from nnkit.ops.base import require
from nnkit.rewrite.heads import join_heads, split_heads
from nnkit.rewrite.indices import Indices


@reads_contrib("EmbedLayerNormalization")
def embedding(
    call: OnnxCall, ids: Value, segment_ids: Value | None,
    words: Value, places: Value, segments: Value | None, gamma: Value, beta: Value,
    mask: Value | None, place_ids: Value | None,
    *, epsilon: float = 1e-12, mask_index_type: int = 1,
) -> list[Value | None]:  # fmt: skip
    add = call.op
    require(ids.rank == 2, f"its ids must be a matrix, not {ids.type}")
    total = add("Gather", words, ids, strict=True)
    total = add(
        "Add", total, add("Gather", places, place_ids or positions(call, ids, 1), strict=True)
    )
    if segment_ids:
        total = add("Add", total, add("Gather", segments, segment_ids, strict=True))
    if mask:
        lengths = add("ReduceSum", add("Cast", add("Equal", mask, 1), to=np.int32), [1], keepdims=0)
    else:
        lengths = add("Expand", np.int32(0), call.sketch.shape_of(ids, 1))
    y = add("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return [y, lengths if mask_index_type else None, total]


@reads_contrib("QEmbedLayerNormalization")
def quantized_embedding(
    call: OnnxCall,
    ids: Value,
    segment_ids: Value | None,
    *others: Value | None,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    require(len(others) == 16, f"it has {len(others) + 2} inputs")
    stored, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]
    words, places, segments, gamma, beta = (
        triple[0] and call.op("DequantizeLinear", *triple)
        for triple in zip(stored, scales, zeros, strict=True)
    )
    if not (words and places and gamma and beta):
        raise GraphError("one of its inputs is missing")
    tables = words, places, segments
    return embedding(call, ids, segment_ids, *tables, gamma, beta, mask, None, epsilon=epsilon)


@reads_contrib("Attention")
def attention(
    call: OnnxCall, x: Value, weights: Value, bias: Value | None, mask: Value | None,
    past: Value | None, offsets: Value | None, *, num_heads: int, scale: float = 0.0,
    mask_filter_value: float = -1e4, qkv_hidden_sizes: Ints = (), unidirectional: int = 0,
) -> list[Value]:  # fmt: skip
    """The mask is lengths, 2-D or 3-D. The past must not share its buffer with the present."""
    y = call.op("MatMul", x, weights)
    y = call.op("Add", y, bias) if bias else y
    options = _Options(num_heads, scale, mask_filter_value, unidirectional)
    return _self_attention(call, y, qkv_hidden_sizes, past, mask, offsets, options)


@reads_contrib("QAttention")
def quantized_attention(
    call: OnnxCall, x: Value, weights: Value, bias: Value, x_scale: Value, weight_scale: Value,
    mask: Value | None, x_zero: Value | None, weight_zero: Value | None, past: Value | None, *,
    num_heads: int, scale: float = 0.0, mask_filter_value: float = -1e4, unidirectional: int = 0,
) -> list[Value]:  # fmt: skip
    """It has the same limits as Attention."""
    y = matmul_to_float(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    options = _Options(num_heads, scale, mask_filter_value, unidirectional)
    return _self_attention(call, y, (), past, mask, None, options)


@reads_contrib("MultiHeadAttention")
def multi_head_attention(
    call: OnnxCall, q: Value, k: Value | None, v: Value | None, bias: Value | None,
    mask: Value | None, offsets: Value | None, past_key: Value | None, past_value: Value | None,
    *, num_heads: int, scale: float = 0.0, mask_filter_value: float = -1e4, unidirectional: int = 0,
) -> list[Value]:  # fmt: skip
    """It has the same limits as Attention. Queries, keys and values may be packed."""
    require(num_heads > 0, "it needs heads")
    parts = [part for x in (q, k, v) if x for part in _unpacked(call, x)]
    require(len(parts) == 3 and parts[0].rank == 3, "it needs queries, keys and values")
    if bias:
        widths = [x.shape[2] if x.rank == 3 else dim_product(x.shape[1], x.shape[3]) for x in parts]
        if any(isinstance(width, str) for width in widths):
            raise UnsupportedError("a bias for tensors whose width is not fixed")
        # Keys and values that come as heads have their bias already.
        terms = zip(parts, call.as_op("Split", bias, widths), strict=True)
        parts = [call.op("Add", x, term) if x.rank == 3 else x for x, term in terms]
    if unidirectional:
        parts[1] = _as_long_as(call, parts[1], parts[0])
    options = _Options(num_heads, scale, mask_filter_value, unidirectional)
    return _attended(call, parts, [past_key, past_value], mask, offsets, options)


class _Options(NamedTuple):
    heads: int
    scale: float
    penalty: float
    is_causal: int


def _as_long_as(call: OnnxCall, keys: Value, queries: Value) -> Value:
    """`keys`, if a run shows them to be as many. Otherwise onnxruntime's mask is not causal."""
    if keys.shape[-2] == queries.shape[1]:
        return keys
    if isinstance(keys.shape[-2], int) and isinstance(queries.shape[1], int):
        raise UnsupportedError("a causal mask for more or fewer new keys than queries")
    indices = Indices(call.sketch)
    *outer, _, width = indices.dims(keys)
    return indices.reshaped(keys, [*outer, indices.dim(queries, 1), width])


def _unpacked(call: OnnxCall, x: Value) -> list[Value]:
    """The tensors in [batch, tokens, heads, 2 or 3, size], each as [batch, tokens, width]."""
    if x.rank != 5:
        require(x.rank in (3, 4), f"{x.name!r} cannot be {x.type}")
        return [x]
    require(x.shape[3] in (2, 3), f"{x.type} does not hold two or three tensors")
    parts = (call.op("Gather", x, index, axis=3) for index in range(int(x.shape[3])))
    return [call.op("Reshape", part, [0, 0, -1]) for part in parts]


def _self_attention(
    call: OnnxCall, joined: Value, sizes: Ints, past: Value | None,
    mask: Value | None, offsets: Value | None, options: _Options,
) -> list[Value]:  # fmt: skip
    """The past and the present hold keys and values along their first axis."""
    add, count = call.op, options.heads
    require(joined.rank == 3, f"it needs a rank of 3, not {joined.rank}")
    parts = call.as_op("Split", joined, sizes or None, axis=2, num_outputs=0 if sizes else 3)
    widths = [width for part in parts if isinstance(width := part.shape[2], int)]
    fits = len(parts) == len(widths) == 3 and count > 0 and all(w and not w % count for w in widths)
    require(fits, f"{joined.type} does not hold three times {count} heads")
    pasts = [past and add("Gather", past, index) for index in (0, 1)]
    y, *presents = _attended(call, parts, pasts, mask, offsets, options)
    if not call.wants(1):
        return [y]
    return [y, add("Concat", *(add("Unsqueeze", x, [0]) for x in presents), axis=0)]


def _attended(
    call: OnnxCall, parts: Sequence[Value], pasts: Sequence[Value | None],
    mask: Value | None, offsets: Value | None, options: _Options,
) -> list[Value]:  # fmt: skip
    """The result, and all keys and values as heads."""
    add, sketch = call.op, call.sketch
    require(parts[0].dtype.kind == "f", f"its queries are {parts[0].dtype}, not floats")
    heads = [split_heads(sketch, x, options.heads) for x in parts]
    if mask:
        visible = _visible(call, mask, heads[1], pasts[0])
        penalty = max(options.penalty, float(np.finfo(heads[0].dtype).min))  # for float16
        penalties = add("Where", visible, np.zeros((), heads[0].dtype), penalty)
        offsets = add("Add", offsets, penalties) if offsets else penalties
    is_flat = all(x.rank == 3 for x in parts)
    count = options.heads if is_flat else 0
    y, *presents = call.as_op(
        "Attention", *(parts if is_flat else heads), offsets, *pasts,
        q_num_heads=count, kv_num_heads=count, scale=options.scale or None,
        is_causal=options.is_causal, pads_mask=False, zeros_empty_rows=False,
    )  # fmt: skip
    return [y if is_flat else join_heads(sketch, y), *(presents or heads[1:])]


def _visible(call: OnnxCall, mask: Value, keys: Value, past: Value | None) -> Value:
    add, indices = call.op, Indices(call.sketch)
    if mask.rank in (2, 3):
        return add("Unsqueeze", add("Greater", mask, 0), [1] if mask.rank == 3 else [1, 2])
    if mask.rank != 1 or not mask.type.admits(keys.shape[:1]):
        raise UnsupportedError(f"the mask {mask.type}")
    # Reshaping refuses a vector that also lists where the sequences start.
    lengths = add("Reshape", mask, call.sketch.shape_of(keys, 1, [1, 1, 1]))
    total = indices.add(indices.dim(keys, 2), indices.dim(past, 2) if past else 0)
    places = add("Range", np.int64(0), indices.scalar(total), 1)
    return add("Less", places, add("Cast", lengths, to=np.int64))
