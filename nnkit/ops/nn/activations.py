"""Activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from nnkit.ir import Array, Ints, TensorType, Value
from nnkit.ops.base import NUMBERS, Op, Permuted, op, require, require_choice
from nnkit.ops.dims import axis_of, broadcast
from nnkit.ops.math.elementwise import Broadcasting, Unary, define


class Activation(Unary):
    family = "activation"
    widens_float16 = True


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


define(
    Activation,
    {"Sigmoid": sigmoid, "Tanh": np.tanh, "HardSwish": lambda x: x * (np.clip(x + 3, 0, 6) / 6)},
    quantizable=True,
)


class Rectifier(Activation):
    rectifies = True
    quantizable = True


define(Rectifier, {"Relu": lambda x: np.maximum(x, 0)}, kinds=NUMBERS, selects=True)


@op
class Clip(Rectifier):
    kinds = NUMBERS
    selects = True
    scalar_ports = (1, 2)

    def infer(self, x: Value, low: Value | None = None, high: Value | None = None) -> TensorType:
        require(not any(bound and bound.rank for bound in (low, high)), "a bound must be a scalar")
        return x.type

    def run(self, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
        return x if low is None and high is None else np.clip(x, low, high)


@op
class LeakyRelu(Rectifier):
    alpha: float = 0.01

    def run(self, x: Array) -> Array:
        return np.where(x < 0, x * self.alpha, x)


@op
class PRelu(Broadcasting):
    family = "activation"
    quantizable = True

    def infer(self, x: Value, slope: Value) -> TensorType:
        fits = x.type.admits(broadcast(x.shape, slope.shape))
        require(fits, f"the slope {slope.type} does not broadcast to {x.type}")
        return x.type

    def run(self, x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)


@op
class Elu(Rectifier):
    alpha: float = 1.0

    def run(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


_BLOCK = 1 << 14


@functools.cache
def _erfc_exponent() -> Chebyshev:
    """`log(erfc(z)) + z**2` is smooth in `t = 2 / (2 + z)`; beyond z = 18 no float32 is left."""

    def exponent(t: float) -> float:
        z = 2 / t - 2
        return math.log(math.erfc(z) / t) + z * z

    return Chebyshev.interpolate(np.vectorize(exponent), 14, (0.1, 1))


def erfc(x: Array) -> Array:
    """The complementary error function, which NumPy lacks, in float64 to about ten digits."""
    if x.size > _BLOCK:  # its fifty passes are twice as fast within the cache
        blocks = np.array_split(x.ravel(), -(-x.size // _BLOCK))
        return np.concatenate(list(map(erfc, blocks))).reshape(x.shape)
    z = np.abs(x, dtype=np.float64)
    t = 2 / (2 + z)
    tail = t * np.exp(_erfc_exponent()(t) - z * z)
    return np.asarray(np.where(x < 0, 2 - tail, tail))


@op
class Gelu(Activation):
    quantizable = True

    approximate: str = "none"

    def infer(self, x: Value) -> TensorType:
        require_choice("approximate", self.approximate, ("none", "tanh"))
        return x.type

    def run(self, x: Array, *, tanh: Callable[[Array], Array] = np.tanh) -> Array:
        if self.approximate == "none":
            return np.asarray(0.5 * x * erfc(x * -math.sqrt(0.5)).astype(x.dtype))
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return np.asarray(0.5 * x * (1 + tanh(inner)))


class AlongAxis(Op):
    """Each output element depends on the input's elements in its line along `axis`."""

    family = "activation"

    axis: int = -1

    def infer(self, x: Value) -> TensorType:
        axis_of(self.axis, x.rank)
        return x.type

    def permuted(self, perm: Ints, x: Value) -> Permuted:
        return Permuted((0,), perm, {"axis": perm.index(self.axis % x.rank)})


def _below_peak(x: Array, axis: int) -> Array:
    return np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))


@op
class Softmax(AlongAxis):
    quantizable = True

    def run(self, x: Array) -> Array:
        powers = np.exp(_below_peak(x, self.axis))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))


@op
class ScaledSoftmax(Softmax):
    """The softmax of `beta * x`, for quantized tensors, where that product must not be rounded."""

    in_onnx = False

    beta: float

    def run(self, x: Array) -> Array:
        return super().run(x * self.beta)


def log_sum_of_powers(shifted: Array, axes: int | Ints) -> Array:
    """For elements of which the largest is 0. Its power, 1, would swallow small ones in a sum."""
    is_peak = shifted == 0
    others = np.where(is_peak, 0, np.exp(shifted)).sum(axes, keepdims=True)
    return np.asarray(np.log1p(others + (is_peak.sum(axes, others.dtype, keepdims=True) - 1)))


@op
class LogSoftmax(AlongAxis):
    widens_float16 = True
    quantizable = True

    def run(self, x: Array) -> Array:
        shifted = _below_peak(x, self.axis)
        return np.asarray(shifted - log_sum_of_powers(shifted, self.axis))


@op
class Hardmax(AlongAxis):
    """1 for the first of the largest elements, and 0 for the others."""

    def run(self, x: Array) -> Array:
        y = np.zeros_like(x)
        if x.size:
            np.put_along_axis(y, x.argmax(self.axis, keepdims=True), 1, self.axis)
        return y
