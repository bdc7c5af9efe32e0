"""The forms of the edits that change a whole model or its interface."""

from __future__ import annotations

from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from nnkit.edits import EditPass
from nnkit.edits.typed import arguments_of_edit, edit_from_fields, parameters_of_edit
from nnkit.ir import Graph
from nnkit.passes.base import Pass
from nnkit.render.text import visible
from nnkit.widgets.workbench.fields import fields_of, literal

_NORMALIZATION = {"mean": "0.485, 0.456, 0.406", "std": "0.229, 0.224, 0.225", "range": "-1, 1"}
EXAMPLES: dict[str, dict[str, str]] = {
    "add_preprocessing": {**_NORMALIZATION, "layout": "nhwc"},
    "set_dtype": {"dtype": "float16"},
    "freeze_input": {"value": "0, or value.npy"},
    "append": {"op": "TopK", "operands": "5", "names": "scores, classes", "attrs": "axis=-1"},
    "chain": {"second": "head.onnx", "connect": '{"features": "x"}'},
    "set_batch": {"inputs": '{"x": 0}'},
    "set_metadata": {"labels": "labels.txt", **_NORMALIZATION},
}
"""The edits that have a form, with an example for those fields whose syntax is not plain."""


class EditForm:
    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        self.name, self._given = name, given

    @classmethod
    def of(cls, edit: EditPass) -> EditForm:
        return cls(edit.maker, arguments_of_edit(edit))

    @classmethod
    def new(cls, name: str, graph: Graph) -> EditForm:
        """With a tensor of `graph` filled in."""
        choices = {"tensor": graph.own_inputs, "after": graph.own_outputs}
        names = {key: values[0].name for key, values in choices.items() if values}
        return cls(name, {key: x for key, x in names.items() if key in parameters_of_edit(name)})

    @property
    def fields(self) -> list[dict[str, Any]]:
        """An argument that cannot be typed, such as an array, has none."""
        if self.name not in EXAMPLES:
            return []
        parameters = parameters_of_edit(self.name)
        values = {key: _shown(p, self._given.get(key, p.default)) for key, p in parameters.items()}
        examples = {key: f"e.g. {text}" for key, text in EXAMPLES[self.name].items()}
        return [{**x, "hint": examples.get(x["name"], "")} for x in fields_of(values)]

    def edit(self, typed: Mapping[str, bool | str]) -> Pass:
        shown = {field["name"]: field["value"] for field in self.fields}
        changed = {key: text for key, text in typed.items() if text != shown[key]}
        return edit_from_fields(self.name, changed, self._given)


def _shown(parameter: Parameter, value: Any) -> object:
    if value is None or value is Parameter.empty:
        return ""
    if parameter.kind is Parameter.VAR_KEYWORD and literal(value):
        return visible(", ".join(f"{key}={literal(item)}" for key, item in value.items()))
    if parameter.name == "labels" and not isinstance(value, str):
        return literal(list(value) if isinstance(value, tuple) else value) or value
    return value
