"""Reading scales and zero points off Q/DQ ops, and telling which ops can work with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value
from nnkit.ops import OPS, op_of
from nnkit.ops.base import data_ports, names_of
from nnkit.ops.inference import inherited_quantization
from nnkit.ops.math.matmul import Product
from nnkit.ops.quantized.parameters import only_chooses, stated_quantization
from nnkit.ops.quantized.qdq import LinearConversion

PRODUCTS = names_of(Product)


def parameters_of(graph: Graph, node: Node) -> Quantization | None:
    """Those of a QuantizeLinear or DequantizeLinear, if a quantized type can hold them."""
    if not issubclass(OPS[node.op], LinearConversion):
        return None
    x, scale, *_ = map(graph.value, node.present_inputs)
    if scale.data is None or scale.dtype != np.float32 or x.quant:
        return None
    if not (scale.data.size and (scale.data > 0).all() and np.isfinite(scale.data).all()):
        return None
    port = None if node.op == "QuantizeLinear" else 0
    return stated_quantization(graph, node, port, lambda name: graph.value(name).known)


def kept_parameters(node: Node, operands: Sequence[Value | None]) -> Quantization | None:
    """The outputs' parameters, if the node can work on the stored integers themselves."""
    if not (only_chooses(node) and operands and operands[data_ports(node)[0]]):
        return None
    if OPS[node.op].moves_data:
        return inherited_quantization(op_of(node), operands)
    quant = operands[0].quant if operands[0] else None
    return quant if quant and quant.axis is None else None
