"""Operators that reshape, slice, pad or fill. Older opsets give some inputs as attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.dispatch import expanded
from nnkit.formats.onnx.reader.uses import suits_any_rank
from nnkit.formats.onnx.tensors import dtype_of
from nnkit.ir import Array, Ints, Value, size_of
from nnkit.ops.base import require, require_choice
from nnkit.ops.dims import axis_of, known_ints


def scalar(call: OnnxCall, x: Value) -> Value:
    """Exporters write one-element vectors where ONNX asks for scalars, and runtimes take them."""
    return call.sketch.reshape(x, ())


def vector(call: OnnxCall, x: Value) -> Value:
    return x if x.rank else call.sketch.reshape(x, (1,))


def positions(call: OnnxCall, x: Value, axis: int) -> Value:
    """0, 1, 2... along one axis of `x`, in a shape that broadcasts against it."""
    size = scalar(call, call.op("Shape", x, start=axis, end=axis + 1))
    return call.sketch.reshape(call.op("Range", 0, size, 1), (-1,) + (1,) * (x.rank - axis - 1))


@reads("Flatten")
def flatten(call: OnnxCall, x: Value, *, axis: int) -> Value:
    require(-x.rank <= axis <= x.rank, f"it cannot cut {x.type} at axis {axis}")
    rows, columns = size_of(x.shape[:axis]), size_of(x.shape[axis:])
    if rows or columns or None not in (rows, columns):
        shape = [-1 if size is None else size for size in (rows, columns)]
        return call.op("Reshape", x, shape, allowzero=0 in shape)
    sides = call.op("Shape", x, end=axis), call.op("Shape", x, start=axis)
    sizes = [dims if dims.shape == (1,) else call.op("ReduceProd", dims) for dims in sides]
    return call.op("Reshape", x, call.op("Concat", *sizes, axis=0), allowzero=True)


@reads("Squeeze")
def squeeze(call: OnnxCall, x: Value, listed: Value | None, *, axes: Ints = ()) -> Value:
    """An empty list of axes counts as none, as in onnxruntime. Without axes, a free dim of size 1
    lowers the rank. Such a run is refused unless only elementwise operators follow."""
    if listed and listed.type.size != 0:
        return call.op("Squeeze", x, vector(call, listed))
    if not axes and x.type.size is None:
        if call.scope.depth:
            raise UnsupportedError(
                "no axes, and sizes that are not fixed; load the model with shapes="
            )
        is_free = suits_any_rank(call.scope.file.model.graph, call.operator.outputs[0])
        rank = sum(dim != 1 for dim in x.shape)
        return call.op("SqueezeAll", x, rank=-1 if is_free else rank)
    return call.op("Squeeze", x, axes or None)


@reads("Unsqueeze")
def unsqueeze(call: OnnxCall, x: Value, listed: Value | None, *, axes: Ints = ()) -> Value:
    return call.op("Unsqueeze", x, vector(call, listed) if listed else axes)


@reads("Slice", before=10)
def slice_by_attributes(
    call: OnnxCall, x: Value, *, starts: Ints, ends: Ints, axes: Ints = ()
) -> Value:
    return call.op("Slice", x, starts, ends, axes or None)


@reads("Split", since=2)
def split(
    call: OnnxCall,
    x: Value,
    listed: Value | None,
    *,
    axis: int,
    split: Ints = (),
    num_outputs: int = 0,
) -> list[Value]:
    """Before opset 18, the parts must be equal unless their sizes are given."""
    count = len(call.operator.outputs)
    if sizes := split or (listed if listed and listed.type.size != 0 else None):
        parts = call.as_op("Split", x, sizes, axis=axis)
    else:
        require(num_outputs in (0, count), f"it has {count} outputs, not {num_outputs}")
        size = x.shape[axis_of(axis, x.rank)]
        if isinstance(size, int) and size and -(-size // count) * (count - 1) >= size:
            raise UnsupportedError("equal parts that leave nothing for the last")
        parts = call.as_op("Split", x, axis=axis, num_outputs=count, strict=call.opset < 18)
    require(len(parts) == count, f"it has {count} outputs for {len(parts)} parts")
    return parts


@reads("Pad", since=2, before=11)
def pad_by_attributes(call: OnnxCall, x: Value, *, pads: Ints, mode: str, value: float) -> Value:
    return call.op("Pad", x, pads, value if mode == "constant" and value else None, mode=mode)


@reads("TopK", before=10)
def top_k_by_attribute(call: OnnxCall, x: Value, *, k: int, axis: int) -> list[Value]:
    return call.as_op("TopK", x, [k], axis=axis)


@reads("SpaceToDepth", since=28)
def space_to_depth(call: OnnxCall, x: Value, *, blocksize: int, mode: str) -> Any:
    require_choice("mode", mode, ("DCR", "CRD"))
    return call.op("SpaceToDepth", x, blocksize=blocksize) if mode == "DCR" else expanded(call, x)


@reads("Dropout", since=7)
def dropout(
    call: OnnxCall, x: Value, rate: Value | None, training: Value | None, **attrs: Any
) -> list[Value]:
    """It returns its input. Training mode is random, and not supported. Before opset 12, ONNX does
    not specify the mask, so it is all zeros, as in onnxruntime."""
    if training and known_ints(training) != (0,) and not (rate and known_ints(rate) == (0,)):
        raise UnsupportedError("training, which is random")
    if not call.wants(1):
        return [x]
    kept = np.array(call.opset >= 12, bool if call.opset >= 10 else x.dtype)
    return [x, call.op("Expand", kept, call.sketch.shape_of(x, x.rank))]


@reads("ConstantOfShape")
def constant_of_shape(call: OnnxCall, shape: Value, *, value: Array | None = None) -> Value:
    value = np.zeros(1, np.float32) if value is None else value
    require(value.size == 1, f"its value must be one number, not {value.size}")
    return call.op("Expand", value.reshape(()), vector(call, shape))


@reads("Range")
def range_(
    call: OnnxCall, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    bounds = [scalar(call, bound) for bound in (start, limit, delta)]
    if start.dtype != np.float16:
        return call.op("Range", *bounds)
    wide = [call.op("Cast", bound, to=dtype_of(stash_type)) for bound in bounds]
    return call.op("Cast", call.op("Range", *wide), to=np.float16)


@reads("EyeLike")
def eye_like(call: OnnxCall, x: Value, *, k: int, dtype: int = 0) -> Value:
    require(x.rank == 2, f"it needs a matrix, not {x.type}")
    diagonal = call.op("Equal", call.op("Add", positions(call, x, 0), k), positions(call, x, 1))
    return call.op("Cast", diagonal, to=dtype_of(dtype) if dtype else x.dtype)
