"""Rewrites for any op whose kernel lacks the node's types. They are tried last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.formats.tflite.writer.drafts import WRITERS, data_ports, is_single_scale
from nnkit.ir import Graph, Value
from nnkit.lowering import Lowering, LoweringPatch
from nnkit.lowering.dtypes import between_quantizers, in_dtype, takes_other_dtypes
from nnkit.ops import Op
from nnkit.passes.folding import fold
from nnkit.rewrite import NoMatch

_COUNTING = ("Shape", "ArgMax", "ArgMin", "NonZero")


def with_equal_scales(at: LoweringPatch, op: Op, *operands: Value | None) -> list[Value] | None:
    """An op that picks among its operands can be requantized before or after, with one rounding."""
    quants = [x.quant for x in data_ports(at.graph, at.node)]
    takes_alike = at.node.op in WRITERS and WRITERS[at.node.op][1] == "alike"
    if not (
        takes_alike and at.y.quant and len(set(quants)) > 1 and all(map(is_single_scale, quants))
    ):
        return None
    if not op.selects:
        return None
    given = [
        at.stored_as(x, at.y.quant) if x and port not in op.control_ports else x
        for port, x in enumerate(operands)
    ]
    return at.redo(at.node, given)


def folded(at: LoweringPatch, op: Op, *operands: Value | None) -> Sequence[Value] | None:
    result = fold(at, at.node, unpack_weights=True)
    return None if isinstance(result, NoMatch) else result


def sizes_in_int32(at: LoweringPatch, op: Op, *operands: Value | None) -> list[Value] | None:
    """Few kernels take int64, and LiteRT's own sizes have 32 bits."""
    if at.dtype != np.int64 or at.is_quantized or not takes_other_dtypes(at.node):
        return None
    if not all(_counts_elements(at.graph, x) for x in data_ports(at.graph, at.node)):
        return None
    return in_dtype(at, np.dtype(np.int32))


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


FALLBACKS = tuple(map(Lowering, (with_equal_scales, folded, between_quantizers, sizes_in_int32)))
