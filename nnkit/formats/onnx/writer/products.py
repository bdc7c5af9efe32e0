"""Layers with integer weights, in forms that onnxruntime's default session computes exactly."""

from __future__ import annotations

import numpy as np

from nnkit.formats.signs import flipped, shifted
from nnkit.ir import Node, Value
from nnkit.lowering.dynamic_range import in_8_bits
from nnkit.ops.base import names_of
from nnkit.ops.math.matmul import Product
from nnkit.rewrite import NoMatch, Patch, rule

# Two products of so large a weight with a uint8 still fit in 16 bits.
_SAFE_WEIGHT = 64


@rule(*names_of(Product), quantized=True)
def store_weights_unsigned(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """On x86 without VNNI, products with int8 weights saturate in 16 bits; with uint8, not."""
    x, weights, *bias = patch.operands(node)
    if not (x.quant and x.dtype.itemsize == 1 and weights.quant and weights.dtype == np.int8):
        return NoMatch("it is no product of 8-bit integers with signed weights")
    data, quant = weights.data, shifted(weights.quant, np.uint8)
    if data is None:
        return patch.redo(node, [x, patch.op("Quantize", weights, quant=quant), *bias])
    if data.min(initial=0) >= -_SAFE_WEIGHT and data.max(initial=0) <= _SAFE_WEIGHT:
        return NoMatch("its weights are small")
    unsigned = patch.constant(flipped(data, np.uint8), name=f"{weights.name}/uint8", quant=quant)
    return patch.redo(node, [x, unsigned, *bias])


@rule("MatMul", "Gemm", quantized=True)
def multiply_by_rows(patch: Patch, node: Node) -> Value | list[Value] | NoMatch:
    """onnxruntime fuses other products into a MatMulNBits, which rounds its input to 8 bits."""
    x, weights, *bias = patch.operands(node)
    widening = patch.producer(weights, "Dequantize")
    stored = patch.operands(widening)[0] if widening else weights
    if not stored.quant or stored.data is None or stored.rank != 2 or node.attrs.get("transB"):
        return NoMatch("its weights are no quantized matrix with a column for each output")
    if x.quant and x.dtype.itemsize == 1:
        return NoMatch("its input has 8 bits already")
    rows = patch.transpose(stored, (1, 0))
    rows = patch.redo(widening, [rows])[0] if widening else rows
    if node.op == "Gemm":
        return patch.redo(node, [x, rows, *bias], transB=True)
    (units, depth), quant = stored.data.T.shape, patch.value(node.outputs[0]).quant
    flat = x if x.rank == 2 else patch.reshape(x, (-1, depth))
    y = patch.recast(node, "Gemm", flat, rows, transB=True, quant=quant, **node.attrs)
    if x.rank == 2:
        return y
    return patch.op("Reshape", y, patch.shape_of(x, -1, [units]), allowzero=True)


@rule(*names_of(Product), quantized=True)
def quantize_at_run_time(patch: Patch, node: Node) -> list[Value] | NoMatch:
    attrs, (x, weights, *bias) = node.attrs, patch.operands(node)
    if attrs["dynamic_range"] == "none":
        return NoMatch("it takes its input as it is")
    is_plain = (attrs.get("alpha", 1), attrs.get("beta", 1)) == (1, 1)
    if is_plain and weights.quant and not x.quant and min(x.rank, weights.rank) > 1:
        is_matrix = node.op in ("Gemm", "MatMul")
        axes = [0 if attrs.get("transA") else -1] if is_matrix else list(range(1, x.rank))
        x = in_8_bits(patch, x, axes, attrs["dynamic_range"])
    return patch.redo(node, [x, weights, *bias], dynamic_range="none")
