"""Operators whose results are known on loading, from their attributes and input types."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@reads("Constant")
def constant(call: OnnxCall, **attrs: Any) -> Value:
    """It becomes a constant, not a layer."""
    require(len(attrs) == 1, f"it must have one value, not {len(attrs)}")
    [(key, value)] = attrs.items()
    if key.startswith("value_string"):
        raise UnsupportedError("strings")
    return call.sketch.constant(value, _LITERALS.get(key))


@reads("CastLike")
def cast_like(
    call: OnnxCall, x: Value, like: Value, *, saturate: int = 1, round_mode: str = ""
) -> Value:
    """Its attributes apply only to float8, which is not supported."""
    if x.dtype == like.dtype:
        return x
    if x.data is not None and x.rank == 0 and like.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return call.sketch.constant(x.data.astype(like.dtype))
    return call.op("Cast", x, to=like.dtype)


@reads("Size")
def size(call: OnnxCall, x: Value) -> Value:
    if x.type.size is not None:
        return call.sketch.constant(x.type.size, np.int64)
    return call.op("ReduceProd", call.op("Shape", x), keepdims=False)


@reads("OptionalHasElement")
def has_element(call: OnnxCall, x: Value | None) -> Value:
    """The input must be a tensor, or absent."""
    return call.sketch.constant(x is not None)


@reads("OptionalGetElement")
def get_element(call: OnnxCall, x: Value) -> Value:
    """The input must be a tensor."""
    return x
