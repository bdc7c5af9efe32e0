"""TFLite as a target: it takes a node that builtins can write, or that its source file had."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

import nnkit.formats.tflite.writer.operators  # noqa: F401
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.writer.drafts import (
    LOWERINGS,
    WRITERS,
    data_values,
    is_single_scale,
    write_node,
)
from nnkit.formats.tflite.writer.dynamic_range import join_dynamic_range
from nnkit.formats.tflite.writer.infinities import keep_infinities
from nnkit.formats.tflite.writer.tidying import fold_foreign_scale, tidy
from nnkit.formats.tflite.writer.verbatim import unchanged_layers
from nnkit.ir import Graph, Node, Value
from nnkit.lowering import BaseTarget, Lowering, NodePatch
from nnkit.lowering.dtypes import between_quantizers, in_dtype, takes_other_dtypes
from nnkit.lowering.legalizer import rewrite_node
from nnkit.ops import Op
from nnkit.passes import qdq_to_quantized
from nnkit.passes.folding import fold
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule

_COUNTING = ("Shape", "ArgMax", "ArgMin", "NonZero")


def with_equal_scales(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
    """An op that picks among its operands can be requantized before or after, with one rounding."""
    takes_alike = at.node.op in WRITERS and WRITERS[at.node.op][1] == "alike"
    if not (op.selects and takes_alike and at.y.quant):
        return None
    quants = {x.quant for x in data_values(at.graph, at.node)}
    if len(quants) == 1 or not all(map(is_single_scale, quants)):
        return None
    given = [
        at.stored_as(x, at.y.quant) if x and port not in op.control_ports else x
        for port, x in enumerate(operands)
    ]
    return at.redo(at.node, given)


def folded(at: NodePatch, op: Op, *operands: Value | None) -> Sequence[Value] | None:
    result = fold(at, at.node, unpack_weights=True)
    return None if isinstance(result, NoMatch) else result


def sizes_in_int32(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
    """Few kernels take int64, and LiteRT's own sizes have 32 bits."""
    if at.dtype != np.int64 or at.is_quantized or not takes_other_dtypes(at.node):
        return None
    if not all(_counts_elements(at.graph, x) for x in data_values(at.graph, at.node)):
        return None
    return in_dtype(at, np.dtype(np.int32))


def _counts_elements(graph: Graph, x: Value) -> bool:
    """Whether `x` is computed from nothing but tensors' sizes, places and small constants."""
    pending, seen = [x.name], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        known, producer = graph.value(name).known, graph.producer(name)
        if known is not None:
            if known.size and np.abs(known.astype(np.float64)).max() > 1 << 16:
                return False
        elif producer is None:
            return False
        elif producer.op not in _COUNTING and (producer.op, name) != ("TopK", producer.outputs[-1]):
            pending += producer.present_inputs
    return True


FALLBACKS = tuple(map(Lowering, (with_equal_scales, folded, between_quantizers, sizes_in_int32)))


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
        apply_rules(graph, [join_dynamic_range, fold_foreign_scale])
        keep_infinities(graph, self.copied(graph))
        return graph

    def finish(self, graph: Graph) -> None:
        tidy(graph, self.copied(graph))
