"""The Python code that does what a list of steps does."""

from __future__ import annotations

import itertools
import keyword
from collections.abc import Sequence

from nnkit.edits import EditPass
from nnkit.passes.base import Pass
from nnkit.render.text import shortened, visible
from nnkit.widgets.workbench.fields import literal
from nnkit.widgets.workbench.quantizing import QuantizePass
from nnkit.widgets.workbench.steps import WorkbenchStep

_RESERVED = ("model", "changed", "edits", "passes", "partial", "float", "nnkit", "inputs")


def arguments_of(step: WorkbenchStep) -> str:
    """As they stand in the step's code."""
    return Script(()).arguments(step)


class Script:
    """Code that makes `changed` of `model`."""

    def __init__(self, steps: Sequence[WorkbenchStep]) -> None:
        self.needs: dict[str, object] = {}
        """What it cannot spell out, by the name that it uses: a user's own passes, and arrays."""
        self._modules: set[str] = set()
        self._is_partial = False
        self._quantizes = any(step.quantizes for step in steps)
        self._statements: list[str] = []
        for quantizes, run in itertools.groupby(steps, lambda step: step.quantizes):
            if quantizes:
                for step in run:
                    self._statements.append(self._quantizing(step))
            else:
                calls = "".join(f"    {self._call(step)},\n" for step in run)
                self._statements.append(f"changed = {self._latest}.apply(\n{calls})")

    @property
    def _latest(self) -> str:
        return "changed" if self._statements else "model"

    def _quantizing(self, step: WorkbenchStep) -> str:
        """`inputs` are those that the workbench was given."""
        own = step.function
        assert isinstance(own, QuantizePass)
        unchanged = QuantizePass(None, None).options
        options = {k: x for k, x in step.options.items() if k == "precision" or x != unchanged[k]}
        if own.preprocess:
            options["preprocess"] = own.preprocess
        words = [self._latest] if own.inputs is None else [self._latest, "inputs"]
        words += [f"{key}={literal(x) or self._named(x, key)}" for key, x in options.items()]
        return f"changed = nnkit.quantize({', '.join(words)})"

    def __str__(self) -> str:
        imports = ["from functools import partial"] * self._is_partial
        if self._quantizes:
            imports.append("import nnkit")
        if self._modules:
            imports.append(f"from nnkit import {', '.join(sorted(self._modules))}")
        strangers = [
            f"# Define {name}: it stands for {shortened(visible(repr(value)), 60)}\n"
            for name, value in self.needs.items()
            if name != getattr(value, "__name__", None)
        ]
        statement = "\n".join(self._statements) or "changed = model"
        return "\n\n".join([*imports, "".join(strangers) + statement]) + "\n"

    def _call(self, step: WorkbenchStep) -> str:
        if step.is_edit:
            self._modules.add("edits")
            return f"edits.{step.name}({self.arguments(step)})"
        if step.is_built_in:
            self._modules.add("passes")
        name = f"passes.{step.name}" if step.is_built_in else self._named(step.function, step.name)
        if not step.given:
            return name
        if isinstance(step.function, Pass):
            return f"{name}({self.arguments(step)})"
        self._is_partial = True
        return f"partial({name}, {self.arguments(step)})"

    def arguments(self, step: WorkbenchStep) -> str:
        edit = step.function
        args, kwargs = (edit.args, edit.kwargs) if isinstance(edit, EditPass) else ((), step.given)
        words = [literal(value) or self._named(value, "data") for value in args]
        words += [f"{key}={literal(v) or self._named(v, key)}" for key, v in kwargs.items()]
        return ", ".join(words)

    def _named(self, value: object, wish: str) -> str:
        stem = wish if wish.isidentifier() and not keyword.iskeyword(wish) else "own_pass"
        name, number = stem, 1
        while name in _RESERVED or self.needs.setdefault(name, value) is not value:
            number += 1
            name = f"{stem}_{number}"
        return name
