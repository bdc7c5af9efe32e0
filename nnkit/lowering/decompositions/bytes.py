"""Plain 8-bit integers, such as pixels, for targets that take only one of two ways to read them."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Quantization, Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op


def _is_plain_bytes(x: Value) -> bool:
    return x.dtype in (np.uint8, np.int8) and not x.quant


@decomposes("Cast")
def cast_by_dequantizing(at: NodePatch, op: Op, x: Value) -> Value | None:
    if not _is_plain_bytes(x) or at.y.dtype != np.float32:
        return None
    same = Quantization(np.ones(()), np.zeros((), x.dtype))
    return at.op("Dequantize", at.op("Reinterpret", x, stored=x.dtype, quant=same))


@decomposes("Reinterpret")
def reinterpret_by_quantizing(at: NodePatch, op: Op, x: Value) -> Value | None:
    quant = at.y.quant
    if not (_is_plain_bytes(x) and quant and quant.axis is None):
        return None
    steps = at.op("Sub", at.cast(x, np.float32), quant.zero_point.astype(np.float32))
    return at.op("Quantize", at.op("Mul", steps, quant.scale), quant=quant)
