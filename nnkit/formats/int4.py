"""Two 4-bit integers in each byte, as both ONNX and TFLite store them."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array


def packed_int4(steps: Array) -> Array:
    """The bytes for an array with one element in each byte. The first goes into the low bits."""
    flat = np.ascontiguousarray(steps).reshape(-1).view(np.uint8)
    packed = flat[::2] & 0xF
    packed[: len(flat) // 2] |= flat[1::2] << 4
    return packed
