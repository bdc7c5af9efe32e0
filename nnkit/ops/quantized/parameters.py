"""The quantization parameters that ops such as QuantizeLinear take as operands."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkit.ir import Array, Graph, Node, Quantization
from nnkit.ops.base import OPS, data_ports, op_of


def stated_quantization(
    graph: Graph, node: Node, port: int | None, constant: Callable[[str], Array | None]
) -> Quantization | None:
    """What the node's scale and zero point say of the operand at `port`, or for None, of its
    output. `constant` gives a value's elements, if they are known before a run."""
    op = op_of(node)
    scale_port = op.output_scale_port if port is None else op.input_scale_ports.get(port)
    if scale_port is None:
        return None
    stored = graph.value(node.outputs[0] if port is None else str(node.inputs[port]))
    scale_name, zero_name = (*node.inputs, None)[scale_port : scale_port + 2]
    scale = constant(str(scale_name))
    zero = constant(zero_name) if zero_name else np.zeros((), stored.dtype)
    if scale is None or zero is None or stored.dtype.kind not in "iu":
        return None
    if scale.size == zero.size == 1:
        return Quantization(scale.reshape(()), zero.reshape(()))
    if port in op.weight_ports:
        axis = op.channel_axis(stored)
    elif "axis" in node.attrs:
        axis = node.attrs["axis"] % stored.rank
    else:
        return None
    scale, zero = np.broadcast_arrays(scale, zero)
    quant = Quantization(scale, zero, axis, node.attrs.get("block_size") or None)
    return quant if quant.fits(stored.shape) else None


def only_chooses(node: Node) -> bool:
    """Whether its outputs hold only elements of its data operands, and no limit or fill value,
    so that the stored integers can stay as they are."""
    op = op_of(node)
    if op.moves_data:
        return not op.scalar_ports
    return op.selects and not op.rectifies and data_ports(node) == [0] and len(node.outputs) == 1


def quantizes(node: Node) -> bool:
    """Whether it rounds to integers whose parameters are in no type."""
    return OPS[node.op].output_scale_port is not None or op_of(node).quantizes_dynamically


def dequantizes(graph: Graph, node: Node) -> bool:
    """Whether it only turns integers into the floats that they stand for."""
    if not OPS[node.op].converts:
        return False
    is_quantized = OPS[node.op].input_scale_ports or graph.value(node.present_inputs[0]).quant
    return bool(is_quantized) and graph.value(node.outputs[0]).dtype.kind == "f"
