"""Operators that concatenate, stack, pad or tile tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tflite

from nnkit.formats.tflite.reader.context import TfliteCall, for_each_axis, reads
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut


@reads("CONCATENATION")
def concatenation(call: TfliteCall, *operands: Value) -> Value:
    """Only uint8 is rescaled to the output's scale and zero point. Other integers are copied."""
    options, quant = call.options("ConcatenationOptions"), call.declared[0].quant
    if all(x.rank == 0 for x in operands):
        y = _stacked(call, operands, options.axis)
    elif quant and all(x.dtype == np.uint8 and x.quant for x in operands):
        y = call.result("Concat", *operands, axis=options.axis)
    else:
        y = call.op("Concat", *map(call.copied, operands), axis=options.axis)
    return call.activated(y, options.fused_activation_function)


@reads("PACK")
def pack(call: TfliteCall, *operands: Value) -> Value:
    return _stacked(call, operands, call.options("PackOptions").axis)


def _stacked(call: TfliteCall, operands: Sequence[Value], axis: int) -> Value:
    parts = [call.op("Unsqueeze", x, [axis]) for x in map(call.copied, operands)]
    return call.op("Concat", *parts, axis=axis)


@reads("TILE")
def tile(call: TfliteCall, x: Value, repeats: Value) -> Value:
    return call.op("Tile", call.copied(x), for_each_axis(call, repeats, x.rank))


@reads("PAD", "PADV2")
def pad(call: TfliteCall, x: Value, amounts: Value, fill: Value | None = None) -> Value:
    """If no pad value is given, a quantized tensor is padded with its zero point."""
    scalar = fill and call.sketch.reshape(call.copied(fill), ())
    pads = _pads(call, x, amounts)
    return call.op("Pad", call.copied(x), pads, scalar, strict=pads.known is None)


@reads("MIRROR_PAD")
def mirror_pad(call: TfliteCall, x: Value, amounts: Value) -> Value:
    x, pads, mode = call.copied(x), _pads(call, x, amounts), call.options("MirrorPadOptions").mode
    if mode == tflite.MirrorPadMode.REFLECT:
        return call.op("Pad", x, pads, mode="reflect", strict=True)
    require(mode == tflite.MirrorPadMode.SYMMETRIC, f"there is no mode {mode}")
    if pads.known is not None and pads.known.max(initial=0) <= 1:
        return call.op("Pad", x, pads, mode="edge")
    # ONNX has no mode that repeats the edge and goes on mirroring.
    indices = call.indices
    listed = indices.elements(pads)
    for axis, (before, after) in enumerate(zip(listed, listed[x.rank :], strict=False)):
        if before != 0 or after != 0:
            mirrored = indices.sliced(x, {axis: Cut(-1, -FAR, -1)})
            cuts = Cut(indices.subtract(indices.dim(x, axis), before), FAR), Cut(0, after)
            head, tail = (indices.sliced(mirrored, {axis: cut}, strict=True) for cut in cuts)
            x = call.op("Concat", *[head] * (before != 0), x, *[tail] * (after != 0), axis=axis)
    return x


def _pads(call: TfliteCall, x: Value, amounts: Value) -> Value:
    """Every axis's start and then every axis's end, from a pair for each axis."""
    require(amounts.type.admits([x.rank, 2]), f"{x.type} cannot be padded by {amounts.type}")
    require(amounts.dtype.kind == "i", f"its amounts must be integers, not {amounts.type}")
    require(amounts.known is None or (amounts.known >= 0).all(), "an amount is negative")
    return call.sketch.reshape(call.sketch.transpose(amounts, (1, 0)), (2 * x.rank,))
