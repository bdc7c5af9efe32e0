"""What makes a function a pass that can be listed and given options."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

from nnkit.errors import GraphError, InputError
from nnkit.ir import Graph, Module
from nnkit.passes.descriptions import without_outdated
from nnkit.passes.options import parameters_of
from nnkit.passes.validation import validate
from nnkit.rewrite import Rule, apply_rules
from nnkit.rewrite.guesses import edited_where_typed
from nnkit.rewrite.rules import HasGraph, explain, global_name

Transform = Callable[[Graph], Graph]
"""Anything that `Model.apply` takes: a Pass, a rule, an edit or a plain function."""


class Pass:
    """A function from a graph to a new graph, with keyword options. Use it as a decorator.

    Called with options alone, it returns the pass with those set, as in `to_nchw(io=True)`.

    >>> @nnkit.Pass
    ... def for_device(graph, *, io=False):
    ...     return nnkit.passes.to_nhwc(nnkit.passes.simplify(graph), io=io)
    >>> for_device(io=True).options
    {'io': True}
    """

    def __init__(self, function: Callable[..., Graph]) -> None:
        functools.update_wrapper(self, function)
        self.name: str = function.__name__
        self._function = function
        self._given: dict[str, Any] = {}
        self._plain = self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._plain is not self:
            return functools.partial(self._plain, **self._given), ()
        return global_name(self) or (type(self), (self._function,))

    @property
    def options(self) -> dict[str, Any]:
        """The current value of each option, by name."""
        return {name: p.default for name, p in parameters_of(self._function).items()} | self._given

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
            twin = object.__new__(type(self))
            vars(twin).update(vars(self), _given=self._given | options)
            return twin
        if not isinstance(graph, Graph):
            raise InputError(
                f"{self.name} takes a graph, not {type(graph).__name__}: write "
                f"model.apply(passes.{self.name}), and give options by keyword"
            )
        return self._function(graph, **self._given | options)


class EntryPass(Pass):
    """A pass whose options name tensors, so it changes only a model's chosen signature."""


class ModulePass(EntryPass):
    """A pass that changes a model's metadata together with its graph."""

    def applied_to(self, module: Module) -> Module:
        raise NotImplementedError


class RulePass(Pass):
    """A pass that applies rules until none matches, and can say why they do not."""

    def __init__(self, name: str, rules: Sequence[Rule], doc: str) -> None:
        def function(graph: Graph) -> Graph:
            return edited_where_typed(graph, lambda each: apply_rules(each, rules))

        function.__name__, function.__qualname__, function.__doc__ = name, name, doc
        super().__init__(function)
        self.rules = tuple(rules)

    def __reduce__(self) -> tuple[Any, ...]:
        return RulePass, (self.name, self.rules, self.__doc__)

    def why(self, model: HasGraph) -> dict[str, str]:
        """For each node that it looks at, by its output's name: "it matches", or why not."""
        return explain(model.graph, self.rules)


def with_options(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    if not options:
        return function
    if isinstance(function, Pass):
        return function(**options)
    return functools.partial(function, **options)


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


def applied(module: Module, transform: Transform) -> Module:
    """`module` after a pass, which may be any function of a user's."""
    if isinstance(transform, type):
        raise InputError(f"a pass cannot be a class: write {transform.__name__}()")
    if not callable(transform):
        raise InputError(f"{transform!r} is not a pass; write model.apply(passes.to_nchw, ...)")
    if isinstance(transform, ModulePass):
        return transform.applied_to(module)

    function = getattr(transform, "func", transform)
    is_built_in = isinstance(function, Pass) and str(function.__module__).startswith("nnkit.")

    def checked(graph: Graph) -> Graph:
        if not isinstance(result := transform(graph), Graph):
            kind = type(result).__name__
            raise GraphError(f"the pass {name_of(transform)} must return a graph, not {kind}")
        if not is_built_in:
            try:
                validate(result, graph)
            except GraphError as error:
                complaint = f"the pass {name_of(transform)} returned an invalid graph"
                raise GraphError(f"{complaint}: {error}") from None
        return result

    if isinstance(function, EntryPass):
        changed = replace(module, graphs={**module.graphs, module.entry: checked(module.graph)})
        return without_outdated(module, changed, keeps_results=False)
    return without_outdated(module, module.transformed(checked), is_built_in)
