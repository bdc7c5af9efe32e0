"""Reductions as sums."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.patch import LoweringPatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.math.reduction import Reduce


@decomposes("ReduceL1", "ReduceSumSquare", on="plain", before_layout=True)
@decomposes("ReduceL2", "ReduceLogSum", on="float", before_layout=True)
def reduction_as_sum(at: LoweringPatch, op: Reduce, x: Value, axes: Value | None = None) -> Value:
    name = at.node.op
    if name == "ReduceL1":
        x = at.op("Abs", x)
    elif name != "ReduceLogSum":
        x = at.op("Mul", x, x)
    total = at.op("ReduceSum", x, axes, **at.node.attrs)
    finish = {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(name)
    return at.op(finish, total) if finish else total


@decomposes("ReduceLogSumExp", on="float", before_layout=True)
def log_sum_exp_as_sum(at: LoweringPatch, op: Reduce, x: Value, axes: Value | None = None) -> Value:
    kept, largest = {**at.node.attrs, "keepdims": True}, float(np.finfo(x.dtype).max)
    peak = at.op("Clip", at.op("ReduceMax", x, axes, **kept), -largest, largest)
    total = at.op("ReduceSum", at.op("Exp", at.op("Sub", x, peak)), axes, **at.node.attrs)
    shift = peak if op.keepdims else at.op("ReduceMax", peak, axes, **at.node.attrs)
    return at.op("Add", at.op("Log", total), shift)
