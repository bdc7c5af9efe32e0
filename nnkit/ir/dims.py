"""Dims: sizes, names, and sums of products of names, such as `batch*length` or `length+past`.

A sum is a string in one canonical spelling, so equal dims compare equal. It also keeps its terms,
because a name from a file may be any text and is never parsed. A name stands for a size, which
may be 0.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

Dim = int | str
Terms = dict[tuple[str, ...], int]
"""The coefficient of each product of names, which are sorted."""

# What type inference returns for a size that it cannot know. The graph gives each a fresh name.
UNKNOWN = "?"
# A longer dim is unknown instead, so that no op takes more than a constant time to infer.
_MAX_LENGTH = 200
_WORD = re.compile(r"\??\w+")


class _Sum(str):
    terms: Terms


class _Least(str):
    """The name for the lesser of a dim and a number, which is what a slice leaves of an axis."""

    dim: str
    limit: int


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, str):
        return dim.terms if isinstance(dim, _Sum) else {(dim,): 1}
    return {(): int(dim)} if dim else {}


def _order(term: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    return -len(term), term


def _dim(terms: Terms) -> Dim:
    terms = {term: terms[term] for term in sorted(terms, key=_order) if terms[term]}
    if not any(terms):
        return terms.get((), 0)
    [first, *others] = terms
    if not others and len(first) == terms[first] == 1:
        return first[0]
    parts = []
    for term, number in sorted(terms.items(), key=lambda entry: entry[1] < 0):
        factors = [str(abs(number))] if abs(number) != 1 or not term else []
        factors += [n if isinstance(n, _Least) or _WORD.fullmatch(n) else f"({n})" for n in term]
        parts += ["-" if number < 0 else "+", "*".join(factors)]
    dim = _Sum("".join(parts).removeprefix("+"))
    dim.terms = terms
    return dim if len(dim) <= _MAX_LENGTH else UNKNOWN


def dim_sum(*dims: Dim) -> Dim:
    if UNKNOWN in dims:
        return UNKNOWN
    total: Counter[tuple[str, ...]] = Counter()
    for dim in dims:
        total.update(terms_of(dim))
    return _dim(total)


def dim_difference(a: Dim, b: Dim) -> Dim:
    return dim_sum(a, dim_product(-1, b))


def dim_product(*dims: Dim) -> Dim:
    product: Dim = math.prod(int(dim) for dim in dims if not isinstance(dim, str))
    for dim in dims:
        if isinstance(dim, str) and product != 0:
            if UNKNOWN in (dim, product):
                return UNKNOWN
            terms: Counter[tuple[str, ...]] = Counter()
            for first, x in terms_of(product).items():
                terms.update(
                    {tuple(sorted(first + term)): x * y for term, y in terms_of(dim).items()}
                )
            product = _dim(terms)
    return product


def dim_quotient(a: Dim, b: Dim) -> Dim:
    """`a` divided by `b`, if that leaves no remainder at any size."""
    if b in (0, UNKNOWN):
        return UNKNOWN
    if isinstance(a, int) and isinstance(b, int):
        return UNKNOWN if a % b else a // b
    leading, divisor = next(iter(terms_of(b).items()))
    quotient: Dim = 0
    while a not in (0, UNKNOWN):
        term, number = next(iter(terms_of(a).items()))
        if number % divisor or not Counter(leading) <= Counter(term):
            return UNKNOWN
        part = dim_product(number // divisor, *(Counter(term) - Counter(leading)).elements())
        quotient, a = dim_sum(quotient, part), dim_difference(a, dim_product(part, b))
    return quotient if a == 0 else UNKNOWN


def is_at_least(a: Dim, b: Dim) -> bool:
    """Whether `a` >= `b` at every size."""
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    if (excess := dim_difference(a, b)) == UNKNOWN:
        return False
    negative = {term: number for term, number in terms_of(excess).items() if number < 0}
    for term, number in negative.items():
        if len(negative) == len(term) == 1 and isinstance(least := term[0], _Least):
            rest = dim_sum(excess, dim_product(-number, least))
            return any(is_at_least(rest, dim_product(-number, x)) for x in (least.dim, least.limit))
    return not negative


def dim_min(a: Dim, b: Dim) -> Dim:
    for lesser, greater in ((a, b), (b, a)):
        if is_at_least(greater, lesser):
            return lesser
    dim, limit = (a, b) if isinstance(b, int) else (b, a)
    if not (isinstance(dim, str) and isinstance(limit, int) and limit > 0 and is_at_least(dim, 0)):
        return UNKNOWN
    is_growing = isinstance(dim, _Sum) and min(dim.terms.values()) > 0
    if limit == 1 and is_growing and len(names := names_in(dim)) == 1:
        [name] = names
        if substituted(dim, {name: 0}) == 0 != substituted(dim, {name: 1}):
            return dim_min(name, 1)  # both only tell whether that size is 0
    if isinstance(dim, _Least):
        return dim_min(dim.dim, min(limit, dim.limit))
    least = _Least(f"min({dim},{limit})")
    least.dim, least.limit = dim, limit
    return least if len(least) <= _MAX_LENGTH else UNKNOWN


def bound_of(dim: Dim) -> tuple[str, int] | None:
    """For a `dim_min` of a dim and a number: those two."""
    return (dim.dim, dim.limit) if isinstance(dim, _Least) else None


def names_in(dim: Dim) -> set[str]:
    if isinstance(dim, _Sum):
        return {name for term in dim.terms for factor in term for name in names_in(factor)}
    if isinstance(dim, _Least):
        return names_in(dim.dim)
    return {dim} if isinstance(dim, str) else set()


def is_anonymous(dim: Dim) -> bool:
    """Whether it rests on a name that nnkit has made up."""
    return any(name.startswith(UNKNOWN) for name in names_in(dim))


def substituted(dim: Dim, dims: Mapping[Dim, Dim]) -> Dim:
    """`dim` with `dims` in place of its names. It is unknown if one of those is missing."""
    if isinstance(dim, int) or dim in dims:
        return dims.get(dim, dim) if isinstance(dim, str) else dim
    if isinstance(dim, _Least):
        return dim_min(substituted(dim.dim, dims), dim.limit)
    if not isinstance(dim, _Sum):
        return UNKNOWN
    products = (
        dim_product(number, *(substituted(name, dims) for name in term))
        for term, number in dim.terms.items()
    )
    return dim_sum(*products)


def best_known(dims: Iterable[Dim]) -> Dim:
    """Of dims that are equal, the first that says most."""
    return min(dims, key=_vagueness)


def _vagueness(dim: Dim) -> tuple[bool, ...]:
    is_bounded = any(isinstance(name, _Least) for term in terms_of(dim) for name in term)
    return isinstance(dim, str), dim == UNKNOWN, is_anonymous(dim), is_bounded
