"""ONNX's quantized products, as the float ops between Q/DQ that they stand for.

x, w ─ QLinearConv ─> y      becomes      x, w ─ DQ ─ Conv ─ Q ─> y
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.rewrite import NoMatch, Patch, rule

_NOT_FIXED = NoMatch("its scales are not float32 constants, or differ from row to row")


def _are_fixed(x_scale: Value, w_scale: Value, y_scale: Value) -> bool:
    scales = (x_scale, w_scale, y_scale)
    are_known = all(scale.data is not None and scale.dtype == np.float32 for scale in scales)
    return are_known and x_scale.type.size == 1 and w_scale.rank <= 1


def _real(patch: Patch, x: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    """The scale may be single and the zero point not, or the other way round."""
    if zero and zero.data is not None and zero.shape != scale.shape:
        pair = np.broadcast_arrays(np.asarray(scale.data), zero.data)
        scale, zero = (patch.constant(array.ravel()) for array in pair)
    return patch.op("DequantizeLinear", x, scale, zero, axis=axis)


def _real_bias(patch: Patch, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    scale = np.asarray(x_scale.data).reshape(()) * np.asarray(w_scale.data)
    return bias and patch.op("DequantizeLinear", bias, np.asarray(scale), axis=0)


@rule("QLinearConv")
def spell_out_conv(patch: Patch, node: Node) -> Value | NoMatch:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = patch.operands(node)
    if not _are_fixed(x_scale, w_scale, y_scale) or x_zero.data is None or w_zero.data is None:
        return _NOT_FIXED
    reals = _real(patch, x, x_scale, x_zero, 0), _real(patch, w, w_scale, w_zero, 0)
    offset = _real_bias(patch, bias[0] if bias else None, x_scale, w_scale)
    return patch.op(
        "QuantizeLinear", patch.recast(node, "Conv", *reals, offset, **node.attrs), y_scale, y_zero
    )


@rule("QLinearMatMul")
def spell_out_matmul(patch: Patch, node: Node) -> Value | NoMatch:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = patch.operands(node)
    if not (_are_fixed(a_scale, b_scale, y_scale) and _are_plain(a_zero, b_zero)):
        return _NOT_FIXED
    reals = _real(patch, a, a_scale, a_zero, 0), _real(patch, b, b_scale, b_zero, -1)
    return patch.op("QuantizeLinear", patch.recast(node, "MatMul", *reals), y_scale, y_zero)


def _are_plain(a_zero: Value, b_zero: Value) -> bool:
    are_known = a_zero.data is not None and b_zero.data is not None
    return are_known and a_zero.type.size == 1 and b_zero.rank <= 1


def _operands_of(graph: Graph, value: Value, op: str) -> list[Value]:
    """What the `op` that makes `value` takes; nothing if another op makes it."""
    node = graph.producer(value.name)
    is_whole = node is not None and node.op == op and None not in node.inputs
    return list(map(graph.value, node.present_inputs)) if node and is_whole else []


def joins_gemm_scales(graph: Graph, node: Node) -> bool:
    """Whether it computes a QGemm's factor, from which the three scales could not be told."""
    users = graph.consumers(node.outputs[0]) if node.op in ("Mul", "Div") else []
    if node.op == "Mul":
        return any(user.op == "Div" and joins_gemm_scales(graph, user) for user in users)
    products = (graph.value(user.present_inputs[0]) for user in users if user.op == "Mul")
    return any(_integer_product(graph, sums)[0] for sums in products)


def _integer_product(graph: Graph, real: Value) -> tuple[list[Value], list[Value]]:
    """The operands of the MatMulInteger that `real` is cast from, and any bias in between."""
    for sums in _operands_of(graph, real, "Cast"):
        sums, *bias = _operands_of(graph, sums, "Add") or [sums]
        return _operands_of(graph, sums, "MatMulInteger"), bias
    return [], []


@rule("QuantizeLinear")
def spell_out_gemm(patch: Patch, node: Node) -> Value | NoMatch:
    """QGemm is read as Q((a @ b + bias) * (a_scale * b_scale / y_scale)), with a scale of 1."""
    graph, no_gemm = patch.graph, NoMatch("it does not end a QGemm")
    steps, one, *y_zero = patch.operands(node)
    try:
        sums, factor = _operands_of(graph, steps, "Mul")
        scales, y_scale = _operands_of(graph, factor, "Div")
        a_scale, b_scale = _operands_of(graph, scales, "Mul")
        (a, b, a_zero, b_zero), bias = _integer_product(graph, sums)
    except ValueError:
        return no_gemm
    if one.data is None or one.rank or one.data != 1 or not a.rank == b.rank == steps.rank == 2:
        return no_gemm
    is_fixed = _are_fixed(a_scale, b_scale, y_scale) and y_scale.type.size == 1
    if not (is_fixed and _are_plain(a_zero, b_zero)) or any(c.shape != b.shape[1:] for c in bias):
        return _NOT_FIXED
    by_unit = _real(patch, patch.transpose(b, (1, 0)), b_scale, b_zero, 0)
    offset = _real_bias(patch, bias[0] if bias else None, a_scale, b_scale)
    y = patch.recast(
        node, "Gemm", _real(patch, a, a_scale, a_zero, 0), by_unit, offset, transB=True
    )
    return patch.op("QuantizeLinear", y, y_scale, *y_zero)


QOPERATOR_RULES = (spell_out_conv, spell_out_matmul, spell_out_gemm)
