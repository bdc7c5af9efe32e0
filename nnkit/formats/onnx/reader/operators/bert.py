"""onnxruntime's fused embedding and self-attention operators, float and quantized."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall
from nnkit.formats.onnx.reader.operators.microsoft import matmul_to_float, reads_contrib
from nnkit.formats.onnx.reader.operators.shaping import positions
from nnkit.ir import Ints, Value
from nnkit.ops.base import require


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
) -> Value:  # fmt: skip
    """As in BERT: no causal mask and no past state. The mask is lengths, 2-D or 3-D."""
    _refuse_decoding(past, unidirectional)
    y = call.op("MatMul", x, weights)
    heads = _heads(call, call.op("Add", y, bias) if bias else y, num_heads, qkv_hidden_sizes)
    return _attended(call, heads, scale, mask, mask_filter_value, offsets)


@reads_contrib("QAttention")
def quantized_attention(
    call: OnnxCall, x: Value, weights: Value, bias: Value, x_scale: Value, weight_scale: Value,
    mask: Value | None, x_zero: Value | None, weight_zero: Value | None, past: Value | None, *,
    num_heads: int, scale: float = 0.0, mask_filter_value: float = -1e4, unidirectional: int = 0,
) -> Value:  # fmt: skip
    """It has the same limits as Attention."""
    _refuse_decoding(past, unidirectional)
    y = matmul_to_float(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _attended(call, _heads(call, y, num_heads), scale, mask, mask_filter_value)


def _refuse_decoding(past: Value | None, unidirectional: int) -> None:
    if past or unidirectional:
        raise UnsupportedError("a past, or a causal mask")


def _heads(call: OnnxCall, joined: Value, count: int, sizes: Ints = ()) -> list[Value]:
    """Queries, keys and values, each as [batch, heads, tokens, features]."""
    require(joined.rank == 3, f"it needs a rank of 3, not {joined.rank}")
    parts = call.as_op("Split", joined, sizes or None, axis=2, num_outputs=0 if sizes else 3)
    widths = [width for part in parts if isinstance(width := part.shape[2], int)]
    fits = len(parts) == len(widths) == 3 and count > 0 and all(w and not w % count for w in widths)
    require(fits, f"{joined.type} does not hold three times {count} heads")
    return [
        call.sketch.transpose(call.op("Reshape", part, [0, 0, count, width // count]), (0, 2, 1, 3))
        for part, width in zip(parts, widths, strict=True)
    ]


def _attended(
    call: OnnxCall, heads: Sequence[Value], scale: float, mask: Value | None, penalty: float,
    offsets: Value | None = None,
) -> Value:  # fmt: skip
    add, transpose, (queries, keys, values) = call.op, call.sketch.transpose, heads
    scores = add("MatMul", queries, transpose(keys, (0, 1, 3, 2)))
    scores = add("Mul", scores, scale or int(queries.shape[3]) ** -0.5)
    if mask:
        penalties = add("Where", _visible(call, mask, scores), np.zeros((), scores.dtype), penalty)
        scores = add("Add", scores, penalties)
    if offsets:
        scores = add("Add", scores, offsets)
    mixed = transpose(add("MatMul", add("Softmax", scores), values), (0, 2, 1, 3))
    return add("Reshape", mixed, [0, 0, -1])


def _visible(call: OnnxCall, mask: Value, scores: Value) -> Value:
    add, batch = call.op, scores.shape[0]
    if mask.rank in (2, 3):
        return add("Unsqueeze", add("Greater", mask, 0), [1] if mask.rank == 3 else [1, 2])
    if mask.rank != 1 or not mask.type.admits([batch]):
        raise UnsupportedError(f"the mask {mask.type}")
    # Reshaping refuses a vector that also lists where the sequences start.
    lengths = add("Reshape", mask, call.sketch.shape_of(scores, 1, [1, 1, 1]))
    return add("Less", positions(call, scores, 3), add("Cast", lengths, to=np.int64))
