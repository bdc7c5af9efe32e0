"""Casts, the dtypes of indices, and what ONNX allows but onnxruntime has no kernel for."""

from __future__ import annotations

import numpy as np

from nnkit.formats.onnx.writer.opsets import has_op, takes, type_variable
from nnkit.formats.onnx.writer.scope import lowers
from nnkit.formats.onnx.writer.shaping import as_int64
from nnkit.ir import Graph, Node, Value
from nnkit.lowering import NodePatch, lowering
from nnkit.ops import OPS, Op, op_of
from nnkit.ops.base import without_controls
from nnkit.ops.math.elementwise import Cast
from nnkit.rewrite import NoMatch, Patch, Rule, rule

# What ONNX allows, but onnxruntime 1.32 has no kernel for.
_NO_KERNEL = {
    op: tuple(map(np.dtype, dtypes.split()))
    for ops, dtypes in {
        "Clip Max Min Pad": "int16 uint16",
        "ArgMax ArgMin": "int16 uint16 uint32",
        "CumSum ReduceL1 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum": "uint32",
        "ReduceSumSquare": "uint32",
        "DepthToSpace SpaceToDepth": "bool int16 uint16 int32 uint32 int64",
        "Einsum Pow Trilu": "int8 uint8 int16 uint16 uint32",
        "Relu PRelu": "int8 uint8 int16 uint16 int32 uint32 int64 uint64",
        "NonZero": "int8 int16 uint16 uint32",
        "Resize": "bool int16 uint16 uint32 int64",
        "TopK": "uint16 uint32",
        "Unique": "bool uint8 int16 uint16 int32 uint32",
        "Where": "bool int16 uint16",
    }.items()
    for op in ops.split()
}


def missing_kernel(graph: Graph, node: Node) -> str | None:
    if node.op == "LRN":
        attrs, x = node.attrs, graph.value(node.present_inputs[0])
        if not (x.rank == 4 and attrs["size"] % 2 and attrs["alpha"] > 0 and attrs["beta"] > 0):
            return "onnxruntime's LRN takes only images, an odd size and positive factors"
    if node.op in _NO_KERNEL:
        x = without_controls(op_of(node), graph.inputs_of(node))[0]
        if x.dtype in _NO_KERNEL[node.op]:
            return f"onnxruntime's {node.op} takes no {x.dtype}"
    return None


def index_widening(opset: int) -> Rule:
    indexed = (name for name, op in OPS.items() if "i" in op.control_ports.values())

    @rule(*(name for name in indexed if has_op(name, opset)))
    def widen_indices(patch: Patch, node: Node) -> list[Value] | NoMatch:
        op, operands = node.op, patch.graph.inputs_of(node)
        indices = {
            p: x for p, x in enumerate(operands) if x and OPS[op].control_ports.get(p) == "i"
        }
        dtypes = {x.dtype for x in indices.values()}
        fit = len(dtypes) == 1 and all(
            type_variable(op, opset, port) != type_variable(op, opset, 0)
            and takes(op, opset, type_variable(op, opset, port), x.dtype)
            for port, x in indices.items()
        )
        if fit or dtypes <= {np.dtype(np.int64)}:
            return NoMatch("ONNX takes its shapes, axes and indices")
        for port, x in indices.items():
            operands[port] = as_int64(patch, x)
        return patch.redo(node, operands)

    return widen_indices


@lowering("Cast")
def saturate_explicitly(at: NodePatch, op: Cast, x: Value) -> Value | None:
    if not (op.saturates and x.dtype.kind == "f" and op.to.kind in "iu"):
        return None
    add, limits = at.op, np.iinfo(op.to)
    wide = at.cast(x, np.float32) if x.dtype == np.float16 else x
    fitting = at.cast(add("Max", wide, float(limits.min)), op.to)
    return add("Where", add("Less", wide, float(limits.max)), fitting, np.array(limits.max, op.to))


@lowers("ByteView", "BitCast")
def cast_the_same_bits(at: NodePatch, op: Op, x: Value) -> Value | None:
    dtype = at.y.dtype
    if at.is_quantized or x.dtype.itemsize != dtype.itemsize:
        return None
    if x.dtype == dtype or {x.dtype.kind, dtype.kind} == set("iu"):
        return at.op("Cast", x, to=dtype)
    if at.node.op == "ByteView" and {x.dtype.kind, dtype.kind} <= set("fiu"):
        return at.op("BitCast", x, to=dtype)
    return None
