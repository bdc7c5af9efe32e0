"""Quantizing float activations to 8 bits at run time, for products with integer weights.

Each rounding is where LiteRT's vector kernels have it, as a last bit can move a value by a step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Ints
from nnkit.ops.quantized.kernels.fixed_point import round_half_away

MAX_STEPS = 255
"""No quantized activation is further than this from its zero point."""


class Activations(NamedTuple):
    """real = scale * steps. Both are float32; the steps are whole, less their zero point."""

    steps: Array
    scale: Array


def quantize_activations(x: Array, asymmetric: bool, axes: int | Ints = -1) -> Activations:
    """`x` in 8 bits, under parameters that fit its range over `axes`, which `scale` keeps as 1s."""
    least = x.min(axes, keepdims=True, initial=0)
    greatest = x.max(axes, keepdims=True, initial=0)
    return (_asymmetric if asymmetric else _symmetric)(x, least, greatest)


def _symmetric(x: Array, least: Array, greatest: Array) -> Activations:
    reach = np.maximum(-least, greatest)
    reach[reach == 0] = 127
    steps = np.clip(round_half_away(x * (127 / reach)), -127, 127)
    return Activations(steps.astype(np.float32), reach / 127)


def _asymmetric(x: Array, least: Array, greatest: Array) -> Activations:
    step = np.where(least == greatest, 1, (greatest - least).astype(np.float64) / 255)
    below, above = -least / step, greatest / step
    # The zero point is measured from the end of the range that is nearer to it.
    zero_point = np.where(128 + below < 127 + above, below - 128, 127 - above)
    zero_point = np.clip(round_half_away(zero_point), -128, 127).astype(np.float32)
    scale = step.astype(np.float32)
    stored = np.clip(round_half_away(x * (1 / scale)) + zero_point, -128, 127)
    return Activations(stored.astype(np.float32) - zero_point, scale)
