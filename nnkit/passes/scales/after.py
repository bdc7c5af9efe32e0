"""A scale and a shift after a layer.

x ─ Conv(w, b) ─ BatchNorm ─ Mul(s) ─ Add(t) ─> y      becomes      x ─ Conv(w', b') ─> y
"""

from __future__ import annotations

from typing import cast

import numpy as np

from nnkit.ir import Ints, Node, Shape, Value, size_of
from nnkit.passes.cleanup import REGROUPINGS
from nnkit.passes.scales.affine import (
    AFFINE_OPS,
    PRODUCTS,
    Affine,
    affine_of,
    along_channels,
    channel_axes,
    plain_weights,
    rebuilt,
)
from nnkit.rewrite import NoMatch, Patch, rule

_NORMS = ("LayerNormalization", "BatchNormalization", "InstanceNormalization")
_NO_LAYER = NoMatch("it does not follow a convolution, a dense layer or a normalization")


@rule(*AFFINE_OPS)
@np.errstate(all="ignore")
def fold_scale(patch: Patch, node: Node) -> Value | NoMatch:
    if isinstance(found := affine_of(patch, node), NoMatch):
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
    if adding and isinstance(earlier := affine_of(patch, adding), Affine):
        if not (patch.producer(earlier.x, "MatMul") and patch.graph.only_consumer(earlier.x.name)):
            return _NO_LAYER
        affine = Affine(earlier.x, affine.scale, earlier.shift * affine.scale + affine.shift)
        is_bias = False
    y = affine.x
    if not (layer := patch.producer(y, *PRODUCTS, *_NORMS)):
        return _NO_LAYER
    if isinstance(found := plain_weights(patch, layer), NoMatch):
        return found
    weights, bias = found
    axes = channel_axes(layer, y.rank)
    if not affine.axes <= set(axes):
        return NoMatch("its constant varies along more than the layer's channels")
    if layer.op == "MatMul" and y.rank > 2 and is_bias:
        return NoMatch("it is the bias of a product of more than two axes")
    if size_of(channels := y.shape[axes.start : axes.stop]) is None:
        return NoMatch("the layer's channels are not fixed")
    scale, shift = (a.reshape(a.shape[axes.start : axes.stop]) for a in affine[1:])
    is_whole = layer.op in _NORMS and scale.size > 1
    factors = scale if is_whole else along_channels(layer, weights, scale, of_output=True)
    bias = bias * scale + shift + np.zeros(cast("Ints", channels))
    return rebuilt(patch, layer, patch.operands(layer)[0], factors, bias)
