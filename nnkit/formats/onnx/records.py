"""A graph's nodes as plain records, in an order that can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import networkx as nx
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
)

from nnkit.errors import FileError
from nnkit.formats.onnx.tensors import text


@dataclass(frozen=True, eq=False)
class Operator:
    """One node of the file. An empty name is an absent input or output."""

    op: str
    domain: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto]
    captures: tuple[str, ...]
    """What its subgraphs use of the graphs around them."""
    name: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return next(filter(None, self.outputs), self.op)

    @property
    def qualified_op(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op


def domain_of(domain: str | bytes) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def initializers_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    sparse = {text(tensor.values.name): tensor for tensor in graph.sparse_initializer}
    return {**{text(tensor.name): tensor for tensor in graph.initializer}, **sparse}


def functions_of(model: ModelProto) -> dict[tuple[str, str, str], FunctionProto]:
    return {(domain_of(f.domain), text(f.name), text(f.overload)): f for f in model.functions}


def operators_of(
    nodes: Sequence[NodeProto],
    is_given: Callable[[str], bool],
    bindings: Mapping[str, AttributeProto],
) -> list[Operator]:
    """The nodes, sorted. `bindings` are the attributes of the function that they are part of."""
    operators = [_operator(node, bindings) for node in nodes]
    producers: dict[str, int] = {}
    for index, operator in enumerate(operators):
        for name in filter(None, operator.outputs):
            if name in producers:
                raise FileError(f"it is damaged: {name!r} is computed twice")
            producers[name] = index
    order = nx.DiGraph()
    order.add_nodes_from(range(len(operators)))
    for index, operator in enumerate(operators):
        for name in filter(None, operator.inputs + operator.captures):
            if name in producers:
                order.add_edge(producers[name], index, tensor=name)
            elif not is_given(name):
                raise FileError(
                    f"layer {operator.label!r} ({operator.op}) has a dangling input: "
                    f"nothing gives {name!r}"
                )
    try:
        return [operators[index] for index in nx.lexicographical_topological_sort(order)]
    except nx.NetworkXUnfeasible:
        names = [repr(order.edges[edge]["tensor"]) for edge in nx.find_cycle(order)]
        raise FileError(f"it has a cycle: {' -> '.join([*names[:8], names[0]])}") from None


def _operator(node: NodeProto, bindings: Mapping[str, AttributeProto]) -> Operator:
    attributes = {
        text(entry.name): bindings[text(entry.ref_attr_name)] if entry.ref_attr_name else entry
        for entry in node.attribute
        if not entry.ref_attr_name or text(entry.ref_attr_name) in bindings
    }
    return Operator(
        text(node.op_type),
        domain_of(node.domain),
        text(node.overload),
        tuple(map(text, node.input)),
        tuple(map(text, node.output)),
        attributes,
        tuple(dict.fromkeys(_captures(attributes.values()))),
        text(node.name),
        {text(entry.key): text(entry.value) for entry in node.metadata_props},
    )


def _captures(attributes: Iterable[AttributeProto]) -> Iterator[str]:
    for attribute in attributes:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            own = {"", *initializers_of(graph), *(text(entry.name) for entry in graph.input)}
            own.update(text(name) for node in graph.node for name in node.output)
            used = [text(entry.name) for entry in graph.output]
            for node in graph.node:
                used += [*map(text, node.input), *_captures(node.attribute)]
            yield from (name for name in used if name not in own)
