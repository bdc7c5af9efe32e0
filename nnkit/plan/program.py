"""Filling in the templates. Only numbers and our own expressions reach them, never a name."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from nnkit.ir import Array, Value
from nnkit.ops.quantized.kernels.transcendental import fixed_constant
from nnkit.plan.data import ALIGNMENT, Launch, Tiling
from nnkit.plan.kernels import Dispatch, Refusal
from nnkit.plan.kernels.approximations import polynomials
from nnkit.plan.kernels.formula import C_TYPES

# The most parts into which `run` divides a launch, each with a counter in its own cache line.
_SHARES = 16
PROGRESS_BYTES = (_SHARES + 2) * ALIGNMENT

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nnkit.plan.kernels", "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def _render(template: str, **parameters: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.cl.j2").render(**parameters)


class Program:
    """Kernels with equal text are compiled once: compiling takes far longer than a run."""

    def __init__(self, tiling: Tiling, stored: Callable[[Value], np.dtype[Any]]) -> None:
        self._tiling, self._stored = tiling, stored
        self._names: dict[str, str] = {}
        self._needs_fixed_point = False

    def add(self, dispatch: Dispatch) -> str:
        """The name of the kernel for `dispatch`."""
        buffers, types = {}, {}
        for name, x in dispatch.operands.items():
            if isinstance(x, Refusal):
                buffers[name], types[name] = "arena", "int"
            elif isinstance(x, Value) and x.data is None:
                buffers[name], types[name] = "arena", C_TYPES[self._stored(x).name]
            else:
                buffers[name], types[name] = "weights", C_TYPES[_data(x).dtype.name]
        text = _render(
            dispatch.template,
            for_cpu=self._tiling.for_cpu,
            buffers=buffers,
            types=types,
            numbers=dispatch.numbers,
            items=dispatch.items,
            group=dispatch.group,
            local_bytes=dispatch.local_bytes,
            fetch=functools.partial(_fetch, types),
            fetched=functools.partial(_fetched, types),
            widened=functools.partial(_widened, types),
            load=functools.partial(_load, types),
            store=functools.partial(_store, types),
            **dispatch.parameters,
        )
        self._needs_fixed_point |= "fixed_" in text
        return self._names.setdefault(text, f"{dispatch.template}_{len(self._names)}")

    def prelude(self) -> str:
        types = [name for name in dict.fromkeys(C_TYPES.values()) if name != "half"]
        widths = [lanes for lanes in (2, 4, 8, 16) if lanes <= self._tiling.lanes]
        return _render("prelude", **vars(self._tiling), widths=widths, types=types)

    def kernels(self) -> str:
        texts = [text.replace("NAME", name, 1) for text, name in self._names.items()]
        helpers = [_render("fixed_point", fixed=fixed_constant)] if self._needs_fixed_point else []
        whole = "".join(texts)
        functions = _render(
            "vectors",
            for_cpu=self._tiling.for_cpu,
            widths=sorted(set(map(int, re.findall(r"#define LANES (\d+)", whole)))),
            uses=lambda names: re.search(rf"\b(?:{names})\(", whole),
            polynomials=polynomials() if self._tiling.for_cpu else None,
        )
        return "\n\n".join([functions, *helpers, *texts, ""])

    def entry(self, launches: Sequence[Launch]) -> str:
        if not (self._tiling.for_cpu and launches):
            return ""
        return _render("run", launches=launches, shares=_SHARES, line=ALIGNMENT // 4)


def _data(x: Value | Array) -> Array:
    return np.asarray(x.data) if isinstance(x, Value) else x


def _load(types: Mapping[str, str], name: str, index: str, kind: str, one: bool = False) -> str:
    """A vector of `kind` from the pointer `name`: a run of elements, or `one` in every lane."""
    stored = types[name]
    if one:
        element = f"vload_half({index}, {name})" if stored == "half" else f"{name}[{index}]"
        return f"SPLAT({kind}, {element})"
    if stored == "half":
        return f"LOAD_HALF({name} + {index})"
    vector = f"LOAD({stored}, {name} + {index})"
    return vector if stored == kind else f"CONVERT({kind}, {vector})"


def _fetch(types: Mapping[str, str], name: str, index: str, lanes: int) -> str:
    """Elements as they are stored. A GPU waits for them only once they are `_widened`."""
    if types[name] == "half":
        return f"LOAD_{lanes}(ushort, (global const ushort*){name} + ({index}))"
    return f"LOAD_{lanes}({types[name]}, {name} + ({index}))"


def _fetched(types: Mapping[str, str], name: str, lanes: int) -> str:
    """The type of what `_fetch` gives."""
    return f"{'ushort' if types[name] == 'half' else types[name]}{lanes if lanes > 1 else ''}"


def _widened(types: Mapping[str, str], name: str, variable: str, kind: str, lanes: int) -> str:
    stored = types[name]
    if stored == "half":
        stored = "float"
        variable = f"vload_half{lanes if lanes > 1 else ''}(0, (const half*)&{variable})"
    return variable if stored == kind else f"CONVERT_{lanes}({kind}, {variable})"


def _store(types: Mapping[str, str], index: str, term: str, kind: str) -> str:
    if (stored := types["y"]) == "half":
        return f"STORE_HALF({term}, y + {index});"
    vector = term if stored == kind else f"CONVERT({stored}, {term})"
    return f"STORE({stored}, {vector}, y + {index});"
