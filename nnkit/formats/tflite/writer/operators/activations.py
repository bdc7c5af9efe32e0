"""Activation functions, and the normalizations along channels."""

from __future__ import annotations

import math

import numpy as np

from nnkit.formats.tflite.activations import CLAMPS
from nnkit.formats.tflite.writer.drafts import NodeWriter, constant, is_single_scale, lowers, writes
from nnkit.formats.tflite.writer.kernels import MAX_RANK
from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.decompositions.activations import clip_as_min_max, relu_as_max
from nnkit.ops import Op
from nnkit.ops.math.special import HardSigmoid
from nnkit.ops.nn.activations import AlongAxis, Elu, Gelu, LeakyRelu
from nnkit.ops.nn.norm import LRN, LpNormalization
from nnkit.ops.quantized.kernels.softmax import fixed_output
from nnkit.rewrite.matching.patterns import is_close

_PLAIN = {"Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
_CLAMPS = {bounds or (0, math.inf): name for name, bounds in CLAMPS.items()}
_ALONG_AN_AXIS = ("Softmax", "ScaledSoftmax", "LogSoftmax", "LpNormalization")


def check_output(out: NodeWriter) -> None:
    if out.y.quant and (fixed := fixed_output(out.node.op, out.y.dtype)):
        need(out.y.quant == fixed, f"LiteRT's kernel gives only {fixed}")


@writes(*_PLAIN, quantized="rescaled")
def plain(out: NodeWriter, op: Op, x: Value) -> None:
    check_output(out)
    if out.node.op == "HardSwish" and x.quant and out.y.quant:
        need(x.quant.scale < 128 * out.y.quant.scale, "its output's scale is far too fine")
    out.add(_PLAIN[out.node.op], x)


@writes("LeakyRelu", quantized="rescaled")
def leaky_relu(out: NodeWriter, op: LeakyRelu, x: Value) -> None:
    out.add("LEAKY_RELU", x, alpha=op.alpha)


@writes("PRelu", quantized="rescaled")
def prelu(out: NodeWriter, op: Op, x: Value, slope: Value) -> None:
    if slope.data is not None and x.rank and isinstance(channels := x.shape[-1], int):
        is_by_channel = slope.data.size == 1 or slope.shape[-1] == slope.data.size
        if is_by_channel:  # XNNPACK takes a slope for each channel, and nothing else
            vector = np.broadcast_to(slope.data.ravel(), channels)
            slope = constant(vector, quant=slope.quant, name=slope.name)
    out.add("PRELU", x, slope)


@writes("Gelu", quantized="rescaled")
def gelu(out: NodeWriter, op: Gelu, x: Value) -> None:
    out.add("GELU", x, approximate=op.approximate == "tanh")


def _real(bound: Value | None, default: float) -> float | None:
    if bound is None or bound.data is None:
        return None if bound else default
    return float(bound.quant.dequantize(bound.data) if bound.quant else bound.data)


@writes("Clip", quantized="own")
def clip(
    out: NodeWriter, op: Op, x: Value, low: Value | None = None, high: Value | None = None
) -> None:
    quant, bounds = out.y.quant, (_real(low, -math.inf), _real(high, math.inf))
    are_alike = is_single_scale(quant) and is_single_scale(x.quant) and x.dtype == out.y.dtype
    need(are_alike or not (quant or x.quant), "its quantization is not one that LiteRT takes")
    need(bounds in _CLAMPS, "no builtin clamps to its bounds")
    need(bounds != CLAMPS["RELU6"] or x.quant == quant, "TFLite Micro's RELU6 does not rescale")
    out.add(next(name for limits, name in _CLAMPS.items() if limits == bounds), x)


@lowers("Clip")
def quantized_clip_as_min_max(
    at: NodePatch, op: Op, x: Value, low: Value | None = None, high: Value | None = None
) -> Value | None:
    quant = at.y.quant
    if not (quant and x.quant and is_single_scale(quant)):
        return None
    y = at.stored_as(x, quant)
    for side, (extreme, bound) in enumerate((("Max", low), ("Min", high))):
        if bound is None:
            continue
        if (real := _real(bound, 0)) is not None:
            if (stored := quant.quantize(np.array(real))) == quant.limits[side]:
                continue
            bound = at.constant(stored, quant=quant)
        y = at.result(extreme, y, at.stored_as(bound, quant))
    return y


@lowers("HardSigmoid", on="float32")
def hard_sigmoid_by_relu6(at: NodePatch, op: HardSigmoid, x: Value) -> Value:
    """Every runtime fuses a RELU6, and few have RELU_0_TO_1."""
    line = x if is_close(6 * op.alpha, 1, x.dtype) else at.op("Mul", x, 6 * op.alpha)
    return at.op("Mul", at.op("Clip", at.op("Add", line, 6 * op.beta), 0, 6), 1 / 6)


@writes("Elu")
def elu(out: NodeWriter, op: Elu, x: Value) -> None:
    need(op.alpha == 1, "ELU has no alpha")
    out.add("ELU", x)


@writes("Softmax", "ScaledSoftmax", "LogSoftmax", quantized="rescaled")
def softmax(out: NodeWriter, op: AlongAxis, x: Value) -> None:
    need(op.axis in (-1, x.rank - 1), "its axis is not the last")
    check_output(out)
    beta = out.node.attrs.get("beta", 1.0)
    need(not x.quant or beta * x.quant.scale > 2**-26, "its input's scale is far too fine")
    if out.node.op == "LogSoftmax":
        out.add("LOG_SOFTMAX", x)
    else:
        need(beta > 0, "its beta is not positive")
        out.add("SOFTMAX", x, beta=beta)


@lowers(*_ALONG_AN_AXIS)
def move_axis_last(at: NodePatch, op: AlongAxis, x: Value) -> list[Value] | None:
    if x.rank > MAX_RANK:
        return [at.reshaped(at.again(at.lines(x, op.axis), axis=1), at.dims(x))]
    if op.axis in (-1, x.rank - 1) or (at.node.op == "LpNormalization" and not at.is_quantized):
        return None
    return at.along_last(x, op.axis, lambda moved: [at.again(moved, axis=-1)])


@lowers(*_ALONG_AN_AXIS, "Sigmoid", "Tanh")
def requantize_after_activation(at: NodePatch, op: Op, x: Value) -> Value | None:
    """Rounding twice costs at most a step, unless the output's steps are much the finer."""
    wanted = at.y.quant
    if not (wanted and is_single_scale(wanted) and is_single_scale(x.quant)):
        return None
    fixed = fixed_output(at.node.op, x.dtype)
    # The logarithms that this kernel can write end at -16.
    if fixed is None or fixed == wanted or at.node.op == "LogSoftmax":
        return None
    return (
        at.stored_as(at.again(x, quant=fixed), wanted)
        if fixed.scale <= 1.5 * wanted.scale
        else None
    )


# MAXIMUM and MINIMUM take narrow integers, so that these need no CAST.
lowers("Relu", on="plain")(relu_as_max)
lowers("Clip", on="plain")(clip_as_min_max)


@writes("LpNormalization", quantized="rescaled")
def l2_normalization(out: NodeWriter, op: LpNormalization, x: Value) -> None:
    """On floats the builtin takes a norm to be at least 1e-6."""
    need(x.quant and op.p == 2 and op.axis in (-1, x.rank - 1), "no builtin has this norm")
    check_output(out)
    out.add("L2_NORMALIZATION", x, fused_activation_function=0)


@writes("LRN")
def local_response_normalization(out: NodeWriter, op: LRN, x: Value) -> None:
    need(op.channels_last and x.rank == 4 and op.size % 2, "an even window, or a rank other than 4")
    radius, alpha = op.size // 2, op.alpha / op.size
    out.add(
        "LOCAL_RESPONSE_NORMALIZATION", x, radius=radius, alpha=alpha, beta=op.beta, bias=op.bias
    )
