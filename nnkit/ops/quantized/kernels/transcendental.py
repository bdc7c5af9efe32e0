"""Elementary functions in fixed point, rounded at each step as LiteRT's integer kernels do.

A number of `bits` bits (16 or 32) with `integer_bits` before the point is held in int64 as
`real * 2**(bits - 1 - integer_bits)`. A fraction has no integer bits, so its 1 is one step short.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from nnkit.ir import Array
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, high_product, shift_right


def bit_length(x: ArrayLike) -> Array:
    """As `int.bit_length`, for magnitudes below 2**53."""
    return np.asarray(np.frexp(np.asarray(x, np.float64))[1], np.int64)


def shift_left(x: Array, places: ArrayLike, bits: int = 32) -> Array:
    """`x * 2**places`, saturated."""
    return np.asarray(np.clip(x << np.asarray(places), -(1 << bits - 1), (1 << bits - 1) - 1))


def fixed_constant(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    """Constants of 16 bits are rounded from those of 32."""
    wide = np.asarray(round(real * 2 ** (31 - integer_bits)), np.int64)
    return min(int(shift_right(wide, 32 - bits)), (1 << bits - 1) - 1)


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """`exp(x)` as a fraction, for `x <= 0`."""
    x, point, one = np.asarray(x, np.int64), bits - 1 - integer_bits, fixed_constant(1, 0, bits)
    quarter = 1 << point - 2
    near_zero = (x & quarter - 1) - quarter
    # Taylor's series about -1/8 covers the last quarter; each bit of the rest is a known factor.
    t = (near_zero << integer_bits) + (1 << bits - 4)
    t2 = high_product(t, t, bits)
    higher = shift_right(high_product(t2, t2, bits), 2) + high_product(t2, t, bits)
    series = t + shift_right(high_product(higher, fixed_constant(1 / 3, 0, bits), bits) + t2, 1)
    centre = fixed_constant(math.exp(-1 / 8), 0, bits)
    y = np.minimum(centre + high_product(centre, series, bits), one)
    rest = near_zero - x
    for power in range(-2, min(integer_bits, 5)):
        factor = fixed_constant(math.exp(-(2.0**power)), 0, bits)
        y = np.where(rest & 1 << point + power, high_product(y, factor, bits), y)
    return np.where(x == 0, one, np.where(x < -32 << point, 0, y))


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """Newton's division for a fraction `x >= 0`. The result has two integer bits."""
    half = shift_right(x + fixed_constant(1, 0, bits), 1)
    y = fixed_constant(48 / 17, 2, bits) + high_product(
        half, fixed_constant(-32 / 17, 2, bits), bits
    )
    for _ in range(3):
        error = fixed_constant(1, 2, bits) - high_product(half, y, bits)
        y = y + shift_left(high_product(y, error, bits), 2, bits)
    return y


def one_over_one_plus(x: Array, bits: int = 32) -> Array:
    """`1 / (1 + x)` as a fraction, for a fraction `x >= 0`."""
    return shift_left(_two_over_one_plus(np.asarray(x, np.int64), bits), 1, bits)


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """`1 / (1 + exp(-x))` as a fraction."""
    x = np.asarray(x, np.int64)
    y = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << bits - 2, np.where(x > 0, y, fixed_constant(1, 0, bits) - y))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """`tanh(x)` as a fraction."""
    x = np.asarray(x, np.int64)
    decay = exp_of_negative(-np.abs(x), integer_bits + 1, bits)  # one more integer bit doubles x
    y = shift_left(_two_over_one_plus(decay, bits) - fixed_constant(1, 2, bits), 2, bits)
    return np.asarray(np.sign(x) * y)


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """A fraction and a number of places, with `1 / x = fraction / 2**places`, for `x > 0`."""
    length = bit_length(x)
    normal = np.asarray(x, np.int64) << np.maximum(32 - length, 0) >> np.maximum(length - 32, 0)
    return one_over_one_plus(normal - (1 << 31)), integer_bits - 32 + length


def inverse_sqrt(x: Array) -> Multiplier:
    """The factor `1 / sqrt(x)` for whole numbers `x`; 0 is taken as 1."""
    x = np.asarray(x, np.int64)
    # Scaling by a power of 4 brings x to between 2**27 and 2**29.
    pairs = (29 - bit_length(x)) >> 1
    normal = x << np.maximum(2 * pairs, 0) >> np.maximum(-2 * pairs, 0)
    half = shift_right(normal >> 1, 1)
    y = np.full_like(x, fixed_constant(1, 3))
    for _ in range(5):
        cube = shift_left(high_product(high_product(y, y), y), 6)
        y = shift_left(high_product(fixed_constant(1.5, 3), y) - high_product(half, cube), 3)
    shift = pairs - 11
    fraction = high_product(y, fixed_constant(math.sqrt(0.5))) << np.maximum(shift, 0)
    return Multiplier(
        np.where(x > 1, fraction, fixed_constant(1)), np.where(x > 1, np.minimum(shift, 0), 0)
    )


def log(x: Array, integer_bits: int, result_bits: int) -> Array:
    """`log(x)` with `result_bits` integer bits, for `1 <= x < 2**integer_bits`."""
    x, root_half, fourth_root = np.asarray(x, np.int64), fixed_constant(math.sqrt(0.5)), 2**0.25
    # x is a power of sqrt(2) times a rest r, which is found from the nearest power of 2 each way.
    point = 30 - result_bits
    room, room_below = 31 - bit_length(x), 31 - bit_length(high_product(x, root_half))
    r = np.minimum(shift_left(high_product(x << room, root_half), 1), shift_left(x, room_below))
    power = np.maximum(4 * (integer_bits - room) - 3, 4 * (integer_bits - room_below) - 1)
    # A rational approximation about the middle of r's range.
    middle = fixed_constant(1 / fourth_root)
    mean, q = shift_right(r + middle, 1), 2 * (r - middle)
    q2 = high_product(q, q)
    cubic = high_product(high_product(q, q2), fixed_constant(11 / 240 * fourth_root))
    numerator = shift_right(high_product(q, r) + cubic, result_bits + 1)
    quadratic = high_product(fixed_constant(fourth_root / 20), q2)
    denominator = high_product(mean, fixed_constant(2 / fourth_root - fourth_root) + q + quadratic)
    denominator = denominator + high_product(fixed_constant(fourth_root / 4), q)
    whole = high_product(power << point - 2, fixed_constant(math.log(2)))
    return shift_left(whole + high_product(numerator, one_over_one_plus(denominator)), 1)
