"""Elementwise functions as formulas of simpler ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op
from nnkit.ops.math.special import IsInf

Add = Callable[..., Value]

# From here on, erf is 1 in float32.
_ERF_REACH = 4
# From here on, x and the root of x squared plus or minus 1 are equal in float32.
_LARGE = 1e4


@functools.cache
def _erf_coefficients() -> list[float]:
    """Of `atanh(erf(x)) / x`, which is smooth, as a polynomial in x squared; highest first."""

    def ratio(square: float) -> float:
        tail = math.erfc(x := math.sqrt(square))
        return math.log((2 - tail) / tail) / (2 * x)

    squares = np.linspace(0.01, _ERF_REACH, 400) ** 2
    exact = np.vectorize(ratio)(squares)
    weights = np.cosh(exact * np.sqrt(squares)) ** -1.5  # where tanh is flat, errors vanish
    fit = Chebyshev.fit(squares, exact, 6, w=weights).convert(kind=Polynomial)
    return list(fit.coef[::-1].tolist())


def _erf(op: Add, x: Value) -> Value:
    x = op("Clip", x, -_ERF_REACH, _ERF_REACH)
    square, (highest, *others) = op("Mul", x, x), _erf_coefficients()
    ratio = op("Add", op("Mul", square, highest), others[0])
    for coefficient in others[1:]:
        ratio = op("Add", op("Mul", ratio, square), coefficient)
    return op("Tanh", op("Mul", ratio, x))


def _cosine_of_sine(op: Add, x: Value) -> Value:
    return op("Sqrt", op("Mul", op("Sub", 1, x), op("Add", 1, x)))


def _angle(op: Add, rise: Value, run: Value | None) -> Value:
    return op("Atan2", rise, run or op("Expand", np.ones((), rise.dtype), op("Shape", rise)))


def _asinh(op: Add, x: Value) -> Value:
    size = op("Abs", x)
    square = op("Mul", size, size)
    excess = op("Add", size, op("Div", square, op("Add", op("Sqrt", op("Add", square, 1)), 1)))
    return op("Mul", _log_of_double(op, size, excess), op("Sign", x))


def _acosh(op: Add, x: Value) -> Value:
    above = op("Sub", x, 1)
    root = op("Mul", op("Sqrt", above), op("Sqrt", op("Add", x, 1)))
    return _log_of_double(op, x, op("Add", above, root))


def _log_of_double(op: Add, x: Value, excess: Value) -> Value:
    """The logarithm of 1 + `excess`, which for large `x` is twice that and may have overflowed."""
    far = op("Add", op("Log", x), math.log(2))
    return op("Where", op("Less", x, _LARGE), op("Log1p", excess), far)


def _softplus(op: Add, x: Value) -> Value:
    """What rounding takes from the sum is added after the Log. Log1p would need comparisons."""
    power = op("Exp", op("Neg", op("Abs", x)))
    total = op("Add", power, 1)
    lost = op("Div", op("Sub", power, op("Sub", total, 1)), total)
    return op("Add", op("Relu", x), op("Add", op("Log", total), lost))


def _cosh(op: Add, x: Value) -> Value:
    power = op("Exp", op("Abs", x))
    return op("Add", op("Mul", power, 0.5), op("Div", 0.5, power))


def _log1p(op: Add, x: Value) -> Value:
    """Near 0, the factor x / (sum - 1) makes up for the rounding of the sum."""
    total = op("Add", x, 1)
    plain = op("Log", total)
    corrected = op("Mul", plain, op("Div", x, op("Sub", total, 1)))
    return op("Where", op("Equal", total, 1), x, op("Where", op("Less", x, 1), corrected, plain))


def has_sign_bit(op: Add, x: Value) -> Value:
    """Whether `x` is negative or -0."""
    return op("Less", op("Add", x, op("Reciprocal", x)), 0)


def _atan2(op: Add, y: Value, x: Value) -> Value:
    """The angle of the magnitudes, mirrored into its quadrant. Zeros count with their signs."""
    rise, run = op("Abs", y), op("Abs", x)
    slope = op("Where", op("Equal", rise, run), op("Sign", rise), op("Div", rise, run))
    angle = op("Atan", slope)
    angle = op("Where", has_sign_bit(op, x), op("Sub", math.pi, angle), angle)
    return op("Where", has_sign_bit(op, y), op("Neg", angle), angle)


_IDENTITIES: dict[str, Callable[..., Value]] = {
    "Reciprocal": lambda op, x: op("Div", 1, x),
    "Rsqrt": lambda op, x: op("Reciprocal", op("Sqrt", x)),
    "Log1p": _log1p,
    # Nothing cancels in tanh(x / 2) * (exp(x) + 1).
    "Expm1": lambda op, x: op("Mul", op("Tanh", op("Mul", x, 0.5)), op("Add", op("Exp", x), 1)),
    "Softplus": _softplus,
    "Tan": lambda op, x: op("Div", op("Sin", x), op("Cos", x)),
    "Asin": lambda op, x: _angle(op, x, _cosine_of_sine(op, x)),
    "Acos": lambda op, x: _angle(op, _cosine_of_sine(op, x), x),
    "Atan": lambda op, x: _angle(op, x, None),
    "Atan2": _atan2,
    "Sinh": lambda op, x: op("Mul", op("Tanh", x), _cosh(op, x)),
    "Cosh": _cosh,
    "Atanh": lambda op, x: op("Mul", op("Sub", op("Log1p", x), op("Log1p", op("Neg", x))), 0.5),
    "IsNaN": lambda op, x: op("Not", op("Equal", x, x)),
}
# These are only as precise as float32.
_APPROXIMATIONS = {"Erf": _erf, "Asinh": _asinh, "Acosh": _acosh}


@decomposes(*_IDENTITIES, on="float")
@decomposes(*_APPROXIMATIONS, on="float32")
def function_as_formula(at: NodePatch, op: Op, *operands: Value) -> Value:
    return (_IDENTITIES | _APPROXIMATIONS)[at.node.op](at.op, *operands)


@decomposes("IsInf", on="float")
def is_inf_as_equal(at: NodePatch, op: IsInf, x: Value) -> Value:
    if op.detect_negative and op.detect_positive:
        return at.op("Equal", at.op("Abs", x), math.inf)
    sought = -math.inf if op.detect_negative else math.inf if op.detect_positive else math.nan
    return at.op("Equal", x, sought)
