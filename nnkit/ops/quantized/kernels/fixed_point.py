"""Scaling integers by a real factor, as devices without floats do. Values are held in int64."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnkit.ir import Array, Quantization


class Multiplier(NamedTuple):
    """The factor `fraction * 2**(shift - 31)`; both may be arrays, for a factor a channel."""

    fraction: Array
    shift: Array

    @classmethod
    def of(cls, factor: ArrayLike) -> Multiplier:
        mantissa, shift = np.frexp(np.asarray(factor, np.float64))
        fraction = round_half_away(mantissa * 2.0**31).astype(np.int64)
        carried = fraction == 1 << 31
        fraction, shift = np.where(carried, 1 << 30, fraction), shift.astype(np.int64) + carried
        vanishes = shift < -31
        return cls(np.where(vanishes, 0, fraction), np.where(vanishes, 0, shift))

    def round_twice(self, x: Array) -> Array:
        """`x` times the factor, rounded after the multiplication and again after the shift."""
        product = high_product(np.asarray(x, np.int64) << np.maximum(self.shift, 0), self.fraction)
        return shift_right(product, np.maximum(-self.shift, 0))

    def round_in_16_bits(self, x: Array) -> Array:
        """`x` times the factor cut to 16 bits, which leaves room for sums of 48."""
        short = np.minimum((self.fraction + (1 << 15)) >> 16, 0x7FFF)
        places = np.maximum(15 - self.shift, 1)
        return np.asarray((x * short + (1 << places - 1)) >> places)


def round_half_away(x: ArrayLike) -> Array:
    """C's round; NumPy's sends ties to the even neighbour."""
    wide = np.asarray(x, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def high_product(a: ArrayLike, b: ArrayLike, bits: int = 32) -> Array:
    """The product of two fractions of `bits` bits, rounded with ties upward and saturated."""
    product = (np.asarray(a, np.int64) * np.asarray(b, np.int64) + (1 << bits - 2)) >> bits - 1
    return np.asarray(np.minimum(product, (1 << bits - 1) - 1))


def shift_right(x: Array, places: ArrayLike) -> Array:
    """`x / 2**places`, rounded with ties away from zero."""
    places = np.asarray(places, np.int64)
    half = (1 << places) >> 1
    return np.asarray((x + half - ((x < 0) & (places > 0))) >> places)


def saturated(steps: Array, quant: Quantization) -> Array:
    """The stored integers for a number of steps away from real zero."""
    return np.asarray(
        np.clip(steps + quant.zero_point.astype(np.int64), *quant.limits), quant.dtype
    )
