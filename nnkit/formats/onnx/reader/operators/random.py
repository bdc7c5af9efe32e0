"""Operators that draw random numbers."""

from __future__ import annotations

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.originals import Original
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.tensors import dtype_of, type_proto
from nnkit.ir import Ints, Value


@reads("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def draw(
    call: OnnxCall, like: Value | None, *, shape: Ints = (), dtype: int = 0, seed: float = 0.0,
    **distribution: float,
) -> list[Value]:  # fmt: skip
    """It runs only if loaded with `seed=`, and not in a loop. Export needs a load without it."""
    operands = [like] if like else []
    if call.scope.is_looped:
        raise UnsupportedError("random numbers within a loop")
    if like is None:
        like = call.op("Expand", np.zeros((), dtype_of(dtype)), shape)
    elif dtype:
        like = call.sketch.cast(like, dtype_of(dtype))
    if (seeds := call.scope.file.seeds) is None:
        reason = "it is random; load the model with seed="
        inferred = dict.fromkeys(call.operator.outputs, type_proto(like.type))
        original = Original(call.operator, call.scope.file.model, {}, inferred)
        return [call.op("Opaque", *operands, types=(like.type,), reason=reason, original=original)]
    name = call.operator.op.removesuffix("Like") + "Like"
    return call.as_op(name, like, seed=seeds.integers(1 << 32), **distribution)
