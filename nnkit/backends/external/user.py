"""Running a user's own backend, and checking all that it returns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.backends.base import Backend, GraphBackend
from nnkit.errors import DeviceError, InputError, UnsupportedError
from nnkit.ir import Array, Value, format_shape
from nnkit.ops import Visitor

if TYPE_CHECKING:
    from nnkit.model import Model

BackendLike = str | Backend | Callable[..., Any]
"""A backend's name, a subclass of Backend, an instance, or a function from inputs to outputs."""

# It is kept on the user's object, which several runners may share.
_TOKEN = "_nnkit_state_token"


def is_backend_class(backend: object) -> bool:
    """Whether it is made anew for each model. A `partial` gives such a class its options."""
    cls = backend.func if isinstance(backend, partial) else backend
    return isinstance(cls, type) and issubclass(cls, Backend)


class UserBackend(GraphBackend):
    """A user's backend keeps its own state, so a token stands for that between runs."""

    may_hide_layers = True

    def __init__(self, model: Model, backend: Any, /, **options: Any) -> None:
        self.graph, self._aliases = model.graph, model.module.aliases.get(model.module.entry)
        named = getattr(backend, "func", backend)
        self.description = getattr(named, "__name__", type(named).__name__)
        if is_backend_class(backend):
            with self._reporting_failures("its class is called with the model and any options"):
                backend = backend(model, **options)
        elif isinstance(backend, Backend) and options:
            raise InputError(f"{self.description} is made already, so it takes no options")
        elif not isinstance(backend, Backend):
            if isinstance(named, type) or not callable(backend):
                raise InputError(f"{backend!r} is no backend's name, function or nnkit.Backend")
            function, backend = partial(backend, **options), Backend(model)
            backend.run = function
        if self.graph.variables and type(backend).reset is Backend.reset:
            raise UnsupportedError(f"{model.name} has state, so it needs a Backend with a reset")
        self._backend = backend
        self.description = backend.description or self.description
        self.suffix, self.may_quantize = backend.suffix, backend.may_quantize
        self.stores_float16 = backend.stores_float16
        self.is_unchanged_by_visits = not self.graph.variables

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        if visit and self.graph.variables:  # a further run would advance its state
            return {}
        if self.graph.variables:
            self._resume(feeds)
        inputs = {value.name: feeds[value.name].copy() for value in self.graph.own_inputs}
        with self._reporting_failures("it is called with a dict of arrays by input name"):
            returned = self._backend.run(inputs)
        tensors = self._by_name(returned)
        wanted = [*self.graph.own_outputs, *map(self.graph.value, keep)]
        results = {value.name: self._checked(value, tensors) for value in wanted}
        if visit:
            with self._reporting_failures("each inner tensor must be an array"):
                arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
            self.show(feeds, arrays, visit)
        for variable in self.graph.variables:
            if variable.written:
                results[variable.written] = vars(self._backend).setdefault(
                    _TOKEN, np.array(object())
                )
        return results

    def show(self, feeds: Mapping[str, Array], tensors: Mapping[str, Any], visit: Visitor) -> None:
        """Show a visitor the inner tensors. That takes alignment, which `comparison` adds."""

    def _resume(self, feeds: Mapping[str, Array]) -> None:
        """Reset it at the start of a stream, and otherwise check that it is still in this one."""
        latest = vars(self._backend).pop(_TOKEN, None)
        tokens = [array for array in feeds.values() if array.dtype == object]
        if not tokens:
            with self._reporting_failures("nnkit calls reset before the first step"):
                self._backend.reset()
        elif any(token != latest for token in tokens):
            raise UnsupportedError(
                f"the state of {self.description} is unknown, since a run has failed, or another "
                "runner or signature has used it; call the runner's reset"
            )

    @contextmanager
    def _reporting_failures(self, hint: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's code may raise anything
            text = f"{self.description} raised {type(error).__name__}: {error}"
            is_misuse = isinstance(error, TypeError | AttributeError)
            raise DeviceError(f"{text} ({hint})" if is_misuse else text) from error

    def _by_name(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Mapping):
            aliases = self._aliases.outputs if self._aliases else {}
            known = {aliases[x]: returned[x] for x in aliases.keys() & returned.keys()}
            return known | {str(name): array for name, array in returned.items()}
        arrays = returned if isinstance(returned, list | tuple) else [returned]
        names = [value.name for value in self.graph.own_outputs]
        if len(arrays) != len(names):
            raise DeviceError(f"{self.description} gave {len(arrays)} outputs in place of {names}")
        return dict(zip(names, arrays, strict=True))

    def _checked(self, value: Value, tensors: Mapping[str, Any]) -> Array:
        """A copy, since a runtime may write its next result into the same buffer."""
        if value.name not in tensors:
            given = ", ".join(map(repr, list(tensors)[:10])) or "nothing"
            raise DeviceError(f"{self.description} gave no {value.name!r}, but {given}")
        with self._reporting_failures(f"{value.name!r} must be an array"):
            array = np.asarray(tensors[value.name]).copy()
        if array.dtype != value.dtype or not value.type.admits(array.shape):
            found = f"{array.dtype}{format_shape(array.shape)}"
            raise DeviceError(
                f"{self.description} gave {'None' if tensors[value.name] is None else found} "
                f"for {value.name!r}, which must be {value.type}"
            )
        return array
