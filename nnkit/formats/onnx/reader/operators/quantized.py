"""ONNX's own quantized operators. The matrix products and DynamicQuantizeLinear map one to one."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.operators.shaping import positions
from nnkit.formats.onnx.tensors import dtype_of
from nnkit.ir import Ints, Value
from nnkit.ops.base import require
from nnkit.ops.quantized.qdq import DequantizeLinear, is_single


@reads("QuantizeLinear")
@reads("QuantizeLinear", domain="com.microsoft")
def quantize_linear(
    call: OnnxCall, x: Value, scale: Value, zero_point: Value | None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0, saturate: int = 1,
) -> Value:  # fmt: skip
    """To 8 or 16 bits. It divides in float32, as onnxruntime does. `saturate` has no effect."""
    if output_dtype and zero_point:
        require(zero_point.dtype == dtype_of(output_dtype), "its zero point has another dtype")
    elif output_dtype:
        zero = np.zeros((), dtype_of(output_dtype))
        zero_point = call.op("Expand", zero, call.sketch.shape_of(scale, scale.rank))
    if x.dtype != scale.dtype:
        x, scale = (call.sketch.cast(value, np.float32) for value in (x, scale))
    return call.op("QuantizeLinear", x, scale, zero_point, axis=axis, block_size=block_size)


@reads("DequantizeLinear")
@reads("DequantizeLinear", domain="com.microsoft")
def dequantize_linear(
    call: OnnxCall, x: Value, scale: Value, zero_point: Value | None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Value:  # fmt: skip
    """Initializers of 2 and 4 bits are widened to 8, and those of float8 and float4 to float16."""
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = scale if scale.dtype == dtype else call.sketch.cast(scale, np.float32)
    if x.dtype == np.float16:
        y = _scaled_floats(call, x, scale, zero_point, axis, block_size)
    else:
        y = call.op("DequantizeLinear", x, scale, zero_point, axis=axis, block_size=block_size)
    return call.sketch.cast(y, dtype)


def _scaled_floats(
    call: OnnxCall, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int
) -> Value:
    if zero_point and (zero_point.data is None or zero_point.data.any()):
        raise UnsupportedError("floats with a zero point other than 0")
    sketch = call.sketch
    DequantizeLinear(axis=axis, block_size=block_size).check_parameters(x, scale, None)
    if is_single(scale):
        scale = sketch.reshape(scale, ())
    elif block_size:
        places = sketch.reshape(positions(call, x, axis % x.rank), (-1,))
        scale = call.op("Gather", scale, call.op("Div", places, block_size), axis=axis)
    else:
        scale = sketch.reshape(scale, (-1, *(1,) * (x.rank - axis % x.rank - 1)))
    return call.op("Mul", sketch.cast(x, np.float32), sketch.cast(scale, np.float32))


@reads("ConvInteger", "QLinearConv")
def integer_conv(
    call: OnnxCall, *operands: Value | None, kernel_shape: Ints = (), **attrs: Any
) -> list[Value]:
    outputs = call.as_op(call.operator.op, *operands, **attrs)
    weights = operands[1 if call.operator.op == "ConvInteger" else 3]
    fits = weights and kernel_shape in ((), weights.shape[2:])
    require(fits, f"its kernel_shape {list(kernel_shape)} is not that of its weights")
    return outputs
