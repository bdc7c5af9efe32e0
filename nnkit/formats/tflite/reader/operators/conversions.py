"""Casting, quantizing and dequantizing."""

from __future__ import annotations

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.quantized.kernels.fixed_point import round_half_away


@reads("QUANTIZE")
def quantize(call: TfliteCall, x: Value) -> Value:
    if x.type.real.dtype.kind != "f":
        raise UnsupportedError("from integers that have no scale")
    return call.result("Quantize", x)


@reads("DEQUANTIZE")
def dequantize(call: TfliteCall, x: Value) -> Value:
    if x.quant:
        return call.op("Dequantize", x)
    y = call.op("Cast", x, to=np.float32)
    return y if x.dtype.kind == "f" else call.op("Mul", y, 0)  # their scale is 0


@reads("CAST")
def cast(call: TfliteCall, x: Value) -> Value:
    """Casts the stored integers of a quantized tensor. Floats that do not fit saturate."""
    to = call.declared[0].dtype
    return call.op("Cast", call.stored(x), to=to, saturates=x.dtype.kind == "f" and to.kind in "iu")


@reads("BITCAST")
def bitcast(call: TfliteCall, x: Value) -> Value:
    return call.op("ByteView", call.stored(x), to=call.declared[0].dtype)


@reads("FAKE_QUANT")
def fake_quant(call: TfliteCall, x: Value) -> Value:
    """narrow_range is not supported, as in LiteRT."""
    options = call.options("FakeQuantOptions")
    if options.narrow_range:
        raise UnsupportedError("narrow_range")
    require(1 <= options.num_bits <= 16, f"it cannot round to {options.num_bits} bits")
    steps = np.float32((1 << options.num_bits) - 1)
    with np.errstate(all="ignore"):
        scale = (np.float32(options.max) - np.float32(options.min)) / steps
        require(0 < scale < np.inf, f"its range is from {options.min} to {options.max}")
        # The range moves so that real zero falls on a step.
        zero = np.float32(np.clip(round_half_away(-np.float32(options.min) / scale), 0, steps))
        low, high, per_unit = -zero * scale, (steps - zero) * scale, 1 / scale
    places = call.op("Mul", call.op("Sub", call.op("Clip", x, low, high), low), per_unit)
    # Round sends ties to the even step, and adding 0.5 itself would carry the float below it up.
    nearest = call.op("Floor", call.op("Add", places, np.nextafter(np.float32(0.5), np.float32(0))))
    return call.op("Add", call.op("Mul", nearest, scale), low)
