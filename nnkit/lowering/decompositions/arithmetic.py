"""Arithmetic, reductions and matrix products."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op
from nnkit.ops.math.matmul import Gemm
from nnkit.ops.math.reduction import Reduce


@decomposes("Max", "Min", "Sum", on="plain", before_layout=True)
def variadic_in_pairs(at: NodePatch, op: Op, *operands: Value) -> Value | None:
    if at.node.op == "Sum":
        return at.chained("Add", operands)
    return None if len(operands) == 2 else at.chained(at.node.op, operands)


@decomposes("SquaredDifference", on="plain")
def square_of_difference(at: NodePatch, op: Op, a: Value, b: Value) -> Value:
    difference = at.op("Sub", a, b)
    return at.op("Mul", difference, difference)


@decomposes("Pow", on="plain")
def power_in_one_dtype(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    if a.dtype == b.dtype or (a.dtype.kind != "f" and b.dtype.kind == "f"):
        return None
    return at.op("Pow", a, at.cast(b, a.dtype))


@decomposes("Abs", "Sign", on="plain")
def integers_as_min_max(at: NodePatch, op: Op, x: Value) -> Value | None:
    if x.dtype.kind == "f":
        return None
    if x.dtype.kind == "u":
        return at.op("Identity", x) if at.node.op == "Abs" else at.op("Min", x, 1)
    return at.op("Max", x, at.op("Neg", x)) if at.node.op == "Abs" else at.op("Clip", x, -1, 1)


@decomposes("BitwiseNot")
def not_as_xor(at: NodePatch, op: Op, x: Value) -> Value:
    return at.op("BitwiseXor", x, ~np.zeros((), x.dtype))


@decomposes("Gemm", on="float")
def gemm_as_matmul(at: NodePatch, op: Gemm, a: Value, b: Value, c: Value | None = None) -> Value:
    a = at.transpose(a, (1, 0)) if op.transA else a
    y = at.op("MatMul", a, at.transpose(b, (1, 0)) if op.transB else b)
    if op.alpha != 1:
        y = at.op("Mul", y, op.alpha)
    if c is None or op.beta == 0:
        return y
    return at.op("Add", y, c if op.beta == 1 else at.op("Mul", c, op.beta))


@decomposes("MatMul", on="plain")
def integer_matmul_as_sum(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    if a.dtype not in (np.int32, np.int64) or min(a.rank, b.rank) < 2:
        return None
    products = at.op("Mul", at.op("Unsqueeze", a, [-1]), at.op("Unsqueeze", b, [-3]))
    return at.op("ReduceSum", products, [-2], keepdims=False)


@decomposes("ReduceL1", "ReduceSumSquare", on="plain", before_layout=True)
@decomposes("ReduceL2", "ReduceLogSum", on="float", before_layout=True)
def reduction_as_sum(at: NodePatch, op: Reduce, x: Value, axes: Value | None = None) -> Value:
    name = at.node.op
    if name == "ReduceL1":
        x = at.op("Abs", x)
    elif name != "ReduceLogSum":
        x = at.op("Mul", x, x)
    total = at.op("ReduceSum", x, axes, **at.node.attrs)
    finish = {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(name)
    return at.op(finish, total) if finish else total


@decomposes("ReduceLogSumExp", on="float", before_layout=True)
def log_sum_exp_as_sum(at: NodePatch, op: Reduce, x: Value, axes: Value | None = None) -> Value:
    kept, largest = {**at.node.attrs, "keepdims": True}, float(np.finfo(x.dtype).max)
    peak = at.op("Clip", at.op("ReduceMax", x, axes, **kept), -largest, largest)
    total = at.op("ReduceSum", at.op("Exp", at.op("Sub", x, peak)), axes, **at.node.attrs)
    shift = peak if op.keepdims else at.op("ReduceMax", peak, axes, **at.node.attrs)
    return at.op("Add", at.op("Log", total), shift)
