"""Rewrites for any op whose kernel lacks the node's types. They are tried last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.formats.tflite.writer.drafts import EMITTERS, data_ports, is_single_scale
from nnkit.ir import Graph, Value, subgraphs_of
from nnkit.lowering.patch import Reform
from nnkit.ops import Op
from nnkit.ops.quantized.conversions import ByteView, Conversion
from nnkit.ops.recurrent.base import Recurrent
from nnkit.passes.folding import fold
from nnkit.rewrite import NoMatch

# For each dtype, a wider one that more kernels take.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32"),
    "uint32": "int64",
    "float16": "float32",
}
# Their results are among their operands, or are truth values or places.
_SELECTING = ("Max", "Min", "Clip", "Relu", "MaxPool", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin")
_COUNTING = ("Shape", "ArgMax", "ArgMin", "NonZero")


def with_equal_scales(at: Reform, op: Op, *operands: Value | None) -> list[Value] | None:
    """An op that picks among its operands can be requantized before or after, with one rounding."""
    quants = [x.quant for x in data_ports(at.graph, at.node)]
    takes_alike = at.node.op in EMITTERS and EMITTERS[at.node.op][1] == "alike"
    if not (
        takes_alike and at.y.quant and len(set(quants)) > 1 and all(map(is_single_scale, quants))
    ):
        return None
    if not (op.moves_data or at.node.op in (*_SELECTING, "TopK")):
        return None
    given = [
        at.stored_as(x, at.y.quant) if x and port not in op.control_ports else x
        for port, x in enumerate(operands)
    ]
    return at.redo(at.node, given)


def in_floats(at: Reform, op: Op, *operands: Value | None) -> list[Value] | None:
    """What a quantized op means where it has no integer kernel."""
    is_quantized = any(x and x.quant for x in (*operands, *at.outputs))
    has_own_arithmetic = at.node.attrs.get("dynamic_range", "none") != "none"
    if not is_quantized or has_own_arithmetic or not _takes_other_types(at, op):
        return None
    reals = [x and at.stored_as(x, None) for x in operands]
    attrs = {"rounding": "once"} if "rounding" in at.node.attrs else {}
    results = at.redo(at.node, reals, [None] * len(at.outputs), **attrs)
    return [at.stored_as(new, old.quant) for new, old in zip(results, at.outputs, strict=True)]


def folded(at: Reform, op: Op, *operands: Value | None) -> Sequence[Value] | None:
    result = fold(at, at.node, unpack_weights=True)
    return None if isinstance(result, NoMatch) else result


def in_a_wider_type(at: Reform, op: Op, *operands: Value | None) -> list[Value] | None:
    data = data_ports(at.graph, at.node)
    if not data or any(x.quant for x in data) or not _takes_other_types(at, op):
        return None
    dtype = data[0].dtype
    wider = _WIDER.get(dtype.name)
    is_exact_in_floats = at.node.op in ("MaxPool", "PRelu", "Resize") and dtype.itemsize == 1
    if is_exact_in_floats:
        wider = "float32"
    elif dtype == np.int64 and all(_counts_elements(at.graph, x) for x in data):
        wider = "int32"  # not wider, but wide enough: LiteRT's own sizes have 32 bits
    if wider is None:
        return None
    given = [
        at.cast(x, wider) if x and x.dtype == dtype and port not in op.control_ports else x
        for port, x in enumerate(operands)
    ]
    results = at.redo(at.node, given)
    return [at.cast(new, old.dtype) for new, old in zip(results, at.outputs, strict=True)]


def _takes_other_types(at: Reform, op: Op) -> bool:
    is_about_types = isinstance(op, Conversion | ByteView) or at.node.op in ("Cast", "BitCast")
    is_closed = isinstance(op, Recurrent) or at.node.op == "Opaque" or subgraphs_of(at.node)
    return not (is_about_types or is_closed)


def _counts_elements(graph: Graph, x: Value) -> bool:
    """Whether `x` is computed from nothing but tensors' sizes, places and small constants."""
    pending, seen = [x.name], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        known, producer = graph.value(name).known, graph.producer(name)
        if known is not None:
            if known.size and np.abs(known.astype(np.float64)).max() > 1 << 16:
                return False
        elif producer is None:
            return False
        elif producer.op not in _COUNTING and (producer.op, name) != ("TopK", producer.outputs[-1]):
            pending += producer.present_inputs
    return True


FALLBACKS = (with_equal_scales, folded, in_floats, in_a_wider_type)
