"""Fourier transforms whose ports are not those of opset 22."""

from __future__ import annotations

from typing import Any

from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.ir import Value


@reads("DFT", before=20)
def dft_by_attribute(
    call: OnnxCall, x: Value, length: Value | None, *, axis: int, **attrs: Any
) -> list[Value]:
    return call.as_op("DFT", x, length, axis, **attrs)


@reads("STFT")
def stft(call: OnnxCall, x: Value, *others: Value | None, onesided: int) -> Value:
    """PyTorch writes real signals without their last axis, and onnxruntime takes them."""
    signal = call.op("Unsqueeze", x, [2]) if x.rank == 2 else x
    return call.op("STFT", signal, *others, onesided=onesided)
