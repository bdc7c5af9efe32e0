"""What each opset can say, and which of that onnxruntime can run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper

from nnkit.errors import UnsupportedError

# onnxruntime 1.32 loads no later one.
OPSETS = range(13, min(28, defs.onnx_opset_version()) + 1)

# The first opset whose definition onnxruntime has no kernel for.
NO_KERNEL_SINCE = {
    "RoiAlign": 22,
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), 22),
    "QuantizeLinear": 28,
    "DequantizeLinear": 28,
}


class Obstacle(UnsupportedError):
    """Why a node cannot be written, and the `opsets` in which it could."""

    def __init__(self, reason: str, opsets: Sequence[int] = ()) -> None:
        if opsets:
            span = f"{opsets[0]} to {opsets[-1]}" if len(opsets) > 1 else opsets[0]
            reason += f"; choose opset {span}"
        super().__init__(reason)
        self.opsets = opsets


def require_opset(opset: int, complaint: Callable[[int], str | None]) -> None:
    """Raise what `complaint` says of `opset`, with the opsets of which it says nothing."""
    if reason := complaint(opset):
        raise Obstacle(reason, [other for other in OPSETS if not complaint(other)])


@functools.cache
def type_variable(op: str, opset: int, port: int, is_output: bool = False) -> str:
    """The name under which ports share a dtype."""
    schema = defs.get_schema(op, opset)
    formals = schema.outputs if is_output else schema.inputs
    return formals[min(port, len(formals) - 1)].type_str


@functools.cache
def takes(op: str, opset: int, variable: str, dtype: np.dtype[Any]) -> bool:
    constraints = defs.get_schema(op, opset).type_constraints
    allowed = {entry.type_param_str: entry.allowed_type_strs for entry in constraints}
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
    return f"tensor({name})" in allowed.get(variable, [variable])


@functools.cache
def signature_of(op: str, opset: int) -> tuple[frozenset[str], int]:
    """The names of its attributes, and the most inputs that it takes."""
    schema = defs.get_schema(op, opset)
    return frozenset(schema.attributes), schema.max_input


@functools.cache
def has_op(op: str, opset: int) -> bool:
    return defs.has(op, opset)
