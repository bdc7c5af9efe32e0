"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.nn.norm import LRN, ByChannel, LayerNormalization, LpNormalization
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite import Sketch
from nnkit.rewrite.indices import Cut
from nnkit.rewrite.moments import moments


def standardized(sketch: Sketch, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    _, centered, variance = moments(sketch, x, axes)
    return sketch.op("Div", centered, sketch.op("Sqrt", sketch.op("Add", variance, epsilon)))


def _along_channels(at: NodePatch, op: ByChannel, x: Value, vector: Value) -> Value:
    vector = at.cast(vector, x.dtype)
    return vector if op.channels_last else at.reshape(vector, (-1, *(1,) * (x.rank - 2)))


@decomposes("BatchNormalization", on="float", before_layout=True)
def batch_norm_as_affine(at: NodePatch, op: ByChannel, x: Value, *vectors: Value) -> Value:
    scale, bias, mean, variance = (_along_channels(at, op, x, vector) for vector in vectors)
    factor = at.op("Div", scale, at.op("Sqrt", at.op("Add", variance, op.epsilon)))
    return at.op("Add", at.op("Mul", x, factor), at.op("Sub", bias, at.op("Mul", mean, factor)))


@decomposes("InstanceNormalization", on="float", before_layout=True)
def instance_norm_as_moments(at: NodePatch, op: ByChannel, x: Value, *vectors: Value) -> Value:
    scale, bias = (_along_channels(at, op, x, vector) for vector in vectors)
    _, centered, variance = moments(at, x, op.split(range(x.rank))[1])
    y = at.op("Mul", centered, at.op("Rsqrt", at.op("Add", variance, op.epsilon)))
    return at.op("Add", at.op("Mul", y, scale), bias)


@decomposes("LayerNormalization", on="float", before_layout=True)
def layer_norm_as_moments(
    at: NodePatch, op: LayerNormalization, x: Value, scale: Value, bias: Value | None = None
) -> Value:
    y = at.op("Mul", standardized(at, x, list(range(x.rank)[op.axis :]), op.epsilon), scale)
    return at.op("Add", y, bias) if bias else y


@decomposes("LpNormalization", on="float", before_layout=True)
def divide_by_norm(at: NodePatch, op: LpNormalization, x: Value) -> Value:
    norm = at.op(f"ReduceL{op.p}", x, [op.axis])
    return at.op("Div", x, at.op("Where", at.op("Equal", norm, 0), 1, norm))


@decomposes("LRN", on="float")
def lrn_as_slices(at: NodePatch, op: LRN, x: Value) -> Value:
    axis = op.split(range(x.rank))[2]
    squares = at.padded(at.op("Mul", x, x), {axis: ((op.size - 1) // 2, op.size // 2)})
    cuts = (Cut(start, start + 1 - op.size or FAR) for start in range(op.size))
    total = at.chained("Add", (at.indices.sliced(squares, {axis: cut}) for cut in cuts))
    base = at.op("Add", at.op("Mul", total, op.alpha / op.size), op.bias)
    return at.op("Mul", x, at.op("Pow", base, -op.beta))
