"""RFFT2D, and the operators that take its complex results apart."""

from __future__ import annotations

from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value

_PARTS = {"REAL": "Real", "IMAG": "Imag", "COMPLEX_ABS": "ComplexAbs"}


@reads("RFFT2D")
def rfft2d(call: TfliteCall, x: Value, lengths: Value) -> Value:
    """It cannot be exported to ONNX."""
    return call.op("Rfft2d", x, lengths)


@reads(*_PARTS)
def complex_part(call: TfliteCall, x: Value) -> Value:
    """It cannot be exported to ONNX."""
    return call.op(_PARTS[call.operator.name], x)
