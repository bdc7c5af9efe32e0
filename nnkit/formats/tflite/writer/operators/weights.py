"""What convolutions and dense layers share: the number formats that LiteRT's kernels take."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.formats.signs import flipped, shifted
from nnkit.formats.tflite.originals import original_of
from nnkit.formats.tflite.writer.drafts import (
    NodeWriter,
    constant,
    is_single_scale,
    lowers,
    type_number,
)
from nnkit.ir import Quantization, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops.math.matmul import Product
from nnkit.passes.quantization.biases import bias_in_sums, headroom
from nnkit.settings import beyond, limits

# XNNPACK fails on a layer that multiplies its sums by this much.
_MAX_FACTOR = 256
# TFLite's int8 weights end here, so that Arm's kernels can add two products in 16 bits.
_LEAST_WEIGHT = -127


def check_formats(out: NodeWriter, op: Product, x: Value, weights: Value, axis: int | None) -> None:
    """The weights may have a scale for each place along `axis`."""
    need(0 not in x.shape + weights.shape, "an operand is empty")
    quant, output = weights.quant, out.y.quant
    if quant is None:
        return need(not (x.quant or output), "float weights between integers")
    need(quant.axis in (None, axis) and not quant.block_size, "weights with these scales")
    is_symmetric = weights.dtype == np.int8 and not quant.zero_point.any()
    if is_symmetric and weights.data is None:
        need(original_of(out.node), "int8 weights that are computed, and so may be -128")
    elif is_symmetric:
        need(np.min(np.asarray(weights.data)) >= _LEAST_WEIGHT, "a weight of -128")
    if not x.quant:
        is_dynamic = op.dynamic_range != "none" and not output
        return need(is_dynamic and is_symmetric, "integer weights between floats")
    need(is_single_scale(x.quant) and is_single_scale(output), "activations with these scales")
    is_unsigned = weights.dtype == np.uint8 and quant.axis is None
    fits = is_unsigned if x.dtype == np.uint8 else is_symmetric
    need(fits and x.dtype == out.y.dtype, f"{x.dtype} with these weights")
    assert output
    factors = x.quant.scale * quant.scale / output.scale
    return need(((factors > 0) & (factors < _MAX_FACTOR)).all(), "scales that are far apart")


def bias_for(out: NodeWriter, op: Product, x: Value, weights: Value, bias: Value | None) -> Value:
    """A vector for all channels, as not every kernel can do without. Integers count in the sums."""
    count = int(out.y.shape[-1])
    need(4 * count <= limits.tensor_bytes, f"a bias whose bytes are {beyond('tensor_bytes')}")
    if not (x.quant and weights.quant and out.y.quant):
        need(bias is None or not bias.quant, "an integer bias between floats")
        return constant(np.zeros(count, np.float32)) if bias is None else _vector(bias, count)
    is_wide = x.dtype == np.int16 and op.rounding != "twice"
    dtype, scale = np.dtype(np.int64 if is_wide else np.int32), x.quant.scale * weights.quant.scale
    quant = Quantization(scale, np.zeros(scale.shape, dtype), 0 if scale.ndim else None)
    if bias is None:
        return constant(np.zeros(count, dtype), quant=quant)
    need(bias.data is not None, "a bias that is computed at run time")
    room = headroom(out.node, x.quant, weights)
    found = bias_in_sums(_vector(bias, count), x.quant, weights.quant, out.y.quant, room)
    need(found and np.array_equal(found[0], found[0].astype(dtype)), "a huge bias")
    assert found
    return constant(found[0], dtype, quant, bias.name)


def _vector(bias: Value, count: int) -> Value:
    if bias.shape == (count,):
        return bias
    is_row = bias.data is not None and bias.data.size in (1, *bias.shape[-1:])
    need(is_row and not (bias.quant and bias.quant.axis is not None), "its bias is no vector")
    return constant(
        np.broadcast_to(np.ravel(np.asarray(bias.data)), count), None, bias.quant, bias.name
    )


def bias_options(x: Value, bias: Value) -> dict[str, Any]:
    is_narrow = x.dtype == np.int16 and bias.dtype == np.int32
    return {"quantized_bias_type": type_number(bias.dtype)} if is_narrow else {}


def sign_for(weights: Quantization) -> type[np.integer[Any]] | None:
    """The 8-bit type in which a kernel takes these weights: signed ones must be symmetric."""
    if weights.dtype.itemsize > 1 or (weights.bits and weights.dtype == np.uint8):
        return None
    if not shifted(weights, np.int8).zero_point.any():
        return np.int8
    return np.uint8 if weights.axis is None else None


@lowers("Conv", "ConvTranspose", "Gemm", "MatMul", before_layout=True)
def product_with_one_sign(
    at: NodePatch, op: Product, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """Moving all of a tensor's integers and its zero point by 128 changes no real number."""
    output = at.y.quant
    if not (x.quant and weights.quant and output) or weights.data is None:
        return None
    is_unsigned = (
        x.dtype == weights.dtype == output.dtype == np.uint8 and weights.quant.axis is None
    )
    dtype = sign_for(weights.quant)
    if dtype is None or is_unsigned or max(x.dtype.itemsize, output.dtype.itemsize) > 1:
        return None
    if x.dtype == weights.dtype == output.dtype == dtype:
        return None
    quant = shifted(weights.quant, dtype)
    weights = at.constant(flipped(weights.data, dtype), name=weights.name, quant=quant)
    x = at.stored_as(x, shifted(x.quant, dtype))
    return at.stored_as(at.again(x, weights, *bias, quant=shifted(output, dtype)), output)


@lowers("Conv", "ConvTranspose", "Gemm", "MatMul")
def split_weights_of_minus_128(
    at: NodePatch, op: Product, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """-128 is -127 - 1, so an input channel that meets it is read twice. The sums stay exact."""
    data, quant, attrs = weights.data, weights.quant, at.node.attrs
    if data is None or quant is None or data.dtype != np.int8 or quant.zero_point.any():
        return None
    is_fixed_product = at.y.quant or op.dynamic_range != "none"
    if not (is_fixed_product and (data < _LEAST_WEIGHT).any()) or attrs.get("transA"):
        return None
    # The weights' axis of input channels. Only a ConvTranspose lists all groups' along it.
    groups = attrs.get("group", 1)
    is_last = at.node.op == "Conv" or attrs.get("transB")
    axis = 0 if at.node.op == "ConvTranspose" else max(data.ndim - (1 if is_last else 2), 0)
    if quant.axis == axis or quant.block_size:
        return None
    lines = np.moveaxis(data, axis, -1)
    depth = data.shape[axis] // (groups if at.node.op == "ConvTranspose" else 1)
    rows = lines.reshape(-1, depth)
    twice = np.flatnonzero((rows < _LEAST_WEIGHT).any(axis=0))
    first = np.maximum(rows, _LEAST_WEIGHT)
    rows = np.concatenate([first, (rows - first)[:, twice]], axis=1)
    split = np.moveaxis(rows.reshape(*lines.shape[:-1], -1), -1, axis)
    channels = np.arange(groups)[:, None] * depth + np.r_[:depth, twice]
    x = at.op("Gather", x, channels.ravel(), axis=x.rank - 1)
    return at.again(x, at.constant(split, name=weights.name, quant=quant), *bias)
