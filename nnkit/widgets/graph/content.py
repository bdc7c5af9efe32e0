"""A model's graph as the JSON data that `mountGraph`, in static/mount.js, draws."""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from nnkit.data.cost_sizes import Sizes, sized
from nnkit.ir import Graph, Value, tensor_names
from nnkit.model import Model
from nnkit.ops.costs import known_part, total_cost
from nnkit.render import diagram
from nnkit.render.atlas import Atlas, Scene
from nnkit.render.diagram import main_node
from nnkit.render.facts import Facts, layer_facts, source_facts, value_facts
from nnkit.render.overlay import NO_VALUE_COLOUR, numeric_overlay
from nnkit.render.statistics import statistics_of, stored_weights
from nnkit.render.text import shortened, visible

if TYPE_CHECKING:
    import pandas as pd

Mark = Literal["added", "changed", "removed", "culprit", "wider"]

_SIZES = ("TITLE_SIZE", "TEXT_SIZE", "TITLE_HEIGHT", "ROW_HEIGHT", "FOOTER_HEIGHT", "MARGIN")
_STYLE = {name: getattr(diagram, name) for name in (*_SIZES, "ROW_MARGIN")} | {
    "families": diagram.FAMILY_COLOURS,
    "neutral": diagram.NEUTRAL_COLOUR,
    "no_value": NO_VALUE_COLOUR,
}


@contextmanager
def without_collecting() -> Iterator[None]:
    """On a large graph, the garbage collector's searches would take half the time, in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def atlas_of(model: Model, sizes: Sizes | None = None) -> Atlas:
    """`sizes` are for the signature that was loaded."""
    graphs, entry = model.module.graphs, model.module.entry
    at = {name: sized(graph, sizes if name == entry else None) for name, graph in graphs.items()}
    return Atlas(model.module, at)


def description_of(model: Model) -> str:
    changes = ", ".join(shortened(change, 60) for change in model.module.changes)
    return visible(f"{changes and f'After {changes}.'} {model.description}".strip())


class GraphContent:
    """The browser refers to nodes by number, since a name may be shared, or be invalid Unicode."""

    @without_collecting()
    def __init__(self, model: Model, sizes: Sizes | None = None) -> None:
        self.atlas = atlas_of(model, sizes)
        self.data: dict[str, Any] = {
            "name": visible(model.module.label),
            "description": description_of(model),
            "style": _STYLE,
            "open": self.atlas.open_at_first,
            "nodes": [_node(self.atlas, number) for number in range(len(self.atlas.boxes))],
            "scenes": [_scene(self.atlas, scene) for scene in self.atlas.scenes],
            **_links(self.atlas),
        }

    def number_of(self, name: str | None) -> int | None:
        """The node that shows the layer, block, input or output; None if there is none."""
        return self.atlas.number_of(name)

    def name_of(self, number: int | None) -> str | None:
        return None if number is None else self.atlas.boxes[number].name

    def overlay(
        self, values: Mapping[str, float] | pd.Series[float], label: str, *, log: bool | None = None
    ) -> dict[str, Any]:
        """For `setOverlay`: a colour for each layer. NaN is no value, and infinity the worst."""
        found = ((self.number_of(str(name)), float(value)) for name, value in values.items())
        known = [(number, value) for number, value in found if number is not None]
        return numeric_overlay(self.atlas.children, known, label, log=log).as_json()

    def marks(self, marks: Mapping[str, Mark]) -> dict[str, Mark]:
        """For `setMarks`: a ring and a word on these layers, and on the blocks that hold them."""
        numbers = ((self.number_of(name), mark) for name, mark in marks.items())
        return {str(number): mark for number, mark in numbers if number is not None}


def _node(atlas: Atlas, number: int) -> Facts:
    box = atlas.boxes[number]
    facts: Facts = {
        "kind": box.kind,
        "name": visible(box.name),
        "title": box.title,
        "family": box.family,
        "rows": box.rows,
        "footer": box.footer,
        "size": [box.width, box.height],
        "cost": box.cost,
        "at_least": box.cost and None in box.cost and atlas.known_costs[number],
    }
    if box.layer:
        words = {node.op for node in box.layer.nodes} - {box.layer.op}
        words.update(word for part in box.unpacking for word in (part.op, part.name))
        sources = (source for node in box.layer.nodes for source in node.sources)
        words.update(word for source in sources for word in (source.node, source.module) if word)
        facts |= {"op": visible(box.layer.op), "also_found_by": sorted(map(visible, words))}
    elif box.kind == "block":
        facts |= {"children": atlas.children[number], "layers": atlas.layer_counts[number]}
        classes = atlas.scene_of(number).graph.source_names.classes
        modules = atlas.modules.get(number, ())
        facts["module_class"] = visible(next((classes[x] for x in modules if x in classes), ""))
        facts["is_module"] = bool(modules)
    return {key: value for key, value in facts.items() if value}


def _links(atlas: Atlas) -> Facts:
    """Each link is its two nodes and its tensor, by the place of that among the labels."""
    links = []
    labels: list[str] = []
    for scene in atlas.scenes:
        places: dict[str, int] = {}
        for tail, head, tensor, label in scene.arrows:
            if tensor not in places:
                places[tensor] = len(labels)
                labels.append(label)
            links.append([tail, head, places[tensor]])
    return {"links": links, "labels": labels}


def _scene(atlas: Atlas, scene: Scene) -> Facts:
    boxes = [box for number in scene.numbers if (box := atlas.boxes[number]).layer]
    return {
        "title": visible(scene.title),
        "owner": scene.owner,
        "children": scene.children,
        "missing_weights": bool(scene.graph.missing_weights),
        "layers": sum(atlas.layer_counts.get(number, 0) for number in scene.children),
        "unsupported": sum(box.family == "opaque" for box in boxes),
        "cost": total_cost(scene.costs),
        "at_least": total_cost(map(known_part, scene.costs)),
        "attentions": atlas.attentions(scene)[:2],
        "sizes": visible(scene.sized.note),
    }


class GraphDetails:
    """What the inspector says of a layer, an input or an output: never the weights."""

    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        self._names = functools.cache(tensor_names)
        self._layers = functools.cache(self._layers_among)
        self._tensor = functools.cache(self._describe)

    def of(self, number: int) -> Facts:
        box, graph = self._atlas.boxes[number], self._atlas.scene_of(number).graph
        if box.layer is None:
            return {"outputs": [self._tensor(graph, graph.value(box.name))]}
        unpacked = [layer.outputs[0] for layer in box.unpacking]
        facts = layer_facts(graph, box.layer)
        facts["sources"] += [source_facts(part.source) for part in box.unpacking]
        return facts | {
            "inputs": [self._tensor(graph, v) for v in box.layer.inputs if v not in unpacked],
            "outputs": [self._tensor(graph, value) for value in box.layer.outputs],
            "weights": [
                [role, self._tensor(graph, value), self._other_owner(number, owner)]
                for role, value, owner in box.weights
            ],
            "has_filters": bool(box.weights)
            and not graph.missing_weights
            and main_node(box.layer).op != "Einsum"
            and box.family in ("convolution", "dense"),
        }

    def _other_owner(self, number: int, name: str) -> int | None:
        """The box that counts a weight which this one shares."""
        if name == self._atlas.boxes[number].name:
            return None
        return self._layers(self._atlas.scene_of(number).numbers)[name]

    def _layers_among(self, numbers: range) -> dict[str, int]:
        return {box.name: n for n in numbers if (box := self._atlas.boxes[n]).layer}

    def _describe(self, graph: Graph, value: Value) -> Facts:
        facts = value_facts(value, self._names(graph))
        numbers = stored_weights(graph, value)
        return facts if numbers is None else facts | statistics_of(numbers)
