"""Functions and reductions as others that more runtimes have."""

from __future__ import annotations

import math

import numpy as np

from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import Op
from nnkit.ops.dims import known_ints
from nnkit.ops.math.reduction import Cumulative, Reduce
from nnkit.ops.nn.activations import AlongAxis, Elu
from nnkit.rewrite.matching.patterns import scalar
from nnkit.targets.rewrites.finite import is_finite
from nnkit.targets.rewrites.table import rewrites

_MAX_EXPONENT = 8
_MAX_SUMMED = 1024


@rewrites("Pow", on="float32")
def power_by_multiplying(at: NodePatch, op: Op, x: Value, exponent: Value) -> Value | None:
    if (base := scalar(x)) and base > 0 and exponent.shape == at.y.shape:
        return at.op("Exp", at.op("Mul", exponent, math.log(base)))
    if not (power := scalar(exponent)) or x.shape != at.y.shape:
        return None
    if (4 * power) % 1 or abs(power) > _MAX_EXPONENT:
        return None
    whole, quarters = divmod(int(4 * abs(power)), 4)
    root = at.op("Sqrt", x)
    factors = [x] * whole + [root] * (quarters // 2) + [at.op("Sqrt", root)] * (quarters % 2)
    y = at.chained("Mul", factors)
    return at.op("Reciprocal", y) if power < 0 else y


@rewrites("Neg", on="plain")
def negate_by_subtracting(at: NodePatch, op: Op, x: Value) -> Value | None:
    return at.op("Mul", x, -1) if x.dtype.kind != "u" else None


@rewrites("Ceil", on="float32")
def ceil_by_floor(at: NodePatch, op: Op, x: Value) -> Value:
    return at.op("Neg", at.op("Floor", at.op("Neg", x)))


@rewrites("Sign", on="float32")
def sign_by_rounding(at: NodePatch, op: Op, x: Value) -> Value:
    unit = at.op("Clip", x, -1, 1)
    return at.op("Clip", at.op("Add", at.op("Ceil", unit), at.op("Floor", unit)), -1, 1)


@rewrites("PRelu", "LeakyRelu", on="float32")
def leaky_relu_by_clamps(at: NodePatch, op: Op, x: Value, slope: Value | None = None) -> Value:
    below = at.op("Mul", at.op("Min", x, 0), slope or at.node.attrs["alpha"])
    return at.op("Add", at.op("Relu", x), below)


@rewrites("Elu", on="float32")
def elu_by_clamps(at: NodePatch, op: Elu, x: Value) -> Value:
    below = at.op("Min", x, 0)
    below = at.op("Expm1", below) if op.alpha == 1 else at.op("Mul", at.op("Elu", below), op.alpha)
    return at.op("Add", at.op("Relu", x), below)


@rewrites("Mod", on="float32")
def remainder_by_floor(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    """The quotient is exact only for a power of two."""
    is_exact = (divisor := scalar(b)) and math.frexp(divisor)[0] == 0.5
    if at.node.attrs["fmod"] or not is_exact:
        return None
    return at.op("Sub", a, at.op("Mul", at.op("Floor", at.op("Div", a, b)), b))


@rewrites("LogSoftmax", on="float32")
def log_softmax_by_sums(at: NodePatch, op: AlongAxis, x: Value) -> Value:
    shifted = at.op("Sub", x, at.op("ReduceMax", x, [op.axis]))
    total = at.op("ReduceSum", at.op("Exp", shifted), [op.axis])
    return at.op("Sub", shifted, at.op("Log", total))


@rewrites("ReduceMin", on="float32")
def least_by_greatest(at: NodePatch, op: Reduce, x: Value, axes: Value | None = None) -> Value:
    return at.op("Neg", at.op("ReduceMax", at.op("Neg", x), axes, **at.node.attrs))


@rewrites("CumSum", on="float32")
def running_sum_as_product(at: NodePatch, op: Cumulative, x: Value, axis: Value) -> Value | None:
    if (listed := known_ints(axis)) is None or isinstance(size := x.shape[listed[0]], str):
        return None
    need(size <= _MAX_SUMMED and is_finite(at.graph, x), "it is too long, or may be infinite")
    ones = np.tri(size, k=-op.exclusive, dtype=np.float32)
    matrix = ones if op.reverse else ones.T
    return at.along_last(x, listed[0], lambda rows: [at.op("MatMul", rows, matrix)])[0]


@rewrites("ArgMin", on="float32")
def least_place_by_greatest(at: NodePatch, op: Op, x: Value) -> Value:
    return at.op("ArgMax", at.op("Neg", x), **at.node.attrs)


@rewrites("TopK", on="float32")
def top_k_of_whole_vectors(at: NodePatch, op: Op, x: Value, k: Value) -> list[Value] | None:
    """A GPU reads four elements at a time. Padding comes last, so it loses every tie."""
    if isinstance(size := x.shape[-1], str) or not size % 4 or not is_finite(at.graph, x):
        return None
    padded = at.padded(x, {x.rank - 1: (0, -size % 4)}, float(np.finfo(np.float32).min))
    return at.redo(at.node, [padded, k])


@rewrites("MatMul", on="float32")
def constant_factor_last(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    if a.data is None or min(a.rank, b.rank) < 2:
        return None

    def swapped(x: Value) -> Value:
        return at.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

    return swapped(at.again(swapped(b), swapped(a)))
