"""onnxruntime's dynamically quantized LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import op, require
from nnkit.ops.quantized.qdq import DequantizeLinear, DynamicQuantizeLinear, require_dtype
from nnkit.ops.recurrent.onnx_layers import LSTM, Cell


def _rounded(x: Array) -> Array:
    return DequantizeLinear().run(*DynamicQuantizeLinear().run(x))


@op
class DynamicRangeLSTM(LSTM):
    """The whole input, and the hidden state at each step, are rounded to 8 bits of their range."""

    in_onnx = False
    quantizes_dynamically = True

    def infer(self, *operands: Value | None) -> list[TensorType]:
        types = super().infer(*operands)
        require_dtype(operands[0], np.float32)
        return types

    def run(self, x: Array, *operands: Any) -> list[Array]:
        lengths = dict(zip(self.port_names[1:], operands, strict=False)).get("sequence_lens")
        require(lengths is None or np.all(lengths == len(x)), "a sequence is not of full length")
        return super().run(_rounded(x), *operands)

    def step(self, cell: Cell, inflow: Array, *state: Array) -> list[Array]:
        return super().step(cell, inflow, _rounded(state[0]), state[1])
