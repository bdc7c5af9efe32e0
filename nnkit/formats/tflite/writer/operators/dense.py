"""Matrix products."""

from __future__ import annotations

import numpy as np

from nnkit.formats.signs import shifted
from nnkit.formats.tflite.writer.drafts import (
    NodeWriter,
    is_single_scale,
    lowers,
    stores_as_int4,
    writes,
)
from nnkit.formats.tflite.writer.kernels import MAX_RANKS
from nnkit.formats.tflite.writer.operators.weights import bias_for, bias_options, check_formats
from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.ops.math.matmul import Gemm, MatMul, Product


@writes("Gemm", quantized="own")
def gemm(out: NodeWriter, op: Gemm, a: Value, b: Value, c: Value | None = None) -> None:
    need(not op.transA and op.alpha == 1 and (op.beta == 1 or not c), "it scales or transposes")
    _fully_connected(out, op, a, b, c, units_axis=0 if op.transB else 1)


def _fully_connected(
    out: NodeWriter, op: Product, x: Value, weights: Value, bias: Value | None, units_axis: int
) -> None:
    is_dynamic = op.dynamic_range == "asymmetric" and not (x.quant or out.y.quant)
    if not (is_dynamic and 0 not in x.shape and stores_as_int4(weights, units_axis)):
        check_formats(out, op, x, weights, units_axis)
    need(weights.type.size, "weights of a size that is not fixed")
    bias = bias_for(out, op, x, weights, bias)
    out.add(
        "FULLY_CONNECTED",
        *(x, out.transposed(weights, (units_axis, 1 - units_axis)), bias),
        fused_activation_function=0,
        keep_num_dims=x.rank != 2,
        asymmetric_quantize_inputs=op.dynamic_range == "asymmetric",
        **bias_options(x, bias),
    )


@writes("MatMul", quantized="own")
def matmul(out: NodeWriter, op: MatMul, a: Value, b: Value) -> None:
    need(min(a.rank, b.rank) >= 2, "an operand is a vector")
    is_stored = b.data is not None or any(
        (x := out.operand_of(widening, b)) and x.data is not None
        for widening in ("Cast", "Dequantize")
    )
    has_one_scale = b.quant is not None and b.quant.axis is None
    # Only BATCH_MATMUL rounds twice.
    if b.rank == 2 and is_stored and not (op.rounding != "once" and has_one_scale):
        return _fully_connected(out, op, a, b, None, units_axis=1)
    if a.quant and b.quant:
        are_alike = a.dtype == b.dtype == out.y.dtype
        need(are_alike and all(is_single_scale(x.quant) for x in (a, b, out.y)), "these scales")
    else:
        check_formats(out, op, a, b, None)
        need(not b.quant or out.y.rank < 4, "LiteRT mixes up dynamic range's scales at rank 4")
    (a, adj_x), (b, adj_y) = _unless_adjoint(out, a), _unless_adjoint(out, b)
    is_asymmetric = op.dynamic_range == "asymmetric"
    return out.add(
        "BATCH_MATMUL", a, b, adj_x=adj_x, adj_y=adj_y, asymmetric_quantize_inputs=is_asymmetric
    )


def _unless_adjoint(out: NodeWriter, x: Value) -> tuple[Value, bool]:
    """`x`, or what it is the transpose of."""
    before, producer = out.operand_of("Transpose", x), out.graph.producer(x.name)
    swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    if before and producer and producer.attrs["perm"] == swap and before.quant == x.quant:
        return before, True
    return x, False


@lowers("Gemm")
def plain_gemm(at: NodePatch, op: Gemm, a: Value, b: Value, c: Value | None = None) -> Value | None:
    if op.transA:
        return at.again(at.transpose(a, (1, 0)), b, c, transA=False)
    if not at.is_float32:
        return None
    if op.alpha != 1:
        scaled = (
            (a, at.op("Mul", b, op.alpha)) if b.data is not None else (at.op("Mul", a, op.alpha), b)
        )
        return at.again(*scaled, c, alpha=1)
    if c and op.beta != 1:
        return at.again(a, b, at.op("Mul", c, op.beta) if op.beta else None, beta=1)
    return at.op("Add", at.again(a, b), c) if c and b.type.size else None


@lowers("MatMul")
def matmul_at_usual_rank(at: NodePatch, op: MatMul, a: Value, b: Value) -> Value | None:
    if a.rank == 1:
        return at.op("Squeeze", at.again(at.op("Unsqueeze", a, [0]), b), [-min(b.rank, 2)])
    if b.rank == 1:
        return at.op("Squeeze", at.again(a, at.op("Unsqueeze", b, [1])), [-1])
    if at.y.rank <= MAX_RANKS["BATCH_MATMUL"] or None in (a.type.size, b.type.size):
        return None
    batch = at.y.shape[:-2]
    stacks = (at.op("Expand", x, [*batch, *x.shape[-2:]]) for x in (a, b))
    flat = (at.reshaped(x, [at.product(at.dims(x)[:-2]), *at.dims(x)[-2:]]) for x in stacks)
    return at.reshaped(at.again(*flat), at.dims(at.y))


@lowers("MatMul")
def matmul_with_signed_operands(at: NodePatch, op: MatMul, a: Value, b: Value) -> Value | None:
    """Where only a computed `b` is unsigned, as in nnkit's own ONNX files."""
    if not (
        b.quant and b.data is None and b.dtype == np.uint8 and a.dtype == at.y.dtype == np.int8
    ):
        return None
    signed, maker = shifted(b.quant, np.int8), at.producer(b, "Quantize")
    if maker and (before := at.operands(maker)[0]).quant == signed:
        return at.again(a, before)
    return at.again(a, at.stored_as(b, signed))
