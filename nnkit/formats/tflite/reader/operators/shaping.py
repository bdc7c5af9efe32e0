"""Operators that read a shape, reshape or transpose."""

from __future__ import annotations

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.operands import fixed
from nnkit.formats.tflite.reader.context import TfliteCall, for_each_axis, reads
from nnkit.ir import Value
from nnkit.ops.dims import axis_of


@reads("RESHAPE")
def reshape(call: TfliteCall, x: Value, shape: Value | None = None) -> Value:
    if shape and shape.rank == 1 and shape.dtype == np.int32:
        shape = for_each_axis(call, shape)
        is_plain = shape.known is not None and shape.known.all()
        return call.op("Reshape", call.copied(x), shape, allowzero=not is_plain)
    listed = call.options("ReshapeOptions").new_shape
    listed = () if listed == (0,) else listed  # how old files spell a scalar
    return call.op("Reshape", call.copied(x), listed, allowzero=0 in listed)


@reads("SQUEEZE")
def squeeze(call: TfliteCall, x: Value) -> Value:
    """Without axes, it drops those of fixed size 1, and the result must have the declared rank."""
    axes = sorted({axis_of(axis, x.rank) for axis in call.options("SqueezeOptions").squeeze_dims})
    if not axes:
        axes = [axis for axis, dim in enumerate(x.shape) if dim == 1]
        if x.type.size is None and x.rank - len(axes) != len(call.declared[0].shape):
            raise UnsupportedError("axes that depend on sizes at run time")
    x = call.copied(x)
    return call.op("Squeeze", x, axes) if axes else call.op("Identity", x)


@reads("EXPAND_DIMS")
def expand_dims(call: TfliteCall, x: Value, axis: Value) -> Value:
    return call.op("Unsqueeze", call.copied(x), call.sketch.reshape(axis, (1,)))


@reads("TRANSPOSE")
def transpose(call: TfliteCall, x: Value, perm: Value) -> Value:
    """The permutation must be known on loading."""
    axes = [axis_of(axis, x.rank) for axis in fixed(perm, "a permutation")]
    return call.op("Transpose", x, perm=axes)


@reads("SHAPE")
def shape(call: TfliteCall, x: Value) -> Value:
    return call.op("Cast", call.op("Shape", x), to=call.declared[0].dtype)


@reads("RANK")
def rank(call: TfliteCall, x: Value) -> Value:
    return call.op("Identity", np.int32(x.rank))
