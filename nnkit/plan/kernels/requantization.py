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
) -> Term:
    """`(sums + bias) * factor` as stored; see the function of this name in ops.integer."""
    need(output.dtype.itemsize <= 2 and np.all((factor > 0) & (factor < 2**30)))
    if rounding == "twice" or (rounding == "once" and bias is not None and bias.dtype == np.int32):
        total = formula.converted("int", sums)
        if bias is not None:
            total = wrapping_sum(formula, total, formula.read(bias.astype(np.int32)))
    else:
        total = formula.converted("long", sums)
        if bias is not None:
            total = formula.let("long", f"{total} + {formula.number(bias, np.int64)}")
    return saturated(formula, _ROUNDINGS[rounding](formula, total, factor), output)


def saturated(formula: Formula, steps: Term, output: Quantization) -> Term:
    zero_point = int(output.zero_point)
    least, greatest = (
        formula.read(np.array(limit - zero_point, np.int32), steps.kind) for limit in output.limits
    )
    inside = formula.converted("int", formula.clamped(steps, least, greatest))
    return formula.let("int", f"{inside} + {formula.number(zero_point)}")


def _twice(formula: Formula, total: Term, factor: Array) -> Term:
    fraction, shift = Multiplier.of(factor)
    if (shift < 0).all():  # the usual case, in which only the product takes 64 bits
        product = f"CONVERT(long, {total}) * {formula.read(fraction.astype(np.int32), 'long')}"
        high = formula.let("int", f"CONVERT(int, ({product} + (1 << 30)) >> 31)")
        places = formula.number(-shift - 1)
        return formula.let("int", f"((({high} + ({high} >> 31)) >> {places}) + 1) >> 1")
    right = np.maximum(-shift, 0)
    wide, scaled, half, below_zero, places = (
        formula.converted("long", total),
        formula.number(fraction << np.maximum(shift, 0), np.int64),
        formula.number((1 << 30) + ((1 << right) >> 1 << 31), np.int64),
        formula.number(np.where(right > 0, -1 << 31, 0), np.int64),
        formula.number(31 + right, np.int64),
    )
    nudge = f"{half} + ({wide} >> 63 & {below_zero})"
    return formula.let("long", f"({wide} * {scaled} + {nudge}) >> {places}")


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


_ROUNDINGS = {"once": _once, "twice": _twice, "16_bit": _in_16_bits}
