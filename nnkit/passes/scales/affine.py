"""Ops that scale and shift by constants, and what that does to a layer's weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Node, Value, frozen
from nnkit.ops.base import names_of
from nnkit.ops.math.matmul import Product
from nnkit.rewrite import NoMatch, Patch

PRODUCTS = names_of(Product)
AFFINE_OPS = ("BatchNormalization", "Mul", "Div", "Add", "Sub")
# Adding this much and taking it away again is a way to round.
_SWALLOWS_FRACTIONS = 2**22


class Affine(NamedTuple):
    """x * scale + shift, with both in float64 and of the rank of `x`."""

    x: Value
    scale: Array
    shift: Array

    @property
    def axes(self) -> set[int]:
        """Those along which it varies."""
        shapes = self.scale.shape, self.shift.shape
        return {axis for shape in shapes for axis, size in enumerate(shape) if size != 1}


def affine_of(patch: Patch, node: Node) -> Affine | NoMatch:
    operands, [y] = patch.operands(node), patch.graph.outputs_of(node)
    computed = [value for value in operands if value.data is None]
    is_ordered = node.op in ("Div", "BatchNormalization")
    if len(computed) != 1 or (is_ordered and operands[0].data is not None):
        return NoMatch("it does not scale or shift one tensor by constants")
    [x] = computed
    if patch.graph.is_quantized(node):
        return NoMatch("the node is quantized")
    if x.dtype not in (np.float32, np.float64) or x.shape != y.shape:
        return NoMatch("it is not on float32 or float64, or it broadcasts its input")
    constants = [_unrepeated(v.data).astype(float) for v in operands if v.data is not None]
    if node.op == "BatchNormalization":
        along = (-1,) if node.attrs["channels_last"] else (-1, *[1] * (x.rank - 2))
        gamma, beta, mean, variance = (constant.reshape(along) for constant in constants)
        scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
        shift = beta - mean * scale
    else:
        [c] = constants
        difference = (1, -c) if x is operands[0] else (-1, c)
        scale, shift = {"Mul": (c, 0), "Div": (1 / c, 0), "Add": (1, c), "Sub": difference}[node.op]
        if np.any(np.abs(np.asarray(shift)) >= _SWALLOWS_FRACTIONS):
            return NoMatch("its constant is so large that the sum is rounded to a whole number")
    return Affine(x, *(np.array(a, ndmin=x.rank) for a in (scale, shift)))


def _unrepeated(data: Array) -> Array:
    """A constant as it was before any broadcast was written out."""
    for axis in range(data.ndim):
        first = data[(slice(None),) * axis + (slice(1),)]
        data = first if (data == first).all() else data
    return data


def along_channels(layer: Node, weights: Array, numbers: Array, of_output: bool) -> Array:
    """A number for each input or output channel of a product, shaped to multiply its weights."""
    if numbers.size == 1:
        return numbers.reshape(())
    if layer.op in ("Gemm", "MatMul"):
        is_by_column = of_output != bool(layer.attrs.get("transB"))
        return numbers if is_by_column else numbers[:, None]
    if of_output == (layer.op == "Conv"):
        return numbers.reshape(-1, *[1] * (weights.ndim - 1))
    # The other axis has the channels of one group, and the groups lie along the first.
    group, axis = layer.attrs["group"], -1 if layer.attrs["channels_last"] else 1
    by_row = np.repeat(numbers.reshape(group, -1), len(weights) // group, axis=0)
    return np.moveaxis(by_row.reshape(*by_row.shape, *[1] * (weights.ndim - 2)), 1, axis)


def plain_weights(patch: Patch, layer: Node) -> tuple[Array, Array] | NoMatch:
    """A layer's weights and its bias, which is 0 if it has none."""
    x, weights, *rest = patch.operands(layer)
    if (
        x.quant
        or weights.data is None
        or any(v.data is None or v.quant for v in (weights, *rest[:1]))
    ):
        return NoMatch("the layer's weights are not plain constants")
    if layer.op == "MatMul" and (weights.rank != 2 or x.rank < 2):
        return NoMatch("the product is no dense layer")
    bias = np.asarray(rest[0].data) if rest else np.zeros(())
    return weights.data, bias * layer.attrs.get("beta", 1.0)


def rebuilt(patch: Patch, layer: Node, x: Value, factors: Array, bias: Array) -> Value | NoMatch:
    """The layer on `x`, with its weights multiplied by `factors` and with another bias."""
    _, weights, *rest = patch.operands(layer)
    stored, bias = np.asarray(weights.data), bias.astype(weights.dtype)
    if not patch.graph.missing_weights:
        if np.any(factors != 1):
            stored = frozen(np.asarray(stored * factors.astype(stored.dtype)))
            weights = patch.constant(stored, name=f"{weights.name}/scaled")
        if not (np.isfinite(stored).all() and np.isfinite(bias).all()):
            return NoMatch("a weight would be infinite or NaN")
    offset = patch.constant(bias, name=f"{weights.name}/bias") if rest or bias.any() else None
    if layer.op != "MatMul":
        attrs = {**layer.attrs, "beta": 1.0} if layer.op == "Gemm" else layer.attrs
        return patch.fuse(layer.op, x, weights, offset, *rest[1:], **attrs)
    if offset and x.rank == 2:
        return patch.fuse("Gemm", x, weights, offset)
    product = patch.fuse("MatMul", x, weights)
    return patch.op("Add", product, offset) if offset else product


def channel_axes(layer: Node, rank: int) -> range:
    """The axes of a layer's data along which its own weights vary."""
    if layer.op == "LayerNormalization":
        return range(layer.attrs["axis"] % rank, rank)
    return range(rank - 1, rank) if layer.attrs.get("channels_last", True) else range(1, 2)
