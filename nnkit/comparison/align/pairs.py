"""Pairs of corresponding values, and the hints and overrides that suggest them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnkit.comparison.align.layouts import Layout
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.metrics import mostly_shared
from nnkit.errors import InputError
from nnkit.ir import Array, Ints, Origin, Quantization, Step, Value
from nnkit.rewrite.naming import tensor_called

Overrides = Mapping[str, str | tuple[str, Sequence[int]] | None]
"""For a tensor of the first model: the second's, perhaps with axes to transpose it by; or None."""


@dataclass(frozen=True)
class Pair:
    first: Value
    second: Value
    layout: Layout | None
    """None if their sizes differ."""

    @property
    def ends(self) -> tuple[Value, Value]:
        return self.first, self.second

    def fits(self, first: Array, second: Array) -> bool:
        return self.layout is not None and self.layout.fits(first.shape, second.shape)

    def as_first(self, second: Array) -> Array:
        """The second value's array in the layout and the quantization of the first."""
        assert self.layout
        ours, theirs = self.first.quant, self.second.quant
        if stored_alike(ours, theirs):
            return self.layout.apply(second)
        real = self.layout.apply(real_numbers(second, theirs))
        return ours.quantize(real) if ours else real

    def as_second(self, first: Array, shape: Ints) -> Array:
        """The first value's array as the second would store it."""
        assert self.layout
        ours, theirs = self.first.quant, self.second.quant
        if stored_alike(ours, theirs):
            return cast(self.layout.undo(first, shape), self.second)
        real = self.layout.undo(real_numbers(first, ours), shape)
        return theirs.quantize(real) if theirs else cast(real, self.second)


class Reading(NamedTuple):
    """A pair's two tensors, each as its side stores it."""

    pair: Pair
    first: Array
    second: Array

    @property
    def fits(self) -> bool:
        return self.pair.fits(self.first, self.second)

    def reals(self) -> tuple[Array, Array]:
        """Their real numbers, in the first one's layout."""
        assert self.pair.layout
        second = self.pair.layout.apply(real_numbers(self.second, self.pair.second.quant))
        return real_numbers(self.first, self.pair.first.quant), second


def real_numbers(stored: Array, quant: Quantization | None) -> Array:
    return quant.dequantize(stored) if quant else stored


def cast(array: Array, like: Value) -> Array:
    if array.dtype == like.dtype:
        return np.asarray(array)
    with np.errstate(all="ignore"):
        return np.asarray(array, like.dtype)


def stored_alike(a: Quantization | None, b: Quantization | None) -> bool:
    """Equal, but for the axis, which a change of layout moves."""
    return a is b or bool(a and b and replace(a, axis=None) == replace(b, axis=None))


class Hint(NamedTuple):
    """A value of the first graph whose source tensor has the name of one of the second's."""

    name: str
    first: Origin
    second: Origin
    is_provenance: bool
    """One graph was made from the other, or both from one file. Otherwise it is only a name."""

    def layout(self, first: Ints, second: Ints) -> Layout | None:
        try:
            layout = Layout.between(self.first, self.second, first)
        except ValueError:
            return None
        return layout if layout.fits(first, second) else None


def are_akin(first: GraphIndex, second: GraphIndex) -> bool:
    """Whether both seem to come from one file."""
    ours, theirs = ({x for n in side.graph.nodes for x in n.sources} for side in (first, second))
    return first.graph.name == second.graph.name and mostly_shared(ours, theirs)


def hints(first: GraphIndex, second: GraphIndex) -> dict[str, list[Hint]]:
    """By the second graph's values."""
    holders: dict[str, list[tuple[str, Origin]]] = {}
    for name in first.layer_of:
        for origin in first.graph.value(name).origins:
            holders.setdefault(origin.tensor, []).append((name, origin))
    # An export keeps most tensors under their own names, and inherits only the others.
    inherited = (o for value in second.graph.values for o in value.origins if o.is_inherited)
    akin = are_akin(first, second) or any(origin.tensor in holders for origin in inherited)
    found: dict[str, list[Hint]] = {}
    for value in second.graph.values:
        for other in value.origins:
            for name, origin in holders.get(other.tensor, ()):
                is_provenance = akin or origin.is_inherited or other.is_inherited
                found.setdefault(value.name, []).append(Hint(name, origin, other, is_provenance))
    return found


class Override(NamedTuple):
    """A pairing that the user has made, under the graphs' own names."""

    first: str
    second: str | None
    axes: Ints | None

    def layout(self, first: Ints, second: Ints) -> Layout | None:
        if self.axes is None:
            return None
        layout = Layout((Step("transpose", self.axes), Step("reshape", first)))
        return layout if layout.fits(first, second) else None


def checked_overrides(first: GraphIndex, second: GraphIndex, given: Overrides) -> list[Override]:
    if not isinstance(given, Mapping):
        raise InputError("pairs must be a dict from the first model's tensors to the second's")
    overrides = []
    for ours, target in given.items():
        theirs, axes = target if isinstance(target, tuple) and len(target) == 2 else (target, None)
        name = _own_name(first, ours)
        other = None if theirs is None else _own_name(second, theirs)
        if other is not None and (name in first.graph.inputs) != (other in second.graph.inputs):
            raise InputError(f"cannot pair {ours!r} with {theirs!r}: only one of them is an input")
        if other is not None and axes is not None:
            rank = second.graph.value(other).rank
            if not isinstance(axes, tuple | list) or sorted(axes, key=str) != list(range(rank)):
                raise InputError(f"{axes!r} is no order of the {rank} axes of {theirs!r}")
        overrides.append(Override(name, other, None if axes is None else tuple(map(int, axes))))
    return overrides


def _own_name(side: GraphIndex, name: str) -> str:
    name = tensor_called(side.graph, name)
    for own in (*side.graph.inputs, *side.layer_of):
        if name in (own, side.public_names[own]):
            return own
    raise InputError(f"cannot pair {name!r}: no input or layer of {side.graph.name} has that name")
