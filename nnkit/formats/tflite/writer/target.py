"""Bringing a graph into forms that TFLite's builtins can say."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Sequence

import nnkit.formats.tflite.writer.operators  # noqa: F401
from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.tflite.writer.drafts import emit
from nnkit.formats.tflite.writer.fallbacks import FALLBACKS
from nnkit.formats.tflite.writer.infinities import keep_infinities
from nnkit.formats.tflite.writer.tidying import fold_foreign_scale, tidy
from nnkit.formats.tflite.writer.verbatim import unchanged_layers
from nnkit.ir import Graph, Node, Value
from nnkit.lowering.patch import BEFORE_LAYOUT, REFORMERS, Reform, Reformer
from nnkit.ops import Op, op_of
from nnkit.passes import qdq_to_quantized, to_nhwc
from nnkit.passes.folding import fold
from nnkit.rewrite import NoMatch, apply_rules

# A constant that is computed from smaller ones is stored only if it is no larger than this.
_MAX_GROWTH_BYTES = 1 << 16
# How often a node's own replacements may be replaced.
_MAX_DEPTH = 24


def legalized(graph: Graph) -> Graph:
    """`graph`, in which every node has a builtin, or else stands as it was."""
    if len(unchanged_layers(graph)) == len(graph.nodes):
        return graph
    graph = qdq_to_quantized(graph).copy()
    _reform_all(graph, lambda node: [])  # folding first, since the next steps look for constants
    apply_rules(graph, [fold_foreign_scale])
    keep_infinities(graph, unchanged_layers(graph))
    _reform_all(graph, lambda node: [r for r in REFORMERS[node.op] if r in BEFORE_LAYOUT])
    graph = to_nhwc(graph).copy()
    _reform_all(graph, _all_reformers)
    tidy(graph, unchanged_layers(graph))
    _reform_all(graph, _all_reformers)
    return graph


def _all_reformers(node: Node) -> list[Reformer]:
    return [*REFORMERS[node.op], *FALLBACKS]


def _reform_all(graph: Graph, reformers: Callable[[Node], Sequence[Reformer]]) -> None:
    unchanged: Collection[int] = unchanged_layers(graph)
    pending = deque((node.id, 0) for node in graph.nodes if node.id not in unchanged)
    while pending:
        key, depth = pending.popleft()
        if key not in graph or depth > _MAX_DEPTH:
            continue
        node, first_new = graph.node(key), graph.next_id
        if _reform(graph, node, [_shortcut]) or (
            (steps := reformers(node))
            and not _has_builtin(graph, node)
            and _reform(graph, node, steps)
        ):
            pending.extendleft(
                (new, depth + 1) for new in reversed(range(first_new, graph.next_id))
            )


def _has_builtin(graph: Graph, node: Node) -> bool:
    try:
        emit(graph, node)
    except UnsupportedError:
        return False
    return True


def _reform(graph: Graph, node: Node, reformers: Sequence[Reformer]) -> bool:
    for reformer in reformers:
        at = Reform(graph, node)
        try:
            if (result := reformer(at, op_of(node), *graph.inputs_of(node))) is None:
                continue
            news = [result] if isinstance(result, Value) else result
            for old, new in zip(at.outputs, news, strict=True):
                at.replace(old, new)
        except (UnsupportedError, GraphError):
            continue  # such as a size that it needs and that is not fixed
        at.commit()
        return True
    return False


def _shortcut(at: Reform, op: Op, *operands: Value | None) -> Value | Sequence[Value] | None:
    """For a node that takes no operator: its result is known, or is its operand."""
    if not isinstance(folded := fold(at, at.node, _MAX_GROWTH_BYTES), NoMatch):
        return folded
    is_copy = at.node.op in ("Identity", "Cast", "Reshape", "Expand", "Tile")
    if is_copy and (x := operands[0]) and x.type == at.y.type and at.y.name not in at.graph.outputs:
        return x
    return None
