"""Fourier transforms whose inputs differ from those of opset 22."""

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
    """A real signal may lack its last axis, as PyTorch writes it and onnxruntime accepts it."""
    signal = call.op("Unsqueeze", x, [2]) if x.rank == 2 else x
    return call.op("STFT", signal, *others, onesided=onesided)
