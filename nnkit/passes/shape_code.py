"""Computing each shape once, from the inputs' dims, wherever inference knows it.

x ─ MatMul ─ Shape ─ Gather ─ Unsqueeze ─ Concat ─> [batch, 4]   becomes   x ─ Shape ─ Concat
"""

from __future__ import annotations

from nnkit.ir import UNKNOWN, Graph, Node, Value
from nnkit.rewrite import Patch
from nnkit.rewrite.shape_code import Places, ShapeCode, note_places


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
