"""Arithmetic as a polynomial, so that a pattern need not list each order of its factors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from nnkit.ir import Node, Value
from nnkit.ops.base import require
from nnkit.rewrite.matching.patterns import (
    Application,
    Match,
    Number,
    Pattern,
    Search,
    as_pattern,
    is_close,
    scalar,
)

Polynomial = dict[tuple[str, ...], float]
"""The coefficient of each product of tensors, whose names are sorted."""

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Neg")
# Enough for the inside of a Gelu, and a bound on the work at each node.
_MAX_DEPTH = 5
_MAX_TERMS = 4


def formula(pattern: Pattern) -> Pattern:
    """Any arithmetic that multiplies out to the same terms as `pattern`, of which it may have four.

    `formula(x * (1 + y) / 2)` also matches `0.5 * x + (x * 0.5) * y`. The graph's arithmetic is
    multiplied out up to tensors that are used elsewhere too. A term may have one `number` as a
    factor, which is 0 if the graph lacks the term.
    """
    return _Formula(as_pattern(pattern))


class _Formula(Pattern):
    def __init__(self, pattern: Pattern) -> None:
        self._parts: dict[str, Pattern] = {}
        self._terms: dict[tuple[str, ...], tuple[float, Number | None]] = {}
        for term, factor in self._expanded(pattern).items():
            numbers = [part for key in term if isinstance(part := self._parts[key], Number)]
            tensors = tuple(key for key in term if not isinstance(self._parts[key], Number))
            is_plain = len(numbers) < 2 and tensors not in self._terms
            require(is_plain, "a term of a formula can have only one number as its factor")
            self._terms[tensors] = factor, next(iter(numbers), None)
        self._keys = _tensors_in(self._terms)

    def _expanded(self, pattern: Pattern) -> Polynomial:
        if isinstance(pattern, Number) and not isinstance(pattern.number, str):
            return {(): pattern.number}
        if isinstance(pattern, Application) and pattern.op in _ARITHMETIC:
            a, *others = (self._expanded(as_pattern(operand)) for operand in pattern.operands)
            if terms := _combined(pattern.op, a, others[0] if others else {}):
                return terms
        key = next((k for k, part in self._parts.items() if part == pattern), str(len(self._parts)))
        self._parts[key] = pattern
        return {(key,): 1.0}

    def matches(self, search: Search, value: Value, match: Match) -> Iterator[Match]:
        terms, nodes = _polynomial(search, value, _MAX_DEPTH)
        names, fitted = _tensors_in(terms), False
        for order in itertools.permutations(names) if len(names) == len(self._keys) else ():
            tensors = dict(zip(self._keys, order, strict=True))
            if found := self._with_factors(terms, tensors, value, match.including(*nodes)):
                fitted = True
                yield from self._parts_match(search, list(tensors.items()), found)
        if not fitted:
            search.fail(len(match.nodes), f"{value.name!r} is {_text(terms)}, another formula")

    def _with_factors(
        self, terms: Polynomial, tensors: Mapping[str, str], value: Value, match: Match
    ) -> Match | None:
        left = dict(terms)
        for term, (factor, number) in self._terms.items():
            actual = left.pop(tuple(sorted(tensors[key] for key in term)), 0)
            if number and (found := number.agreed(actual / factor, value.dtype, match)):
                match = found
            elif number or not is_close(actual, factor, value.dtype):
                return None
        return None if left else match

    def _parts_match(
        self, search: Search, tensors: list[tuple[str, str]], match: Match
    ) -> Iterator[Match]:
        if not tensors:
            yield match
            return
        key, name = tensors[0]
        for found in self._parts[key].matches(search, search.graph.value(name), match):
            yield from self._parts_match(search, tensors[1:], found)

    @property
    def roots(self) -> tuple[str, ...]:
        return _ARITHMETIC


def _polynomial(search: Search, value: Value, depth: int) -> tuple[Polynomial, list[Node]]:
    """`value` in terms of the nearest tensors that are not arithmetic, or that others use too."""
    if (number := scalar(value)) is not None:
        return {(): number}, []
    graph = search.graph
    node = graph.producer(value.name)
    itself: tuple[Polynomial, list[Node]] = {(value.name,): 1.0}, []
    if not (node and depth and node.op in _ARITHMETIC):
        return itself
    if not (node is search.root or graph.only_consumer(value.name)) or graph.is_quantized(node):
        return itself
    if value.dtype.kind != "f":  # integers divide with a remainder
        return itself
    parts = [_polynomial(search, graph.value(name), depth - 1) for name in node.present_inputs]
    terms = _combined(node.op, parts[0][0], parts[-1][0])
    if not terms or len(terms) > _MAX_TERMS:
        return itself
    return terms, [node, *(inner for _, nodes in parts for inner in nodes)]


def _combined(op: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
    number = b[()] if list(b) == [()] else None
    if op in ("Add", "Sub"):
        sign = 1 if op == "Add" else -1
        return {term: a.get(term, 0) + sign * b.get(term, 0) for term in a | b}
    if op == "Pow":
        return (
            _product(a, a) if number == 2 else _product(a, _product(a, a)) if number == 3 else None
        )
    if op == "Div":
        return _product(a, {(): 1 / number}) if number else None
    return _product(a, {(): -1} if op == "Neg" else b)


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for first, x in a.items():
        for second, y in b.items():
            term = tuple(sorted(first + second))
            result[term] = result.get(term, 0) + x * y
    return result


def _tensors_in(terms: Mapping[tuple[str, ...], object]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term))


def _text(terms: Polynomial) -> str:
    products = (" * ".join([f"{number:g}", *map(repr, term)]) for term, number in terms.items())
    return " + ".join(product.removeprefix("1 * ") for product in products)
