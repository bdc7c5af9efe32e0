"""Ops that compute each output element from the operands' elements at the same place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import ANYTHING, NUMBERS, Op, op, require
from nnkit.ops.dims import broadcast


class Unary(Op):
    family = "arithmetic"
    elementwise = True

    def infer(self, x: Value) -> TensorType:
        return x.type


class Broadcasting(Op):
    """All operands broadcast against each other, as in NumPy."""

    family = "arithmetic"
    kinds = NUMBERS
    elementwise = True


class Binary(Broadcasting):
    def infer(self, a: Value, b: Value) -> TensorType:
        return a.type.with_shape(broadcast(a.shape, b.shape))


class Variadic(Broadcasting):
    def infer(self, first: Value, *others: Value) -> TensorType:
        return first.type.with_shape(broadcast(first.shape, *(other.shape for other in others)))


def define(base: type[Op], functions: Mapping[str, Callable[..., Any]], **facts: Any) -> None:
    """Add ops that have no attributes and differ only in their NumPy function."""
    for name, function in functions.items():
        op(type(name, (base,), {"run": staticmethod(function), **facts}))


def divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    require(b.all(), "it divides an integer by zero")
    return (a - np.fmod(a, b)) // b  # toward zero, where // alone rounds down


define(Unary, {"Abs": np.abs}, kinds=NUMBERS, exact=True, quantizable=True)
define(Unary, {"Neg": np.negative}, kinds=NUMBERS, exact=True, affine=True, quantizable=True)
define(Unary, {"Sign": np.sign}, kinds=NUMBERS, exact=True)
define(Unary, {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}, exact=True)
define(Unary, {"Sin": np.sin, "Cos": np.cos, "Reciprocal": np.reciprocal})
define(Unary, {"Exp": np.exp, "Log": np.log, "Sqrt": np.sqrt}, quantizable=True)
define(Binary, {"Add": np.add, "Sub": np.subtract, "Div": divide}, affine=True, quantizable=True)
define(Binary, {"Mul": np.multiply}, kinds=NUMBERS + "c", affine=True, quantizable=True)
define(
    Variadic,
    {
        "Max": lambda *operands: functools.reduce(np.maximum, operands),
        "Min": lambda *operands: functools.reduce(np.minimum, operands),
    },
    selects=True,
    rectifies=True,
    quantizable=True,
)
define(Variadic, {"Sum": lambda *terms: functools.reduce(np.add, terms)}, kinds="f", affine=True)
define(Binary, {"Atan2": np.arctan2}, kinds="f", in_onnx=False)
# On floats these two are compositions; on quantized tensors nothing may be rounded in between.
define(Unary, {"Rsqrt": lambda x: 1 / np.sqrt(x)}, in_onnx=False, quantizable=True)
define(
    Binary, {"SquaredDifference": lambda a, b: np.square(a - b)}, in_onnx=False, quantizable=True
)


@op
class Pow(Binary):
    kinds = ""

    def infer(self, a: Value, b: Value) -> TensorType:
        for value in (a, b):
            require(value.dtype.kind in NUMBERS, f"{value.name!r} is {value.dtype}, not a number")
        return super().infer(a, b)

    def run(self, a: Array, b: Array) -> Array:
        if "f" not in (a.dtype.kind, b.dtype.kind):
            require((b >= 0).all(), "it raises an integer to a negative power")
        return np.asarray(np.power(a, b)).astype(a.dtype, copy=False)


@op
class Mod(Binary):
    """The remainder has the divisor's sign, or with `fmod` the dividend's."""

    fmod: bool = False

    def infer(self, a: Value, b: Value) -> TensorType:
        require(self.fmod or a.dtype.kind != "f", "floats need fmod")
        return super().infer(a, b)

    def run(self, a: Array, b: Array) -> Array:
        require(a.dtype.kind == "f" or b.all(), "it divides an integer by zero")
        return np.asarray(np.fmod(a, b) if self.fmod else np.mod(a, b))


@op
class Cast(Unary):
    kinds = ANYTHING
    converts = True

    to: np.dtype[Any]
    saturates: bool = False
    """A float that does not fit an integer type must become its nearest limit, and NaN its
    greatest, as in LiteRT. Otherwise such a result is unspecified, as in ONNX."""

    def infer(self, x: Value) -> TensorType:
        return TensorType(self.to, x.shape)

    def run(self, x: Array) -> Array:
        if x.dtype.kind == "c" and self.to.kind != "c":
            x = x.real
        if x.dtype.kind != "f" or self.to.kind not in "iu":
            return x.astype(self.to)
        limits, wide = np.iinfo(self.to), x.astype(np.float64)
        fitting = np.maximum(wide, limits.min).astype(self.to)
        return np.where(wide < float(limits.max), fitting, self.to.type(limits.max))
