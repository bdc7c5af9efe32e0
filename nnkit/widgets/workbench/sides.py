"""The graphs before and after a step: their marks, their counterparts and the selection."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nnkit.comparison.layer_changes import Change, LayerChanges, Place, Scope, count_of
from nnkit.ir import Graph
from nnkit.model import Model
from nnkit.pipeline import Stage
from nnkit.render.text import visible
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.workbench.editing import Editor


class Spot(NamedTuple):
    signature: str
    place: Place


class Side:
    """One model, whose boxes the browser knows by number, and the graph by `key`."""

    def __init__(self, model: Model, key: int) -> None:
        self.model, self.key, self.content = model, key, GraphContent(model)
        self.spots: dict[int, Spot] = {}
        self.numbers: dict[Spot, int] = {}
        atlas = self.content.atlas
        for scene in atlas.scenes:
            signature, scope = scene.title, Scope()
            if scene.owner is not None:
                signature, owner = self.spots[scene.owner]
                scope = (*owner.scope, (owner.name, scene.title))
            for number in scene.numbers:
                if (box := atlas.boxes[number]).kind != "block":
                    self.spots[number] = spot = Spot(signature, Place(scope, box.kind, box.name))
                    self.numbers[spot] = number

    def marks(self, changes: Mapping[str, Mapping[Place, Change]]) -> dict[str, str]:
        """A layer that only unpacks weights has no box, so its user's box counts as changed."""
        marks: dict[str, str] = {}
        for number, (signature, place) in self.spots.items():
            own = changes.get(signature, {})
            parts = self.content.atlas.boxes[number].unpacking
            if place in own or any(place._replace(name=part.name) in own for part in parts):
                marks[str(number)] = own.get(place, "changed")
        return marks

    def graphs_around(self, number: int | None) -> Iterator[Graph]:
        """The graph that holds the box, and then each that holds that."""
        while number is not None:
            scene = self.content.atlas.scene_of(number)
            yield scene.graph
            number = scene.owner

    def caption(self, changes: Mapping[Place, Change]) -> str:
        atlas, entry = self.content.atlas, self.model.module.entry
        own = (n for n, spot in self.spots.items() if spot.signature == entry)
        total = sum(atlas.layer_counts.get(number, 0) for number in own)
        counts = (f"{count} {mark}" for mark, count in sorted(count_of(changes).items()))
        return " · ".join([f"{total} layer{'s' * (total != 1)}", *counts])


class Sides:
    """One side, or the two of a stage. Edits are made on the last."""

    def __init__(self, sides: Sequence[Side], stage: Stage | None) -> None:
        self.sides = sides
        self.selected: list[int | None] = [None] * len(sides)
        changes = _by_signature(stage) if stage else {}
        marked = [
            {k: x.before for k, x in changes.items()},
            {k: x.after for k, x in changes.items()},
        ]
        pairs = list(zip(sides, marked, strict=False))
        self._marks = [side.marks(each) for side, each in pairs]
        self.captions = [
            side.caption(each.get(side.model.module.entry, {})) for side, each in pairs
        ]
        spots = (
            (Spot(signature, old), Spot(signature, new))
            for signature, each in changes.items()
            for old, new in each.successors.items()
        )
        self.pairs = {
            sides[0].numbers[old]: sides[1].numbers[new]
            for old, new in spots
            if old in sides[0].numbers and new in sides[1].numbers
        }

    def select(self, side: int, number: int | None) -> None:
        counterparts = {b: a for a, b in self.pairs.items()} if side else self.pairs
        other = None if number is None else counterparts.get(number)
        self.selected = [number if at == side else other for at in range(len(self.sides))]

    def select_as(self, earlier: Sides) -> None:
        """Follow the selection through a model that both show, or else by its name."""
        olds = [
            (s, n) for s, n in zip(earlier.sides, earlier.selected, strict=True) if n in s.spots
        ]
        matches = [
            (side.model is old.model, at, side.numbers[old.spots[number]])
            for old, number in olds
            for at, side in enumerate(self.sides)
            if number is not None and old.spots[number] in side.numbers
        ]
        if matches:
            self.select(*max(matches)[1:])

    def editor(self, number: int | None) -> Editor | None:
        side = self.sides[-1]
        if number not in side.spots or number is None:
            return None
        signature, place = side.spots[number]
        is_entry = signature == side.model.module.entry
        return Editor([*side.graphs_around(number)][::-1], place) if is_entry else None

    def selection(self, culprits: Sequence[str]) -> dict[str, Any]:
        """What the browser draws of it. `culprits` are layers of the first side."""
        first, editor = self.sides[0], self.editor(self.selected[-1])
        blamed = first.content.marks(dict.fromkeys(culprits, "culprit"))
        last, box = self.sides[-1], self.selected[-1]
        scenes = enumerate(last.content.atlas.scenes)
        subgraphs = [[at, scene.title] for at, scene in scenes if scene.owner == box]
        return {
            "nodes": self.selected,
            "marks": [self._marks[0] | blamed, *self._marks[1:]],
            "form": editor
            and {**editor.form(), "graph": last.key, "box": box, "subgraphs": subgraphs},
            "hint": self._hint(),
        }

    def _hint(self) -> str:
        for side, number in zip(self.sides[::-1], self.selected[::-1], strict=True):
            if number is not None and number in side.spots:
                signature, place = side.spots[number]
                if signature != side.model.module.entry:
                    return visible(f"To edit this, load the model with signature={signature!r}.")
                if str(number) in self._marks[0] and self._marks[0][str(number)] == "removed":
                    return f"This step has removed {visible(place.name)}."
        return "Click a layer or an input to edit it."


def _by_signature(stage: Stage) -> dict[str, LayerChanges]:
    old, new = stage.before.module, stage.model.module
    others = {
        key: LayerChanges(old.graphs[key], graph)
        for key, graph in new.graphs.items()
        if key != new.entry and key in old.graphs
    }
    return {new.entry: stage.layer_changes, **others}
