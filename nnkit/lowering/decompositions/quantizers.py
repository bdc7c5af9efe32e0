"""ONNX's integer ops whose scales are computed at run time, in float arithmetic that is exact."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op
from nnkit.ops.quantized.qdq import is_single
from nnkit.ops.quantized.qlinear import ConvInteger
from nnkit.rewrite.indices import Cut

# float32 holds every sum of so many products of two 8-bit differences.
_EXACT_TERMS = 2**24 // 255**2


@decomposes("DynamicQuantizeLinear", before_layout=True)
def dynamic_quantize_in_floats(at: NodePatch, op: Op, x: Value) -> list[Value]:
    add = at.op
    least = add("Min", add("ReduceMin", x, keepdims=False), 0)
    span = add("Sub", add("Max", add("ReduceMax", x, keepdims=False), 0), least)
    scale = add("Where", add("Greater", span, 0), add("Div", span, 255), 1)
    zero = add("Clip", add("Round", add("Div", add("Neg", least), scale)), 0, 255)
    return [_stored(at, x, scale, zero, np.dtype(np.uint8)), scale, at.cast(zero, np.uint8)]


def _stored(at: NodePatch, x: Value, scale: Value, zero: Value, dtype: np.dtype[Any]) -> Value:
    steps, limits = at.op("Add", at.op("Round", at.op("Div", x, scale)), zero), np.iinfo(dtype)
    return at.cast(at.op("Clip", steps, limits.min, limits.max), dtype)


@decomposes("QuantizeLinear", "DequantizeLinear")
def convert_by_computed_scale(
    at: NodePatch, op: Op, x: Value, scale: Value, zero: Value | None = None
) -> Value | None:
    if scale.known is not None and (zero is None or zero.known is not None):
        return None
    need(is_single(scale), "it has several scales, which are computed at run time")
    scale, offset = (
        at.cast(at.reshape(each, ()), np.float32) if each else at.constant(0, np.float32)
        for each in (scale, zero)
    )
    if at.node.op == "QuantizeLinear":
        return _stored(at, at.cast(x, np.float32), scale, offset, at.y.dtype)
    return at.cast(at.op("Mul", _centered(at, x, offset), scale), at.y.dtype)


def _centered(at: NodePatch, x: Value, zero: Value | None) -> Value:
    steps = at.cast(x, np.float32)
    return at.op("Sub", steps, at.cast(zero, np.float32)) if zero else steps


def _pieces(depth: int | str, terms_each: int = 1) -> list[Cut]:
    """Parts of the summed axis, in each of which a float32 sum is exact."""
    need(isinstance(depth, int), "the length of its sums is not fixed")
    need(terms_each <= _EXACT_TERMS, f"its kernel has more than {_EXACT_TERMS} taps")
    size = _EXACT_TERMS // terms_each
    return [Cut(start, start + size) for start in range(0, max(int(depth), 1), size)]


@decomposes("MatMulInteger", before_layout=True)
def matmul_integer_in_floats(
    at: NodePatch, op: Op, a: Value, b: Value,
    a_zero: Value | None = None, b_zero: Value | None = None,
) -> Value:  # fmt: skip
    if a_zero and a_zero.rank == 1:
        a_zero = at.reshape(a_zero, () if is_single(a_zero) else (-1, 1))
    a, b, axis = _centered(at, a, a_zero), _centered(at, b, b_zero), max(b.rank - 2, 0)
    depth = a.shape[-1] if isinstance(a.shape[-1], int) else b.shape[axis]
    sums = (
        at.op("MatMul", at.indices.sliced(a, {a.rank - 1: cut}), at.indices.sliced(b, {axis: cut}))
        for cut in _pieces(depth)
    )
    return at.chained("Add", (at.cast(part, np.int32) for part in sums))


@decomposes("ConvInteger", before_layout=True)
def conv_integer_in_floats(
    at: NodePatch, op: ConvInteger, x: Value, w: Value,
    x_zero: Value | None = None, w_zero: Value | None = None,
) -> Value:  # fmt: skip
    x = _centered(at, x, x_zero and at.reshape(x_zero, ()))
    w = _centered(at, w, w_zero and at.reshape(w_zero, (-1, *(1,) * (w.rank - 1))))
    _, kernel, depth = op.split(w.shape)
    axis, cuts = x.rank - 1 if op.channels_last else 1, _pieces(depth, math.prod(kernel))
    channels = np.arange(op.group * depth).reshape(op.group, depth)

    def part(cut: Cut) -> Value:
        own = channels[:, cut.start : cut.end].ravel()
        inputs = at.op("Gather", x, own, axis=axis) if cuts[1:] else x
        sums = at.op("Conv", inputs, at.indices.sliced(w, {axis: cut}), **at.node.attrs)
        return at.cast(sums, np.int32)

    return at.chained("Add", map(part, cuts))
