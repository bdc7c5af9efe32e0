"""Steps as JSON data, which a notebook keeps.

Anyone may have written that data. It can name only nnkit's passes and edits, and what the user has
given to this workbench. Its arguments are parsed as literals, and nothing is evaluated.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.edits.base import EDITS
from nnkit.errors import InputError
from nnkit.ir.fingerprint import fingerprint_of
from nnkit.model import Model
from nnkit.passes.base import Pass
from nnkit.widgets.workbench.fields import literal
from nnkit.widgets.workbench.session import Entry, Session
from nnkit.widgets.workbench.steps import BUILT_IN, WorkbenchStep


class StoredSteps:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._own: dict[str, object] = {}
        """What has no literal, by a label that it has again after a restart."""

    def state(self) -> dict[str, Any]:
        session = self._session
        return {
            "model": session.source.name,
            "fingerprint": session.source.fingerprint,
            "steps": [{**self._written(x.step), "ticked": x.is_ticked} for x in session.entries],
        }

    def entries(self, state: Mapping[str, Any]) -> list[Entry]:
        source = self._session.source
        if state["fingerprint"] != source.fingerprint:
            other = f"another model, {state['model']}" if state["model"] != source.name else ""
            raise InputError(f"they were made for {other or f'another version of {source.name}'}")
        return [Entry(self._step(each), bool(each["ticked"])) for each in state["steps"]]

    def _written(self, step: WorkbenchStep) -> dict[str, Any]:
        args, kwargs = step.arguments
        if step.quantizes:  # its default depends on whether the workbench has inputs
            kwargs = {**kwargs, "precision": step.options["precision"]}
        return {
            "kind": "own" if step.is_own else "edit" if step.is_edit else "pass",
            "name": self._label(step.function) if step.is_own else step.name,
            "args": [self._written_value(value) for value in args],
            "kwargs": {key: self._written_value(value) for key, value in kwargs.items()},
        }

    def _written_value(self, value: object) -> object:
        if isinstance(value, Pass):
            return {"step": self._written(WorkbenchStep.of(value))}
        return literal(value) or {"own": self._label(value)}

    def _label(self, value: Any) -> str:
        if known := [label for label, each in self._own.items() if each is value]:
            return known[0]
        if isinstance(value, Model):
            stem = f"model {value.fingerprint}"
        elif callable(value):
            stem = f"pass {WorkbenchStep(value).name}"
        else:
            kind = "array" if isinstance(value, np.ndarray) else type(value).__name__
            stem = f"{kind} {fingerprint_of(value)}"
        # Passes that share a name, as lambdas do, go by the order in which they were given.
        count = sum(label.partition(" #")[0] == stem for label in self._own)
        self._own[label := f"{stem} #{count + 1}" if count else stem] = value
        return label

    def _step(self, data: Mapping[str, Any]) -> WorkbenchStep:
        kind, name = data["kind"], data["name"]
        kwargs = {key: self._value(value) for key, value in {**data["kwargs"]}.items()}
        if kind == "edit" and name in EDITS:
            return WorkbenchStep.of(EDITS[name](*map(self._value, data["args"]), **kwargs))
        built_in: dict[str, Pass] = {**BUILT_IN, "quantize": self._session.quantize}
        if kind != "own" and (kind != "pass" or name not in built_in):
            raise InputError(f"nnkit has no {kind} {name!r}")
        step = WorkbenchStep(self._given(name) if kind == "own" else built_in[name])
        return step.configured(kwargs)

    def _value(self, data: Any) -> object:
        if isinstance(data, dict):
            return (
                self._step(data["step"]).transform if "step" in data else self._given(data["own"])
            )
        try:
            return ast.literal_eval(_Floats().visit(ast.parse(data, mode="eval")))
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            raise InputError("one of their arguments is not a plain value") from None

    def _given(self, label: str) -> Any:
        if label not in self._own:
            raise InputError(f"they need your {label}, so give it to explore or apply first")
        return self._own[label]


class _Floats(ast.NodeTransformer):
    """`literal` writes infinity and NaN as calls."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf" | "nan" as text)]):
                return ast.Constant(float(text))
        return node
