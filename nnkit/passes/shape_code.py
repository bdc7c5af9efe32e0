"""Less shape code: each shape that inference knows is computed once, from the inputs' dims.

x ─ MatMul ─ Shape ─ Gather ─ Unsqueeze ─ Concat ─> [batch, 4]   becomes   x ─ Shape ─ Concat
"""

from __future__ import annotations

from typing import cast

from nnkit.ir import UNKNOWN, Graph, Node, Value, dim_product
from nnkit.patterns import constant, op, tensor
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.shape_code import Places, ShapeCode, constant_target, note_places, reshaped
from nnkit.rewrite.views import REGROUPINGS


def share_shape_code(graph: Graph) -> None:
    """In place, and only if fewer nodes result."""
    if any(_holds_dims(value) for node in graph.nodes for value in graph.outputs_of(node)):
        trial = graph.copy()
        _rewrite(trial)
        if len(trial.nodes) < len(graph.nodes):
            _rewrite(graph)


def _holds_dims(value: Value) -> bool:
    contents = value.contents
    is_named = contents is not None and contents.dtype == object and value.dtype.kind == "i"
    return is_named and value.rank < 2 and UNKNOWN not in contents  # type: ignore[operator]


def _is_shape_code(graph: Graph, node: Node) -> bool:
    return bool(node.outputs) and all(map(_holds_dims, graph.outputs_of(node)))


def _rewrite(graph: Graph) -> None:
    places = note_places({}, map(graph.value, graph.inputs))
    for node in graph.nodes:
        if node.id not in graph:
            continue
        if node.op == "Shape":
            # Another tensor that has the dim would gain a user, which could block a fusion.
            note_places(places, [graph.value(graph.node(node.id).present_inputs[0])])
        for name in node.outputs:
            if name in graph and _holds_dims(old := graph.value(name)):
                users = graph.consumers(name)
                if name in graph.outputs or not all(_is_shape_code(graph, x) for x in users):
                    _replace(graph, graph.node(node.id), old, places)


def _replace(graph: Graph, node: Node, old: Value, places: Places) -> None:
    assert old.contents is not None
    patch = Patch(graph, node, "fold_constants")
    if new := ShapeCode(patch, places).vector(old.contents.ravel().tolist()):
        new = new if old.rank else patch.shared("Squeeze", new)
        patch.replace(
            old, new if new.dtype == old.dtype else patch.shared("Cast", new, to=old.dtype)
        )
        if not patch.is_empty:
            patch.commit()


_ROWS = op("Gemm", tensor("rows"), constant("weights"), ..., alpha=1.0, beta=1.0, transA=False)


@rule(op("Reshape", _ROWS.named("product"), ...))
def keep_leading_axes(
    patch: Patch, node: Node, rows: Value, weights: Value, product: Value
) -> Value | NoMatch:
    """A Gemm between Reshapes that undo each other, or need shape code, is a MatMul."""
    [y], flatten = patch.graph.outputs_of(node), patch.producer(rows, *REGROUPINGS)
    x = patch.operands(flatten)[0] if flatten else rows
    leads = [
        y.shape[:end] for end in range(2, y.rank) if dim_product(*y.shape[:end]) == rows.shape[0]
    ]
    if not leads or x.quant:
        return NoMatch("it does not split the rows")
    shape = (*(x.shape[:-1] if x.shape[:-1] in leads else leads[0]), rows.shape[1])
    if shape != x.shape and constant_target(product.shape, y.shape) is not None:
        return NoMatch("a MatMul would need as many Reshapes")
    if (target := constant_target(x.shape, shape)) is None:
        return NoMatch("the rows are not flattened from the same axes")
    gemm = cast("Node", patch.graph.producer(product.name))
    bias = patch.operands(gemm)[2:]
    if any(b.rank > 1 for b in bias):
        return NoMatch("its bias is a matrix")
    x = x if x.shape == shape else patch.op("Reshape", x, target)
    weights = patch.transpose(weights, (1, 0)) if gemm.attrs["transB"] else weights
    result = patch.recast(gemm, "MatMul", x, weights)
    result = patch.recast(gemm, "Add", result, *bias) if bias else result
    return reshaped(patch, result, y.shape) or NoMatch("no tensor tells its dims")
