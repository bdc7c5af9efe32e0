"""The graph as people see it: the nodes of one source layer count as one layer."""

from __future__ import annotations

from dataclasses import dataclass

import networkx as nx

from nnkit.ir.graph import Graph
from nnkit.ir.provenance import SourceLayer
from nnkit.ir.records import Node, Value

_FUSED_ACTIVATIONS = ("Relu", "Clip", "Tanh")


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    """The public name of its first output; see `tensor_names`."""
    op: str
    """The source file's word for it, or the op's own name if a rule added or split it off."""
    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    constants: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def source(self) -> SourceLayer:
        """The source layer whose node name and module it goes by."""
        return self.nodes[0].source


def tensor_names(graph: Graph) -> dict[str, str]:
    """The public name of each value: its source tensor's, unless another value bears that."""
    names: dict[str, str] = {}
    claimed: set[str] = set()
    for value in graph.values:
        free = (o.tensor for o in value.origins if not (o.tensor in graph or o.tensor in claimed))
        keeps_own = (
            value.name in graph.inputs
            or value.name in graph.outputs
            or any(origin.tensor == value.name for origin in value.origins)
        )
        names[value.name] = value.name if keeps_own else next(free, value.name)
        claimed.add(names[value.name])
    return names


def layers_of(graph: Graph) -> list[Layer]:
    """The layers, in the order in which they finish."""
    together = nx.utils.UnionFind()
    for node in graph.nodes:
        for producer in filter(None, map(graph.producer, node.present_inputs)):
            # A node that has taken in earlier layers still belongs to its own, the last.
            is_one = producer.sources[-1:] == node.sources[-1:]
            if is_one and not (producer.made_by or node.made_by):
                together.union(producer.id, node.id)
    groups: dict[int, list[Node]] = {}
    for node in reversed(graph.nodes):
        groups.setdefault(together[node.id], []).append(node)
    names = tensor_names(graph)
    return [_layer(graph, tuple(reversed(group)), names) for group in reversed(groups.values())]


def _layer(graph: Graph, nodes: tuple[Node, ...], names: dict[str, str]) -> Layer:
    ids = {node.id for node in nodes}
    made = {name: graph.value(name) for node in nodes for name in node.outputs}
    used = {name: graph.value(name) for n in nodes for name in n.present_inputs if name not in made}
    outputs = [
        value
        for name, value in made.items()
        if name in nodes[-1].outputs
        or name in graph.outputs
        or value.origins
        or any(consumer.id not in ids for consumer in graph.consumers(name))
    ]
    outputs.sort(key=lambda value: all(o.tensor != nodes[0].layer_name for o in value.origins))
    first = nodes[0]
    has_own_word = first.made_by or _is_left_over(graph, first)
    return Layer(
        name=names[outputs[0].name],
        op=first.op if has_own_word else " + ".join(source.op for source in first.sources),
        nodes=nodes,
        inputs=tuple(value for value in used.values() if value.data is None),
        constants=tuple(value for value in used.values() if value.data is not None),
        outputs=tuple(outputs),
    )


def _is_left_over(graph: Graph, node: Node) -> bool:
    """Whether it is the fused activation of a layer whose main op a rule has replaced."""
    producer = graph.producer(node.present_inputs[0]) if node.op in _FUSED_ACTIVATIONS else None
    return bool(producer and producer.made_by and producer.sources[-1:] == node.sources[-1:])
