"""What ops make of small integer tensors that hold dims, so that computed shapes stay known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnkit.ir import (
    UNKNOWN,
    Array,
    Dim,
    dim_difference,
    dim_min,
    dim_product,
    dim_quotient,
    dim_sum,
    is_at_least,
)
from nnkit.ops.base import Op
from nnkit.ops.evaluation import outputs_list
from nnkit.ops.math.elementwise import Cast
from nnkit.ops.math.reduction import Reduce
from nnkit.ops.tensor.gather import ScatterND


def _is_less(a: Dim, b: Dim) -> bool | str:
    return True if is_at_least(b, dim_sum(a, 1)) else False if is_at_least(a, b) else UNKNOWN


def _is_equal(a: Dim, b: Dim) -> bool | str:
    if a == b != UNKNOWN:
        return True
    return False if True in (_is_less(a, b), _is_less(b, a)) else UNKNOWN


def _greater(a: Dim, b: Dim) -> Dim:
    return a if is_at_least(a, b) else b if is_at_least(b, a) else UNKNOWN


def _quotient(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0:
        return a // b
    return dim_quotient(a, b)


_BINARY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": dim_sum,
    "Sub": dim_difference,
    "Mul": dim_product,
    "Div": _quotient,
    "Mod": lambda a, b: UNKNOWN if dim_quotient(a, b) == UNKNOWN else 0,
    "Min": dim_min,
    "Max": _greater,
    "Equal": _is_equal,
    "Less": _is_less,
    "Greater": lambda a, b: _is_less(b, a),
    "LessOrEqual": lambda a, b: _is_less(a, dim_sum(b, 1)),
    "GreaterOrEqual": lambda a, b: _is_less(b, dim_sum(a, 1)),
}
_UNARY: dict[str, Callable[[Dim], Dim]] = {
    "Neg": lambda a: dim_product(-1, a),
    "Abs": lambda a: a if is_at_least(a, 0) else UNKNOWN,
}
_REDUCTIONS = {"ReduceSum": dim_sum, "ReduceProd": dim_product}
_SIZE_DTYPES = (np.int32, np.int64)


def carries_dims(op: Op, dtype: np.dtype[Any]) -> bool:
    """Whether `run_on_dims` can compute `op` on operands of `dtype`."""
    name = type(op).__name__
    if isinstance(op, Cast):
        return dtype.kind == "i" and op.to in _SIZE_DTYPES
    is_arithmetic = name in _BINARY or name in _UNARY or name in _REDUCTIONS
    if isinstance(op, ScatterND):  # TensorFlow multiplies dims by a segment product
        is_arithmetic = op.reduction.title() in _BINARY
    return op.moves_data or (is_arithmetic and dtype in _SIZE_DTYPES)


def run_on_dims(op: Op, operands: Sequence[Any]) -> list[Array]:
    """The outputs for data operands that are object arrays of dims."""
    name, x = type(op).__name__, operands[0]
    if op.moves_data:
        return outputs_list(op.run(*operands))
    if name in _BINARY:
        x = reduce(_elementwise(_BINARY[name], 2), operands)
    elif name in _UNARY:
        x = _elementwise(_UNARY[name], 1)(x)
    elif isinstance(op, ScatterND):
        x, indices, updates = x.copy(), *operands[1:]
        update = np.frompyfunc(_BINARY[op.reduction.title()], 2, 1)
        update.at(x, op.coordinates(indices, x.shape), updates)
    elif isinstance(op, Reduce):
        listed = tuple(operands[1].tolist()) if len(operands) > 1 else ()
        axes = op.reduced_axes(x.ndim, listed)
        function = _REDUCTIONS[name]
        combine = np.frompyfunc(function, 2, 1, identity=function())
        x = combine.reduce(x, axes, keepdims=op.keepdims)
    return [np.asarray(x, object)]


def _elementwise(function: Callable[..., Dim], count: int) -> Callable[..., Array]:
    # At rank 0 a ufunc returns a bare string, which NumPy would read as text in the next step.
    return lambda *arrays: np.asarray(np.frompyfunc(function, count, 1)(*arrays), object)
