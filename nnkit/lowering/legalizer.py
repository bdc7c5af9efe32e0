"""The one legalizer: it lowers each node that a target refuses, and then the nodes so made."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from nnkit.errors import GraphError, InputError
from nnkit.ir import Graph, Node, Value, subgraphs_of
from nnkit.lowering.base import BaseTarget
from nnkit.lowering.dtypes import in_floats, takes_other_dtypes, widenings
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import Lowering, all_decompositions
from nnkit.ops import OPS, Op
from nnkit.ops.inference import is_shape_like
from nnkit.passes import to_nchw, to_nhwc
from nnkit.rewrite import Patch, Rule, with_subgraphs

# How many rewrites may follow from one another before they count as endless.
_MAX_DEPTH = 100
_MAX_SWEEPS = 4


def legalize(graph: Graph, *targets: BaseTarget) -> Graph:
    """`graph` with nodes that all `targets` take, in its subgraphs too.

    A node that no rewrite helps stays, so that the caller can refuse all of them together.
    """
    return _Legalizer(targets).legalized(graph)


def refusals(graph: Graph, *targets: BaseTarget) -> Iterator[tuple[Node, str]]:
    """The nodes that a target does not take, with its reasons, in subgraphs too."""
    for target, node in itertools.product(targets, graph.nodes):
        if _has_wrong_layout(node, target.channels_last):
            yield node, f"its channels must be {'last' if target.channels_last else 'first'}"
        elif reason := _reason(target, graph, node):
            yield node, reason
        else:
            for inner in subgraphs_of(node):
                yield from refusals(inner, target)


def _reason(target: BaseTarget, graph: Graph, node: Node) -> str | None:
    reason = target.why_not(graph, node)
    if reason is not None and not (isinstance(reason, str) and reason):
        raise InputError(f"{target!r}.why_not must return a reason or None, not {reason!r}")
    return reason


def _has_wrong_layout(node: Node, channels_last: bool | None) -> bool:
    return channels_last not in (None, node.attrs.get("channels_last", channels_last))


def decompose(at: NodePatch, op: Op, *operands: Value | None) -> Value | Sequence[Value] | None:
    """Quantized and float16 nodes are first brought into float32, where that is possible."""
    if at.is_quantized or (not at.is_plain and takes_other_dtypes(at.node)):
        return None
    return op.decompose(at, *operands)


_OWN_DECOMPOSITION = Lowering(decompose, before_layout=True)
_IN_FLOATS = Lowering(in_floats)


class _Legalizer:
    def __init__(self, targets: Sequence[BaseTarget]) -> None:
        self._targets = targets
        layouts = {target.channels_last for target in targets} - {None}
        if len(layouts) > 1:
            raise InputError("the target needs another layout than the file format has")
        self._channels_last = next(iter(layouts), None)
        self._lowerings = functools.cache(self._lowerings_of)
        self._widenings = widenings(lambda graph, node: not self._refuses(targets, graph, node))

    def legalized(self, graph: Graph) -> Graph:
        if not any(self._checkers(graph).values()):
            return graph
        for target in self._targets:
            graph = target.prepare(graph)
        graph = graph.copy()
        self._sweep(graph, before_layout=True)
        graph = self._lowered(graph)
        edits = len(graph.log)
        for target in self._targets:
            target.finish(graph)
        if len(graph.log) > edits:
            graph = self._lowered(graph)
        return self._with_subgraphs_legalized(graph)

    def _with_subgraphs_legalized(self, graph: Graph) -> Graph:
        checkers = self._checkers(graph)
        wanted = {
            inner
            for node in graph.nodes
            for inner in subgraphs_of(node)
            if checkers[node.id] and not self._refuses(checkers[node.id], graph, node)
        }
        if not wanted:
            return graph
        return with_subgraphs(graph, lambda x: self.legalized(x) if x in wanted else x)

    def _lowered(self, graph: Graph) -> Graph:
        """Another sweep follows if a rewrite has brought another layout or split a copied layer."""
        for _ in range(_MAX_SWEEPS):
            if self._channels_last is not None and self._is_layout_wrong(graph):
                graph = (to_nhwc if self._channels_last else to_nchw)(graph).copy()
            before = self._sweep(graph, before_layout=False)
            now = self._checkers(graph)
            has_unchecked = any(now[key] != before[key] for key in now.keys() & before.keys())
            if not (has_unchecked or self._is_layout_wrong(graph)):
                break
        return graph

    def _is_layout_wrong(self, graph: Graph) -> bool:
        return any(_has_wrong_layout(node, self._channels_last) for node in graph.nodes)

    def _checkers(self, graph: Graph) -> dict[int, list[BaseTarget]]:
        """For each node, the targets that must take it: all but a format that copies it."""
        checkers = {node.id: list(self._targets) for node in graph.nodes}
        for target in self._targets:
            for key in target.copied(graph):
                checkers[key].remove(target)
        return checkers

    def _sweep(self, graph: Graph, before_layout: bool) -> dict[int, list[BaseTarget]]:
        """Lower each node in place, and return the targets that were asked about it."""
        checkers = self._checkers(graph)
        keys = [key for key in checkers if self._lowerings(graph.node(key).op, before_layout)]
        # With each node, the forms of those that it was made from.
        pending: deque[tuple[int, tuple[object, ...]]] = deque((key, ()) for key in keys)
        while pending:
            key, earlier = pending.popleft()
            if key not in graph:
                continue
            node, first_new = graph.node(key), graph.next_id
            operands, quants = graph.inputs_of(node), [y.quant for y in graph.outputs_of(node)]
            # Decompositions can lead in a circle, as those of Atan and Atan2 do.
            is_circle = bool(earlier) and _form(node, operands, quants) in earlier
            for rule in self._rules(checkers.get(key, self._targets), graph, node, before_layout):
                if is_circle and isinstance(rule, Lowering):
                    continue
                if rewrite_node(rule, graph, node):
                    if len(earlier) == _MAX_DEPTH:
                        raise GraphError(f"{rule.name} never stops at {node.describe()}")
                    made = range(first_new, graph.next_id)
                    forms = (*earlier, _form(node, operands, quants))
                    pending.extendleft((new, forms) for new in reversed(made))
                    break
        return checkers

    def _rules(
        self, targets: Sequence[BaseTarget], graph: Graph, node: Node, before_layout: bool
    ) -> Iterator[Rule]:
        """What to try at `node`, in order. The targets are asked only if that matters."""
        if _has_wrong_layout(node, self._channels_last):
            before_layout = True
        else:
            own = (rule for target in targets for rule in target.rules)
            yield from (rule for rule in own if node.op in rule.roots or not rule.roots)
        lowerings = self._lowerings(node.op, before_layout)
        if lowerings and self._refuses(targets, graph, node):
            yield from lowerings

    def _lowerings_of(self, op: str, before_layout: bool) -> list[Lowering]:
        if_taken, in_any_case = self._widenings
        lowerings = [
            *(lowering for target in self._targets for lowering in target.lowerings[op]),
            *([] if OPS[op].decompose is Op.decompose else [_OWN_DECOMPOSITION]),
            if_taken,
            *all_decompositions()[op],
            *(lowering for target in self._targets[::-1] for lowering in target.fallbacks),
            _IN_FLOATS,
            in_any_case,
        ]
        return [lowering for lowering in lowerings if lowering.before_layout or not before_layout]

    def _refuses(self, targets: Sequence[BaseTarget], graph: Graph, node: Node) -> bool:
        return any(_reason(target, graph, node) for target in targets)


def _form(node: Node, inputs: Sequence[Value | None], quants: object) -> object:
    """What makes two nodes the same to a lowering: op, attributes, types, and shapes or axes."""
    operands = [x for x in inputs if x]
    known = [x.known.tobytes() for x in operands if x.known is not None and is_shape_like(x.type)]
    attrs = [x.tobytes() if isinstance(x, np.ndarray) else x for x in node.attrs.values()]
    return node.op, attrs, [x.type.anonymous for x in operands], known, quants


def rewrite_node(rule: Rule, graph: Graph, node: Node) -> bool:
    """Apply `rule` at `node` if it matches there, and say whether it did."""
    try:
        patch = rule.propose(graph, node)
    except GraphError as error:
        raise GraphError(f"{rule.name} rewrote {node.describe()} wrongly: {error}") from None
    if isinstance(patch, Patch):
        patch.commit()
    return isinstance(patch, Patch)
