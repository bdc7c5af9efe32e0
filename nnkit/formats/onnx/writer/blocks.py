"""Blockwise weights, which nnkit holds as int8, in int4 if they fit."""

from __future__ import annotations

import numpy as np

from nnkit.formats.onnx.tensors import INT4
from nnkit.formats.onnx.writer.nodes import checked_node
from nnkit.formats.onnx.writer.scope import Scope, add_plain, writes
from nnkit.ir import Node, Value


@writes("DequantizeLinear")
def dequantize(scope: Scope, node: Node) -> None:
    x, scale, zero_point = [*scope.graph.inputs_of(node), None][:3]
    assert x and scale
    is_symmetric = not zero_point or (zero_point.data is not None and not zero_point.data.any())
    if not (node.attrs["block_size"] and is_symmetric and _fits_int4(x)):
        return add_plain(scope, node)
    attrs = checked_node(scope.graph, node, scope.export.opset).attrs
    inputs = [
        scope.weights(x.name, np.asarray(x.data).astype(INT4)),
        scope.name(scale.name) if scale.data is None else scope.weights(scale.name, scale.data),
    ]
    return scope.add(node.op, inputs, [scope.name(node.outputs[0])], **attrs)


def _fits_int4(x: Value) -> bool:
    if x.data is None or x.quant or x.dtype != np.int8 or not x.data.size:
        return False
    return bool(x.data.min() >= -8 and x.data.max() <= 7)
