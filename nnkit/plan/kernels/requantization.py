"""From a layer's sums to its output, in the arithmetic of the NumPy kernels."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.quantized.kernels.fixed_point import Multiplier
from nnkit.plan.kernels.base import need
from nnkit.plan.kernels.formula import Formula, Term


def wrapping_sum(formula: Formula, a: Term, b: Term) -> Term:
    return formula.let("int", f"CONVERT(int, CONVERT(uint, {a}) + CONVERT(uint, {b}))")


def requantized(
    formula: Formula,
    sums: Term,
    bias: Array | None,
    factor: Array,
    rounding: str,
    output: Quantization,
    has_doubles: bool,
) -> Term:
    """`(sums + bias) * factor` as stored; see the function of this name in ops.integer."""
    need(output.dtype.itemsize <= 2 and np.all((factor > 0) & (factor < 2**30)))
    is_narrow = sums.kind == "int" if bias is None else bias.dtype == np.int32
    if rounding == "twice" or (rounding == "once" and is_narrow):
        total = formula.converted("int", sums)
        if bias is not None:
            total = wrapping_sum(formula, total, formula.read(bias.astype(np.int32)))
    else:
        total = formula.converted("long", sums)
        if bias is not None:
            total = formula.let("long", f"{total} + {formula.number(bias, np.int64)}")
    if rounding == "twice":
        return rounded_twice(formula, total, Multiplier.of(factor), output)
    if rounding == "once" and total.kind == "int" and has_doubles:
        bits = formula.read(np.asarray(factor, np.float64).view(np.int64))
        return _stored(formula, formula.let("int", f"ROUND_PRODUCT({total}, {bits})"), output)
    rounded = _once if rounding == "once" else _in_16_bits
    return _stored(formula, rounded(formula, total, factor), output)


def _stored(formula: Formula, steps: Term, output: Quantization) -> Term:
    shifted = f"{steps} + {formula.read(output.zero_point.astype(np.int32), steps.kind)}"
    inside = formula.limited(formula.let(steps.kind, shifted), *output.limits)
    return formula.converted("int", inside)


def rounded_twice(formula: Formula, total: Term, factor: Multiplier, output: Quantization) -> Term:
    """The int `total` times `factor`, as stored."""
    # A factor that vanishes is as good as the least that does not.
    vanishes = factor.fraction == 0
    fraction = np.where(vanishes, 1 << 30, factor.fraction)
    shift = np.where(vanishes, -32, factor.shift)
    zero_point, least = int(output.zero_point), output.limits[0]
    # After a ReLU no result is below zero, and above it the two roundings are one addition.
    if zero_point == least and np.all(shift < -1):
        places = np.minimum(-shift - 1, 30)
        early = zero_point * bool(np.all(places + 8 * output.dtype.itemsize <= 30))
        tie = formula.number((1 << places - 1) + (early << places))
        upper = f"UPPER_HALF({total}, {formula.number(factor.fraction)}, {tie})"
        late = "" if early == zero_point else f" + {zero_point}"
        steps = formula.let("int", f"({upper} >> {formula.number(places)}){late}")
        return formula.limited(steps, *output.limits)
    has_room = (shift < -1) | (fraction < (1 << 31) - (1 << 18))  # for the zero point
    if np.all((shift < 0) & (fraction >= 1 << 30) & has_room):  # only the product takes 64 bits
        high = formula.let("int", f"HIGH_PRODUCT({total}, {formula.number(fraction)})")
        places, tie = formula.number(-shift - 1), formula.number(2 * zero_point + 1)
        steps = formula.let("int", f"((({high} + ({high} >> 31)) >> {places}) + {tie}) >> 1")
        return formula.limited(steps, *output.limits)
    fraction, shift = factor
    right = np.maximum(-shift, 0)
    wide, scaled, half, below_zero, places = (
        formula.converted("long", total),
        formula.number(fraction << np.maximum(shift, 0), np.int64),
        formula.number((1 << 30) + ((1 << right) >> 1 << 31), np.int64),
        formula.number(np.where(right > 0, -1 << 31, 0), np.int64),
        formula.number(31 + right, np.int64),
    )
    nudge = f"{half} + ({wide} >> 63 & {below_zero})"
    return _stored(
        formula, formula.let("long", f"({wide} * {scaled} + {nudge}) >> {places}"), output
    )


def _once(formula: Formula, total: Term, factor: Array) -> Term:
    mantissa, exponent = np.frexp(factor)
    whole, places = formula.number(mantissa * 2.0**53, np.int64), formula.number(53 - exponent)
    formula.is_scalar = True
    return formula.let("int", f"fixed_round_once({total}, {whole}, {places})")


def _in_16_bits(formula: Formula, total: Term, factor: Array) -> Term:
    fraction, shift = Multiplier.of(factor)
    short = formula.number(np.minimum((fraction + (1 << 15)) >> 16, 0x7FFF), np.int64)
    places = formula.number(np.maximum(15 - shift, 1) - 1, np.int64)
    return formula.let("long", f"(({total} * {short} >> {places}) + 1) >> 1")
