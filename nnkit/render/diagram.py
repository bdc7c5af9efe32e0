"""A graph as boxes and arrows, before layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from nnkit.ir import Graph, Layer, Node, Value, layers_of, tensor_names
from nnkit.ops import OPS
from nnkit.ops.costs import Cost, Sized, cost_of, total_cost, weights_of
from nnkit.ops.quantized.parameters import dequantizes
from nnkit.render.facts import key_attributes, roles_of, unsupported_reason
from nnkit.render.statistics import stored_weights
from nnkit.render.text import (
    dtype_text,
    own_part,
    path_text,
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
_LONGEST_TEXT, LONGEST_PATH, _LONGEST_SHAPE = 32, 40, 64
_MOST_WEIGHTS = 4


class Row(NamedTuple):
    key: str
    text: str


class Weight(NamedTuple):
    role: str
    value: Value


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


def diagram_of(graph: Graph, sized: Sized | None = None) -> Diagram:
    sized = sized or Sized(graph)
    names, layers = tensor_names(graph), layers_of(graph)
    unpackers = _unpackers(graph, layers)
    scope = _common_scope([layer.name for layer in layers])
    boxes = [Box("input", names[name], fitted(names[name])) for name in graph.inputs]
    makers = {name: number for number, name in enumerate(graph.inputs)}
    uses: list[tuple[str, int]] = []
    for layer in layers:
        if layer.outputs[0].name not in unpackers:
            makers.update((value.name, len(boxes)) for value in layer.outputs)
            uses += [(value.name, len(boxes)) for value in layer.inputs]
            boxes.append(_layer_box(graph, sized, layer, unpackers, scope))
    for name in graph.outputs:
        uses.append((name, len(boxes)))
        boxes.append(Box("output", names[name], fitted(names[name])))
    arrows = [
        Arrow(makers[name], user, name, _arrow_label(graph.value(name)))
        for name, user in uses
        if name in makers  # an output may be a constant
    ]
    return Diagram(graph, boxes, arrows, sized.note)


def main_node(layer: Layer) -> Node:
    """The op that the layer is about, rather than the reshapes and clamps around that."""
    ranks = {"opaque": -2, "convolution": -1, "dense": -1, "activation": 1, "shape": 2}
    return min(layer.nodes, key=lambda node: ranks.get(_family(node), 0))


def fitted(text: str) -> str:
    return shortened(visible(text), _LONGEST_TEXT)


def _unpackers(graph: Graph, layers: list[Layer]) -> dict[str, Layer]:
    """By its output, each layer that dequantizes a constant for just one other layer."""
    users = defaultdict(list)
    for layer in layers:
        for value in layer.inputs:
            users[value.name].append(layer)
    return {
        layer.outputs[0].name: layer
        for layer in layers
        if not layer.inputs
        and len(layer.outputs) == len(users[layer.outputs[0].name]) == 1
        and layer.outputs[0].name not in graph.outputs
        and all(node.op == "Cast" or dequantizes(graph, node) for node in layer.nodes)
    }


def _layer_box(
    graph: Graph, sized: Sized, layer: Layer, unpackers: Mapping[str, Layer], scope: str
) -> Box:
    main, roles = main_node(layer), roles_of(layer)
    unpacking = {v.name: unpackers[v.name] for v in layer.inputs if v.name in unpackers}
    weights = [Weight(roles[value.name], value) for value in weights_of(layer)]
    weights += [Weight(roles[name], part.constants[0]) for name, part in unpacking.items()]

    rows = [Row("", path_text(layer.source.module, LONGEST_PATH) or _short_name(layer.name, scope))]
    rows += [Row(role, _weight_text(graph, value)) for role, value in weights[:_MOST_WEIGHTS]]
    if len(weights) > _MOST_WEIGHTS:
        rows.append(Row("", f"and {len(weights) - _MOST_WEIGHTS} more weights"))
    rows += [Row(key, fitted(text)) for key, text in key_attributes(graph, layer, main)]
    cost = cost_of(sized, layer)
    if unpacking:
        cost = total_cost([cost, *(cost_of(sized, part) for part in unpacking.values())])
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


def _short_name(name: str, scope: str) -> str:
    """As it is if it fits; or else its most informative part."""
    if len(name) > _LONGEST_TEXT:
        # Caffe's reader puts a layer's name after that of the blob that it overwrites.
        name = name.partition("@")[2] or own_part(name).removeprefix(scope) or name
    if len(name) > _LONGEST_TEXT and name.count("/") > 1:
        ends = f"{name.partition('/')[0]}/…/{name.rpartition('/')[2]}"
        name = ends if _LONGEST_TEXT / 2 < len(ends) <= _LONGEST_TEXT else name
    return fitted(name)


def _weight_text(graph: Graph, value: Value) -> str:
    numbers = stored_weights(graph, value) if value.type.size == 1 else None
    return fitted(shape_text(value.shape)) if numbers is None else f"= {numbers.item():.4g}"


def _activation_text(graph: Graph, node: Node) -> str:
    bounds = (stored_weights(graph, value) for value in graph.inputs_of(node)[1:] if value)
    is_relu6 = node.op == "Clip" and [b.tolist() for b in bounds if b is not None] == [0, 6]
    return "Relu6" if is_relu6 else node.op


def _common_scope(names: list[str]) -> str:
    """The scope that holds most of the scoped names, and so tells none apart."""
    scoped = [part for name in names if "/" in (part := own_part(name))]
    if len(scoped) < 3:
        return ""
    # Once they are sorted, whatever starts most of the names starts the middle one.
    middle, scope = sorted(scoped)[len(scoped) // 2], ""
    for step in middle.split("/", 8)[:-1]:
        if sum(name.startswith(f"{scope}{step}/") for name in scoped) < 0.8 * len(scoped):
            break
        scope += f"{step}/"
    return scope


def _arrow_label(value: Value) -> str:
    return f"{shortened(shape_text(value.shape), _LONGEST_SHAPE)} {dtype_text(value.dtype)}"


def _family(node: Node) -> str:
    return OPS[node.op].family
