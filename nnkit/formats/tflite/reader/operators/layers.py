"""Convolutions, pools and matrix products."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import TfliteCall, reads, window_attrs
from nnkit.formats.tflite.reader.operators.weights import dynamic_range, fixed_point, layer_operands
from nnkit.ir import Value
from nnkit.ops.base import require


@reads("CONV_2D")
def conv(call: TfliteCall, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Dynamic-range quantization is symmetric if there is one group and one weight scale."""
    options = call.options("Conv2DOptions")
    group = _groups(call, x, weights, depth_axis=3)
    weights, bias = layer_operands(call, x, weights, bias, axis=0)
    attrs: dict[str, Any] = {}
    if x.quant:
        attrs = fixed_point(x, bias, options.quantized_bias_type)
    elif weights.quant:
        asymmetric = group > 1 or bool(np.ptp(weights.quant.scale))
        attrs = dynamic_range(asymmetric) | {"rounding": "twice" if asymmetric else "once"}
    return _convolve(call, options, x, weights, bias, group=group, **attrs)


@reads("DEPTHWISE_CONV_2D")
def depthwise(call: TfliteCall, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """The depth multiplier is taken from the shapes, because some files get the option wrong."""
    require(weights.shape[:1] == (1,), f"depthwise weights cannot be {weights.type}")
    options, group = call.options("DepthwiseConv2DOptions"), _groups(call, x, weights, depth_axis=0)
    weights, bias = layer_operands(call, x, weights, bias, axis=3)
    attrs = fixed_point(x, bias) if x.quant else dynamic_range(True) if weights.quant else {}
    ohwi = call.sketch.transpose(weights, (3, 1, 2, 0))
    return _convolve(call, options, x, ohwi, bias, group=group, **attrs)


def _groups(call: TfliteCall, x: Value, weights: Value, depth_axis: int) -> int:
    require(x.rank == weights.rank == 4, f"it cannot convolve {x.type} with {weights.type}")
    channels, depth = x.shape[3], weights.shape[depth_axis]
    if isinstance(channels, str) and (index := call.operator.inputs[0]) is not None:
        # The file may declare what inference cannot see. A run checks it.
        declared = call.scope.tensors.type(index).shape
        channels = declared[3] if len(declared) == 4 else channels
    if isinstance(depth, str) or (isinstance(channels, str) and depth == 1):
        raise UnsupportedError("a number of channels that is not fixed")
    return max(channels // max(depth, 1), 1) if isinstance(channels, int) else 1


def _convolve(
    call: TfliteCall, options: SimpleNamespace, *operands: Value | None, **attrs: Any
) -> Value:
    dilations = (options.dilation_h_factor, options.dilation_w_factor)
    y = call.result("Conv", *operands, dilations=dilations, **window_attrs(options), **attrs)
    return call.activated(y, options.fused_activation_function)


@reads("CONV_3D")
def conv_3d(call: TfliteCall, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Floats only, as in LiteRT."""
    options = call.options("Conv3DOptions")
    require(x.rank == weights.rank == 5, f"it cannot convolve {x.type} with {weights.type}")
    require_floats(x, weights, bias)
    odhwi = call.sketch.transpose(weights, (4, 0, 1, 2, 3))
    y = call.op("Conv", x, odhwi, bias, **volume_attrs(options))
    return call.activated(y, options.fused_activation_function)


def volume_attrs(options: SimpleNamespace) -> dict[str, Any]:
    return window_attrs(options) | {
        "strides": (options.stride_d, options.stride_h, options.stride_w),
        "dilations": tuple(getattr(options, f"dilation_{axis}_factor") for axis in "dhw"),
    }


def require_floats(*operands: Value | None) -> None:
    for operand in operands:
        if operand and operand.dtype != np.float32:
            raise UnsupportedError(f"on {operand.dtype}")


@reads("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(call: TfliteCall, x: Value) -> Value:
    """The stored integers are pooled without rescaling, even if the output's scale differs."""
    options = call.options("Pool2DOptions")
    op = "MaxPool" if call.operator.name == "MAX_POOL_2D" else "AveragePool"
    require(x.dtype == call.declared[0].dtype, f"it cannot give {call.declared[0].dtype}")
    x = call.relabelled(x, call.declared[0].quant)
    if op == "AveragePool" and x.type.real.dtype.kind != "f":
        raise UnsupportedError("on integers without a scale")
    return call.activated(_pooled(call, op, x, options), options.fused_activation_function)


@reads("L2_POOL_2D")
def l2_pool(call: TfliteCall, x: Value) -> Value:
    """The root of the mean of squares, whereas ONNX's LpPool sums. Floats only, as in LiteRT."""
    options = call.options("Pool2DOptions")
    require_floats(x)
    y = call.op("Sqrt", _pooled(call, "AveragePool", call.op("Mul", x, x), options))
    return call.activated(y, options.fused_activation_function)


def _pooled(call: TfliteCall, op: str, x: Value, options: SimpleNamespace) -> Value:
    kernel = (options.filter_height, options.filter_width)
    return call.result(op, x, kernel_shape=kernel, **window_attrs(options))


@reads("FULLY_CONNECTED")
def fully_connected(call: TfliteCall, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """No shuffled weights. With blockwise weights, dynamic-range quantization is asymmetric."""
    options = call.options("FullyConnectedOptions")
    if options.weights_format:
        raise UnsupportedError("shuffled weights")
    require(weights.rank == 2, f"its weights must be a matrix, not {weights.type}")
    units, depth = weights.shape
    if isinstance(units, str) or isinstance(depth, str):
        raise UnsupportedError("weights of a size that is not fixed")
    weights, bias = layer_operands(call, x, weights, bias, axis=0, uses_zero_point=True)
    require(not bias or bias.type.admits([units]), f"its bias must have {units} elements")
    attrs = _dense_arithmetic(call, x, weights, options.asymmetric_quantize_inputs)
    is_matrix = x.rank == 2 and x.shape[1] == depth
    rows = x if is_matrix else call.sketch.reshape(x, (-1, depth))
    y = call.result("Gemm", rows, weights, bias, transB=True, **attrs)
    y = call.activated(y, options.fused_activation_function)
    if options.keep_num_dims and not is_matrix:
        require(x.type.admits([*x.shape[:-1], depth]), f"{x.type} does not end in {depth}")
        y = call.op("Reshape", y, call.sketch.shape_of(x, end=-1, then=[units]), allowzero=True)
    return y


def _dense_arithmetic(
    call: TfliteCall, x: Value, weights: Value, asymmetric: bool
) -> dict[str, Any]:
    if not weights.quant:
        return {}
    if not x.quant:
        return dynamic_range(asymmetric or bool(weights.quant.block_size))
    # Only these two of LiteRT's kernels scale in fixed point.
    if weights.dtype == np.int16:
        return {"rounding": "16_bit"}
    index = call.operator.inputs[1]
    if x.dtype == np.int8 and index is not None and call.scope.tensors.records[index].sparsity:
        return {"rounding": "twice"}
    return {}


@reads("BATCH_MATMUL")
def batch_matmul(call: TfliteCall, a: Value, b: Value) -> Value:
    """Per-channel and 4-D dynamic-range scales are applied correctly. LiteRT mixes them up."""
    options = call.options("BatchMatMulOptions")
    require(min(a.rank, b.rank) >= 2, f"it needs matrices, not {a.type} and {b.type}")
    attrs: dict[str, Any] = {}
    if a.dtype == b.dtype == np.int8 and call.declared[0].dtype == np.int32:
        # The product of the stored integers, without their zero points.
        a, b = (call.op("Cast", call.stored(v), to=np.int32) for v in (a, b))
        return call.op("MatMul", _adjoint(call, a, options.adj_x), _adjoint(call, b, options.adj_y))
    b, _ = layer_operands(call, a, b, None, b.rank - 1 - options.adj_y, uses_zero_point=True)
    if a.quant:
        attrs = fixed_point(a, None)
    elif b.quant:
        attrs = dynamic_range(options.asymmetric_quantize_inputs)
    a, b = _adjoint(call, a, options.adj_x), _adjoint(call, b, options.adj_y)
    return call.result("MatMul", a, b, **attrs)


def _adjoint(call: TfliteCall, x: Value, wanted: bool) -> Value:
    return call.sketch.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if wanted else x
