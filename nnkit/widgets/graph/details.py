"""What the inspector says of a layer, an input or an output, as JSON data: never the weights."""

from __future__ import annotations

import functools

from nnkit.ir import Graph, Value, tensor_names
from nnkit.render.atlas import Atlas
from nnkit.render.diagram import main_node
from nnkit.render.facts import Facts, layer_facts, value_facts
from nnkit.render.statistics import statistics_of, stored_weights
from nnkit.render.text import visible


class GraphDetails:
    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        self._names = functools.cache(tensor_names)
        self._tensor = functools.cache(self._describe)

    def of(self, number: int) -> Facts:
        box, graph = self._atlas.boxes[number], self._atlas.scene_of(number).graph
        if box.layer is None:
            return {"outputs": [self._tensor(graph, graph.value(box.name))]}
        unpacked = [layer.outputs[0] for layer in box.unpacking]
        facts = layer_facts(graph, box.layer)
        facts["sources"] += [[visible(part.op), visible(part.name)] for part in box.unpacking]
        return facts | {
            "inputs": [self._tensor(graph, v) for v in box.layer.inputs if v not in unpacked],
            "outputs": [self._tensor(graph, value) for value in box.layer.outputs],
            "weights": [[role, self._tensor(graph, value)] for role, value in box.weights],
            "has_filters": bool(box.weights)
            and not graph.missing_weights
            and main_node(box.layer).op != "Einsum"
            and box.family in ("convolution", "dense"),
        }

    def _describe(self, graph: Graph, value: Value) -> Facts:
        facts = value_facts(value, self._names(graph))
        numbers = stored_weights(graph, value)
        return facts if numbers is None else facts | statistics_of(numbers)
