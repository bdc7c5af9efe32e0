"""ONNX's own Attention and RotaryEmbedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.dispatch import expanded
from nnkit.ir import Value
from nnkit.rewrite.heads import split_heads


@reads("Attention")
def attention(
    call: OnnxCall, q: Value, k: Value, v: Value, mask: Value | None, past_key: Value | None,
    past_value: Value | None, lengths: Value | None, *, qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0, **attrs: Any,
) -> Sequence[Value | None]:  # fmt: skip
    """It is read as ONNX's function body if the file asks for its scores, for a float64 softmax
    of narrower tensors, or for values of another type than the keys'."""
    operands = [q, k, v, mask, past_key, past_value, lengths]
    needs_float64 = softmax_precision == TensorProto.DOUBLE and q.dtype.itemsize < 8
    if call.wants(3) or needs_float64 or v.dtype != q.dtype:
        return expanded(call, *operands[: len(call.operator.inputs)])
    if mask and mask.dtype != bool:
        operands[3] = call.sketch.cast(mask, q.dtype)
    outputs = call.as_op("Attention", *operands, pads_mask=call.opset >= 24, **attrs)
    if past_key or not (call.wants(1) or call.wants(2)):
        return outputs
    return [*outputs, *(split_heads(call.sketch, x, attrs.get("kv_num_heads", 0)) for x in (k, v))]


@reads("RotaryEmbedding")
def rotary_embedding(call: OnnxCall, *operands: Value | None, **attrs: Any) -> list[Value]:
    return call.as_op("RotaryEmbedding", *operands, **attrs)
