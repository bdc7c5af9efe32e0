"""What a layer costs. A named batch counts as 1; a cost that other names decide is None."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from nnkit.ir import Graph, Layer, Node, Value, layers_of, subgraphs_of
from nnkit.ops.base import data_ports, op_of


class Cost(NamedTuple):
    parameters: int
    macs: int | None
    weight_bytes: int
    output_bytes: int | None


def cost_of(graph: Graph, layer: Layer) -> Cost:
    inner = [g for node in layer.nodes for g in subgraphs_of(node)]
    nested = total_cost(cost_of(g, part) for g in inner for part in layers_of(g))
    weights = weights_of(graph, layer)
    return Cost(
        parameters=sum(value.type.size or 0 for value in weights) + nested.parameters,
        macs=_total(_macs(graph, node) for node in layer.nodes),
        weight_bytes=sum(value.type.nbytes or 0 for value in weights) + nested.weight_bytes,
        output_bytes=_total(value.type.one_batch.nbytes for value in layer.outputs),
    )


def total_cost(costs: Iterable[Cost]) -> Cost:
    parameters, macs, weight_bytes, output_bytes = zip(Cost(0, 0, 0, 0), *costs, strict=True)
    return Cost(sum(parameters), _total(macs), sum(weight_bytes), _total(output_bytes))


def weights_of(graph: Graph, layer: Layer) -> list[Value]:
    """The layer's constants, without those that only configure it, such as shapes and axes."""
    used_as_data = {node.inputs[port] for node in layer.nodes for port in data_ports(node)}
    return [value for value in layer.constants if value.name in used_as_data]


def _macs(graph: Graph, node: Node) -> int | None:
    if node.op == "Composite":
        body = node.attrs["body"]
        return _total(_macs(body, inner) for inner in body.nodes)
    output, *_ = map(_one_batch, graph.outputs_of(node))
    return op_of(node).macs(output, *(v and _one_batch(v) for v in graph.inputs_of(node)))


def _one_batch(value: Value) -> Value:
    return replace(value, type=value.type.one_batch)


def _total(numbers: Iterable[int | None]) -> int | None:
    listed = list(numbers)
    return None if None in listed else sum(number or 0 for number in listed)
