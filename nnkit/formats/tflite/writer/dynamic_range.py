"""onnxruntime's dynamically quantized layers as TFLite's, which have the same integer weights.

x ─ DynamicQuantizeLinear ─ MatMulInteger ─ Cast ─ Mul by both scales      becomes  MatMul

onnxruntime rounds the input by the range of the whole tensor, and LiteRT by that of each row or
sample. Where LiteRT has no such kernel, the weights are dequantized and the input is not rounded.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.formats.signs import flipped, shifted
from nnkit.ir import Node, Quantization, Value
from nnkit.patterns import constant, op, tensor
from nnkit.rewrite import NoMatch, Patch, rule

_SUMS = (op("MatMulInteger", ...) | op("ConvInteger", ...)).named("sums")
_STEP, _SCALE = tensor("step"), constant("scale")
_REALS = op("Cast", _SUMS)


@rule(_REALS * (_STEP * _SCALE) | _REALS * _STEP * _SCALE | _REALS * _SCALE * _STEP)
def join_dynamic_range(
    patch: Patch, node: Node, sums: Value, step: Value, scale: Value
) -> Value | NoMatch:
    product = patch.producer(sums, "MatMulInteger", "ConvInteger")
    rounding = patch.producer(step, "DynamicQuantizeLinear")
    assert product
    stored, weights, zero, weights_zero = [*patch.graph.inputs_of(product), None, None][:4]
    if not (rounding and rounding.outputs == tuple(x and x.name for x in (stored, step, zero))):
        return NoMatch("its input is not quantized by its own range")
    if weights is None or weights.data is None or (weights_zero and weights_zero.data is None):
        return NoMatch("its weights are computed")
    [x], is_conv = patch.operands(rounding), product.op == "ConvInteger"
    if x.rank < 2 or not (is_conv or weights.rank == 2):
        return NoMatch("it is no dense layer")
    units, scales = int(weights.shape[0 if is_conv else 1]), np.ravel(np.asarray(scale.data))
    after = sums.rank - 2 if is_conv and not product.attrs["channels_last"] else 0
    is_per_unit = scales.size == units and scale.shape[-1 - after :] == (units, *(1,) * after)
    if not (scales.size == 1 or is_per_unit) or scale.rank > sums.rank:
        return NoMatch("its scales are not for the output's channels")
    if scales.dtype != np.float32 or not (np.isfinite(scales) & (scales > 0)).all():
        return NoMatch("a scale is no positive float32")
    zeros = np.ravel(np.asarray(weights_zero.data if weights_zero else 0, weights.dtype))
    scales, zeros = (np.array(np.broadcast_to(each, units)) for each in (scales, zeros))
    quant = shifted(Quantization(scales, zeros, 0 if is_conv else 1), np.int8)
    has_kernel = not quant.zero_point.any() and (not is_conv or (x.rank < 5 and units > 1))
    if not np.ptp(scales) and not np.ptp(zeros):
        if is_conv and has_kernel:
            # With equal scales CONV_2D rounds symmetrically, which loses a bit after a Relu.
            quant = replace(quant, scale=np.r_[np.nextafter(scales[0], 2 * scales[0]), scales[1:]])
        else:
            quant = Quantization(np.asarray(scales[0]), np.asarray(quant.zero_point[0]))
    weights = patch.constant(flipped(weights.data, np.int8), name=weights.name, quant=quant)
    attrs = dict(product.attrs, dynamic_range="asymmetric" if has_kernel else "none")
    weights = weights if has_kernel else patch.op("Dequantize", weights)
    return patch.fuse("Conv" if is_conv else "MatMul", x, weights, **attrs)
