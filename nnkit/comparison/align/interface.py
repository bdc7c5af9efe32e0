"""Which inputs and outputs of two models stand for each other, and in which layouts.

Numbers may choose among what this module allows, and never add to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from nnkit.comparison.align.layouts import Layout, squeezed
from nnkit.comparison.align.pairs import Override, are_akin
from nnkit.comparison.graph_index import GraphIndex
from nnkit.ir import Aliases, Ints, Shape, Step, format_shape, inverse

End = Literal["inputs", "outputs"]


class Interface:
    def __init__(
        self,
        first: GraphIndex,
        second: GraphIndex,
        overrides: Sequence[Override] = (),
        aliases: tuple[Aliases | None, Aliases | None] = (None, None),
    ) -> None:
        self.first, self.second, self.overrides = first, second, overrides
        self._aliases, self._are_akin = aliases, are_akin(first, second)
        self.inputs = self._namesakes("inputs", aliases)
        """The first model's inputs whose counterparts `pairs=` or a name gives."""
        self.outputs = self._namesakes("outputs", aliases)
        self.ignored = {override.first for override in overrides if override.second is None}

    def reversed(self) -> Interface:
        overrides = [
            Override(other, name, axes and inverse(axes))
            for name, other, axes in self.overrides
            if other is not None
        ]
        return Interface(self.second, self.first, overrides, (self._aliases[1], self._aliases[0]))

    def _namesakes(self, end: End, aliases: Sequence[Aliases | None]) -> dict[str, str]:
        """A signature's names come first, since TensorFlow numbers its tensors in any order."""
        ours, theirs = ({name: name for name in _ends(x, end)} for x in (self.first, self.second))
        our_aliases, their_aliases = (getattr(x or Aliases({}, {}), end) for x in aliases)
        given = {x.first: x.second for x in self.overrides}
        found = {name: other for name, other in given.items() if name in ours and other}
        for a, b in (
            (our_aliases, their_aliases),
            (ours, theirs),
            (our_aliases, theirs),
            (ours, their_aliases),
        ):
            for name, other in ((a[key], b[key]) for key in a if key in b):
                is_free = name not in found and other not in found.values()
                is_given = name in given or other in given.values()
                if name in ours and other in theirs and is_free and not is_given:
                    found[name] = other
        return found

    def layouts(self, name: str, other: str, shape: Ints, other_shape: Shape) -> list[Layout]:
        """The ways in which `other` may hold the elements of `name`, the likeliest first.

        `other_shape` may have named dims. Axes of size 1 may always come and go. Anything more
        takes the user's word, provenance, or spatial ops that have the channels elsewhere.
        """
        for override in self.overrides:
            if (override.first, override.second) == (name, other) and override.axes is not None:
                return _turned(override.axes, shape, other_shape)
        as_is = _turned(tuple(range(len(other_shape))), shape, other_shape)
        traced, is_unmoved = self._by_provenance(name, other, shape, other_shape)
        # Where the shapes are equal too, a stray Transpose is likelier than a change of layout.
        if as_is and not traced and (is_unmoved or self._other_end_is_unmoved(name)):
            return as_is
        moved = traced or self._by_spatial_ops(name, other, shape, other_shape)
        return list(dict.fromkeys((*moved, *as_is)))

    def _by_provenance(
        self, name: str, other: str, shape: Ints, other_shape: Shape
    ) -> tuple[list[Layout], bool]:
        """The layouts that it gives, and whether it says that nothing has moved."""
        found, is_unmoved = [], False
        for ours in self.first.value(name).origins:
            for theirs in self.second.value(other).origins:
                if ours.tensor != theirs.tensor:
                    continue
                if ours.steps == theirs.steps:
                    is_unmoved |= self._are_akin or ours.is_inherited or theirs.is_inherited
                    continue
                try:
                    layout = Layout.between(ours, theirs, shape)
                    if layout.fits(shape, second_shape(layout, shape, other_shape)):
                        found.append(layout)
                except ValueError:
                    continue
        if not found and name in self.first.graph.inputs:
            found = self._by_input_origin(name, other, shape, other_shape)
        return found, is_unmoved

    def _by_input_origin(
        self, name: str, other: str, shape: Ints, other_shape: Shape
    ) -> list[Layout]:
        """An input as it was read has no origin, and one that a pass has transposed names it."""
        for own, twin, is_first in (
            (self.first.value(name), self.second.value(other), True),
            (self.second.value(other), self.first.value(name), False),
        ):
            for origin in () if twin.origins else own.origins:
                if origin.tensor == twin.name and [x.kind for x in origin.steps] == ["transpose"]:
                    perm = origin.steps[0].argument
                    return _turned(inverse(perm) if is_first else perm, shape, other_shape)
        return []

    def _by_spatial_ops(
        self, name: str, other: str, shape: Ints, other_shape: Shape
    ) -> list[Layout]:
        ours, theirs = self.first.channels.get(name), self.second.channels.get(other)
        if not ours or not theirs or ours.is_last == theirs.is_last:
            return []
        perm = [axis for axis in range(len(other_shape)) if axis != theirs.axis]
        perm.insert(theirs.other_axis, theirs.axis)
        return _turned(tuple(perm), shape, other_shape)

    def _other_end_is_unmoved(self, name: str) -> bool:
        end: End = "outputs" if name in self.first.graph.inputs else "inputs"
        ours, theirs = (
            {side.channels[x].is_last for x in _ends(side, end) if x in side.channels}
            for side in (self.first, self.second)
        )
        return bool(ours) and ours == theirs


def _ends(side: GraphIndex, end: End) -> list[str]:
    values = side.graph.own_inputs if end == "inputs" else side.graph.own_outputs
    return [value.name for value in values]


def _turned(perm: Ints, shape: Ints, other: Shape) -> list[Layout]:
    """The layout that transposes `other` by `perm`, if then only axes of size 1 differ."""
    if len(perm) != len(other):
        return []
    if (sizes := _fitted(shape, tuple(other[axis] for axis in perm))) is None:
        return []
    steps = [] if list(perm) == sorted(perm) else [Step("transpose", perm)]
    return [Layout(tuple(steps if sizes == shape else [*steps, Step("reshape", shape)]))]


def _fitted(shape: Ints, declared: Shape) -> Ints | None:
    """The sizes that `declared` admits and that are `shape` but for axes of size 1."""
    if len(shape) == len(declared):
        if all(a == b or isinstance(b, str) for a, b in zip(shape, declared, strict=True)):
            return shape
        if any(isinstance(dim, str) for dim in declared):
            return None  # free dims would take any layout
        if shape[0] != declared[0]:
            return None  # a row for a column, or time for batch, is a transposition
    sizes, fitted = list(squeezed(shape)), []
    for place, dim in reversed(list(enumerate(declared))):
        needed = sum(isinstance(x, int) and x != 1 for x in declared[:place])
        takes_next = dim != 1 and len(sizes) > (needed if isinstance(dim, str) else 0)
        fitted.append(sizes.pop() if takes_next else 1)
        if isinstance(dim, int) and fitted[-1] != dim:
            return None
    return None if sizes else tuple(reversed(fitted))


def second_shape(layout: Layout, shape: Ints, declared: Shape) -> Ints:
    """The sizes of a tensor that is declared so, and that `layout` turns into `shape`."""
    perm = layout.turns[0] if layout.turns else tuple(range(len(declared)))
    if len(perm) == len(declared) and (sizes := _fitted(shape, tuple(declared[i] for i in perm))):
        return tuple(sizes[axis] for axis in inverse(perm))
    return tuple(dim if isinstance(dim, int) else 1 for dim in declared)


def rearrangement(layout: Layout, shape: Ints) -> str:
    """In words, what is done to the second model's tensor of `shape`. Empty for nothing."""
    steps = [
        f"transposed by {step.argument}"
        if step.kind == "transpose"
        else f"reshaped from {format_shape(shape)}"
        for step in layout.steps
    ]
    return " and ".join(dict.fromkeys(steps))
