"""What the reader keeps of each operator, so that a layer which no pass has changed can be written
as it was: as one operator, with its own options, sparse or packed weights and rounding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nnkit.formats.tflite.records import Operator, Subgraph
from nnkit.formats.tflite.tensors import Tensors
from nnkit.ir import Graph, Node, SourceLayer, Value


@dataclass(eq=False)
class Original:
    operator: Operator
    tensors: Tensors
    subgraphs: Sequence[Subgraph]
    """All of its file, since its options may name one."""
    operands: Sequence[Value | str | None]
    nodes: list[Node] = field(default_factory=list)
    """The nodes that it was read as."""
    values: dict[str, Value] = field(default_factory=dict)
    """Those that its nodes had at their ports."""

    def remember(self, graph: Graph, node_ids: Iterable[int]) -> None:
        self.nodes = [graph.node(key) for key in node_ids if key in graph]
        ports = (name for node in self.nodes for name in node.present_inputs + node.outputs)
        self.values = {name: graph.value(name) for name in ports}


@dataclass(frozen=True)
class OriginalLayer(SourceLayer):
    original: Original = field(repr=False, compare=False)


def original_of(node: Node) -> Original | None:
    """The operator of which the node is a part, if it was read from a TFLite file."""
    source = node.sources[-1] if node.sources and node.made_by is None else None
    return source.original if isinstance(source, OriginalLayer) else None
