"""Random numbers. They follow from `seed` alone, so that no op has a side effect."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import Op, op, require


class Random(Op):
    """Has the shape and dtype of its operand."""

    family = "arithmetic"
    in_onnx = False  # onnxruntime has no random ops at opset 22
    folds = False

    seed: int

    @property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def infer(self, like: Value) -> TensorType:
        require(self.seed >= 0, "its seed cannot be negative")
        return like.type


@op
class RandomNormalLike(Random):
    mean: float = 0.0
    scale: float = 1.0

    def run(self, like: Array) -> Array:
        return np.asarray(
            self.generator.standard_normal(like.shape) * self.scale + self.mean, like.dtype
        )


@op
class RandomUniformLike(Random):
    low: float = 0.0
    high: float = 1.0

    def run(self, like: Array) -> Array:
        return np.asarray(
            self.generator.random(like.shape) * (self.high - self.low) + self.low, like.dtype
        )
