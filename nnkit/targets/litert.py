"""A runtime for TFLite files as a target: it takes a node if it takes the node's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.tflite.writer.drafts import write_node
from nnkit.formats.tflite.writer.subgraph import SubgraphWriter
from nnkit.formats.tflite.writer.target import TfliteTarget
from nnkit.ir import Graph, Node, TensorType
from nnkit.lowering import Target, legalize
from nnkit.ops import refuse_nodes
from nnkit.passes import simplify
from nnkit.rewrite import with_input_shapes
from nnkit.targets.operators import Operator, operators_of

Problems = list[tuple[Node, str]]


class LiteRTTarget(Target):
    channels_last = True
    name: str
    check: Callable[[Operator], None]
    """Raises an UnsupportedError for an operator that the runtime does not take."""

    def __repr__(self) -> str:
        return self.name

    def __call__(self, graph: Graph) -> Graph:
        result = self.lowered(graph)
        refuse_nodes(graph, f"make {self} take", self.problems(result))
        return result

    def lowered(self, graph: Graph) -> Graph:
        """`graph` as it is written for the runtime, which may still refuse some of it."""
        return legalize(simplify(graph), self, TfliteTarget())

    def why_not(self, graph: Graph, node: Node) -> str | None:
        try:
            for operator in operators_of(graph, write_node(graph, node)):
                self.check(operator)
        except UnsupportedError as error:
            return str(error)
        return None

    def problems(self, graph: Graph) -> Problems:
        """What the runtime does not take of the file for a graph that is lowered to TFLite."""
        writer = SubgraphWriter(graph)
        return [*writer.problems, *self._refused(writer)]

    def _refused(self, writer: SubgraphWriter) -> Iterator[tuple[Node, str]]:
        graph, node = writer.graph, next(iter(writer.graph.nodes), None)
        for operator in operators_of(graph, writer.drafts, _declared_types(graph)):
            node = writer.nodes.get(operator.draft, node)
            assert node
            try:
                self.check(operator)
            except UnsupportedError as error:
                yield node, f"{operator.name}: {error}"
                continue
            for callee in operator.options.values():
                yield from self.problems(callee) if isinstance(callee, Graph) else ()


def _declared_types(graph: Graph) -> dict[str, TensorType]:
    """A runtime plans for the sizes that the file declares, where a free dim is 1."""
    shapes = {
        x.name: tuple(1 if isinstance(dim, str) else dim for dim in x.shape)
        for x in graph.own_inputs
        if x.type.size is None
    }
    with suppress(InputError):
        return {x.name: x.type for x in with_input_shapes(graph, shapes).values} if shapes else {}
    return {}
