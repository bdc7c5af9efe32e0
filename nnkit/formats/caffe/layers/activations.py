"""Activation functions and Softmax."""

from __future__ import annotations

import math

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.context import CaffeCall, reads
from nnkit.formats.caffe.layers.arithmetic import aligned, scaled
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import FLOAT32, Spread
from nnkit.ir import Value
from nnkit.ops.base import require


@reads("ReLU", params="relu_param")
def relu(call: CaffeCall, p: Params, x: Value) -> Value:
    slope = p.negative_slope
    return call.op("LeakyRelu", x, alpha=slope) if slope else call.op("Relu", x)


@reads("ReLU6", params="relu6_param")
def relu6(call: CaffeCall, p: Params, x: Value) -> Value:
    if call.layer.params("relu_param").negative_slope:
        raise UnsupportedError("a negative_slope, on which forks disagree")
    return call.op("Clip", x, 0, 6)


@reads("Clip", params="clip_param")
def clip(call: CaffeCall, p: Params, x: Value) -> Value:
    require("min" in p and "max" in p, "it needs min and max")
    return call.op("Clip", x, p.min, max(p.min, p.max))


@reads("PReLU", params="prelu_param")
def prelu(call: CaffeCall, p: Params, x: Value) -> Value:
    require(x.rank > 1, f"{x.type} has no channels")
    slope = call.blob("slope", () if p.channel_shared else x.shape[1:2], Spread(0.25, 0.05))
    return call.op("PRelu", x, aligned(call, slope, x, 1))


@reads("ELU", params="elu_param")
def elu(call: CaffeCall, p: Params, x: Value) -> Value:
    return call.op("Elu", x, alpha=p.alpha)


@reads("Sigmoid", params="sigmoid_param")
def sigmoid(call: CaffeCall, p: Params, x: Value) -> Value:
    return call.op("Sigmoid", x)


@reads("TanH", params="tanh_param")
def tanh(call: CaffeCall, p: Params, x: Value) -> Value:
    return call.op("Tanh", x)


@reads("AbsVal")
def absolute(call: CaffeCall, x: Value) -> Value:
    return call.op("Abs", x)


@reads("Swish", params="swish_param")
def swish(call: CaffeCall, p: Params, x: Value) -> Value:
    return call.op("Mul", x, call.op("Sigmoid", scaled(call, x, p.beta)))


@reads("BNLL")
def softplus(call: CaffeCall, x: Value) -> Value:
    """log(1 + exp(x)), in a form that cannot overflow."""
    decayed = call.op("Exp", call.op("Neg", call.op("Abs", x)))
    return call.op("Add", call.op("Relu", x), call.op("Log", call.op("Add", decayed, 1)))


@reads("Threshold", params="threshold_param")
def threshold(call: CaffeCall, p: Params, x: Value) -> Value:
    return call.op("Cast", call.op("Greater", x, p.threshold), to=FLOAT32)


@reads("Power", params="power_param")
def power(call: CaffeCall, p: Params, x: Value) -> Value:
    y = scaled(call, x, p.scale, p.shift)
    return y if p.power == 1 else call.op("Pow", y, p.power)


@reads("Exp", params="exp_param")
def exponential(call: CaffeCall, p: Params, x: Value) -> Value:
    log_base = _log_base(p)
    return call.op("Exp", scaled(call, x, p.scale * log_base, p.shift * log_base))


@reads("Log", params="log_param")
def logarithm(call: CaffeCall, p: Params, x: Value) -> Value:
    require(p.base != 1, "its base cannot be 1")
    return scaled(call, call.op("Log", scaled(call, x, p.scale, p.shift)), 1 / _log_base(p))


def _log_base(p: Params) -> float:
    require(p.base == -1 or 0 < p.base < np.inf, f"its base must be positive or -1, not {p.base}")
    return 1 if p.base == -1 else math.log(p.base)


@reads("Dropout", params="dropout_param")
def dropout(call: CaffeCall, p: Params, x: Value) -> Value:
    if call.is_training:
        raise UnsupportedError("phase: TRAIN, in which it is random")
    return x


@reads("Softmax", params="softmax_param")
def softmax(call: CaffeCall, p: Params, x: Value) -> Value:
    return call.op("Softmax", x, axis=p.axis)
