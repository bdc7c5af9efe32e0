"""The layers that were added, removed and changed between two graphs, found without a run.

Nodes that hold the same weights stand for each other. The rest are matched by their place after
those, and a name only breaks a tie.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from nnkit.comparison.diagnose.changes import changes, job_of
from nnkit.comparison.diagnose.weights import weights_of
from nnkit.comparison.graph_index import PASSING, TAIL, GraphIndex
from nnkit.ir import Graph, Layer, Node

_COLUMNS = ["change", "layer", "counterpart", "op", "detail"]
_REACH = 4
"""How many nodes in a row may be added before the next one is no longer found by its place."""

_Row = tuple[str, str | None, str | None, str, str]


def structural_diff(first: Graph, second: Graph) -> pd.DataFrame:
    return pd.DataFrame(
        list(_Matching(GraphIndex(first), GraphIndex(second)).rows()), columns=_COLUMNS
    )


class _Matching:
    def __init__(self, first: GraphIndex, second: GraphIndex) -> None:
        self._first, self._second = first, second
        self._nodes: dict[int, Node] = {}
        """By the first graph's nodes."""
        self._taken: set[int] = set()
        ours, theirs = ([v.name for v in side.graph.own_inputs] for side in (first, second))
        self._inputs = dict(zip(ours, ours if set(ours) == set(theirs) else theirs, strict=False))
        self._values = dict(self._inputs)
        prints = _fingerprints(second)
        for key, nodes in _fingerprints(first).items():
            if len(nodes) == 1 == len(prints.get(key, ())):
                self._match(nodes[0], prints[key][0])
        self._by_place(lambda a, b: job_of(a) == job_of(b) and first.roles[a.id] not in PASSING)
        self._by_place(lambda a, b: a.op == b.op)
        self._by_place(self._could_replace, reach=1)

    def _could_replace(self, a: Node, b: Node) -> bool:
        ours, theirs = self._first.roles[a.id], self._second.roles[b.id]
        return ours not in PASSING and theirs not in PASSING and (ours in TAIL) == (theirs in TAIL)

    def _match(self, a: Node, b: Node) -> None:
        self._nodes[a.id] = b
        self._taken.add(b.id)
        self._values.update(zip(a.outputs, b.outputs, strict=False))

    def _by_place(self, fits: Callable[[Node, Node], bool], reach: int = _REACH) -> None:
        behind: dict[str, list[str]] = {}  # the counterparts of the last values that have one
        for node in self._first.graph.nodes:
            operands = self._first.operands(node)
            found = (
                [self._values[x]] if x in self._values else behind.get(x, []) for x in operands
            )
            starts = list(dict.fromkeys(name for names in found for name in names))[:_REACH]
            behind.update(dict.fromkeys(node.outputs, starts))
            if node.id not in self._nodes:
                options = [x for x in self._free_after(starts, reach) if fits(node, x[1])]
                if options:
                    self._match(node, min(options, key=lambda x: self._unlikeness(node, *x))[1])

    def _free_after(self, starts: Sequence[str], reach: int) -> Iterator[tuple[int, Node]]:
        pending, seen = [(0, name) for name in starts], set()
        for distance, name in pending:
            for node in self._second.users(name):
                if node.id not in self._taken and node.id not in seen and distance < reach:
                    seen.add(node.id)
                    yield distance, node
                    step = self._second.roles[node.id] not in PASSING
                    pending += [(distance + step, output) for output in node.outputs]

    def _unlikeness(self, a: Node, distance: int, b: Node) -> tuple[int, ...]:
        sizes = (
            self._first.value(a.outputs[0]).type.size,
            self._second.value(b.outputs[0]).type.size,
        )
        return distance, sizes[0] != sizes[1], len(self._changes(a, b)), a.outputs != b.outputs

    def _changes(self, a: Node, b: Node) -> list[str]:
        first, second = self._first, self._second
        x, y = first.operands(a)[0], second.operands(b)[0]
        turned = first.axes.get(x) != second.axes.get(y)
        found = list(changes(first, second, [a], [b], turned))
        ours, theirs = first.value(a.outputs[0]), second.value(b.outputs[0])
        if (ours.dtype, str(ours.quant)) != (theirs.dtype, str(theirs.quant)):
            found.append(f"its output is {ours.type} here, but {theirs.type} there")
        return found

    def rows(self) -> Iterator[_Row]:
        yield from self._input_rows()
        layer_of = {node.id: layer for layer in self._second.layers for node in layer.nodes}
        told: set[int] = set()
        for layer in _live_layers(self._first):
            pairs = [(node, self._nodes[node.id]) for node in layer.nodes if node.id in self._nodes]
            if not pairs:
                yield "removed", layer.name, None, layer.op, ""
                continue
            others = list(dict.fromkeys(layer_of[b.id] for _, b in pairs))
            details = [change for a, b in pairs for change in self._changes(a, b)]
            lost = [n for n in _computing(self._first, layer) if n.id not in self._nodes]
            gained = [n for x in others for n in _computing(self._second, x)]
            gained = [n for n in gained if n.id not in self._taken and n.id not in told]
            told.update(node.id for node in gained)
            details += changes(self._first, self._second, lost, gained, turned=True)
            if details:
                detail = "; ".join(dict.fromkeys(details))
                yield "changed", layer.name, others[-1].name, layer.op, detail
        for layer in _live_layers(self._second):
            if self._taken.isdisjoint(node.id for node in layer.nodes):
                yield "added", None, layer.name, layer.op, ""

    def _input_rows(self) -> Iterator[_Row]:
        for value in self._first.graph.own_inputs:
            if (other := self._inputs.get(value.name)) is None:
                yield "removed", value.name, None, "input", ""
            elif (theirs := self._second.graph.value(other).type) != value.type:
                yield (
                    "changed",
                    value.name,
                    other,
                    "input",
                    f"{value.type} here, but {theirs} there",
                )
        for value in self._second.graph.own_inputs:
            if value.name not in self._inputs.values():
                yield "added", None, value.name, "input", ""


def _fingerprints(side: GraphIndex) -> dict[object, list[Node]]:
    """Weighted nodes by what no layout changes about their weights."""
    found: dict[object, list[Node]] = {}
    for node in side.graph.nodes:
        if side.operands(node) and (weights := next(iter(weights_of(side, node)), None)):
            sizes = np.abs(weights.numbers)
            key = job_of(node), sizes.size, f"{sizes.sum(dtype=float):.6g}", sizes.max(initial=0)
            found.setdefault(key, []).append(node)
    return found


def _live_layers(side: GraphIndex) -> list[Layer]:
    """Those that only prepare weights count as part of the layer that uses them."""
    return [layer for layer in side.layers if any(map(side.operands, layer.nodes))]


def _computing(side: GraphIndex, layer: Layer) -> list[Node]:
    return [n for n in layer.nodes if side.operands(n) and side.roles[n.id] not in PASSING]
