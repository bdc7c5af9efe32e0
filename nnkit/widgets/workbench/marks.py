"""Which layers, inputs and outputs a stage has added, removed and changed."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nnkit.ir import Graph, Layer, layers_of
from nnkit.pipeline import Stage


class Marks(NamedTuple):
    """By name: "removed" or "changed" in the model before, "added" or "changed" after."""

    before: dict[str, str]
    after: dict[str, str]
    renamed: dict[str, str]
    """The new name of each layer that has another."""


_KNOWN: WeakKeyDictionary[Stage, Marks] = WeakKeyDictionary()


def marks_of(stage: Stage) -> Marks:
    if stage not in _KNOWN:
        _KNOWN[stage] = _marks(stage)
    return _KNOWN[stage]


def summary_of(stage: Stage) -> str:
    """What the stage did, in one line that counts the layers that are marked."""
    parts = [f"{count:+} {op}" for op, count in stage.ops.items()]
    if count := Counter(marks_of(stage).after.values())["changed"]:
        parts.append(f"{count} changed")
    return ", ".join(parts) or stage.summary


def _marks(stage: Stage) -> Marks:
    graphs = stage.before.graph, stage.model.graph
    old, new = ({layer.name: layer for layer in layers_of(graph)} for graph in graphs)
    arrivals = {_identity(layer): name for name, layer in new.items() if name not in old}
    renamed = {
        name: arrivals[_identity(layer)]
        for name, layer in old.items()
        if name not in new and _identity(layer) in arrivals
    }
    before = {name: "removed" for name in old if name not in new}
    after = {name: "added" for name in new if name not in old}
    touched = {name for names in stage.changes for name in names}
    for name, layer in old.items():
        successor = new.get(renamed.get(name, name))
        if successor and any(
            node.outputs[0] in touched for node in (*layer.nodes, *successor.nodes)
        ):
            before[name] = after[successor.name] = "changed"
    ends = [_ends(graph) for graph in graphs]
    sides = (before, ends[0], ends[1], "removed"), (after, ends[1], ends[0], "added")
    for marks, own, other, lone in sides:
        for name, type_ in own.items():
            if other.get(name) != type_:
                is_on_both = name in other or (name in old and name in new)
                marks.setdefault(name, "changed" if is_on_both else lone)
    return Marks(before, after, renamed)


def _identity(layer: Layer) -> tuple[tuple[int, str], ...]:
    return tuple((node.id, node.op) for node in layer.nodes)


def _ends(graph: Graph) -> dict[str, object]:
    return {value.name: value.type for value in (*graph.own_inputs, *graph.own_outputs)}
