"""Convolutions and their transposes. By now their channels are last."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np
import tflite

from nnkit.formats.tflite.writer.drafts import NodeWriter, lowers, writes
from nnkit.formats.tflite.writer.operators.weights import bias_for, bias_options, check_formats
from nnkit.formats.tflite.writer.operators.windows import (
    as_a_row,
    padding_of,
    window_options,
    with_an_axis,
)
from nnkit.ir import Ints, Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.decompositions.windows import conv_transpose_as_conv
from nnkit.lowering.windows import margins, transposed_sweeps
from nnkit.ops.nn.conv import Conv, Convolution, ConvTranspose
from nnkit.ops.nn.window import Windowed
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut


def _kernel(weights: Value) -> Ints:
    return cast("Ints", weights.shape[1:-1])


@writes("Conv", quantized="own")
def conv(out: NodeWriter, op: Conv, x: Value, weights: Value, bias: Value | None = None) -> None:
    need(op.channels_last and x.rank in (4, 5), f"it has {x.rank - 2} spatial axes")
    check_formats(out, op, x, weights, axis=0)
    filters, *_, depth = cast("Ints", weights.shape)
    padding = padding_of(op, x, _kernel(weights))
    need(padding is not None, "its padding depends on sizes that are not fixed")
    bias = bias_for(out, op, x, weights, bias)
    options = window_options(op, _kernel(weights), padding or 0)
    if x.rank == 5:
        need(op.group == 1 and not weights.quant, "3-D groups or integer weights")
        return out.add("CONV_3D", x, out.transposed(weights, (1, 2, 3, 4, 0)), bias, **options)
    is_asymmetric = op.dynamic_range == "asymmetric"
    if is_asymmetric and (quant := weights.quant) and quant.axis is None:
        # These kernels read a scale for each filter, whatever the file has.
        scales, zeros = (np.full(filters, each) for each in (quant.scale, quant.zero_point))
        quant = replace(quant, scale=scales, zero_point=zeros, axis=0)
        need(weights.data is not None, "weights with one scale that are computed")
        weights = replace(weights, type=replace(weights.type, quant=quant))
    if depth == 1 and (op.group > 1 or is_asymmetric):
        need(x.quant or not weights.quant or is_asymmetric, "symmetric dynamic range")
        need(not bias_options(x, bias), "int16 with a 32-bit bias")
        taps = out.transposed(weights, (3, 1, 2, 0))
        multiplier = filters // op.group
        return out.add("DEPTHWISE_CONV_2D", x, taps, bias, depth_multiplier=multiplier, **options)
    if weights.quant and not x.quant:
        fits = is_asymmetric == bool(op.group > 1 or np.ptp(weights.quant.scale))
        need(fits, f"LiteRT has no {op.dynamic_range} dynamic range for these weights")
    return out.add("CONV_2D", x, weights, bias, **options, **bias_options(x, bias))


@lowers("Conv", "ConvTranspose")
def conv_1d_as_2d(
    at: NodePatch, op: Convolution, x: Value, weights: Value, *bias: Value
) -> Value | None:
    return as_a_row(at, op, x, with_an_axis(at, weights), *bias) if x.rank == 3 else None


@lowers("Conv")
def pad_before_conv(
    at: NodePatch, op: Conv, x: Value, weights: Value, *bias: Value
) -> Value | None:
    if padding_of(op, x, _kernel(weights)) is not None:
        return None
    padded = at.padded(x, margins(op, x, _kernel(weights)))
    return at.again(padded, weights, *bias, auto_pad="VALID", pads=())


@lowers("Conv")
def conv_3d_group_by_group(
    at: NodePatch, op: Conv, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """CONV_3D has no groups."""
    if x.rank != 5 or op.group == 1 or not at.is_float32:
        return None
    parts = (
        at.ops("Split", [whole], {"axis": axis, "num_outputs": op.group})
        for whole, axis in zip((x, weights, *bias), (-1, 0, 0), strict=False)
    )
    return at.op(
        "Concat", *(at.again(*group, group=1) for group in zip(*parts, strict=True)), axis=-1
    )


@writes("ConvTranspose", quantized="own")
def transpose_conv(
    out: NodeWriter, op: ConvTranspose, x: Value, weights: Value, bias: Value | None = None
) -> None:
    need(op.channels_last and x.rank == 4, f"it has {x.rank - 2} spatial axes")
    need(op.group == 1 and max(op.dilations, default=1) == 1, "it has groups or dilations")
    check_formats(out, op, x, weights, axis=3)
    need(x.quant or op.dynamic_range != "symmetric", "symmetric dynamic range")
    padding = _transposed_padding(op, x, _kernel(weights))
    need(padding is not None, "its padding is neither SAME nor VALID")
    bias = bias_for(out, op, x, weights, bias)
    options = window_options(op, _kernel(weights), padding or 0, dilated=False)
    operands = _output_shape(out, op, x, weights), out.transposed(weights, (3, 1, 2, 0)), x, bias
    out.add("TRANSPOSE_CONV", *operands, **options, **bias_options(x, bias))


def _transposed_padding(op: ConvTranspose, x: Value, kernel: Ints) -> int | None:
    """The mode of the convolution that leads from the layer's output back to its input."""
    sweeps = transposed_sweeps(op, x, kernel)
    for auto_pad, mode in (("VALID", tflite.Padding.VALID), ("SAME_UPPER", tflite.Padding.SAME)):
        if auto_pad == "VALID" and any(s.size < s.kernel for s in sweeps):
            continue
        theirs = Windowed(auto_pad=auto_pad, strides=op.strides).sweeps(
            tuple(s.size for s in sweeps), kernel
        )
        if [(s.before, s.positions) for s in sweeps] == [(s.before, s.positions) for s in theirs]:
            return int(mode)
    return None


def _output_shape(out: NodeWriter, op: ConvTranspose, x: Value, weights: Value) -> Any:
    if out.y.type.size is not None:
        return out.shape_of(out.y)
    sweeps = transposed_sweeps(op, x, _kernel(weights))
    factors = [1, *(s.stride for s in sweeps), 0]
    offsets = [0, *(s.size - s.positions * s.stride for s in sweeps), int(weights.shape[3])]
    shape = out.shape_of(x)
    assert isinstance(shape, Value)
    scaled = out.step("MUL", shape.type, shape, factors, fused_activation_function=0)
    return out.step("ADD", shape.type, scaled, offsets, fused_activation_function=0)


@lowers("ConvTranspose")
def crop_after_conv_transpose(
    at: NodePatch, op: ConvTranspose, x: Value, weights: Value, *bias: Value
) -> Value | None:
    kernel = _kernel(weights)
    if x.rank != 4 or op.group > 1 or max(op.dilations, default=1) > 1:
        return None
    if _transposed_padding(op, x, kernel) is not None:
        return None
    cuts, extra = {}, []
    for axis, s in enumerate(transposed_sweeps(op, x, kernel)):
        beyond = s.before + s.size - (s.positions - 1) * s.stride - s.kernel
        if beyond >= s.stride:
            return None
        cuts[axis + 1] = Cut(s.before, beyond if beyond < 0 else FAR)
        extra.append(max(beyond, 0))
    whole = at.again(
        x, weights, *bias, auto_pad="NOTSET", pads=(), output_padding=extra, output_shape=()
    )
    return at.indices.sliced(whole, cuts)


@lowers("ConvTranspose")
def quantized_conv_transpose_as_conv(
    at: NodePatch, op: ConvTranspose, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """Only for a geometry that TRANSPOSE_CONV lacks; other scales are left to the fallbacks."""
    is_plain = x.rank == 4 and op.group == 1 and max(op.dilations, default=1) == 1
    if is_plain and _transposed_padding(op, x, _kernel(weights)) is not None:
        return None
    return conv_transpose_as_conv(at, op, x, weights, *bias) if at.is_quantized else None
