"""What turns a function that changes a graph or a model in place into an edit."""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

from nnkit.edits.editable import EditableModel
from nnkit.errors import InputError
from nnkit.ir import Graph, Module
from nnkit.passes.base import EntryPass, ModulePass, Pass

EDITS: dict[str, Callable[..., Pass]] = {}

_Arguments = ParamSpec("_Arguments")
_NAMES = ("str", "str | None", "LayerName")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 80


class EditPass(EntryPass):
    """A pass that knows the call that made it, so that it can be written as code."""

    def __init__(self, change: Callable[..., None], args: Any, kwargs: Any) -> None:
        def function(graph: Graph) -> Graph:
            return self._edited(graph)

        given = [*map(_brief, args), *(f"{key}={_brief(value)}" for key, value in kwargs.items())]
        function.__name__ = f"{change.__name__}({', '.join(given)})"
        function.__doc__ = change.__doc__
        super().__init__(function)
        self._change = change
        self.maker = change.__name__
        self.args: tuple[Any, ...] = args
        self.kwargs: dict[str, Any] = kwargs

    def _edited(self, graph: Graph) -> Graph:
        self._change(graph := graph.copy(), *self.args, **self.kwargs)
        return graph

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(EDITS[self.maker], *self.args, **self.kwargs), ()


class _ModelEditPass(EditPass, ModulePass):
    def _edited(self, graph: Graph) -> Graph:
        return self.applied_to(Module.of(graph.copy())).graph.copy()

    def applied_to(self, module: Module) -> Module:
        self._change(model := EditableModel(module), *self.args, **self.kwargs)
        return model.finish()


def edit(change: Callable[Concatenate[Graph, _Arguments], None]) -> Callable[_Arguments, Pass]:
    """Turn a function that changes a graph in place into one that returns that edit as a pass."""
    return _maker(change, EditPass)


def model_edit(
    change: Callable[Concatenate[EditableModel, _Arguments], None],
) -> Callable[_Arguments, Pass]:
    """As `edit`, for a function that keeps the metadata true itself."""
    return _maker(change, _ModelEditPass)


def _maker(change: Callable[..., None], kind: type[EditPass]) -> Callable[..., Pass]:
    @functools.wraps(change)
    def make(*args: Any, **kwargs: Any) -> Pass:
        for name, given in signature.bind(*args, **kwargs).arguments.items():
            is_name = signature.parameters[name].annotation in _NAMES
            if is_name and isinstance(given, list | dict | set):
                raise InputError(f"{change.__name__} takes one name as {name}, not {_brief(given)}")
        return kind(change, args, kwargs)

    whole = inspect.signature(change)
    signature = whole.replace(parameters=list(whole.parameters.values())[1:])
    make.__dict__["__signature__"] = signature.replace(return_annotation="Pass")
    EDITS[change.__name__] = make
    return make


def _brief(argument: object) -> str:
    if isinstance(argument, np.ndarray):
        return f"{argument.dtype}{list(argument.shape)}"
    return _BRIEF.repr(argument)
