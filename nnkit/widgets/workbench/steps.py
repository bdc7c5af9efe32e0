"""A pass or an edit as the workbench lists it, with options that can be read and changed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from nnkit import passes
from nnkit.edits import EditPass
from nnkit.errors import InputError
from nnkit.ir import Graph
from nnkit.passes.base import Pass, Transform, with_options
from nnkit.passes.options import parameters_of
from nnkit.widgets.workbench.fields import literal
from nnkit.widgets.workbench.quantizing import QuantizePass

BUILT_IN: dict[str, Pass] = {name: getattr(passes, name) for name in passes.__all__}


@dataclass(frozen=True, eq=False)
class WorkbenchStep:
    function: Callable[..., Graph]
    given: Mapping[str, Any] = field(default_factory=dict)
    """The options that were set on top of `function`."""

    @classmethod
    def of(cls, transform: Transform) -> WorkbenchStep:
        """Options that `transform` was given already are taken off it, so that they can change."""
        if not callable(transform):
            raise InputError(f"{transform!r} is not a pass; write [passes.simplify, ...]")
        if isinstance(transform, functools.partial) and not transform.args:
            inner = cls.of(transform.func)
            return inner.configured({**inner.given, **transform.keywords})
        if isinstance(transform, Pass) and transform.name in BUILT_IN:
            built_in = BUILT_IN[transform.name]
            if inspect.unwrap(transform) is inspect.unwrap(built_in):
                return cls(built_in).configured(transform.options)
        return cls(transform)

    @property
    def name(self) -> str:
        if isinstance(self.function, EditPass):
            return self.function.maker
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @property
    def doc(self) -> str:
        is_partial = isinstance(self.function, functools.partial)
        return "" if is_partial else inspect.cleandoc(self.function.__doc__ or "")

    @property
    def is_built_in(self) -> bool:
        return BUILT_IN.get(self.name) is self.function

    @property
    def is_edit(self) -> bool:
        return isinstance(self.function, EditPass)

    @property
    def quantizes(self) -> bool:
        return isinstance(self.function, QuantizePass)

    @property
    def is_own(self) -> bool:
        return not (self.is_built_in or self.is_edit or self.quantizes)

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        if isinstance(self.function, Pass):
            return self.function.options
        parameters = parameters_of(self.function).values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    @property
    def options(self) -> dict[str, Any]:
        return {**self.defaults, **self.given}

    @property
    def arguments(self) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
        """By position and by keyword."""
        edit = self.function
        return (edit.args, edit.kwargs) if isinstance(edit, EditPass) else ((), self.given)

    @property
    def transform(self) -> Transform:
        return cast("Transform", with_options(self.function, self.given))

    def configured(self, options: Mapping[str, Any]) -> WorkbenchStep:
        """The same function with `options`, in place of those that it was given."""
        given = {
            key: value
            for key, value in options.items()
            if key not in self.defaults or not _is_same(value, self.defaults[key])
        }
        return WorkbenchStep(self.function, given)


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and literal(a) is not None and literal(a) == literal(b))
