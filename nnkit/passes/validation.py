"""Checking the graph that a user's pass returns, which may have been made without patches."""

from __future__ import annotations

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Graph, Node, Value, subgraphs_of
from nnkit.ops import OPS, op_of
from nnkit.ops.base import require
from nnkit.ops.inference import infer_outputs


def validate(graph: Graph, before: Graph) -> None:
    """Refuse a graph that cannot run as its types say. What it shares with `before` is trusted."""
    known: set[Node | Value] = set()
    _collect(before, known)
    _validate(graph, known)


def _collect(graph: Graph, records: set[Node | Value]) -> None:
    records.update(graph.nodes, graph.values)
    for node in graph.nodes:
        for inner in subgraphs_of(node):
            _collect(inner, records)


def _validate(graph: Graph, known: set[Node | Value]) -> None:
    for role, names in ("inputs", graph.inputs), ("outputs", graph.outputs):
        is_listed = isinstance(names, tuple | list) and all(isinstance(x, str) for x in names)
        require(is_listed, f"its {role} must be a tuple of names, not {names!r}")
    for name in graph.inputs:
        require(graph.value(name).data is None, f"its input {name!r} is a constant")
    available = set(graph.inputs)
    require(len(available) == len(graph.inputs), "it lists an input twice")

    def check_available(name: str, role: str) -> None:
        is_constant = name in graph and graph.value(name).data is not None
        require(name in available or is_constant, f"nothing computes {name!r}, {role}")
        if is_constant and (value := graph.value(name)) not in known:
            data = np.asarray(value.data)
            require(
                (data.dtype, data.shape) == (value.dtype, value.shape),
                f"{name!r} is {value.type}, but its data is {data.dtype}{list(data.shape)}",
            )

    for node in graph.nodes:
        for name in node.present_inputs:
            check_available(name, f"which {node.describe()} needs")
        for name in node.outputs:
            is_new = name not in available and graph.value(name).data is None
            require(is_new, f"{node.describe()} computes {name!r}, which has a value already")
            available.add(name)
        for inner in subgraphs_of(node):
            _validate(inner, known)
        records = (node, *filter(None, graph.inputs_of(node)), *graph.outputs_of(node))
        if node.op != "Opaque" and not known.issuperset(records):
            try:
                _check_types(graph, node)
            except GraphError as error:
                raise GraphError(f"in {node.describe()}, {error}") from None
    for name in graph.outputs:
        check_available(name, "which is an output")
    for variable in graph.variables:
        require(
            variable.read in (None, *graph.inputs) and variable.written in (None, *graph.outputs),
            f"the input or output that holds the variable {variable.name!r} is missing",
        )


def _check_types(graph: Graph, node: Node) -> None:
    require(node.op in OPS, f"there is no op named {node.op!r}")
    try:
        op = op_of(node)
    except TypeError as error:
        raise GraphError(f"the attributes do not fit: {error}") from None
    outputs = graph.outputs_of(node)
    inferred = infer_outputs(op, graph.inputs_of(node), [value.quant for value in outputs])
    for value, (type_, contents) in zip(outputs, inferred, strict=True):
        require(
            value.dtype == type_.dtype and value.type.admits(type_.shape),
            f"{value.name!r} is declared as {value.type}, but comes out as {type_}",
        )
        if value.known is not None and contents is not None and contents.dtype != object:
            require(
                np.array_equal(value.known, contents),
                f"{value.name!r} is declared to hold {value.known}, but comes out as {contents}",
            )
