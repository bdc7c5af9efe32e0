"""The names by which copied code refers to the user's own objects."""

from __future__ import annotations

import itertools
import keyword
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

from nnkit.errors import NNKitError
from nnkit.model import Model, load
from nnkit.render.text import shortened, visible
from nnkit.widgets.workbench.fields import literal

_RESERVED = ("edits", "passes", "partial", "float", "nnkit")
_LOADING: WeakKeyDictionary[Model, str | None] = WeakKeyDictionary()


class Variables:
    """An object goes by the notebook's variable that holds it, or else by a name that is free.

    The code itself assigns to the names in `assigned`.
    """

    def __init__(self, *assigned: str) -> None:
        self.needs: dict[str, object] = {}
        """The objects by their names in the code."""
        self._notebook, self._assigned = _notebook_variables(), assigned
        self._expected: set[str] = set()
        self._loads: dict[str, str] = {}
        self._guard = ""

    def name(self, value: object, wish: str) -> str:
        if known := [name for name, each in self.needs.items() if each is value]:
            return known[0]
        held = [name for name, each in self._notebook.items() if each is value and name[0] != "_"]
        held = [name for name in held if name not in _RESERVED and name.isidentifier()]
        held.sort(key=lambda name: (name in self._assigned, name != wish))
        stem = wish if wish.isidentifier() and not keyword.iskeyword(wish) else "own_pass"
        taken = {*_RESERVED, *self._assigned, *self._notebook, *self.needs}
        numbered = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        name = held[0] if held else next(name for name in numbered if name not in taken)
        self.needs[name] = value
        if held or (not self._notebook and name == getattr(value, "__name__", None)):
            self._expected.add(name)
        return name

    def argument(self, value: object, parameter: str) -> str:
        """Outside a notebook, what the widget was given is expected under its parameter's name."""
        name = self.name(value, parameter)
        if not self._notebook:
            self._expected.add(name)
        return name

    def source(self, model: Model) -> str:
        """The name of the model that the code starts from. A variable can change, so it checks."""
        name = self.argument(model, "model")
        if name not in self._expected and (call := _loading(model)):
            self._loads[name] = f"{name} = {call}"
        self._guard = (
            f"# For {visible(model.name)}. Delete the next line to use another model.\n"
            f'assert {name}.fingerprint == "{model.fingerprint}", "{name} is another model"'
        )
        return name

    @property
    def loads(self) -> bool:
        return bool(self._loads)

    def preamble(self) -> list[str]:
        """The lines that define and check the names, or ask the user to."""
        lines = [
            self._loads.get(name)
            or f"# Define {name}: it stands for {shortened(visible(repr(value)), 60)}"
            for name, value in self.needs.items()
            if name not in self._expected
        ]
        return [*lines, self._guard]


def _notebook_variables() -> Mapping[str, object]:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return dict(shell.user_ns) if shell else {}


def _loading(model: Model) -> str | None:
    """A model does not record its options or its passes, so the call is tried."""
    if model not in _LOADING and (path := model.module.path):
        _LOADING[model] = None
        with suppress(NNKitError), warnings.catch_warnings(action="ignore"):
            entry = model.module.entry if len(model.signatures) > 1 else None
            if load(path, signature=entry).fingerprint == model.fingerprint:
                option = f", signature={literal(entry)}" if entry else ""
                _LOADING[model] = f"nnkit.load({literal(path)}{option})"
    return _LOADING.get(model)
