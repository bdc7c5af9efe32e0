"""Giving an input another shape, although the graph was made for the one that it has."""

from __future__ import annotations

from dataclasses import replace

from nnkit.errors import GraphError, InputError
from nnkit.ir import Dim, Graph, Node, Shape, format_shape, subgraphs_of
from nnkit.ops import OPS
from nnkit.ops.base import OTHER
from nnkit.rewrite.batches import check_batch, resized_axes
from nnkit.rewrite.retype import infer_again

_ADVICE = "nnkit.load with shapes= reads the model for others"


def resize_input(graph: Graph, name: str, shape: Shape) -> None:
    """In place. Named dims that get a size get it in the other inputs too."""
    old = graph.copy()
    if len(shape) != len(was := graph.value(name).shape):
        raise InputError(f"{name!r} is {format_shape(was)}, so it cannot be {format_shape(shape)}")
    named: dict[Dim, Dim] = {a: b for a, b in zip(was, shape, strict=True) if isinstance(a, str)}
    for value in map(graph.value, graph.inputs):
        dims = shape if value.name == name else [named.get(dim, dim) for dim in value.shape]
        graph.put_value(replace(value, type=value.type.with_shape(dims)))
    for node in graph.nodes:
        pairs = [(old.value(x), graph.value(x)) for x in node.present_inputs]
        if all(a.type == b.type and a.contents is b.contents for a, b in pairs):
            continue
        try:
            infer_again(graph, node)
        except GraphError as error:
            raise InputError(
                f"with {name!r} as {format_shape(shape)}, {node.describe()} fails: {error}"
            ) from None
        if _is_tied(node, old, graph):
            raise InputError(f"{node.describe()} was made for the old sizes; {_ADVICE}")
    if len(was) > 1 and isinstance(was[0], int) and shape[0] != was[0] and shape[1:] == was[1:]:
        check_batch(old, graph, was[0])


def _is_tied(node: Node, old: Graph, new: Graph) -> bool:
    if subgraphs_of(node):
        return any(resized_axes(old.value(x), new.value(x)) for x in node.present_inputs)
    op = OPS[node.op]
    # A reader or a pass may have worked out its constants from the old sizes.
    if not (op.takes_sizes or (op.family == OTHER and op.control_ports)):
        return False
    operands = new.inputs_of(node)
    controls = (x for port, x in enumerate(operands) if x and port in op.control_ports)
    if any(value.data is None for value in controls):
        return False
    x, y, new_x, new_y = (
        graph.value(name)
        for graph in (old, new)
        for name in (node.inputs[0], node.outputs[0])
        if name
    )
    axes = resized_axes(x, new_x)
    if node.op == "Reshape":  # any other misfit changes the number of elements
        return 0 in axes and x.shape[:1] == y.shape[:1] and new_x.shape[0] != new_y.shape[0]
    if x.rank != y.rank:
        return bool(axes)
    return not all(_scales_alike(*(v.shape[axis] for v in (x, y, new_x, new_y))) for axis in axes)


def _scales_alike(x: Dim, y: Dim, new_x: Dim, new_y: Dim) -> bool:
    if isinstance(x, str) or isinstance(y, str) or isinstance(new_x, str) or isinstance(new_y, str):
        return x == y and new_x == new_y
    return y * new_x == x * new_y
