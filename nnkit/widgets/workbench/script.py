"""The Python code that does what a list of steps does."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nnkit.model import Model
from nnkit.passes.base import Pass
from nnkit.widgets.workbench.fields import literal
from nnkit.widgets.workbench.quantizing import QuantizePass
from nnkit.widgets.workbench.steps import WorkbenchStep
from nnkit.widgets.workbench.variables import Variables


class Script:
    """Code that makes `changed` of the model `source`."""

    def __init__(self, source: Model, steps: Sequence[WorkbenchStep]) -> None:
        self.variables = Variables("changed")
        self._modules: set[str] = set()
        self._is_partial = False
        self._quantizes = any(step.quantizes for step in steps)
        self._source = self.variables.source(source)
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
        return "changed" if self._statements else self._source

    def _quantizing(self, step: WorkbenchStep) -> str:
        own = step.function
        assert isinstance(own, QuantizePass)
        unchanged = QuantizePass(None, None).options
        options = {k: x for k, x in step.options.items() if k == "precision" or x != unchanged[k]}
        if own.preprocess:
            options["preprocess"] = own.preprocess
        words = [self._latest]
        if own.inputs is not None:
            words.append(self.variables.argument(own.inputs, "inputs"))
        words += [f"{key}={self._value(x, key)}" for key, x in options.items()]
        return f"changed = nnkit.quantize({', '.join(words)})"

    def __str__(self) -> str:
        imports = ["from functools import partial"] * self._is_partial
        own = ["import nnkit"] * (self._quantizes or self.variables.loads)
        own += [f"from nnkit import {', '.join(sorted(self._modules))}"] * bool(self._modules)
        body = [*self.variables.preamble(), *(self._statements or [f"changed = {self._source}"])]
        return "\n\n".join("\n".join(lines) for lines in (imports, own, body) if lines) + "\n"

    def _call(self, step: WorkbenchStep) -> str:
        if step.is_edit:
            self._modules.add("edits")
            return f"edits.{step.name}({self.arguments(step)})"
        if step.is_built_in:
            self._modules.add("passes")
            name = f"passes.{step.name}"
        else:
            name = self.variables.name(step.function, step.name)
        if not step.given:
            return name
        if isinstance(step.function, Pass):
            return f"{name}({self.arguments(step)})"
        self._is_partial = True
        return f"partial({name}, {self.arguments(step)})"

    def arguments(self, step: WorkbenchStep) -> str:
        args, kwargs = step.arguments
        words = [self._value(value, "data") for value in args]
        return ", ".join([*words, *(f"{key}={self._value(x, key)}" for key, x in kwargs.items())])

    def _value(self, value: object, wish: str) -> str:
        if isinstance(value, Pass):  # as `edits.inside` takes
            return self._call(WorkbenchStep.of(value))
        return literal(value) or self.variables.name(value, wish)
