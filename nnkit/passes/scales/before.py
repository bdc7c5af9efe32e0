"""A scale and a shift before a layer.

x ─ Relu ─ BatchNorm ─ Gemm(w, b) ─> y      becomes      x ─ Relu ─ Gemm(w', b') ─> y
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Node, Value
from nnkit.passes.scales.affine import (
    AFFINE_OPS,
    PRODUCTS,
    affine_of,
    along_channels,
    channel_axes,
    plain_weights,
    rebuilt,
)
from nnkit.rewrite import NoMatch, Patch, rule

# A shift often centres its input, so once folded it cancels a sum of its own size. Up to this
# size, float32 loses about 1e-6 by that.
_MAX_CANCELLED = 16


@rule(*PRODUCTS)
@np.errstate(all="ignore")
def fold_input_scale(patch: Patch, node: Node) -> Value | NoMatch:
    x = patch.operands(node)[0]
    if not (earlier := patch.producer(x, *AFFINE_OPS)):
        return NoMatch("it follows no scale or shift")
    if isinstance(affine := affine_of(patch, earlier), NoMatch):
        return NoMatch(f"of the {earlier.op} before it: {affine.reason}")
    if not patch.graph.only_consumer(x.name):
        return NoMatch("its input is needed elsewhere too")
    if isinstance(found := plain_weights(patch, node), NoMatch):
        return found
    weights, bias = found
    if not affine.axes <= ({0} if node.attrs.get("transA") else set(channel_axes(node, x.rank))):
        return NoMatch("the constant before it varies along more than its channels")
    scale, shift = (along_channels(node, weights, a.ravel(), of_output=False) for a in affine[1:])
    if shift.any():
        if not _adds_evenly(node, x, weights):
            return NoMatch("the shift before it would not add the same everywhere")
        terms = weights * shift * node.attrs.get("alpha", 1.0)
        terms = terms.reshape(len(terms), -1) if node.op == "Conv" else terms
        axis = 1 if node.op == "Conv" else int(node.attrs.get("transB", 0))
        if np.any(np.linalg.norm(terms, axis=axis) > _MAX_CANCELLED):
            return NoMatch("the shift before it is so large that its sums would lose digits")
        bias = bias + terms.sum(axis)
    return rebuilt(patch, node, affine.x, scale, bias)


def _adds_evenly(layer: Node, x: Value, weights: Array) -> bool:
    """Whether a bias of the layer's own can stand for a shift, which padding would not get."""
    if layer.op != "Conv":
        return layer.op != "ConvTranspose" and x.rank == 2
    is_pointwise = weights[0].size == weights.shape[-1 if layer.attrs["channels_last"] else 1]
    pads_itself = layer.attrs["auto_pad"].startswith("SAME") and not is_pointwise
    return not (pads_itself or any(layer.attrs["pads"]))
