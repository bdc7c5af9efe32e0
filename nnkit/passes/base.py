"""What makes a function a pass that can be listed and given options."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

from nnkit.errors import GraphError, InputError
from nnkit.ir import Graph, Module
from nnkit.passes.descriptions import without_outdated
from nnkit.passes.validation import validate
from nnkit.rewrite import Rule, apply_rules, edited_everywhere
from nnkit.rewrite.rules import HasGraph, explain


class Pass:
    """A function from a graph to a new graph, with keyword options.

    Called with options alone, it gives the pass with those set: `to_nchw(io=True)`.
    """

    def __init__(self, function: Callable[..., Graph]) -> None:
        functools.update_wrapper(self, function)
        self.name: str = function.__name__
        self._function = function
        self._given: dict[str, Any] = {}

    @property
    def options(self) -> dict[str, Any]:
        """Each option with the value that it has."""
        _, *parameters = inspect.signature(self._function).parameters.values()
        return {parameter.name: parameter.default for parameter in parameters} | self._given

    def __repr__(self) -> str:
        given = ", ".join(f"{key}={value!r}" for key, value in self._given.items())
        return f"{self.name}({given})" if given else self.name

    @overload
    def __call__(self, graph: Graph, /, **options: Any) -> Graph: ...

    @overload
    def __call__(self, /, **options: Any) -> Pass: ...

    def __call__(self, graph: Graph | None = None, /, **options: Any) -> Graph | Pass:
        if options and (unknown := sorted(options.keys() - self.options.keys())):
            known = ", ".join(self.options) or "none"
            raise InputError(f"{self.name} has no option {unknown[0]!r}; it has {known}")
        if graph is None:
            twin = copy.copy(self)
            twin._given = self._given | options
            return twin
        if not isinstance(graph, Graph):
            raise InputError(
                f"{self.name} takes a graph, not {type(graph).__name__}: write "
                f"model.apply(passes.{self.name}), and give options by keyword"
            )
        return self._function(graph, **self._given | options)


class EntryPass(Pass):
    """A pass whose options name tensors, so it changes only a model's chosen signature."""


class RulePass(Pass):
    """A pass that applies rules until none matches, and can say why they do not."""

    def __init__(self, name: str, rules: Sequence[Rule], doc: str) -> None:
        def function(graph: Graph) -> Graph:
            return edited_everywhere(graph, lambda each: apply_rules(each, rules))

        function.__name__, function.__qualname__, function.__doc__ = name, name, doc
        super().__init__(function)
        self.rules = tuple(rules)

    def why(self, model: HasGraph) -> dict[str, str]:
        """For each node that it looks at, by its output's name: "it matches", or why not."""
        return explain(model.graph, self.rules)


def name_of(transform: object) -> str:
    """What to call a pass, with the options that it was given."""
    if isinstance(transform, functools.partial):
        given = ", ".join(f"{key}={value!r}" for key, value in transform.keywords.items())
        return f"{name_of(transform.func)}({given})"
    return (
        repr(transform)
        if isinstance(transform, Pass)
        else getattr(transform, "__name__", repr(transform))
    )


def applied(module: Module, transform: Callable[[Graph], Graph]) -> Module:
    """`module` after a pass, which may be any function of a user's."""
    if not callable(transform):
        raise InputError(f"{transform!r} is not a pass; write model.apply(passes.to_nchw, ...)")

    function = getattr(transform, "func", transform)

    def checked(graph: Graph) -> Graph:
        if not isinstance(result := transform(graph), Graph):
            kind = type(result).__name__
            raise GraphError(f"the pass {name_of(transform)} must return a graph, not {kind}")
        if not isinstance(function, Pass):
            try:
                validate(result, graph)
            except GraphError as error:
                complaint = f"the pass {name_of(transform)} returned an invalid graph"
                raise GraphError(f"{complaint}: {error}") from None
        return result

    if isinstance(function, EntryPass):
        changed = replace(module, graphs={**module.graphs, module.entry: checked(module.graph)})
        return without_outdated(module, changed, keeps_results=False)
    return without_outdated(module, module.transformed(checked), isinstance(function, Pass))
