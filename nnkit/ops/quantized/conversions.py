"""Ops that change only how numbers are stored. The output's type holds the new parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import ANYTHING, NUMBERS, Op, op, require
from nnkit.ops.dims import same_dim
from nnkit.ops.math.elementwise import Unary


class Conversion(Unary):
    family = "quantization"
    in_onnx = False
    converts = True

    def run(self, x: Array) -> Array:
        return x


@op
class Quantize(Conversion):
    """From floats, or from other parameters."""


@op
class Dequantize(Conversion):
    """To float32."""


@op
class Reinterpret(Conversion):
    """The same stored integers, which are of dtype `stored`, under other parameters or none."""

    kinds = NUMBERS

    stored: np.dtype[Any]

    def infer(self, x: Value) -> TensorType:
        return TensorType(self.stored, x.shape)


@op
class ByteView(Op):
    """The same bytes as elements of dtype `to`. The parts of a wider element form a last axis."""

    family = "quantization"
    kinds = ANYTHING
    in_onnx = False

    to: np.dtype[Any]

    def infer(self, x: Value) -> TensorType:
        require(self.to.kind in ANYTHING, f"it cannot give {self.to}")
        old, new = x.dtype.itemsize, self.to.itemsize
        if old >= new:
            return TensorType(self.to, (*x.shape, old // new) if old > new else x.shape)
        require(x.rank, f"one {x.dtype} cannot fill a {self.to}")
        same_dim(x.shape[-1], new // old, "the last dim and the ratio of the dtypes' sizes")
        return TensorType(self.to, x.shape[:-1])

    def run(self, x: Array) -> Array:
        old, new = x.dtype.itemsize, self.to.itemsize
        parts = np.ascontiguousarray(x[..., None] if old >= new else x).view(self.to)
        return parts if old > new else parts[..., 0]
