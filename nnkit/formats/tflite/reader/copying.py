"""Quantization parameters for LiteRT's kernels that copy integers without rescaling them."""

from __future__ import annotations

from collections.abc import Sequence

from nnkit.formats.tflite.reader.context import TfliteCall
from nnkit.ir import Quantization, Value


def copied_quantization(call: TfliteCall) -> Quantization | None:
    """The output's parameters, unless they are tied to an axis: the reader restores those."""
    quant = call.declared[0].quant
    return quant if quant and quant.axis is None else None


def copied(call: TfliteCall, x: Value) -> Value:
    """`x` as the output will read it."""
    return call.relabelled(x, copied_quantization(call)) if x.dtype == call.declared[0].dtype else x


def all_copied(call: TfliteCall, operands: Sequence[Value]) -> list[Value]:
    return [copied(call, x) for x in operands]


def stored(call: TfliteCall, x: Value) -> Value:
    """`x` as plain integers, for kernels that add or compare those."""
    return call.relabelled(x, None)
