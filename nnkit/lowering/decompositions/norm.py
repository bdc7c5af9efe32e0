"""Normalizations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nnkit.ir import Value, inverse
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.dims import reshape_target
from nnkit.ops.nn.norm import (
    LRN,
    ByChannel,
    GroupNormalization,
    LayerNormalization,
    LpNormalization,
    RMSNormalization,
)
from nnkit.ops.tensor.slice import FAR
from nnkit.passes.transposes import perm_of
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
    return _along(at, x, op.axes(x.rank), partial(standardized, epsilon=op.epsilon), scale, bias)


@decomposes("RMSNormalization", on="float", before_layout=True)
def rms_norm_as_mean(at: NodePatch, op: RMSNormalization, x: Value, scale: Value) -> Value:
    return _along(at, x, op.axes(x.rank), partial(_over_its_rms, epsilon=op.epsilon), scale)


def _over_its_rms(sketch: Sketch, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean = sketch.op("ReduceMean", sketch.op("Mul", x, x), axes)
    return sketch.op("Div", x, sketch.op("Sqrt", sketch.op("Add", mean, epsilon)))


def _along(
    at: NodePatch, x: Value, axes: Sequence[int],
    normalized: Callable[[Sketch, Value, Sequence[int]], Value],
    scale: Value, bias: Value | None = None,
) -> Value:  # fmt: skip
    """Means can take any axis, so Transposes that were only added to make it the last can go."""
    before, after = at.producer(x, "Transpose"), at.graph.only_consumer(at.y.name)
    perm = perm_of(at.graph, before) if before and before.made_by else None
    if before and perm and perm_of(at.graph, after) == inverse(perm):
        x, axes = at.operands(before)[0], [perm[axis] for axis in axes]
    else:
        perm = None
    y = normalized(at, x, axes)
    for name, weights, neutral in ("Mul", scale, 1), ("Add", bias, 0):
        if weights and (weights.data is None or (weights.data != neutral).any()):
            if perm:
                weights = at.transpose(at.raise_rank(weights, x.rank), inverse(perm))
            y = at.op(name, y, weights)
    return at.transpose(y, perm) if perm else y


@decomposes("GroupNormalization", on="float")
def group_norm_by_reshaping(
    at: NodePatch, op: GroupNormalization, x: Value, scale: Value, bias: Value
) -> Value:
    """It follows the layout change, so that the groups are formed without a Transpose."""
    groups, channels = op.num_groups, at.indices.dim(x, x.rank - 1 if op.channels_last else 1)
    if groups == channels and x.rank > 2:
        return at.op(
            "InstanceNormalization",
            x,
            scale,
            bias,
            epsilon=op.epsilon,
            channels_last=op.channels_last,
        )
    if op.channels_last and groups == 1:
        y = standardized(at, x, list(range(1, x.rank)), op.epsilon)
    elif op.channels_last:
        shape = at.indices.vector([0, -1, groups, at.indices.divide(channels, groups)])
        y = _restored(at, standardized(at, at.op("Reshape", x, shape), (1, 3), op.epsilon), x)
    else:
        neutral = np.ones(groups, x.dtype), np.zeros(groups, x.dtype)
        lines = at.op("Reshape", x, [0, groups, -1])
        y = _restored(at, at.op("InstanceNormalization", lines, *neutral, epsilon=op.epsilon), x)
    scale, bias = (_along_channels(at, op, x, vector) for vector in (scale, bias))
    return at.op("Add", at.op("Mul", y, scale), bias)


def _restored(at: NodePatch, y: Value, x: Value) -> Value:
    """`y` in the shape of `x`, without shape code if no more than one dim is free."""
    target = reshape_target(x.shape)
    return at.reshape_like(y, x) if target is None else at.reshape(y, target)


@decomposes("LpNormalization", on="float", before_layout=True)
def divide_by_norm(at: NodePatch, op: LpNormalization, x: Value) -> Value:
    norm = at.op(f"ReduceL{op.p}", x, [op.axis])
    return at.op("Div", x, at.op("Where", at.op("Equal", norm, 0), 1, norm))


@decomposes("LRN", on="float")
def lrn_as_slices(at: NodePatch, op: LRN, x: Value) -> Value:
    axis = op.split(range(x.rank))[2]
    squares = at.padded(at.op("Mul", x, x), {axis: ((op.size - 1) // 2, op.size // 2)})
    cuts = (Cut(start, start + 1 - op.size or FAR) for start in at.unrolled(op.size))
    total = at.chained("Add", (at.indices.sliced(squares, {axis: cut}) for cut in cuts))
    base = at.op("Add", at.op("Mul", total, op.alpha / op.size), op.bias)
    return at.op("Mul", x, at.op("Pow", base, -op.beta))
