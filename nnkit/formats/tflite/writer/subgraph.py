"""The operators of one graph."""

from __future__ import annotations

from collections.abc import Sequence

from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.tflite.originals import original_of
from nnkit.formats.tflite.records import Subgraph
from nnkit.formats.tflite.writer.aliasing import with_protective_copies
from nnkit.formats.tflite.writer.drafts import Draft, write_node
from nnkit.formats.tflite.writer.fusing import fused
from nnkit.formats.tflite.writer.numbering import Numbering
from nnkit.formats.tflite.writer.state import State
from nnkit.formats.tflite.writer.verbatim import unchanged_layers
from nnkit.ir import Graph, Node, Shape, Value
from nnkit.rewrite import with_input_shapes

# A file declares sizes even for dims that may change, and LiteRT starts with those.
_SAMPLE_SIZES = (1, 32, 256, 4096)


class SubgraphWriter:
    def __init__(self, graph: Graph, for_device: bool = False) -> None:
        self.graph = graph
        self.state = State(graph)
        self.problems = list(self.state.problems)
        self.nodes: dict[Draft, Node] = {}
        unchanged = unchanged_layers(graph)
        for node in graph.nodes:
            if node.id not in unchanged:
                self._add(node)
            elif repeated := unchanged[node.id]:
                self.nodes[repeated] = node
        drafts = self._needed(self.state.around(list(self.nodes)))
        self.drafts = with_protective_copies(graph, fused(graph, drafts, for_device))

    @property
    def heads(self) -> dict[str, Node]:
        """By output, the node that each operator was written for, before it took in others."""
        return {y.name: self.nodes[x] for x in self.drafts if x in self.nodes for y in x.outputs}

    def _add(self, node: Node) -> None:
        if node.op != "Opaque":
            try:
                self.nodes |= dict.fromkeys(write_node(self.graph, node), node)
            except UnsupportedError as error:
                self.problems.append((node, str(error)))
        elif not self._is_stored_by_its_user(node):
            self.problems.append((node, node.attrs["reason"] or "opaque"))

    def _is_stored_by_its_user(self, node: Node) -> bool:
        """Whether it is a constant of a type that only opaque TFLite operators take."""
        users = self.graph.consumers(node.outputs[0])
        is_constant = not node.inputs and node.sources[-1].op == "constant"
        return is_constant and bool(users) and all(map(original_of, users))

    def _needed(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Without those that others have taken in. What was idle in the source stays."""
        wanted: set[object] = set(self.graph.own_outputs)
        kept = []
        for draft in reversed(drafts):
            names = (y.name for y in draft.outputs)
            is_idle = draft.original and not any(map(self.graph.is_used, names))
            if is_idle or not draft.outputs or not wanted.isdisjoint(draft.outputs):
                kept.append(draft)
                wanted.update(draft.inputs)
        return kept[::-1]

    def records(self, name: str) -> Subgraph:
        numbering = Numbering(self.graph, self.drafts, self._samples(), self.state.tensors)
        return numbering.subgraph(name)

    def _samples(self) -> dict[str, Shape]:
        """Shapes for the values with named dims, from the smallest inputs that the graph takes."""
        free = [x for x in self.graph.own_inputs if x.type.size is None]
        if not free or any(draft.original for draft in self.drafts):
            return {}
        for size in _SAMPLE_SIZES:
            try:
                sized = with_input_shapes(self.graph, {x.name: _sized(x, size) for x in free})
            except InputError:
                continue
            return {value.name: value.shape for value in sized.values}
        return {}


def _sized(x: Value, size: int) -> Shape:
    shape = x.type.one_batch.shape if x.rank > 1 else x.shape
    return tuple(size if isinstance(dim, str) else dim for dim in shape)
