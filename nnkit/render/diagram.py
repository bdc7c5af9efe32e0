"""A graph as boxes and arrows, before layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from nnkit.ir import Graph, Layer, Node, Value, layers_of, tensor_names
from nnkit.ops import OPS
from nnkit.ops.costs import Cost, Sized, Weights, cost_of, weights_of
from nnkit.render.facts import key_attributes, roles_of, unsupported_reason
from nnkit.render.short_names import short_names
from nnkit.render.statistics import stored_weights
from nnkit.render.text import (
    dtype_text,
    shape_text,
    shortened,
    text_width,
    visible,
)

# White text has a contrast of at least 4.5 on each, so they serve both themes.
FAMILY_COLOURS = {
    "convolution": "#35609f",
    "dense": "#5b4ba3",
    "attention": "#0f6b63",
    "pooling": "#2f7349",
    "reduction": "#1f7380",
    "activation": "#9a4a2b",
    "arithmetic": "#86397a",
    "shape": "#79653f",
    "recurrent": "#a03a5e",
    "control": "#3f5560",
    "quantization": "#6b6a1f",
    "opaque": "#c0262d",
}
NEUTRAL_COLOUR = "#4b5565"

TITLE_SIZE, TEXT_SIZE = 12, 10.5
TITLE_HEIGHT, ROW_HEIGHT, FOOTER_HEIGHT = 24, 15, 18
MARGIN, ROW_MARGIN = 9, 4

_SHARE_HEIGHT = 4  # for the bar of a block's MACs
LONGEST_TEXT, LONGEST_PATH, _LONGEST_SHAPE = 32, 40, 64
_MOST_WEIGHTS = 4


class Row(NamedTuple):
    key: str
    text: str


class Weight(NamedTuple):
    role: str
    value: Value
    owner: str
    """The layer whose costs include it: the first of those that share it."""


@dataclass(frozen=True)
class Box:
    """`name` is the model's own; the other texts are ready to be shown."""

    kind: Literal["input", "layer", "output", "block"]
    name: str
    title: str
    family: str = ""
    rows: tuple[Row, ...] = ()
    footer: str = ""
    """The activation that is part of the layer."""
    layer: Layer | None = None
    unpacking: tuple[Layer, ...] = ()
    """Layers that only dequantize its weights, and so get no box."""
    weights: tuple[Weight, ...] = ()
    cost: Cost | None = None
    paint: tuple[str, str] | None = None
    """A fill and the colour of text on it, in place of the family's."""

    @property
    def module(self) -> str:
        return self.layer.source.module if self.layer else ""

    @property
    def colour(self) -> str:
        return self.paint[0] if self.paint else FAMILY_COLOURS.get(self.family, NEUTRAL_COLOUR)

    @property
    def ink(self) -> str:
        return self.paint[1] if self.paint else "#fff"

    @cached_property
    def width(self) -> int:
        lines = [f"{row.key}     {row.text}" if row.key else row.text for row in self.rows]
        widths = [text_width(line, TEXT_SIZE) for line in (*lines, self.footer)]
        boldened = 1.05 * text_width(self.title, TITLE_SIZE)
        if self.kind == "block":
            return round(max(252, boldened + 24, *widths)) + 2 * MARGIN
        return round(max(64, boldened, *widths)) + 2 * MARGIN

    @property
    def height(self) -> int:
        body = len(self.rows) * ROW_HEIGHT + 2 * ROW_MARGIN if self.rows else 0
        below = _SHARE_HEIGHT if self.kind == "block" else FOOTER_HEIGHT if self.footer else 0
        return TITLE_HEIGHT + body + below


class Arrow(NamedTuple):
    """A tensor on its way between two boxes, which are given by their numbers."""

    tail: int
    head: int
    tensor: str
    label: str


class Diagram(NamedTuple):
    graph: Graph
    boxes: list[Box]
    """The inputs, the layers and the outputs, each in the graph's order."""
    arrows: list[Arrow]
    note: str = ""
    """The sizes at which its costs hold."""
    costs: Sequence[Cost] = ()
    """Of all layers, including those that get no box."""


def diagram_of(graph: Graph, sized: Sized | None = None) -> Diagram:
    sized = sized or Sized(graph)
    names, layers = tensor_names(graph), layers_of(graph)
    weights = Weights(graph, layers)
    costs = [cost_of(sized, layer, weights) for layer in layers]
    drawn = [layer for layer in layers if layer.outputs[0].name not in weights.unpackers]
    modules = short_names((layer.source.module for layer in drawn), LONGEST_PATH)
    tensors = short_names((x.name for x in drawn if not x.source.module), LONGEST_TEXT)
    ends = short_names((names[name] for name in (*graph.inputs, *graph.outputs)), LONGEST_TEXT)
    boxes = [Box("input", names[name], ends[names[name]]) for name in graph.inputs]
    makers = {name: number for number, name in enumerate(graph.inputs)}
    uses: list[tuple[str, int]] = []
    for layer, cost in zip(layers, costs, strict=True):
        if layer.outputs[0].name not in weights.unpackers:
            makers.update((value.name, len(boxes)) for value in layer.outputs)
            uses += [(value.name, len(boxes)) for value in layer.inputs]
            label = modules[layer.source.module] or tensors[layer.name]
            boxes.append(_layer_box(graph, layer, label, cost, weights))
    for name in graph.outputs:
        uses.append((name, len(boxes)))
        boxes.append(Box("output", names[name], ends[names[name]]))
    arrows = [
        Arrow(makers[name], user, name, _arrow_label(graph.value(name)))
        for name, user in uses
        if name in makers  # an output may be a constant
    ]
    return Diagram(graph, boxes, arrows, sized.note, costs)


def main_node(layer: Layer) -> Node:
    """The op that the layer is about, rather than the reshapes and clamps around that."""
    ranks = {"opaque": -2, "convolution": -1, "dense": -1, "activation": 1, "shape": 2}
    return min(layer.nodes, key=lambda node: ranks.get(_family(node), 0))


def fitted(text: str) -> str:
    return shortened(visible(text), LONGEST_TEXT)


def _layer_box(graph: Graph, layer: Layer, label: str, cost: Cost, counted: Weights) -> Box:
    main, roles, unpackers = main_node(layer), roles_of(layer), counted.unpackers
    unpacking = {v.name: unpackers[v.name] for v in layer.inputs if v.name in unpackers}
    used = [(roles[value.name], value) for value in weights_of(layer)]
    used += [(roles[name], part.constants[0]) for name, part in unpacking.items()]
    weights = [Weight(role, x, counted.owners.get(x.name, layer).name) for role, x in used]

    rows = [Row("", label)]
    rows += [Row(role, _weight_text(graph, value)) for role, value, _ in weights[:_MOST_WEIGHTS]]
    if len(weights) > _MOST_WEIGHTS:
        rows.append(Row("", f"and {len(weights) - _MOST_WEIGHTS} more weights"))
    rows += [Row(key, fitted(text)) for key, text in key_attributes(graph, layer, main)]
    if reason := unsupported_reason(layer):
        rows.append(Row("unsupported", fitted(reason)))
    fused = [
        _activation_text(graph, node)
        for node in layer.nodes
        if node is not main and _family(node) == "activation"
    ]
    return Box(
        "layer",
        layer.name,
        fitted(layer.op),
        _family(main),
        tuple(rows),
        fitted(", ".join(fused)),
        layer,
        tuple(unpacking.values()),
        tuple(weights),
        cost,
    )


def _weight_text(graph: Graph, value: Value) -> str:
    numbers = stored_weights(graph, value) if value.type.size == 1 else None
    return fitted(shape_text(value.shape)) if numbers is None else f"= {numbers.item():.4g}"


def _activation_text(graph: Graph, node: Node) -> str:
    bounds = (stored_weights(graph, value) for value in graph.inputs_of(node)[1:] if value)
    is_relu6 = node.op == "Clip" and [b.tolist() for b in bounds if b is not None] == [0, 6]
    return "Relu6" if is_relu6 else node.op


def _arrow_label(value: Value) -> str:
    return f"{shortened(shape_text(value.shape), _LONGEST_SHAPE)} {dtype_text(value.dtype)}"


def _family(node: Node) -> str:
    return OPS[node.op].family
