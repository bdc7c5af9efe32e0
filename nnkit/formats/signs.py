"""Moving 8-bit integers and their zero point by 128, which changes no real number."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.ir import Array, Quantization


def shifted(quant: Quantization, dtype: Any) -> Quantization:
    """The parameters under which 8 bits of the other sign stand for the same real numbers."""
    return replace(quant, zero_point=flipped(quant.zero_point, dtype))


def flipped(stored: Array, dtype: Any) -> Array:
    return stored if stored.dtype == dtype else np.asarray(stored.view(np.uint8) ^ 0x80).view(dtype)
