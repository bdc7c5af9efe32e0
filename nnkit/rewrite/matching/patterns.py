"""Patterns, and the backtracking search that matches them against a graph from an output upward."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.ops import OPS
from nnkit.ops.base import require

COMMUTATIVE = ("Add", "Mul", "Max", "Min", "Sum", "And", "Or", "Xor", "Equal", "SquaredDifference")
# Exporters print constants such as the root of 2 with six digits or more.
_TOLERANCE = 5e-6
# These keep the work at each node constant, so that recognition is linear in the graph.
_MAX_SKIPPED = 16
_MAX_STEPS = 2000

Operand: TypeAlias = "Pattern | float | None"
"""A number matches a constant of one element, and None an absent input."""


class Match(NamedTuple):
    """What has matched so far."""

    bound: Mapping[str, Any] = {}
    nodes: tuple[Node, ...] = ()
    named: tuple[int, ...] = ()
    """The ids of the named patterns that have matched, and so need no second try."""

    def binding(self, name: str, item: object, *named: int) -> Match:
        return Match({**self.bound, name: item}, self.nodes, (*self.named, *named))

    def including(self, *nodes: Node) -> Match:
        return Match(self.bound, (*self.nodes, *nodes), self.named)


class Search:
    """The search at one node. Of all its dead ends, it remembers the one that matched most."""

    def __init__(self, graph: Graph, root: Node, quantized: bool) -> None:
        self.graph, self.root, self.quantized = graph, root, quantized
        self.reason, self._progress, self._steps = "", -1.0, 0

    def fail(self, progress: float, reason: str) -> None:
        if progress > self._progress:
            self._progress, self.reason = progress, reason

    def producer(self, value: Value, ops: Sequence[str], match: Match) -> Node | None:
        """The node that makes `value`, if it is one of `ops` and may be rewritten."""
        node, progress = self.graph.producer(value.name), len(match.nodes)
        self._steps += 1
        if self._steps > _MAX_STEPS:
            self.fail(math.inf, "there are too many ways to try")
        elif node is None or node.op not in ops:
            if progress > self._progress:
                kind = "an input" if value.data is None else "a constant"
                found = f"the result of {node.op}" if node else kind
                self.fail(progress, f"{value.name!r} is {found}, not of {' or '.join(ops[:4])}")
        elif not self.quantized and self.graph.is_quantized(node):
            self.fail(progress + 1, f"{node.describe()} is quantized")
        else:
            return node
        return None

    def is_closed(self, match: Match) -> bool:
        """Whether only the matched nodes need what they compute, so that a rewrite removes them."""
        inside = {node.id: node for node in match.nodes}
        for node in inside.values():
            if node is not self.root and len(node.outputs) == 1:
                [name] = node.outputs
                users = self.graph.consumers(name)
                if name in self.graph.outputs or any(user.id not in inside for user in users):
                    self.fail(len(match.nodes) + 1, f"{name!r} is needed elsewhere too")
                    return False
        return True


class Pattern:
    """Describes a tensor by how it is computed. The functions of `nnkit.patterns` make them.

    `+ - * / **` and `-` stand for Add, Sub, Mul, Div, Pow and Neg, and `a | b` matches either.
    """

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        """Each way in which it matches `value`, given what has matched so far."""
        raise NotImplementedError

    @property
    def roots(self) -> tuple[str, ...]:
        """The ops that can give the tensor. It is empty if any can."""
        return ()

    def named(self, name: str) -> Pattern:
        """Also give the matched tensor to the rule as `name`. Equal names match one tensor."""
        return _Named(self, name)

    def where(self, condition: Callable[[Value], object], otherwise: str) -> Pattern:
        """Match only tensors that meet `condition`. `otherwise` is said of the others."""
        return _Conditional(self, condition, otherwise)

    def __or__(self, other: Operand) -> Pattern:
        return _Either((self, as_pattern(other)))

    def __add__(self, other: Operand) -> Pattern:
        return op("Add", self, other)

    def __radd__(self, other: float) -> Pattern:
        return op("Add", other, self)

    def __sub__(self, other: Operand) -> Pattern:
        return op("Sub", self, other)

    def __rsub__(self, other: float) -> Pattern:
        return op("Sub", other, self)

    def __mul__(self, other: Operand) -> Pattern:
        return op("Mul", self, other)

    def __rmul__(self, other: float) -> Pattern:
        return op("Mul", other, self)

    def __truediv__(self, other: Operand) -> Pattern:
        return op("Div", self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return op("Div", other, self)

    def __pow__(self, other: Operand) -> Pattern:
        return op("Pow", self, other)

    def __neg__(self) -> Pattern:
        return op("Neg", self)


def scalar(value: Value) -> float | None:
    """Integers count too, since a Pow of floats may have one as its exponent."""
    if value.data is None or value.data.size != 1 or value.quant or value.dtype.kind not in "fi":
        return None
    return float(value.data.item())


def is_close(a: float, b: float, dtype: np.dtype[Any]) -> bool:
    """Whether two numbers differ by no more than storing one as `dtype` explains."""
    rounding = 2 * float(np.finfo(dtype).eps) if dtype.kind == "f" else 0
    return math.isclose(a, b, rel_tol=rounding and max(rounding, _TOLERANCE))


class _Anything(Pattern):
    """Two are not equal, so a formula does not take them for one tensor."""

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        yield match


_ANYTHING = _Anything()


@dataclass(frozen=True)
class _Named(Pattern):
    inner: Pattern
    name: str

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        if (earlier := match.bound.get(self.name, value)) is not value:
            other = getattr(earlier, "name", earlier)
            search.fail(len(match.nodes), f"{value.name!r} is not {other!r}, its {self.name}")
        elif id(self) in match.named:
            yield match
        else:
            yield from self.inner.matches(search, value, match.binding(self.name, value, id(self)))

    @property
    def roots(self) -> tuple[str, ...]:
        return self.inner.roots


@dataclass(frozen=True)
class _Conditional(Pattern):
    inner: Pattern
    condition: Callable[[Value], object]
    otherwise: str

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        if self.condition(value):
            yield from self.inner.matches(search, value, match)
        else:
            search.fail(len(match.nodes), f"{value.name!r} {self.otherwise}")

    @property
    def roots(self) -> tuple[str, ...]:
        return self.inner.roots


@dataclass(frozen=True)
class Number(Pattern):
    """A constant of one element: this number, or any that it binds to this name."""

    number: float | str

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        if (found := scalar(value)) is None:
            search.fail(len(match.nodes), f"{value.name!r} is not a constant of one number")
        elif agreed := self.agreed(found, value.dtype, match):
            yield agreed
        else:
            wanted = match.bound.get(str(self.number), self.number)
            search.fail(len(match.nodes) + 0.5, f"{value.name!r} is {found:g}, not {wanted:g}")

    def agreed(self, found: float, dtype: np.dtype[Any], match: Match) -> Match | None:
        if not isinstance(self.number, str):
            return match if is_close(found, self.number, dtype) else None
        if self.number not in match.bound:
            return match.binding(self.number, found)
        return match if match.bound[self.number] == found else None


@dataclass(frozen=True)
class _Either(Pattern):
    choices: tuple[Pattern, ...]

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.matches(search, value, match)

    @property
    def roots(self) -> tuple[str, ...]:
        return _joined_roots([choice.roots for choice in self.choices])


def _joined_roots(groups: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(root for group in groups for root in group)) if all(groups) else ()


@dataclass(frozen=True)
class Application(Pattern):
    op: str
    operands: tuple[Pattern | None, ...]
    attrs: Mapping[str, Any]
    is_open: bool
    """The node may have more operands."""

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        if not (node := search.producer(value, (self.op,), match)):
            return
        values, count = search.graph.inputs_of(node), len(self.operands)
        if len(values) > count and not self.is_open:
            reason = f"{node.describe()} has {len(values)} inputs, not {count}"
            search.fail(len(match.nodes) + 1, reason)
        elif found := self._with_attributes(search, node, match.including(node)):
            values = [*values, *[None] * count][: max(count, len(values))]
            yield from _all_match(search, self.operands, values, found)
            if self.op in COMMUTATIVE and len(values) == 2 and values[0] is not values[1]:
                yield from _all_match(search, self.operands, values[::-1], found)

    def _with_attributes(self, search: Search, node: Node, match: Match) -> Match | None:
        for key, wanted in self.attrs.items():
            actual = node.attrs[key]
            if isinstance(wanted, Number) and isinstance(actual, int | float):
                found = wanted.agreed(actual, np.dtype(np.float32), match)
            else:
                found = match if np.array_equal(actual, wanted) else None
            if not found:
                search.fail(len(match.nodes), f"{node.describe()} has {key}={actual!r}")
                return None
            match = found
        return match

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.op,)


def _all_match(
    search: Search, patterns: Sequence[Pattern | None], values: Sequence[Value | None], match: Match
) -> Iterator[Match]:
    if not patterns:
        yield match
    elif patterns[0] and values[0]:
        for found in patterns[0].matches(search, values[0], match):
            yield from _all_match(search, patterns[1:], values[1:], found)
    elif patterns[0] or values[0]:
        complaint = "lacks an input" if patterns[0] else "has an input that it should lack"
        search.fail(len(match.nodes), f"{match.nodes[-1].describe()} {complaint}")
    else:
        yield from _all_match(search, patterns[1:], values[1:], match)


class Skipped(NamedTuple):
    """A node that `skipping` has passed, with the operand and the output on its way."""

    node: Node
    operand: Value
    output: Value


@dataclass(frozen=True)
class _Skipping(Pattern):
    inner: Pattern
    ops: tuple[str, ...]
    name: str | None
    path: tuple[Skipped, ...] = ()

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        here = match.binding(self.name, self.path) if self.name else match
        yield from self.inner.matches(search, value, here)
        if len(self.path) < _MAX_SKIPPED and (node := search.producer(value, self.ops, match)):
            for port, x in enumerate(search.graph.inputs_of(node)):
                if x and x.data is None and port not in OPS[node.op].control_ports:
                    further = replace(self, path=(Skipped(node, x, value), *self.path))
                    yield from further.matches(search, x, match.including(node))

    @property
    def roots(self) -> tuple[str, ...]:
        return _joined_roots((self.inner.roots, self.ops))


def as_pattern(operand: Operand) -> Pattern:
    if isinstance(operand, int | float):
        return Number(float(operand))
    require(isinstance(operand, Pattern), f"{operand!r} is neither a pattern nor a number")
    assert operand is not None
    return operand


def _check_ops(names: Sequence[str]) -> None:
    for name in names:
        require(isinstance(name, str) and name in OPS, f"there is no op named {name!r}")


def tensor(name: str | None = None) -> Pattern:
    """Any tensor. The rule gets it as `name`, and equal names match only the same tensor."""
    return _ANYTHING.named(name) if name else _Anything()


def constant(name: str | None = None) -> Pattern:
    """Like `tensor`, for a constant."""
    return tensor(name).where(_is_constant, "is not a constant")


def _is_constant(value: Value) -> bool:
    return value.data is not None


def number(name: str) -> Pattern:
    """A constant of one element, or an attribute. The rule gets it as the float `name`."""
    return Number(name)


def op(name: str, /, *operands: Operand | EllipsisType, **attrs: Any) -> Pattern:
    """The result of that op. The two operands of a commutative op match in either order.

    The node must have no other operands, and defaults for all other attributes, unless the last
    operand is `...`. A number matches a constant of one element, and None an absent input.
    """
    _check_ops([name])
    defaults = {spec.name: spec.default for spec in fields(OPS[name])}
    for key in attrs:
        require(key in defaults, f"{name} has no attribute {key!r}")
    is_open = bool(operands) and operands[-1] is ...
    listed: Any = operands[:-1] if is_open else operands
    wanted = {k: v for k, v in defaults.items() if v is not MISSING and not is_open} | attrs
    return Application(
        name,
        tuple(None if operand is None else as_pattern(operand) for operand in listed),
        {k: Number(v) if isinstance(v, float) else v for k, v in wanted.items()},
        is_open,
    )


def skipping(pattern: Pattern, *ops: str, name: str | None = None) -> Pattern:
    """`pattern`, followed by any number of those ops, such as "Cast" and "Reshape".

    The rule must see to it that they change nothing that matters. It gets them as `name`, first to
    last, each as a tuple of the node, the operand that leads to `pattern`, and the output.
    """
    _check_ops(ops)
    return _Skipping(as_pattern(pattern), ops, name)
