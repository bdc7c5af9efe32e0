"""Where in a tensor a kernel's items store their vectors, and the way back to an item."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Region(NamedTuple):
    """Elements from `start` on, in the order of the items."""

    start: int
    axes: tuple[tuple[int, int], ...]
    """The size and the stride of each."""

    @classmethod
    def of(cls, start: int, axes: Iterable[tuple[int, int]]) -> Region | None:
        """None if the axes interleave, so that an offset cannot be taken apart by dividing."""
        joined: list[tuple[int, int]] = []
        for size, stride in (axis for axis in axes if axis[0] > 1):
            runs_on = joined and joined[-1][1] == size * stride
            joined.append((size * joined.pop()[0] if runs_on else size, stride))
        ascending = [(1, 1), *sorted(joined, key=lambda axis: axis[1])]
        nests = all(math.prod(inner) <= outer[1] for inner, outer in itertools.pairwise(ascending))
        return cls(start, tuple(joined) or ((1, 1),)) if nests else None

    def holds(self, offset: str) -> str:
        """C for whether it has the element at an unsigned `offset` from its start."""
        tests = [f"{index} < {size}" for index, size, _ in self._indices(offset)]
        strides = sorted((stride for _, stride in self.axes), reverse=True)
        return " && ".join([*tests, " % ".join([offset, *map(str, strides)]) + " == 0"])

    def position(self, offset: str) -> str:
        """C for how many of its elements come before that one."""
        return " + ".join(f"{index} * {span}" for index, _, span in self._indices(offset))

    def _indices(self, offset: str) -> Iterator[tuple[str, int, int]]:
        for axis in sorted(range(len(self.axes)), key=lambda axis: -self.axes[axis][1]):
            size, stride = self.axes[axis]
            yield f"{offset} / {stride}", size, math.prod(n for n, _ in self.axes[axis + 1 :])
            offset = f"{offset} % {stride}"
