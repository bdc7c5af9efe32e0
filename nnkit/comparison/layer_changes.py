"""What a pass has done to each layer, with the layers before and after it paired by provenance.

Names do not pair them: the Transpose that a pass puts after a Conv takes over the Conv's name.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from nnkit.ir import UNKNOWN, Graph, Layer, Node, TensorType, Value, layers_of, tensor_names
from nnkit.render.diagram import main_node

Change = Literal["added", "removed", "changed"]
Scope = tuple[tuple[str, str], ...]
"""The way into a subgraph: the name of each layer around it, with that layer's attribute."""


class Place(NamedTuple):
    """Where a layer, an input or an output is."""

    scope: Scope
    kind: str
    name: str


class LayerChanges:
    """Of a graph and of all graphs within it."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.successors: dict[Place, Place] = {}
        self.before: dict[Place, Change] = {}
        self.after: dict[Place, Change] = {}
        self._counts: Counter[str] = Counter()
        self._compare(before, after, (), ())

    @property
    def counts(self) -> dict[str, int]:
        """The added less the removed layers, by the word that their boxes show."""
        return {op: count for op, count in sorted(self._counts.items()) if count}

    def _compare(self, before: Graph, after: Graph, was: Scope, now: Scope) -> bool:
        """Returns whether anything differs."""
        marked = len(self.before) + len(self.after)
        olds, news = layers_of(before), layers_of(after)
        pairs = _paired(olds, news)
        names = [{layer.name for layer in layers} for layers in (olds, news)]
        for old, new in pairs.items():
            differs = len(old.nodes) != len(new.nodes) or not all(
                is_same_node((before, after), *nodes)
                for nodes in zip(old.nodes, new.nodes, strict=True)
            )
            # A name that another layer has taken over was not changed by the user.
            differs |= old.name not in names[1] and new.name not in names[0]
            inner = _subgraphs(old), _subgraphs(new)
            for role in inner[0] | inner[1]:
                scopes = (*was, (old.name, role)), (*now, (new.name, role))
                graphs = (each.get(role) or Graph("") for each in inner)
                differs |= self._compare(next(graphs), next(graphs), *scopes)
            self._pair(Place(was, "layer", old.name), Place(now, "layer", new.name), differs)
        kept = set(pairs.values())
        self._lone([x for x in olds if x not in pairs], was, self.before, "removed")
        self._lone([x for x in news if x not in kept], now, self.after, "added")
        for kind in ("input", "output"):
            self._compare_ends(kind, (before, after), was, now)
        return len(self.before) + len(self.after) > marked

    def _pair(self, old: Place, new: Place, differs: bool) -> None:
        self.successors[old] = new
        if differs:
            self.before[old] = self.after[new] = "changed"

    def _lone(
        self, layers: list[Layer], scope: Scope, marks: dict[Place, Change], change: Change
    ) -> None:
        for layer in layers:
            marks[Place(scope, "layer", layer.name)] = change
            self._counts[layer.op] += 1 if change == "added" else -1
            for role, graph in _subgraphs(layer).items():
                self._lone(layers_of(graph), (*scope, (layer.name, role)), marks, change)

    def _compare_ends(self, kind: str, graphs: tuple[Graph, Graph], was: Scope, now: Scope) -> None:
        olds, news = (graph.inputs if kind == "input" else graph.outputs for graph in graphs)
        known = [{*(names := tensor_names(graph)), *names.values()} for graph in graphs]
        # One that was renamed keeps its position, and neither name is in the other graph.
        pairs = {
            old: new
            for old, new in zip(olds, news, strict=False)
            if old not in known[1] and new not in known[0]
        } | {name: name for name in olds if name in news}
        for old, new in pairs.items():
            differs = old != new or type_of(graphs[0].value(old)) != type_of(graphs[1].value(new))
            self._pair(Place(was, kind, old), Place(now, kind, new), differs)
        self.before |= {Place(was, kind, x): "removed" for x in olds if x not in pairs}
        self.after |= {Place(now, kind, x): "added" for x in news if x not in pairs.values()}


def count_of(marks: Mapping[Place, Change]) -> Counter[Change]:
    """How many layers have each mark."""
    return Counter(change for place, change in marks.items() if place.kind == "layer")


def _subgraphs(layer: Layer) -> dict[str, Graph]:
    return {k: x for node in layer.nodes for k, x in node.attrs.items() if isinstance(x, Graph)}


def _paired(olds: list[Layer], news: list[Layer]) -> dict[Layer, Layer]:
    def identity(layer: Layer) -> object:
        return tuple((node.id, node.op, node.sources, node.made_by) for node in layer.nodes)

    untouched = {identity(layer): layer for layer in news}
    pairs = {old: untouched[key] for old in olds if (key := identity(old)) in untouched}
    taken = set(pairs.values())
    related = defaultdict(list)
    for new in news:
        for key in () if new in taken else _keys(new):
            related[key].append(new)
    candidates = [
        (likeness, old, new)
        for old in olds
        if old not in pairs
        for new in dict.fromkeys(new for key in _keys(old) for new in related[key])
        if (likeness := _likeness(old, new))
    ]
    for _, old, new in sorted(candidates, key=lambda each: each[0], reverse=True):
        if old not in pairs and new not in taken:
            pairs[old] = new
            taken.add(new)
    return pairs


def _keys(layer: Layer) -> Iterator[object]:
    """The name is for nodes that a user's pass has made without provenance."""
    yield from dict.fromkeys(source for node in layer.nodes for source in node.sources)
    yield layer.name


def _likeness(old: Layer, new: Layer) -> tuple[bool, ...]:
    """Empty if one cannot have become the other."""
    a, b = main_node(old), main_node(new)
    if a.op != b.op and old.op != new.op:
        return ()
    return a.source == b.source, a.op == b.op, a.made_by == b.made_by, old.name == new.name


def is_same_node(graphs: tuple[Graph, Graph], old: Node, new: Node) -> bool:
    """Whether they are equal, apart from subgraphs and where their equal operands come from."""
    if (old.op, len(old.inputs), len(old.outputs)) != (new.op, len(new.inputs), len(new.outputs)):
        return False
    plain = [{k: v for k, v in n.attrs.items() if type(v) is not Graph} for n in (old, new)]
    a, b = ([*g.inputs_of(n), *g.outputs_of(n)] for g, n in zip(graphs, (old, new), strict=True))
    return plain[0] == plain[1] and all(map(_is_same_operand, a, b))


def type_of(value: Value) -> TensorType:
    """Without the numbers of unknown dims, which change whenever types are inferred again."""
    return value.type.with_shape([UNKNOWN if UNKNOWN in str(dim) else dim for dim in value.shape])


def _is_same_operand(a: Value | None, b: Value | None) -> bool:
    if a is None or b is None or type_of(a) != type_of(b):
        return a is b
    if a.data is None or b.data is None:
        return a.data is b.data
    return a.data is b.data or np.array_equal(a.data, b.data, equal_nan=a.dtype.kind == "f")
