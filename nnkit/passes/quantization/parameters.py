"""Reading scales and zero points off Q/DQ ops, and telling which ops can work with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value
from nnkit.ops import OPS, op_of
from nnkit.ops.inference import inherited_quantization

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

# On 8 bits, their integer kernels are within a step of the float op, whatever the parameters.
ROUNDING_OPS = {
    *PRODUCTS,
    *("Add", "Sub", "Mul", "Div", "Max", "Min", "SquaredDifference", "Abs", "Neg", "Exp"),
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Gelu", "HardSwish", "Sigmoid", "Tanh"),
    *("Softmax", "ScaledSoftmax", "LogSoftmax", "LpNormalization", "Sqrt", "Rsqrt", "Log"),
    *("AveragePool", "ReduceMean", "ReduceSum", "Concat", "Pad", "Resize", "Where"),
}
# They choose among their first operand's elements, so they commute with rounding.
_CHOOSING_OPS = ("MaxPool", "ReduceMax", "ReduceMin")


def parameters_of(graph: Graph, node: Node) -> Quantization | None:
    """Those of a QuantizeLinear or DequantizeLinear, if a quantized type can hold them."""
    if node.op not in ("QuantizeLinear", "DequantizeLinear"):
        return None
    x, scale, *given = map(graph.value, node.present_inputs)
    dtype = graph.value(node.outputs[0]).dtype if node.op == "QuantizeLinear" else x.dtype
    if scale.data is None or scale.dtype != np.float32 or x.quant:
        return None
    zero_point = given[0].known if given else np.zeros(scale.data.shape, dtype)
    if zero_point is None or not (
        scale.data.size and (scale.data > 0).all() and np.isfinite(scale.data).all()
    ):
        return None
    if scale.data.size == 1:
        return Quantization(scale.data.reshape(()), zero_point.reshape(()))
    axis, block_size = node.attrs["axis"] % x.rank, node.attrs["block_size"] or None
    quant = Quantization(scale.data, zero_point, axis, block_size)
    return quant if quant.fits(x.shape) else None


def data_ports(node: Node) -> list[int]:
    """The ports of the operands that are quantized if the node is. Bounds and fills are not."""
    if node.op in ("Clip", "Pad"):
        return [0]
    control = OPS[node.op].control_ports
    return [port for port, name in enumerate(node.inputs) if name and port not in control]


def only_chooses(node: Node) -> bool:
    """Whether each element of the outputs is one of the data operands'."""
    is_nearest = node.op == "Resize" and node.attrs["mode"] == "nearest"
    if is_nearest:
        return bool(node.attrs["coordinate_transformation_mode"] != "tf_crop_and_resize")
    return node.op in _CHOOSING_OPS or (OPS[node.op].moves_data and node.op != "Pad")


def kept_parameters(node: Node, operands: Sequence[Value | None]) -> Quantization | None:
    """The outputs' parameters, if the node can work on the stored integers themselves."""
    if not (only_chooses(node) and operands and operands[data_ports(node)[0]]):
        return None
    if OPS[node.op].moves_data:
        return inherited_quantization(op_of(node), operands)
    quant = operands[0].quant if operands[0] else None
    return quant if quant and quant.axis is None else None


def channel_axis(node: Node, weights: Value) -> int:
    """The axis of a product's weights that lists the output's channels."""
    if node.op == "ConvTranspose":
        return weights.rank - 1 if node.attrs["channels_last"] else 1
    return 0 if node.op == "Conv" or node.attrs.get("transB") else weights.rank - 1
