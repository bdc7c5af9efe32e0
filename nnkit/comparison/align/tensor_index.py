"""The first side's tensors, indexed by value so that a look-up does not depend on a name."""

from __future__ import annotations

from collections.abc import Container, Mapping

import numpy as np

from nnkit.comparison.align.layouts import Profile
from nnkit.comparison.graph_index import GraphIndex
from nnkit.ir import Array

EQUAL = 1e-4
"""Tensors count as equal, for lining up, within this part of their largest magnitude."""


class TensorIndex:
    def __init__(
        self, side: GraphIndex, tensors: Mapping[str, Array], barred: Container[str]
    ) -> None:
        self.tensors = tensors
        self.profiles = {
            name: Profile(array, side.quant_params.stored(name))
            for name, array in tensors.items()
            if array.dtype.kind in "fiubc" and name not in barred
        }
        self._names: dict[int, list[str]] = {}
        for name in sorted(self.profiles, key=side.order.__getitem__):
            self._names.setdefault(self.profiles[name].size, []).append(name)
        self._outlines: dict[int, tuple[Array, Array]] = {}
        """By size: the outlines, one to a column and by rising rms, and their places."""

    def outlined_like(self, profile: Profile) -> list[str]:
        """The tensors that may be equal to this one in some layout, in running order."""
        if not (names := self._names.get(profile.size)):
            return []
        if profile.size not in self._outlines:
            outlines = np.array([self.profiles[x].outline for x in names])
            places = outlines[:, 2].argsort()
            self._outlines[profile.size] = outlines[places].T.copy(), places
        outlines, places = self._outlines[profile.size]
        allowed, rms = 2 * EQUAL * profile.peak, profile.outline[2]
        near = slice(
            outlines[2].searchsorted(rms - allowed),
            outlines[2].searchsorted(rms + allowed, "right"),
        )
        gaps = np.abs(outlines[:, near].T - profile.outline).max(axis=1)
        return [names[i] for i in np.sort(places[near][gaps <= allowed])]
