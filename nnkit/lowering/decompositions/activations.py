"""Activation functions."""

from __future__ import annotations

import math

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op
from nnkit.ops.math.special import HardSigmoid
from nnkit.ops.nn.activations import AlongAxis, Elu, Gelu, ScaledSoftmax


@decomposes("Relu", on="plain")
def relu_as_max(at: NodePatch, op: Op, x: Value) -> Value:
    return at.op("Max", x, 0)


@decomposes("Clip", on="plain")
def clip_as_min_max(
    at: NodePatch, op: Op, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    y = at.op("Max", x, low) if low else x
    return at.op("Min", y, high) if high else y


@decomposes("PRelu", "LeakyRelu", on="plain")
def leaky_relu_as_where(at: NodePatch, op: Op, x: Value, slope: Value | None = None) -> Value:
    below = at.op("Mul", x, slope or at.node.attrs["alpha"])
    return at.op("Where", at.op("Less", x, 0), below, x)


@decomposes("Elu", on="float")
def elu_as_where(at: NodePatch, op: Elu, x: Value) -> Value:
    """More targets have an Elu without alpha than have Expm1."""
    below = at.op("Expm1", x) if op.alpha == 1 else at.op("Mul", at.op("Elu", x), op.alpha)
    return at.op("Where", at.op("Less", x, 0), below, x)


@decomposes("HardSigmoid", on="float")
def hard_sigmoid_as_clip(at: NodePatch, op: HardSigmoid, x: Value) -> Value:
    return at.op("Clip", at.op("Add", at.op("Mul", x, op.alpha), op.beta), 0, 1)


@decomposes("HardSwish", on="float")
def hard_swish_as_product(at: NodePatch, op: Op, x: Value) -> Value:
    return at.op("Mul", x, at.op("HardSigmoid", x, alpha=1 / 6))


@decomposes("Gelu", on="float")
def gelu_as_formula(at: NodePatch, op: Gelu, x: Value) -> Value:
    add = at.op
    if op.approximate == "none":
        curve = add("Erf", add("Div", x, math.sqrt(2)))
    else:
        cubic = add("Add", x, add("Mul", add("Mul", add("Mul", x, x), x), 0.044715))
        curve = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
    return add("Mul", add("Mul", x, add("Add", curve, 1)), 0.5)


@decomposes("ScaledSoftmax", on="float")
def scale_before_softmax(at: NodePatch, op: ScaledSoftmax, x: Value) -> Value:
    return at.op("Softmax", at.op("Mul", x, op.beta), axis=op.axis)


@decomposes("Hardmax", on="float")
def hardmax_as_argmax(at: NodePatch, op: AlongAxis, x: Value) -> Value:
    if 0 in x.shape:
        return x
    axis = op.axis % x.rank
    places = at.arange(at.indices.dim(x, axis), axis, x.rank)
    return at.cast(at.op("Equal", at.op("ArgMax", x, axis=axis), places), x.dtype)
