"""A few C statements that compute an element, or a vector of them, from operands.

The macros in them are those of templates/prelude.cl.j2 and vectors.cl.j2.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array, Ints, Shape, Value

Operand = Value | Array

C_TYPES = {
    "float32": "float",
    "float16": "half",
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
}
DTYPES = {name: dtype for dtype, name in C_TYPES.items()}
_FUNCTIONS = re.compile(r"\b(?:EXP|ERFC?|TANH|HIGH_PRODUCT|UPPER_HALF|LOOK_UP\w*|[a-z_0-9]+)\(")


def kind_of(dtype: np.dtype[Any]) -> str:
    """The C type in which elements of `dtype` are computed."""
    return "float" if dtype.kind == "f" else "int" if dtype.itemsize < 4 else C_TYPES[dtype.name]


def literal(number: float) -> str:
    """A float in every lane."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
    if np.isfinite(single):
        return f"ALL({single!s}f)"
    return "ALL(NAN)" if np.isnan(single) else f"ALL({'-' if number < 0 else ''}INFINITY)"


def strides_of(shape: Sequence[int], pitch: int | None = None) -> Ints:
    """Those of a tensor in C order; 0 along an axis of size 1, which is how it broadcasts."""
    spans = [*shape[:-1], pitch] if pitch else shape
    return tuple(math.prod(spans[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


class IndexMap(NamedTuple):
    """Which element of `source` belongs to each index of a result."""

    source: Operand
    axes: tuple[int | Operand, ...]
    """For each axis a stride, or a table of int32 offsets."""
    start: int = 0
    fill: str | None = None
    """The term to use where a table holds -1."""


class Term(NamedTuple):
    """A C variable or constant, and its type."""

    text: str
    kind: str

    def __str__(self) -> str:
        return self.text


class Tabulated(NamedTuple):
    """A function of an integer term: all that the term can hold, and the result for each."""

    argument: Term
    arguments: Array
    results: Array


@dataclass(frozen=True, eq=False)
class Refusal:
    """Stands for the flag that a kernel sets on an input that the op refuses."""

    message: str


@dataclass
class Formula:
    reads: dict[str, tuple[Operand | IndexMap, str]] = field(default_factory=dict)
    """By the name of its pointer, each operand and the type that it is read as. One that is not
    a IndexMap broadcasts against the result."""
    pointers: dict[str, Operand | Refusal] = field(default_factory=dict)
    """Further ones, which the statements index themselves."""
    statements: list[str] = field(default_factory=list)
    is_scalar: bool = False
    """The statements are not fit for vectors."""
    tables: dict[str, Tabulated] = field(default_factory=dict)
    """The terms that are known to be functions of another."""
    _limits: dict[Term, tuple[Term, int, int]] = field(default_factory=dict)
    _values: dict[tuple[str, Shape], Term] = field(default_factory=dict)

    @property
    def cost(self) -> int:
        """About how many simple statements it amounts to."""
        return sum(1 + 12 * len(_FUNCTIONS.findall(line)) for line in self.statements)

    def read(self, source: Operand | IndexMap, kind: str | None = None) -> Term:
        own = kind_of((source.source if isinstance(source, IndexMap) else source).dtype)
        name = f"in{len(self.reads)}"
        self.reads[name] = source, kind or own
        return Term(f"{name}_value", kind or own)

    def start_from(self, sums: Value) -> None:
        """Read the `v` that the statements so far have taken for granted."""
        term = self.read(sums)
        self.statements.insert(0, f"const VECTOR({term.kind}) v = {term};")

    def value(self, x: Value) -> Term:
        """Like `read`, but a single float is spelled out, which lets a compiler simplify."""
        if x.data is not None and x.data.size == 1 and x.dtype.kind == "f":
            return Term(literal(x.data.item()), "float")
        if (key := (x.name, x.shape)) not in self._values:
            self._values[key] = self.read(x)
        return self._values[key]

    def number(self, number: Any, dtype: Any = np.int32) -> Term:
        """Numbers from the weights, so that layers that differ only in them share a kernel."""
        return self.read(np.asarray(number, dtype))

    def let(self, kind: str, expression: str) -> Term:
        name = f"t{len(self.statements)}"
        self.statements.append(f"const VECTOR({kind}) {name} = {expression};")
        return Term(name, kind)

    def converted(self, kind: str, term: Term) -> Term:
        return term if term.kind == kind else self.let(kind, f"CONVERT({kind}, {term})")

    def clamped(self, term: Term, least: Term, greatest: Term) -> Term:
        return self.let(term.kind, f"LEAST(GREATEST({term}, {least}), {greatest})")

    def limited(self, term: Term, least: int, greatest: int) -> Term:
        """An integer between two limits. Two such in a row become one."""
        term, *earlier = self._limits.get(term, (term, least, greatest))
        least, greatest = np.clip(earlier, least, greatest).tolist()
        # Where a compiler sees a byte's own limits, it can narrow with saturation.
        bounds = (
            Term(f"SPLAT({term.kind}, {bound})", term.kind)
            if (least, greatest) in ((-128, 127), (0, 255))
            else self.read(np.array(bound, np.int32), term.kind)
            for bound in (least, greatest)
        )
        result = self.clamped(term, *bounds)
        self._limits[result] = term, least, greatest
        return result

    def look_up(self, table: Array, index: Term) -> Term:
        name, kind = f"table{len(self.pointers)}", kind_of(table.dtype)
        if table.nbytes == len(table) == 256:
            least = -128 * (table.dtype == np.int8)
            self.pointers[name] = (table.astype(np.int16) - least).astype(np.uint8)
            return self.let(kind, f"LOOK_UP_BYTE({name}, {index}) + {least}")
        self.pointers[name] = table
        return self.let(kind, f"LOOK_UP({kind}, {name}, {index})")

    def refuse(self, condition: str, layer: str, cause: str) -> None:
        name = f"y_refusal{len(self.pointers)}"
        self.pointers[name] = Refusal(f"{layer} cannot run on this input: {cause}")
        self.statements.append(f"if ({condition}) *{name} = 1;")
        self.is_scalar = True
