"""An op as a user adds one: in a file of its own, with nothing but nnkit's public names."""

import numpy as np

import nnkit


@nnkit.op
class StarRelu(nnkit.Op):
    """scale * relu(x)² + shift"""

    elementwise = True

    scale: float = 0.8944
    shift: float = -0.4472

    def infer(self, x):
        return x.type

    def run(self, x):
        return (self.scale * np.maximum(x, 0) ** 2 + self.shift).astype(x.dtype)

    def decompose(self, patch, x):
        positive = patch.op("Relu", x)
        return patch.op(
            "Add", patch.op("Mul", patch.op("Mul", positive, positive), self.scale), self.shift
        )
