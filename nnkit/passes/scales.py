"""Folding a scale and a shift for each channel into the layer before them, or else after them.

x ─ Conv(w, b) ─ BatchNorm ─ Mul(s) ─ Add(t) ─> y      becomes      x ─ Conv(w', b') ─> y
x ─ Relu ─ BatchNorm ─ Gemm(w, b) ─> y                 becomes      x ─ Relu ─ Gemm(w', b') ─> y
"""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from nnkit.ir import Array, Ints, Node, Shape, Value, frozen, size_of
from nnkit.ops import op_of
from nnkit.ops.base import names_of
from nnkit.ops.math.matmul import Product
from nnkit.ops.nn.norm import ByChannel, OverLastAxes
from nnkit.passes.base import RulePass
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.views import REGROUPINGS

_PRODUCTS = names_of(Product)
_AFFINE_OPS = ("BatchNormalization", "Mul", "Div", "Add", "Sub")
# Adding this much and taking it away again is a way to round.
_SWALLOWS_FRACTIONS = 2**22

_NORMS = (*names_of(OverLastAxes), *names_of(ByChannel))
_NO_LAYER = NoMatch("it does not follow a convolution, a dense layer or a normalization")

# A shift often centres its input, so once folded it cancels a sum of its own size. Up to this
# size, float32 loses about 1e-6 by that.
_MAX_CANCELLED = 16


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


def _affine_of(patch: Patch, node: Node) -> Affine | NoMatch:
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


def _along_channels(layer: Node, weights: Array, numbers: Array, of_output: bool) -> Array:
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


def _plain_weights(patch: Patch, layer: Node) -> tuple[Array, Array] | NoMatch:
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


def _rebuilt(patch: Patch, layer: Node, x: Value, factors: Array, bias: Array) -> Value | NoMatch:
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


def _channel_axes(layer: Node, rank: int) -> range:
    """The axes of a layer's data along which its own weights vary."""
    if isinstance(op_of(layer), OverLastAxes):
        return range(layer.attrs["axis"] % rank, rank)
    return range(rank - 1, rank) if layer.attrs.get("channels_last", True) else range(1, 2)


@rule(*_AFFINE_OPS)
@np.errstate(all="ignore")
def fold_scale(patch: Patch, node: Node) -> Value | NoMatch:
    if isinstance(found := _affine_of(patch, node), NoMatch):
        return found
    if not patch.graph.only_consumer(found.x.name):
        return NoMatch("its input is needed elsewhere too")
    if not (reshape := patch.producer(found.x, *REGROUPINGS)):
        return _folded(patch, found, is_bias=node.op == "Add")
    # As after a convolution over one axis that is computed as one over two.
    x, *target = patch.operands(reshape)
    if x.quant or not patch.graph.only_consumer(x.name) or not (moved := _moved_to(x, found)):
        return _NO_LAYER
    y = _folded(patch, moved, is_bias=node.op == "Add")
    return y if isinstance(y, NoMatch) else patch.op(reshape.op, y, *target, **reshape.attrs)


def _moved_to(x: Value, affine: Affine) -> Affine | None:
    """The same on `x`, of which its input is a reshaped form, if its one axis stays whole."""
    shape = [1] * x.rank
    if affine.axes:
        axis, *more = affine.axes
        same = [own for own in range(x.rank) if _is_same_axis(x.shape, own, affine.x.shape, axis)]
        if more or not same:
            return None
        shape[same[0]] = -1
    return Affine(x, affine.scale.reshape(shape), affine.shift.reshape(shape))


def _is_same_axis(a: Shape, i: int, b: Shape, j: int) -> bool:
    sides = (size_of(a[:i]), size_of(b[:j])), (size_of(a[i + 1 :]), size_of(b[j + 1 :]))
    is_level = [dim for dim in a[:i] if dim != 1] == [dim for dim in b[:j] if dim != 1]
    return a[i] == b[j] and (is_level or any(m is not None and m == n for m, n in sides))


def _folded(patch: Patch, affine: Affine, is_bias: bool) -> Value | NoMatch:
    # A dense layer on more than two axes keeps its bias as an Add.
    adding = patch.producer(affine.x, "Add")
    if adding and isinstance(earlier := _affine_of(patch, adding), Affine):
        if not (patch.producer(earlier.x, "MatMul") and patch.graph.only_consumer(earlier.x.name)):
            return _NO_LAYER
        affine = Affine(earlier.x, affine.scale, earlier.shift * affine.scale + affine.shift)
        is_bias = False
    y = affine.x
    if not (layer := patch.producer(y, *_PRODUCTS, *_NORMS)):
        return _NO_LAYER
    if isinstance(found := _plain_weights(patch, layer), NoMatch):
        return found
    weights, bias = found
    axes = _channel_axes(layer, y.rank)
    if not affine.axes <= set(axes):
        return NoMatch("its constant varies along more than the layer's channels")
    if layer.op == "MatMul" and y.rank > 2 and is_bias:
        return NoMatch("it is the bias of a product of more than two axes")
    if layer.op == "RMSNormalization" and affine.shift.any():
        return NoMatch("an RMS normalization has no bias")
    if size_of(channels := y.shape[axes.start : axes.stop]) is None:
        return NoMatch("the layer's channels are not fixed")
    scale, shift = (a.reshape(a.shape[axes.start : axes.stop]) for a in affine[1:])
    is_whole = layer.op in _NORMS and scale.size > 1
    factors = scale if is_whole else _along_channels(layer, weights, scale, of_output=True)
    bias = bias * scale + shift + np.zeros(cast("Ints", channels))
    return _rebuilt(patch, layer, patch.operands(layer)[0], factors, bias)


@rule(*_PRODUCTS)
@np.errstate(all="ignore")
def fold_input_scale(patch: Patch, node: Node) -> Value | NoMatch:
    x = patch.operands(node)[0]
    if not (earlier := patch.producer(x, *_AFFINE_OPS)):
        return NoMatch("it follows no scale or shift")
    if isinstance(affine := _affine_of(patch, earlier), NoMatch):
        return NoMatch(f"of the {earlier.op} before it: {affine.reason}")
    if not patch.graph.only_consumer(x.name):
        return NoMatch("its input is needed elsewhere too")
    if isinstance(found := _plain_weights(patch, node), NoMatch):
        return found
    weights, bias = found
    if not affine.axes <= ({0} if node.attrs.get("transA") else set(_channel_axes(node, x.rank))):
        return NoMatch("the constant before it varies along more than its channels")
    scale, shift = (_along_channels(node, weights, a.ravel(), of_output=False) for a in affine[1:])
    if shift.any():
        if not _adds_evenly(node, x, weights):
            return NoMatch("the shift before it would not add the same everywhere")
        terms = weights * shift * node.attrs.get("alpha", 1.0)
        terms = terms.reshape(len(terms), -1) if node.op == "Conv" else terms
        axis = 1 if node.op == "Conv" else int(node.attrs.get("transB", 0))
        if np.any(np.linalg.norm(terms, axis=axis) > _MAX_CANCELLED):
            return NoMatch("the shift before it is so large that its sums would lose digits")
        bias = bias + terms.sum(axis)
    return _rebuilt(patch, node, affine.x, scale, bias)


def _adds_evenly(layer: Node, x: Value, weights: Array) -> bool:
    """Whether a bias of the layer's own can stand for a shift, which padding would not get."""
    if layer.op != "Conv":
        return layer.op != "ConvTranspose" and x.rank == 2
    is_pointwise = weights[0].size == weights.shape[-1 if layer.attrs["channels_last"] else 1]
    pads_itself = layer.attrs["auto_pad"].startswith("SAME") and not is_pointwise
    return not (pads_itself or any(layer.attrs["pads"]))


fold_scales = RulePass(
    "fold_scales",
    [fold_scale, fold_input_scale],
    """Fold BatchNorm, and Mul, Div, Add and Sub with a constant, into the layer before them.

    That may be a convolution, a dense layer or a normalization, in float32 or float64. Failing
    that, they fold into a convolution or a dense layer after them.
    """,
)
