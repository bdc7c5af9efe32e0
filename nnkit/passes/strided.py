"""PyTorch's `as_strided`, which its exporter spells as a Gather of computed indices.

x ─ Reshape [-1] ─ Gather(Range * stride + Range * stride ...) ─> y    becomes    x ─ Reshape ─> y
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Node, Value, dim_product
from nnkit.ops.dims import single_dim
from nnkit.patterns import op, tensor
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.views import REGROUPINGS, Run, View, joined

# A Range, a Mul and an Unsqueeze, then an Add for each axis.
_MAX_DEPTH = 10
_FLAT = tensor("x").where(lambda x: x.rank == 1 and x.data is None, "is no computed vector")


@rule(op("Gather", _FLAT, tensor("indices")))
def rearrange_instead_of_gathering(
    patch: Patch, node: Node, x: Value, indices: Value
) -> Value | NoMatch:
    view = _view(patch.graph, x, indices, _MAX_DEPTH) if indices.rank > 1 else None
    way = view and view.rearrangement()
    if not (way and patch.producer(x, *REGROUPINGS)):
        return NoMatch("it does not take each element of a flattened tensor once, at even steps")
    return way.applied(patch, x) or NoMatch("no tensor tells its dims")


def _view(graph: Graph, x: Value, indices: Value, depth: int) -> View | None:
    """What `indices` take of `x`, if they start at 0 and step evenly along each axis."""
    if (data := indices.data) is not None:
        places = np.indices(data.shape, sparse=True)
        steps = [int(np.diff(data, axis=axis).max(initial=0)) for axis in range(data.ndim)]
        if not data.size or np.any(data != sum(map(np.multiply, places, steps))):
            return None
        return View(x, tuple(joined([Run(*run)]) for run in zip(data.shape, steps, strict=True)))
    if not (depth and (node := graph.producer(indices.name))):
        return None
    operands = [graph.value(name) for name in node.present_inputs]
    if node.op == "Range":
        is_from_zero = single_dim(operands[0]) == 0
        run = Run(indices.shape[0], single_dim(operands[2]))
        return View(x, (joined([run]),)) if is_from_zero else None
    if node.op in REGROUPINGS:
        view = _view(graph, x, operands[0], depth - 1)
        return view and view.reshaped(indices.shape)
    if node.op == "Mul" and not operands[1].rank:
        view, factor = _view(graph, x, operands[0], depth - 1), single_dim(operands[1])
        axes = view.axes if view else ()
        scaled = (tuple(Run(n, dim_product(step, factor)) for n, step in axis) for axis in axes)
        return view and View(x, tuple(scaled))
    if node.op != "Add":
        return None
    a, b = (_view(graph, x, operand, depth - 1) for operand in operands)
    if not (a and b):
        return None
    first, second = (((),) * (indices.rank - len(v.axes)) + v.axes for v in (a, b))
    pairs = list(zip(first, second, strict=True))
    return None if any(map(all, pairs)) else View(x, tuple(p + q for p, q in pairs))
