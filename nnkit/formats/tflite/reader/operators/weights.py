"""The number formats of layers with weights, and how LiteRT's kernels use their parameters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import TfliteCall
from nnkit.ir import Quantization, Value
from nnkit.ops.base import require
from nnkit.ops.quantized.kernels.products import counts_in_sums

# For each dtype of the input, those that its weights may have.
_WEIGHT_DTYPES = {
    "float32": ("float32", "int8", "uint8"),
    "uint8": ("uint8",),
    "int8": ("int8",),
    "int16": ("int8", "int16"),
}


def layer_operands(
    call: TfliteCall,
    x: Value,
    weights: Value,
    bias: Value | None,
    axis: int,
    uses_zero_point: bool = False,
) -> tuple[Value, Value | None]:
    """Weights and bias under the parameters that the kernel computes with, whatever the file's say.

    The weights' `axis` lists the output's channels. Signed weights count as symmetric, unless they
    have a single scale and the kernel `uses_zero_point`.
    """
    if weights.dtype.name not in _WEIGHT_DTYPES.get(x.dtype.name, ()):
        raise UnsupportedError(f"{x.dtype} with {weights.dtype} weights")
    if weights.dtype.kind != "f":
        keeps_zero_point = x.dtype == np.uint8 or (uses_zero_point and x.quant is not None)
        weights = _integer_weights(call, x, weights, axis, keeps_zero_point)
    if x.dtype.kind == "f":
        return weights, bias and _vector(call, bias)
    output = call.declared[0].quant
    if not (x.quant and output) or x.quant.axis is not None or output.axis is not None:
        raise UnsupportedError("integer activations without a single scale")
    assert weights.quant
    if weights.quant.block_size:
        raise UnsupportedError("blockwise weights with integer activations")
    return weights, bias and _integer_bias(call, bias, x.quant, weights.quant)


def fixed_point(x: Value, bias: Value | None, bias_type: int = 0) -> dict[str, Any]:
    """The attributes of a convolution on integers; `bias_type` is the option of that name."""
    has_32_bits = bias.dtype == np.int32 if bias else bias_type == tflite.TensorType.INT32
    is_wide = x.dtype == np.int16 and not has_32_bits
    return {"rounding": "16_bit" if is_wide else "twice"}


def dynamic_range(asymmetric: bool) -> dict[str, Any]:
    return {"dynamic_range": "asymmetric" if asymmetric else "symmetric"}


def _integer_weights(
    call: TfliteCall, x: Value, weights: Value, axis: int, keeps_zero_point: bool
) -> Value:
    if (quant := weights.quant) is None:
        raise UnsupportedError("integer weights without a scale")
    if quant.block_size:
        return weights
    if quant.axis is not None:
        if quant.scale.size != weights.shape[axis] or x.dtype == np.uint8:
            raise UnsupportedError(f"{weights.dtype} weights with scales along axis {quant.axis}")
        quant = replace(quant, axis=axis)
    if quant.axis is not None or not keeps_zero_point:
        signed = f"i{weights.dtype.itemsize}"
        quant = replace(quant, zero_point=np.zeros(quant.scale.shape, signed))
    if quant.dtype == weights.dtype:
        return call.relabelled(weights, quant)
    # Before int8 was a type, dynamic range kept signed weights in uint8 tensors.
    if weights.data is None or quant.bits:
        raise UnsupportedError("unsigned weights with float activations")
    return call.sketch.constant(
        weights.data.view(np.int8), name=f"{weights.name}/int8", quant=quant
    )


def _integer_bias(call: TfliteCall, bias: Value, x: Quantization, weights: Quantization) -> Value:
    require(bias.dtype in (np.int32, np.int64), f"a quantized layer's bias cannot be {bias.dtype}")
    if bias.rank == 1 and counts_in_sums(bias.quant, x, weights):
        return bias
    zero_point = np.zeros(weights.scale.shape, bias.dtype)
    quant = Quantization(x.scale * weights.scale, zero_point, None if weights.axis is None else 0)
    if bias.rank != 1:
        bias = _vector(call, call.stored(bias))
    return call.relabelled(bias, quant)


def _vector(call: TfliteCall, bias: Value) -> Value:
    return bias if bias.rank == 1 else call.sketch.reshape(bias, (-1,))
