"""Normalizations."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from nnkit.formats.decompositions import spell_out_layer_normalization
from nnkit.formats.tflite.writer.drafts import Emission, emits, need
from nnkit.formats.tflite.writer.operators.activations import check_output
from nnkit.ir import Value
from nnkit.lowering.patch import Reform, in_float32, reforms
from nnkit.ops.nn.norm import LRN, ByChannel, LpNormalization
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut


def _along_channels(at: Reform, op: ByChannel, x: Value, vector: Value) -> Value:
    vector = at.cast(vector, x.dtype)
    return vector if op.channels_last else at.reshape(vector, (-1, *(1,) * (x.rank - 2)))


@reforms("BatchNormalization", before_layout=True)
def batch_normalization(at: Reform, op: ByChannel, x: Value, *vectors: Value) -> Value | None:
    if not at.is_float32:
        return None
    scale, bias, mean, variance = (_along_channels(at, op, x, vector) for vector in vectors)
    factor = at.op("Div", scale, at.op("Sqrt", at.op("Add", variance, op.epsilon)))
    return at.op("Add", at.op("Mul", x, factor), at.op("Sub", bias, at.op("Mul", mean, factor)))


def _standardized(at: Reform, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centered = at.op("Sub", x, at.op("ReduceMean", x, axes))
    variance = at.op("ReduceMean", at.op("Mul", centered, centered), axes)
    return at.op("Mul", centered, at.op("Rsqrt", at.op("Add", variance, epsilon)))


@reforms("InstanceNormalization", before_layout=True)
def instance_normalization(at: Reform, op: ByChannel, x: Value, *vectors: Value) -> Value | None:
    if not at.is_float32:
        return None
    scale, bias = (_along_channels(at, op, x, vector) for vector in vectors)
    y = _standardized(at, x, op.split(range(x.rank))[1], op.epsilon)
    return at.op("Add", at.op("Mul", y, scale), bias)


reforms("LayerNormalization", before_layout=True)(in_float32(spell_out_layer_normalization))


@emits("LpNormalization", quantized="rescaled")
def l2_normalization(out: Emission, op: LpNormalization, x: Value) -> None:
    """On floats the builtin takes a norm to be at least 1e-6."""
    need(x.quant and op.p == 2 and op.axis in (-1, x.rank - 1), "no builtin has this norm")
    check_output(out)
    out.add("L2_NORMALIZATION", x, fused_activation_function=0)


@reforms("LpNormalization", before_layout=True)
def divided_by_its_norm(at: Reform, op: LpNormalization, x: Value) -> Value | None:
    if not at.is_float32:
        return None
    norm = at.op(f"ReduceL{op.p}", x, [op.axis])
    return at.op("Div", x, at.op("Where", at.op("Equal", norm, 0), 1, norm))


@emits("LRN")
def local_response_normalization(out: Emission, op: LRN, x: Value) -> None:
    need(op.channels_last and x.rank == 4 and op.size % 2, "an even window, or a rank other than 4")
    radius, alpha = op.size // 2, op.alpha / op.size
    out.add(
        "LOCAL_RESPONSE_NORMALIZATION", x, radius=radius, alpha=alpha, beta=op.beta, bias=op.bias
    )


@reforms("LRN")
def from_shifted_squares(at: Reform, op: LRN, x: Value) -> Value | None:
    if not at.is_float32:
        return None
    last = x.rank - 1
    squares = at.padded(at.op("Mul", x, x), {last: ((op.size - 1) // 2, op.size // 2)})
    cuts = (Cut(start, start + 1 - op.size or FAR) for start in range(op.size))
    taps = (at.indices.sliced(squares, {last: cut}) for cut in cuts)
    total = at.op(
        "Mul", functools.reduce(functools.partial(at.op, "Add"), taps), op.alpha / op.size
    )
    return at.op("Mul", x, at.op("Pow", at.op("Add", total, op.bias), -op.beta))
