"""Convolutions, pools and normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.dispatch import expanded
from nnkit.ir import Ints, Value
from nnkit.ops.base import require
from nnkit.rewrite.indices import Indices
from nnkit.rewrite.moments import moments


def check_kernel(weights: Value, kernel_shape: Ints) -> None:
    if weights.type.size is None:
        raise UnsupportedError("weights whose shape is not fixed")
    fits = kernel_shape in ((), weights.shape[2:])
    require(fits, f"the kernel_shape {list(kernel_shape)} is not that of {weights.type}")


@reads("Conv", "DeformConv")
def conv(
    call: OnnxCall,
    x: Value,
    weights: Value,
    *others: Value | None,
    kernel_shape: Ints = (),
    **attrs: Any,
) -> list[Value]:
    check_kernel(weights, kernel_shape)
    return call.as_op(call.operator.op, x, weights, *others, **attrs)


@reads("ConvTranspose")
def conv_transpose(
    call: OnnxCall,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    kernel_shape: Ints = (),
    output_shape: Ints = (),
    **attrs: Any,
) -> list[Value]:
    """If output_shape is larger than the windows reach, the excess acts as output_padding."""
    check_kernel(weights, kernel_shape)
    if len(output_shape) == x.rank:
        output_shape = output_shape[2:]
    if output_shape:
        attrs.pop("pads", None)
    if output_shape and all(isinstance(size, int) for size in x.shape[2:]):
        uncropped = call.as_op("ConvTranspose", x, weights, **attrs | {"auto_pad": "NOTSET"})[0]
        padding = attrs.get("output_padding") or (0,) * len(output_shape)
        require(len(output_shape) == x.rank - 2, f"its output_shape does not fit {x.type}")
        attrs["output_padding"] = [
            given + max(wanted - int(reach), 0)
            for given, wanted, reach in zip(padding, output_shape, uncropped.shape[2:], strict=True)
        ]
    return call.as_op("ConvTranspose", x, weights, bias, output_shape=output_shape, **attrs)


@reads("Gemm", since=7)
def gemm(
    call: OnnxCall, a: Value, b: Value, c: Value | None, **attrs: Any
) -> Sequence[Value | None]:
    """From opset 29 on, A may have any rank."""
    if a.dtype.kind in "iu":
        raise UnsupportedError("integers")
    if a.rank != 2 and call.opset >= 29:
        return expanded(call, a, b, c)
    return call.as_op("Gemm", a, b, c, **attrs)


@reads("AveragePool")
def average_pool(call: OnnxCall, x: Value, **attrs: Any) -> list[Value]:
    """Not supported where onnxruntime and ONNX's test case use different divisors."""
    [y] = call.as_op("AveragePool", x, **attrs)
    is_dilated = max(attrs.get("dilations", ()), default=1) > 1
    if is_dilated and attrs.get("ceil_mode") and attrs.get("count_include_pad"):
        [whole] = call.as_op("AveragePool", x, **attrs | {"ceil_mode": 0})
        if whole.shape != y.shape:
            raise UnsupportedError("counting the padding of a dilated window that overhangs")
    return [y]


@reads("MaxPool")
def max_pool(call: OnnxCall, x: Value, *, storage_order: int = 0, **attrs: Any) -> list[Value]:
    outputs = call.as_op("MaxPool", x, **attrs)
    if call.wants(1):
        outputs += call.as_op("MaxPoolIndices", x, storage_order=storage_order, **attrs)
    return outputs


@reads("MaxUnpool")
def max_unpool(
    call: OnnxCall,
    x: Value,
    indices: Value,
    shape: Value | None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    """The indices refer to the output's shape, as MaxPool produces them."""
    count = len(kernel_shape)
    steps, crops = strides or (1,) * count, pads or (0,) * 2 * count
    fits = x.rank == count + 2 == len(steps) + 2 and len(crops) == 2 * count
    require(fits, f"its window, strides and pads do not fit {x.type}")
    if shape is None:
        growth = [k - steps[i] - sum(crops[i::count]) for i, k in enumerate(kernel_shape)]
        stretched = call.op("Mul", call.op("Shape", x), [1, 1, *steps])
        shape = call.op("Add", stretched, [0, 0, *growth])
    zeros = call.op("Expand", np.zeros((), x.dtype), shape)
    flat = [call.op("Reshape", value, [-1]) for value in (zeros, indices, x)]
    return call.sketch.reshape_like(call.op("ScatterElements", *flat), zeros)


def _spatial_axes(x: Value) -> list[int]:
    require(x.rank >= 3, f"it needs a rank of 3 or more, not {x.type}")
    return list(range(2, x.rank))


@reads("GlobalAveragePool")
def global_average_pool(call: OnnxCall, x: Value) -> Value:
    return call.op("ReduceMean", x, _spatial_axes(x))


@reads("GlobalMaxPool")
def global_max_pool(call: OnnxCall, x: Value) -> Value:
    return call.op("ReduceMax", x, _spatial_axes(x))


@reads("GlobalLpPool", since=2)
def global_lp_pool(call: OnnxCall, x: Value, *, p: int) -> Value:
    require(p > 0, f"p must be positive, not {p}")
    if p <= 2:
        return call.op(f"ReduceL{p}", x, _spatial_axes(x))
    wide = call.op("Cast", call.op("Abs", x), to=np.float64)
    total = call.op("ReduceSum", call.op("Pow", wide, p), _spatial_axes(x))
    return call.op("Cast", call.op("Pow", total, 1 / p), to=x.dtype)


@reads("BatchNormalization", since=7)
def batch_normalization(
    call: OnnxCall,
    x: Value,
    *vectors: Value,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    """Training mode is not supported before opset 14, where its outputs are ill-defined."""
    if training_mode:
        return _train_batch_normalization(call, x, vectors, epsilon, momentum)
    if call.opset < 14 and any(call.operator.outputs[1:]):
        raise UnsupportedError("training before opset 14")
    if x.rank == 1 or (not spatial and vectors[0].rank > 1):
        rows = call.op("Reshape", x, [0, -1])
        flat = [call.sketch.reshape(vector, [-1]) for vector in vectors]
        y = call.op("BatchNormalization", rows, *flat, epsilon=epsilon)
        return [call.sketch.reshape_like(y, x)]
    return [call.op("BatchNormalization", x, *vectors, epsilon=epsilon)]


def _train_batch_normalization(
    call: OnnxCall, x: Value, vectors: Sequence[Value], epsilon: float, momentum: float
) -> list[Value]:
    add, (scale, bias, *running) = call.op, vectors
    axes = [0, *range(2, x.rank)]
    wide = add("Cast", x, to=np.promote_types(x.dtype, np.float32))
    mean, _, variance = moments(call.sketch, wide, axes)
    batch = [add("Cast", add("Reshape", s, [-1]), to=running[0].dtype) for s in (mean, variance)]
    updated = [
        add("Add", add("Mul", old, momentum), add("Mul", new, 1 - momentum))
        for old, new in zip(running, batch, strict=True)
    ]
    return [add("BatchNormalization", x, scale, bias, *batch, epsilon=epsilon), *updated]


@reads("LayerNormalization")
def layer_normalization(
    call: OnnxCall,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Value]:
    """The statistics are computed at least as precisely as stash_type asks."""
    add = call.op
    y = add("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)
    if not (call.wants(1) or call.wants(2)):
        return [y]
    [wide], axes = call.as_op("Cast", x, to=stash_type), list(range(x.rank)[axis:])
    mean, _, variance = moments(call.sketch, wide, axes)
    return [y, mean, add("Reciprocal", add("Sqrt", add("Add", variance, epsilon)))]


@reads("GroupNormalization")
def group_normalization(
    call: OnnxCall,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = 1,
) -> Value:
    """Before opset 21, scale and bias have an entry for each group, not for each channel."""
    if call.opset < 21:
        require(x.rank >= 2 and num_groups > 0, f"{x.type} does not have {num_groups} groups")
        indices = Indices(call.sketch)
        shape = indices.vector([num_groups, indices.divide(indices.dim(x, 1), num_groups)])
        scale, bias = (_for_each_channel(call, vector, shape) for vector in (scale, bias))
    return call.op("GroupNormalization", x, scale, bias, num_groups=num_groups, epsilon=epsilon)


def _for_each_channel(call: OnnxCall, by_group: Value, shape: Value) -> Value:
    if by_group.data is not None and shape.data is not None:
        return call.sketch.constant(by_group.data.repeat(shape.data[1]), name=by_group.name)
    column = call.sketch.reshape(by_group, (-1, 1))
    return call.op("Reshape", call.op("Expand", column, shape), [-1])


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    call: OnnxCall, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:  # fmt: skip
    """The statistics are computed in float32, or in float64 for a float64 input."""
    wide = np.promote_types(x.dtype, scale.dtype)
    operands = (call.sketch.cast(operand, wide) for operand in (x, scale))
    y = call.op("RMSNormalization", *operands, axis=axis, epsilon=epsilon)
    return call.sketch.cast(y, scale.dtype)
