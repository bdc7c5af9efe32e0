"""The less common functions of one or two numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import NUMBERS, op, require
from nnkit.ops.math.elementwise import Binary, Unary, define
from nnkit.ops.nn.activations import Activation, erfc

# erf(x) / x as a series in x squared.
_ERF_SERIES = Polynomial(
    [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(4)]
)


def _erf(x: Array) -> Array:
    y = np.asarray(1 - erfc(x))
    small = np.abs(x) < 0.05  # there the subtraction has cancelled the leading digits
    near_zero = x[small].astype(np.float64)
    y[small] = near_zero * _ERF_SERIES(near_zero * near_zero)
    return y.astype(x.dtype)


define(Unary, {"Erf": _erf, "Tan": np.tan, "Sinh": np.sinh, "Cosh": np.cosh})
define(Unary, {"Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan})
define(Unary, {"Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh})
define(Unary, {"Log1p": np.log1p, "Expm1": np.expm1}, in_onnx=False)
define(Unary, {"BitwiseNot": np.invert}, kinds="iu")
define(Binary, {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or}, kinds="iu")
define(Activation, {"Softplus": lambda x: np.logaddexp(x, 0)})


@op
class HardSigmoid(Activation):
    alpha: float = 0.2
    beta: float = 0.5

    def run(self, x: Array) -> Array:
        return np.asarray(np.clip(x * self.alpha + self.beta, 0, 1))


class Predicate(Unary):
    def infer(self, x: Value) -> TensorType:
        return TensorType(np.dtype(bool), x.shape)


define(Predicate, {"IsNaN": np.isnan})


@op
class IsInf(Predicate):
    detect_negative: bool = True
    detect_positive: bool = True

    def run(self, x: Array) -> Array:
        return np.asarray(np.isinf(x) & np.where(x < 0, self.detect_negative, self.detect_positive))


@op
class BitCast(Unary):
    """The same bits as another type of equal width."""

    kinds = NUMBERS + "b"
    in_onnx = False

    to: np.dtype[Any]

    def infer(self, x: Value) -> TensorType:
        require(x.dtype.itemsize == self.to.itemsize, f"{x.dtype} and {self.to} differ in width")
        return TensorType(self.to, x.shape)

    def run(self, x: Array) -> Array:
        return x.astype(bool) if self.to.kind == "b" else x.view(self.to)
