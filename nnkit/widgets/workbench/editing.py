"""Editing by hand: the form for a selected layer or input, and the step that an answer makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nnkit import edits, passes
from nnkit.comparison.layer_changes import Place
from nnkit.edits.layers import LayerName, find_layer
from nnkit.errors import InputError
from nnkit.ir import Graph, Layer, Node, layers_of
from nnkit.ops import op_of
from nnkit.ops.base import attributes
from nnkit.passes.base import Transform
from nnkit.render.text import shape_text, visible
from nnkit.rewrite.naming import find_tensor
from nnkit.widgets.workbench.fields import changed_values, fields_of, parsed_shape


class Editor:
    """For the box at `place`, in the last of `graphs`, of which each holds the next."""

    def __init__(self, graphs: Sequence[Graph], place: Place) -> None:
        self._graphs, self._place = graphs, place
        graph = self._graph = graphs[-1]
        self._layer = _layer_called(graph, place.name) if place.kind == "layer" else None
        self._value = self._layer.outputs[0] if self._layer else graph.value(place.name)
        # After a pass, a layer's name may also be that of its result in another layout.
        is_own = find_tensor(graph, place.name)[0] is self._value
        self._tensor = place.name if is_own else self._value.name

    def form(self) -> dict[str, Any]:
        layer, value, (scope, kind, name) = self._layer, self._value, self._place
        nodes = [node for node in layer.nodes if node.op != "Opaque"] if layer else []
        # A subgraph's inputs and outputs are fixed by the layer that runs it.
        actions = ["bypass"] + ["start", "end", "input", "output"] * (not scope) if layer else []
        about = f"{layer.op if layer else kind} · {value.dtype} {shape_text(value.shape)}"
        has_shape = kind == "input" and not scope
        return {
            "name": visible(name),
            "about": visible(f"{about} · in {scope[-1][1]}" if scope else about),
            "shape": visible(", ".join(map(str, value.shape))) if has_shape else None,
            "actions": actions,
            "nodes": [
                {"id": node.id, "op": node.op, "fields": fields}
                for node in nodes
                if (fields := fields_of(attributes(op_of(node))))
            ],
        }

    def edit(self, request: Mapping[str, Any]) -> Transform:
        change = self._own_edit(request)
        for graph, (name, role) in zip(self._graphs[-2::-1], self._place.scope[::-1], strict=True):
            layer = _layer_called(graph, name)
            owner = next(node for node in layer.nodes if role in node.attrs)
            change = edits.inside(_name_of(graph, layer, owner), role, change)
        return change

    def _own_edit(self, request: Mapping[str, Any]) -> Transform:
        name, layer = self._tensor, self._layer
        match request["edit"]:
            case "rename":
                if (new := request["text"].strip()) in ("", name, visible(self._place.name)):
                    raise InputError("type the new name first")
                return edits.rename(name, new)
            case "attributes" if layer:
                return self._with_attributes(layer, request["node"], request["fields"])
            case "shape":
                return edits.set_input_shape(name, parsed_shape(request["text"]))
            case "bypass" if layer and len(layer.nodes) == 1:
                return edits.bypass(_name_of(self._graph, layer, layer.nodes[0]))
            case "bypass":
                return edits.bypass(name)
            case "start":
                return passes.cut(inputs=[name])
            case "end":
                return passes.cut(outputs=[name])
            case "input":
                return edits.add_input(name)
            case "output":
                return edits.add_output(name)
        raise InputError(f"there is no edit {request['edit']!r}")

    def _with_attributes(
        self, layer: Layer, node_id: int, typed: Mapping[str, bool | str]
    ) -> Transform:
        node = self._graph.node(node_id)
        if not (changed := changed_values(typed, attributes(op_of(node)), {})):
            raise InputError("change an attribute first")
        # A layer's name stands for its first node with these attributes.
        first = next(n for n in layer.nodes if changed.keys() <= attributes(op_of(n)).keys())
        name = _name_of(self._graph, layer, node) if first is node else _node_name(layer, node)
        return edits.set_attributes(name, **changed)


def _layer_called(graph: Graph, name: str) -> Layer:
    return next(layer for layer in layers_of(graph) if layer.name == name)


def _name_of(graph: Graph, layer: Layer, node: Node) -> LayerName:
    """To an edit, the name of a Transpose that a pass has added means the layer before it."""
    with suppress(InputError):
        if find_layer(graph, layer.name).nodes == layer.nodes:
            return layer.name
    return _node_name(layer, node)


def _node_name(layer: Layer, node: Node) -> LayerName:
    """Not its number, which another node may get once an earlier step changes."""
    place = [each for each in layer.nodes if each.op == node.op].index(node)
    return (layer.name, node.op, place) if place else (layer.name, node.op)
