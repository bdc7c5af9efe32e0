"""What a layer costs at given sizes. A cost that these do not decide is None."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.ir import Graph, Layer, Node, Value, layers_of, subgraphs_of, substituted
from nnkit.ops.base import data_ports, op_of
from nnkit.ops.control.loop import Loop
from nnkit.ops.quantized.parameters import dequantizes


class Cost(NamedTuple):
    parameters: int
    macs: int | None
    weight_bytes: int
    output_bytes: int | None


class Sized(NamedTuple):
    """A graph with its types inferred at `sizes`, which also hold for what opaque ops declare."""

    graph: Graph
    sizes: Mapping[str, int] = {}

    @property
    def note(self) -> str:
        listed = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        return listed and f"costs at {listed}"

    def value(self, name: str) -> Value:
        value = self.graph.value(name)
        if value.type.size is not None:
            return value
        shape = [substituted(dim, dict(self.sizes.items())) for dim in value.shape]
        return replace(value, type=value.type.with_shape(shape))

    def inside(self, node: Node, subgraph: Graph) -> Sized:
        """One run of a subgraph. A loop's results have the sizes that hold in every round."""
        arguments = node.present_inputs
        if node.op == "If":
            arguments = arguments[1:]
        elif node.op == "While":
            arguments = node.outputs
        elif node.op == "Loop":
            carried = node.attrs["carried"]
            arguments = node.outputs[:carried] + arguments[2 + carried :]
        sizes: dict[str, int] = {}
        for parameter, argument in zip(subgraph.inputs[::-1], arguments[::-1], strict=False):
            dims = zip(subgraph.value(parameter).shape, self.value(argument).shape, strict=False)
            sizes |= {a: b for a, b in dims if isinstance(a, str) and isinstance(b, int)}
        return Sized(subgraph, sizes)


class Weights:
    """Whose weights each constant of a graph counts as. Each counts once, so costs add up."""

    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        users = defaultdict(list)
        for layer in layers:
            for value in layer.inputs:
                users[value.name].append(layer)
        self.unpackers = {
            layer.outputs[0].name: layer
            for layer in layers
            if not layer.inputs
            and len(layer.outputs) == len(users[layer.outputs[0].name]) == 1
            and layer.outputs[0].name not in graph.outputs
            and all(node.op == "Cast" or dequantizes(graph, node) for node in layer.nodes)
        }
        """By its output, each layer that dequantizes a constant for just one other layer."""
        self.owners: dict[str, Layer] = {}
        """By a constant's name, the first layer that computes with it."""
        for layer in layers:
            for value in self._used_by(layer):
                self.owners.setdefault(value.name, layer)

    def _used_by(self, layer: Layer) -> list[Value]:
        if layer.outputs[0].name in self.unpackers:
            return []
        parts = (self.unpackers[x.name] for x in layer.inputs if x.name in self.unpackers)
        return [*{x.name: x for part in (layer, *parts) for x in weights_of(part)}.values()]

    def of(self, layer: Layer) -> list[Value]:
        return [value for value in self._used_by(layer) if self.owners[value.name] is layer]


def cost_of(sized: Sized, layer: Layer, weights: Weights) -> Cost:
    own = weights.of(layer)
    nested = total_cost(
        cost for node in layer.nodes for g in subgraphs_of(node) for cost in _layer_costs(g)
    )
    return Cost(
        parameters=sum(value.type.size or 0 for value in own) + nested.parameters,
        macs=_total(_macs(sized, node) for node in layer.nodes),
        weight_bytes=sum(value.type.nbytes or 0 for value in own) + nested.weight_bytes,
        output_bytes=_total(sized.value(value.name).type.nbytes for value in layer.outputs),
    )


def _layer_costs(graph: Graph) -> list[Cost]:
    weights = Weights(graph, layers := layers_of(graph))
    return [cost_of(Sized(graph), layer, weights) for layer in layers]


def total_cost(costs: Iterable[Cost]) -> Cost:
    parameters, macs, weight_bytes, output_bytes = zip(Cost(0, 0, 0, 0), *costs, strict=True)
    return Cost(sum(parameters), _total(macs), sum(weight_bytes), _total(output_bytes))


def known_part(cost: Cost) -> Cost:
    """For a lower bound on a total."""
    return Cost(*(number or 0 for number in cost))


def weights_of(layer: Layer) -> list[Value]:
    """The layer's constants, without those that only configure it, such as shapes and axes."""
    used_as_data = {node.inputs[port] for node in layer.nodes for port in data_ports(node)}
    return [value for value in layer.constants if value.name in used_as_data]


def _macs(sized: Sized, node: Node) -> int | None:
    if node.op == "Opaque":
        return None
    op = op_of(node)
    operands = [None if name is None else sized.value(name) for name in node.inputs]
    if isinstance(op, Loop):
        rounds = op.rounds(*map(sized.value, node.present_inputs[:2]))
    elif node.op == "Composite":
        rounds = 1
    else:
        return op.macs(sized.value(node.outputs[0]), *operands)
    body = sized.inside(node, node.attrs["body"])
    once = _total(_macs(body, inner) for inner in body.graph.nodes)
    return None if once is None or isinstance(rounds, str) else rounds * once


def _total(numbers: Iterable[int | None]) -> int | None:
    listed = list(numbers)
    return None if None in listed else sum(number or 0 for number in listed)
