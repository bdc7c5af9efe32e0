"""Comparisons, truth values and bits."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import ANYTHING, op, require_choice
from nnkit.ops.dims import broadcast
from nnkit.ops.math.elementwise import Binary, Broadcasting, Unary, define

ORDERINGS = {
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}


class Comparison(Broadcasting):
    def infer(self, a: Value, b: Value) -> TensorType:
        return TensorType(np.dtype(bool), broadcast(a.shape, b.shape))


define(Comparison, ORDERINGS)
define(Comparison, {"Equal": np.equal}, kinds="fiub")
define(Unary, {"Not": np.logical_not}, kinds="b")
define(Binary, {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}, kinds="b")
define(Binary, {"BitwiseXor": np.bitwise_xor}, kinds="iu")


@op
class BitShift(Binary):
    kinds = "u"

    direction: str

    def infer(self, a: Value, b: Value) -> TensorType:
        require_choice("direction", self.direction, ("LEFT", "RIGHT"))
        return super().infer(a, b)

    def run(self, a: Array, b: Array) -> Array:
        return np.asarray(a << b if self.direction == "LEFT" else a >> b)


@op
class Where(Broadcasting):
    kinds = ANYTHING
    control_ports = {0: "b"}
    moves_data = True
    quantizable = True

    def infer(self, condition: Value, a: Value, b: Value) -> TensorType:
        return a.type.with_shape(broadcast(condition.shape, a.shape, b.shape))

    def run(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)
