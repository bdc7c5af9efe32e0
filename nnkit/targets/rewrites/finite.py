"""Whether a tensor can hold an infinity or a NaN, which multiplying by 0 would not remove."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Value
from nnkit.ops import OPS

_SINGULAR = ("Div", "Reciprocal", "Log", "Log1p", "Sqrt", "Rsqrt", "Pow", "Exp", "Expm1", "Tan")
_SINGULAR += ("Asin", "Acos", "Acosh", "Atanh", "Sinh", "Cosh", "Mod", "LogSoftmax")  # type: ignore[assignment]
_MAX_VISITS = 64


def is_finite(graph: Graph, x: Value) -> bool:
    """The model's inputs, and the results of layers with weights, are taken to be."""
    pending, seen = [x.name], {x.name}
    while pending:
        value = graph.value(pending.pop())
        if value.dtype.kind != "f":
            continue
        if value.data is not None and not np.isfinite(value.data).all():
            return False
        node = graph.producer(value.name)
        if node is None or OPS[node.op].weight_ports or OPS[node.op].family == "dense":
            continue
        last = graph.value(node.present_inputs[-1]).data if node.inputs else None
        is_scaling = node.op == "Div" and last is not None and last.all()
        if (node.op in _SINGULAR and not is_scaling) or len(seen) > _MAX_VISITS:
            return False
        pending += set(node.present_inputs) - seen
        seen.update(node.present_inputs)
    return True
