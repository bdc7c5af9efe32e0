"""A Transpose before a Flatten and a dense layer, which the layer's weights can take in.

x ─ T ─ Flatten ─ Gemm(w) ─> y      becomes      x ─ Flatten ─ Gemm(w in the order of x) ─> y
"""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from nnkit.ir import Graph, Ints, Node, Value, frozen, inverse, size_of
from nnkit.ops import OPS
from nnkit.ops.base import is_unary
from nnkit.ops.quantized.qdq import LinearConversion
from nnkit.rewrite import Patch
from nnkit.rewrite.views import REGROUPINGS


class Flattening(NamedTuple):
    """The way from a tensor to the dense layer that is its only use."""

    between: list[Node]
    dense: Node
    widening: Node | None
    """What makes the layer's weights of the stored ones, if anything does."""
    stored: Value
    depth_axis: int


def flattening_of(graph: Graph, x: Value, perm: Ints, user: Node) -> Flattening | None:
    """If `user` leads `x` to a dense layer that could take it transposed by `perm` as well."""
    depth = size_of(x.shape[1:])
    if perm[:1] != (0,) or not depth or (x.quant and x.quant.axis is not None):
        return None
    between: list[Node] = []
    node: Node | None = user
    while node and node.inputs[:1] == (x.name,) and _keeps_order(graph, node):
        between.append(node)
        x = graph.value(node.outputs[0])
        node = graph.only_consumer(x.name)
    if not (between and node and node.op in ("Gemm", "MatMul") and x.shape[1:] == (depth,)):
        return None
    if node.attrs.get("transA") or x.name in node.inputs[1:]:
        return None
    stored, axis = graph.value(str(node.inputs[1])), int(node.attrs.get("transB", 0))
    if stored.rank != 2 or not graph.only_consumer(stored.name):
        return None
    if widening := graph.producer(stored.name):
        if not _is_conversion(widening) or _varies(graph, widening, axis):
            return None
        stored = graph.value(widening.present_inputs[0])
    quant = stored.quant
    if stored.data is None or (quant and (quant.block_size or quant.axis == axis)):
        return None
    return Flattening(between, node, widening, stored, axis)


def _is_conversion(node: Node) -> bool:
    return node.op == "Identity" or (OPS[node.op].converts and len(node.outputs) == 1)


def _keeps_order(graph: Graph, node: Node) -> bool:
    is_elementwise = _is_conversion(node) or is_unary(node)
    return node.op in REGROUPINGS or (is_elementwise and not _varies(graph, node))


def _varies(graph: Graph, conversion: Node, axis: int | None = None) -> bool:
    """Whether its parameters vary along `axis` of a matrix, or at all."""
    if (quant := graph.value(conversion.outputs[0]).quant) and quant.axis is not None:
        return True
    if (
        not issubclass(OPS[conversion.op], LinearConversion)
        or graph.value(conversion.present_inputs[1]).type.size == 1
    ):
        return False
    return bool(conversion.attrs["block_size"]) or axis in (None, conversion.attrs["axis"] % 2)


def absorb(patch: Patch, x: Value, perm: Ints, found: Flattening) -> None:
    """Feed the dense layer with `x`, in place of `x` transposed by `perm`."""
    graph = patch.graph
    sizes = cast("Ints", [x.shape[axis] for axis in perm[1:]])
    places = np.arange(np.prod(sizes)).reshape(1, *sizes).transpose(inverse(perm)).ravel()
    data = frozen(np.asarray(found.stored.data).take(places, found.depth_axis))
    weights = patch.constant(data, name=f"{found.stored.name}/reordered", quant=found.stored.quant)
    if found.widening:
        [weights] = patch.redo(found.widening, [weights, *graph.inputs_of(found.widening)[1:]])
    for node in found.between:
        if node.op not in REGROUPINGS:
            [x] = patch.redo(node, [x, *graph.inputs_of(node)[1:]])
        elif x.shape[1:] != (len(places),) or x.quant != patch.value(node.outputs[0]).quant:
            x = patch.recast(
                node, "Reshape", x, [-1, len(places)], quant=patch.value(node.outputs[0]).quant
            )
    [y] = patch.redo(found.dense, [x, weights, *graph.inputs_of(found.dense)[2:]])
    patch.replace(patch.value(found.dense.outputs[0]), y)
