"""Filling in the templates. Only numbers and our own expressions reach them, never a name."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np

from nnkit.ir import Array, Ints, Value
from nnkit.ops.quantized.kernels.transcendental import fixed_constant
from nnkit.plan.access import Access
from nnkit.plan.data import ALIGNMENT, Launch, Tiling
from nnkit.plan.kernels import Dispatch, Refusal
from nnkit.plan.kernels.approximations import polynomials
from nnkit.plan.kernels.base import Inlined
from nnkit.plan.kernels.formula import C_TYPES
from nnkit.plan.merging import Merged

# The most parts into which `run` divides a launch, each with a counter in its own cache line.
_SHARES = 16
PROGRESS_BYTES = (_SHARES + 2) * ALIGNMENT
# OpenCL promises a kernel only 128 arguments in 1,024 bytes. Further offsets are spelled out.
_MAX_OFFSETS = 126
_ACCESSES = ("load", "fetch", "fetched", "widened", "store")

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

    def add(self, dispatch: Dispatch, role: str = "kernel") -> str:
        """The name of the kernel for `dispatch`. On a GPU it may also be a function: a "part" of
        a merged kernel, or a "piece" of an inlined tensor."""
        buffers, types, readers = dict[str, str | None](), {}, {}
        for name, x in dispatch.operands.items():
            if isinstance(x, Inlined):
                buffers[name], types[name] = None, self._read_type(x.owner)
                readers[name] = functools.partial(self._read, name, x)
            elif isinstance(x, Refusal):
                buffers[name], types[name] = "arena", "int"
            elif isinstance(x, Value) and x.data is None:
                buffers[name], types[name] = "arena", C_TYPES[self._stored(x).name]
            else:
                buffers[name], types[name] = "weights", C_TYPES[_data(x).dtype.name]
        access = Access(types, dispatch.parameters["lanes"], readers, role == "piece")
        if access.returns:
            buffers["y"] = None
        return self._named(
            dispatch.template,
            for_cpu=self._tiling.for_cpu,
            role=role,
            called=list(map(self.add, dispatch.calls)),
            buffers=buffers,
            offsets=[name for name, _ in dispatch.stored_operands(access.returns)],
            types=types,
            numbers=dispatch.numbers,
            items=dispatch.items,
            group=dispatch.group,
            local_bytes=dispatch.local_bytes,
            **{name: getattr(access, name) for name in _ACCESSES},
            **dispatch.parameters,
        )

    def add_merged(self, launch: Merged, offsets: Sequence[Ints]) -> Launch:
        """A GPU's launch, given the offsets of each part's stored operands."""
        first, arguments = launch.parts[0], tuple(itertools.chain(*offsets))
        if len(launch.parts) == 1 and len(arguments) <= _MAX_OFFSETS:
            return Launch(self.add(first), arguments, first.items, first.group)
        names = (f"at{index}" for index in itertools.count())
        if len(arguments) > _MAX_OFFSETS:
            names, arguments = (f"{offset}u" for offset in arguments), ()
        calls = [
            (self.add(x, "part"), list(itertools.islice(names, len(own))), x.teams, x.local_bytes)
            for x, own in zip(launch.parts, offsets, strict=True)
        ]
        name = self._named(
            "merged",
            calls=calls,
            count=len(arguments),
            group=first.group,
            local_bytes=max(part.local_bytes for part in launch.parts),
            is_serial=launch.is_serial,
        )
        teams = 1 if launch.is_serial else sum(part.teams for part in launch.parts)
        return Launch(name, arguments, teams * first.group, first.group)

    def _read(self, name: str, x: Inlined, index: str, lanes: int) -> str:
        """The call for `lanes` elements of the inlined operand `name`."""
        own, kind = min(lanes, x.lanes), self._read_type(x.owner)
        narrowed = (replace(p, parameters={**p.parameters, "lanes": own}) for p in x.pieces)
        pieces = [(self.add(p, "piece"), len(p.stored_operands(True)), p.region) for p in narrowed]
        reader = self._named("reader", pieces=pieces, kind=kind, lanes=lanes, own=own)
        offsets = "".join(f"{name}_{n}_at, " for n in range(len(x.stored_operands())))
        return f"{reader}(arena, weights, {offsets}{f'{x.start} + ' if x.start else ''}({index}))"

    def _read_type(self, value: Value) -> str:
        stored = C_TYPES[self._stored(value).name]
        return "float" if stored == "half" else stored

    def _named(self, template: str, **parameters: Any) -> str:
        text = _render(template, **parameters)
        self._needs_fixed_point |= "fixed_" in text
        return self._names.setdefault(text, f"{template}_{len(self._names)}")

    def prelude(self, overflow_at: int | None) -> str:
        """`overflow_at` is where a kernel notes a number that is too large for float16."""
        types = [name for name in dict.fromkeys(C_TYPES.values()) if name != "half"]
        widths = [lanes for lanes in (2, 4, 8, 16) if lanes <= self._tiling.lanes]
        return _render(
            "prelude", **vars(self._tiling), widths=widths, types=types, overflow_at=overflow_at
        )

    def kernels(self) -> str:
        texts = [text.replace("NAME", name, 1) for text, name in self._names.items()]
        helpers = [_render("fixed_point", fixed=fixed_constant)] if self._needs_fixed_point else []
        whole = "".join(texts)
        widths = sorted(set(map(int, re.findall(r"#define LANES (\d+)", whole))))
        if helpers or "DIVIDE(" in whole:
            helpers.insert(0, _render("division", widths=sorted({1, *widths})))
        functions = _render(
            "vectors",
            for_cpu=self._tiling.for_cpu,
            widths=widths,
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
