"""Computing a node in another dtype, for a target that lacks its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Graph, Node, TensorType, Value, subgraphs_of
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import Lowering
from nnkit.ops import Op, op_of
from nnkit.ops.base import is_built_in
from nnkit.ops.nn.resize import Resize
from nnkit.ops.quantized.kernels import INTEGER_KERNELS
from nnkit.ops.recurrent.base import Recurrent
from nnkit.rewrite import GraphBuilder

_WIDER = tuple(map(np.dtype, ("int32", "float32", "int64", "float64")))


def widenings(is_taken: Callable[[Graph, Node], bool]) -> tuple[Lowering, Lowering]:
    """One lowering to the narrowest dtype in which the node `is_taken` as it is, and one to the
    usual dtype of its kind, from which further lowerings can go on."""

    def widen(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
        for dtype in _exact_dtypes(at, op):
            if (trial := _trial(at, dtype)) and is_taken(*trial):
                return in_dtype(at, dtype)
        return None

    def widen_to_usual(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
        is_narrow = at.dtype.itemsize < 4 or at.dtype == np.uint32
        dtype = next(iter(_exact_dtypes(at, op)), None)
        return in_dtype(at, dtype) if is_narrow and dtype and _trial(at, dtype) else None

    return Lowering(widen), Lowering(widen_to_usual)


def takes_other_dtypes(node: Node) -> bool:
    """Whether it is the same function of real numbers, whatever dtype its operands have."""
    op = op_of(node)
    names_a_dtype = any(isinstance(value, np.dtype) for value in node.attrs.values())
    has_own_integers = op.input_scale_ports or op.output_scale_port or op.quantizes_dynamically
    is_closed = isinstance(op, Recurrent) or node.op == "Opaque" or subgraphs_of(node)
    return not (names_a_dtype or op.converts or has_own_integers or is_closed)


def _exact_dtypes(at: NodePatch, op: Op) -> list[np.dtype[Any]]:
    """The wider dtypes that give the same result, once that is cast back."""
    narrow = at.dtype
    if at.is_quantized or not takes_other_dtypes(at.node):
        return []
    if narrow.kind in "fc":
        return [np.dtype(np.float32)] if narrow == np.float16 else []
    if op.selects:
        kinds = "if"
    elif isinstance(op, Resize) or not is_built_in(type(op)):
        return []  # it may round or saturate by its dtype
    elif all(y.dtype != narrow for y in at.outputs):
        kinds = "if"  # it only compares elements
    else:
        kinds = "i"  # casting the result back wraps it around, as the narrow op would
    holding = (t for t in _WIDER if t.itemsize > narrow.itemsize and np.can_cast(narrow, t))
    return [dtype for dtype in holding if dtype.kind in kinds]


def _is_data(at: NodePatch, port: int, x: Value) -> bool:
    return x.dtype == at.dtype and port not in at.instance.control_ports


def _trial(at: NodePatch, dtype: np.dtype[Any]) -> tuple[Graph, Node] | None:
    """The node in `dtype`, in a graph of its own, unless its op has no such form."""
    builder, operands = GraphBuilder("trial"), at.graph.inputs_of(at.node)
    for port, x in enumerate(operands):
        if x is not None:
            type_ = TensorType(dtype if _is_data(at, port, x) else x.dtype, x.shape)
            if x.known is None:
                operands[port] = builder.input(str(port), type_)
            else:
                operands[port] = builder.constant(str(port), x.known.astype(type_.dtype))
    layer = builder.layer(at.node.layer_name, at.node.op)
    try:
        results = layer.ops(at.node.op, operands, at.node.attrs)
    except GraphError:
        return None
    graph = builder.finish(layer.commit({y.name: y for y in results}))
    return graph, graph.nodes[0]


def in_dtype(at: NodePatch, dtype: np.dtype[Any]) -> list[Value]:
    """The node between Casts to `dtype` and back."""
    operands = [
        at.cast(x, dtype) if x and _is_data(at, port, x) else x
        for port, x in enumerate(at.graph.inputs_of(at.node))
    ]
    results, narrow = at.redo(at.node, operands), at.dtype
    may_be_empty = not at.value(at.node.present_inputs[0]).type.size
    if at.node.op in ("ReduceMax", "ReduceMin") and may_be_empty and narrow.kind != "f":
        # Of no elements, it gives its dtype's own extreme.
        limits = (0, 1) if narrow.kind == "b" else (np.iinfo(narrow).min, np.iinfo(narrow).max)
        results = [at.op("Clip", *results, *limits)]
    return [at.cast(new, old.dtype) for new, old in zip(results, at.outputs, strict=True)]


def between_quantizers(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
    """Dequantize, compute and quantize. An integer kernel may round a step away from that."""
    if not (at.is_quantized and takes_other_dtypes(at.node)):
        return None
    reals = [x and at.stored_as(x, None) for x in operands]
    attrs = {"rounding": "once"} if "rounding" in at.node.attrs else {}
    results = at.redo(at.node, reals, [None] * len(at.outputs), **attrs)
    return [at.stored_as(new, old.quant) for new, old in zip(results, at.outputs, strict=True)]


def in_floats(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
    """What a quantized op means if it has no integer kernel."""
    return None if at.node.op in INTEGER_KERNELS else between_quantizers(at, op, *operands)
