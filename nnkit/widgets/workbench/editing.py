"""Editing by hand: the form for a selected layer or input, and the step that an answer makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnkit import edits, passes
from nnkit.errors import InputError
from nnkit.ir import Graph, Layer, layers_of
from nnkit.ops import op_of
from nnkit.ops.base import attributes
from nnkit.passes.base import Transform
from nnkit.render.text import shape_text, visible
from nnkit.widgets.workbench.fields import changed_values, fields_of, parsed_shape


class Editor:
    """For the layer or input of `graph` that has `name`."""

    def __init__(self, graph: Graph, name: str) -> None:
        self._graph, self._name = graph, name
        self._layer = next((layer for layer in layers_of(graph) if _gives(layer, name)), None)

    def form(self) -> dict[str, Any] | None:
        """None if the graph has no such layer or input."""
        graph, layer = self._graph, self._layer
        if layer is None and self._name not in graph.inputs:
            return None
        value = layer.outputs[0] if layer else graph.value(self._name)
        nodes = [node for node in layer.nodes if node.op != "Opaque"] if layer else []
        return {
            "name": visible(self._name),
            "about": f"{visible(layer.op) if layer else 'input'} · {value.dtype} "
            + shape_text(value.shape),
            "shape": None if layer else visible(", ".join(map(str, value.shape))),
            "nodes": [
                {"id": node.id, "op": node.op, "fields": fields}
                for node in nodes
                if (fields := fields_of(attributes(op_of(node))))
            ],
        }

    def edit(self, request: Mapping[str, Any]) -> Transform:
        name = self._name
        match request["edit"]:
            case "rename":
                if (new := request["text"].strip()) in (name, visible(name)):
                    raise InputError("type the new name first")
                return edits.rename(name, new)
            case "attributes":
                return self._with_attributes(request["node"], request["fields"])
            case "shape":
                return edits.set_input_shape(name, parsed_shape(request["text"]))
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

    def _with_attributes(self, node_id: int, typed: Mapping[str, bool | str]) -> Transform:
        node = self._graph.node(node_id)
        if not (changed := changed_values(typed, attributes(op_of(node)), {})):
            raise InputError("change an attribute first")
        # A name reads better than a number, but stands for the first node with these attributes.
        nodes = self._layer.nodes if self._layer and self._layer.name == self._name else ()
        first = next((n for n in nodes if changed.keys() <= attributes(op_of(n)).keys()), None)
        return edits.set_attributes(self._name if first is node else node_id, **changed)


def _gives(layer: Layer, name: str) -> bool:
    return layer.name == name or any(value.name == name for value in layer.outputs)
