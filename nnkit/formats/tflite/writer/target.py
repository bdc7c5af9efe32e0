"""TFLite as a target: it takes a node that builtins can write, or that its source file had."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import nnkit.formats.tflite.writer.operators  # noqa: F401
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.writer.drafts import LOWERINGS, write_node
from nnkit.formats.tflite.writer.fallbacks import FALLBACKS
from nnkit.formats.tflite.writer.infinities import keep_infinities
from nnkit.formats.tflite.writer.tidying import fold_foreign_scale, tidy
from nnkit.formats.tflite.writer.verbatim import unchanged_layers
from nnkit.ir import Graph, Node, Value
from nnkit.lowering import BaseTarget
from nnkit.lowering.legalizer import rewrite_node
from nnkit.passes import qdq_to_quantized
from nnkit.passes.folding import fold
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule

# A constant that is computed from smaller ones is stored only if it is no larger than this.
_MAX_GROWTH_BYTES = 1 << 16


@rule(quantized=True)
def fold_or_bypass(patch: Patch, node: Node) -> Value | Sequence[Value] | NoMatch:
    """For a node that needs no operator: its result is known, or is its operand."""
    if not isinstance(folded := fold(patch, node, _MAX_GROWTH_BYTES), NoMatch):
        return folded
    if node.op in ("Identity", "Cast", "Reshape", "Expand", "Tile"):
        x, y = patch.operands(node)[0], patch.value(node.outputs[0])
        if x.type == y.type and y.name not in patch.graph.outputs:
            return x
    return folded


class TfliteTarget(BaseTarget):
    channels_last = True
    rules = (fold_or_bypass,)
    lowerings = LOWERINGS
    fallbacks = FALLBACKS

    def why_not(self, graph: Graph, node: Node) -> str | None:
        try:
            write_node(graph, node)
        except UnsupportedError as error:
            return str(error)
        return None

    def copied(self, graph: Graph) -> Collection[int]:
        return unchanged_layers(graph)

    def prepare(self, graph: Graph) -> Graph:
        graph = qdq_to_quantized(graph).copy()
        copied = self.copied(graph)
        # Folding comes first, since the next steps look for constants.
        for key in [node.id for node in graph.nodes if node.id not in copied]:
            if key in graph:
                rewrite_node(fold_or_bypass, graph, graph.node(key))
        apply_rules(graph, [fold_foreign_scale])
        keep_infinities(graph, self.copied(graph))
        return graph

    def finish(self, graph: Graph) -> None:
        tidy(graph, self.copied(graph))
