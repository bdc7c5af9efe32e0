"""Elementwise arithmetic and reductions."""

from __future__ import annotations

import functools

import numpy as np

from nnkit.formats.caffe.context import NEAR_ONE, NEAR_ZERO, CaffeCall, fixed, reads
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import FLOAT32
from nnkit.ir import Shape, Value
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of

_ELTWISE = {"PROD": "Mul", "SUM": "Add", "MAX": "Max"}


def scaled(call: CaffeCall, x: Value, scale: float, shift: float = 0) -> Value:
    x = x if scale == 1 else call.op("Mul", x, scale)
    return x if shift == 0 else call.op("Add", x, shift)


def aligned(call: CaffeCall, operand: Value, x: Value, axis: int) -> Value:
    """`operand` made to broadcast against the axes of `x` from `axis` on."""
    if not operand.rank:
        return operand
    start = axis_of(axis, x.rank)
    end = start + operand.rank
    fits = operand.type.admits(x.shape[start:end])
    require(fits, f"{operand.type} does not match {x.type} from axis {start} on")
    if end == x.rank:
        return operand
    if operand.data is not None:
        return call.sketch.reshape(operand, operand.data.shape + (1,) * (x.rank - end))
    return call.op("Unsqueeze", operand, list(range(operand.rank, x.rank - start)))


def _learned_shape(p: Params, x: Value) -> Shape:
    start = axis_of(p.axis, x.rank) if p.num_axes else 0
    end = x.rank if p.num_axes == -1 else start + p.num_axes
    require(start <= end <= x.rank, f"{x.type} has no {p.num_axes} axes from axis {start} on")
    return x.shape[start:end]


@reads("Scale", params="scale_param")
def scale(call: CaffeCall, p: Params, x: Value, factor: Value | None = None) -> Value:
    factor = factor or call.blob("scale", _learned_shape(p, x), NEAR_ONE)
    y = call.op("Mul", x, aligned(call, factor, x, p.axis))
    if not p.bias_term:
        return y
    return call.op("Add", y, aligned(call, call.blob("bias", factor.shape, NEAR_ZERO), x, p.axis))


@reads("Bias", params="bias_param")
def bias(call: CaffeCall, p: Params, x: Value, term: Value | None = None) -> Value:
    term = term or call.blob("bias", _learned_shape(p, x), NEAR_ZERO)
    return call.op("Add", x, aligned(call, term, x, p.axis))


@reads("Eltwise", params="eltwise_param")
def eltwise(call: CaffeCall, p: Params, first: Value, *others: Value) -> Value:
    require(others, "it needs two bottoms or more")
    for other in others:
        require(first.type.admits(other.shape), f"{first.type} and {other.type} differ in shape")
    terms = [first, *others]
    if p.coeff:
        require(len(p.coeff) == len(terms), f"it has {len(p.coeff)} coeff for {len(terms)} bottoms")
        require(p.operation != "PROD", "a product takes no coeff")
    if p.coeff and p.operation == "SUM":
        terms = [scaled(call, x, coeff) for x, coeff in zip(terms, p.coeff, strict=True)]
    return functools.reduce(functools.partial(call.op, _ELTWISE[p.operation]), terms)


@reads("Axpy")
def axpy(call: CaffeCall, gains: Value, x: Value, y: Value) -> Value:
    require(x.type.admits(y.shape), f"{x.type} and {y.type} differ in shape")
    fits = gains.type.admits([*x.shape[:2], *[1] * (gains.rank - 2)]) and gains.rank <= x.rank
    require(fits, f"{gains.type} is not one number for each channel of {x.type}")
    if gains.rank < x.rank:
        gains = aligned(call, call.flattened(gains, 1), x, 0)
    return call.op("Add", call.op("Mul", gains, x), y)


@reads("Reduction", params="reduction_param")
def reduction(call: CaffeCall, p: Params, x: Value) -> Value:
    axes = list(range(axis_of(p.axis, x.rank), x.rank))
    if p.operation == "ASUM":
        x = call.op("Abs", x)
    elif p.operation == "SUMSQ":
        x = call.op("Mul", x, x)
    reduce = "ReduceMean" if p.operation == "MEAN" else "ReduceSum"
    return scaled(call, call.op(reduce, x, axes, keepdims=False), p.coeff)


@reads("ArgMax", params="argmax_param")
def argmax(call: CaffeCall, p: Params, x: Value) -> Value:
    require(p.top_k, "top_k must be positive")
    if "axis" in p:
        values, indices = _largest(call, x, axis_of(p.axis, x.rank), p.top_k)
        return values if p.out_max_val else indices
    values, indices = _largest(call, call.flattened(x, 1), 1, p.top_k)
    rows = call.op("Concat", indices, values, axis=1) if p.out_max_val else indices
    return call.op("Reshape", rows, [0, 1 + p.out_max_val, p.top_k, *[1] * (x.rank - 3)])


def _largest(call: CaffeCall, x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """The values and their indices as floats. Among equals, Caffe takes the last first."""
    if count == 1:
        values = call.op("ReduceMax", x, [axis])
        indices = call.op("ArgMax", x, axis=axis, select_last_index=True)
    else:
        [size] = fixed([x.shape[axis]])
        backwards = call.op("Slice", x, [-1], [np.iinfo(np.int64).min], [axis], [-1])
        values, from_end = call.sketch.ops("TopK", [backwards, [count]], {"axis": axis})
        indices = call.op("Sub", size - 1, from_end)
    return values, call.op("Cast", indices, to=FLOAT32)
