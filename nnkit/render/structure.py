"""Blocks from a graph's structure, for models whose names have no scopes.

A block is a fork with its join, or the convolutions around a depthwise one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnkit.ir import Value
from nnkit.ops.base import WEIGHTED_FAMILIES
from nnkit.render.diagram import Diagram, main_node
from nnkit.render.facts import convolution_geometry

AUXILIARY, SMALLEST_AUXILIARY = "shapes and masks", 2

# Connections that are longer, or that feed more layers, pass over blocks: masks, a U-Net's skips.
_LONGEST_IN_BLOCK, _MOST_USERS = 150, 8
_SHORTEST_IGNORED = 12
_LONGEST_TAIL = 6

# Of the letters that `_letter` gives. The fork within is a squeeze and excitation.
_BLOCK = re.compile("P?DF?P|F")


class Stretch(NamedTuple):
    """Consecutive layers. With a title, a kind or a module they are a block, or else loose."""

    layers: list[int]
    title: str = ""
    kind: str = ""
    module: str = ""


class Wiring:
    """Which of a diagram's boxes feed which."""

    def __init__(self, diagram: Diagram) -> None:
        self.graph, self.boxes = diagram.graph, diagram.boxes
        self.producers: list[list[int]] = [[] for _ in self.boxes]
        self.users: list[list[int]] = [[] for _ in self.boxes]
        for arrow in diagram.arrows:
            self.producers[arrow.head].append(arrow.tail)
            self.users[arrow.tail].append(arrow.head)
        self.main: set[int] = set()
        """The boxes that carry activations, and not shapes, positions or masks."""
        self.after_weights: set[int] = set()
        for n in range(len(self.boxes)):
            self._classify(n)
        self.order = list(self._branch_by_branch())
        self.place = {n: place for place, n in enumerate(self.order)}

    def is_product(self, n: int) -> bool:
        return self.boxes[n].family in WEIGHTED_FAMILIES

    def _classify(self, n: int) -> None:
        box, producers = self.boxes[n], self.producers[n]
        if box.kind == "input":
            value = self.graph.value(self.graph.inputs[n])
            if value.type.real.dtype.kind in "fc" or value.rank > 2:
                self.main.add(n)
        elif _op(self, n) not in ("Shape", "Size"):
            # An embedding, or a class token.
            is_lookup = _op(self, n).startswith(("Gather", "Expand")) and any(
                _is_table(value) for _, value, _ in box.weights
            )
            if is_lookup or not self.main.isdisjoint(producers):
                self.main.add(n)
                if self.is_product(n) or not self.after_weights.isdisjoint(producers):
                    self.after_weights.add(n)

    def _branch_by_branch(self) -> Iterator[int]:
        """The layers in an order that can run, with the longest way to each join first."""
        depths = [0] * len(self.boxes)
        for n, producers in enumerate(self.producers):
            depths[n] = 1 + max((depths[p] for p in producers), default=0)

        def urgency(n: int) -> tuple[int, int]:
            return depths[n], -n

        layers = [n for n, box in enumerate(self.boxes) if box.layer]
        used = {p for n in layers for p in self.producers[n]}
        ends = sorted((n for n in layers if n not in used), key=urgency)
        pending, seen = [(n, False) for n in (*layers, *ends)], set()
        while pending:
            n, is_ready = pending.pop()
            if is_ready:
                yield n
            elif n not in seen and self.boxes[n].layer:
                seen.add(n)
                pending.append((n, True))
                pending += [(p, False) for p in sorted(self.producers[n], key=urgency)]


def _is_table(value: Value) -> bool:
    """A quantized one may be stored as plain bytes."""
    holds_numbers = value.type.real.dtype.kind == "f" or value.dtype in ("int8", "uint8")
    return value.rank > 1 and value.shape[-1] != 1 and holds_numbers


def structural_stretches(wiring: Wiring, run: list[int], is_whole_graph: bool) -> list[Stretch]:
    longest = _LONGEST_IN_BLOCK
    segments = _segments(wiring, run, longest)
    # A fork that spans most of the layers hides the blocks between its ends.
    while 2 * max(map(len, segments)) > len(run) and longest > 2 * _SHORTEST_IGNORED:
        longest //= 2
        segments = _segments(wiring, run, longest)
    units = _units(wiring, segments)
    letters = "".join(letter for letter, _ in units)

    def layers(start: int, end: int | None) -> list[int]:
        return [n for _, unit in units[start:end] for n in unit]

    stretches, done = [], 0
    for match in _BLOCK.finditer(letters):
        members = layers(*match.span())
        if 4 * len(members) <= 3 * len(run):
            stretches.append(Stretch(layers(done, match.start())))
            stretches.append(Stretch(members, kind=_kind(wiring, members, match[0])))
            done = match.end()
    stretches.append(Stretch(layers(done, None)))
    if is_whole_graph and len(stretches) > 5:
        for end, kind in ((0, "stem"), (-1, "head")):
            if 1 < len(stretches[end].layers) < len(run) / 3:
                stretches[end] = stretches[end]._replace(kind=kind)
    return stretches


def _segments(wiring: Wiring, run: list[int], longest: int) -> list[list[int]]:
    """`run`, cut wherever nothing passes but the results of the layer before the cut."""
    places = {n: place for place, n in enumerate(run)}
    users: dict[int, list[int]] = {}
    for n in run:
        for producer in dict.fromkeys(wiring.producers[n]):
            users.setdefault(producer, []).append(places[n])
    changes = [0] * (len(run) + 2)
    for producer, uses in users.items():
        start = places.get(producer, uses[0] - 1)
        end = max((use for use in uses if use - start <= longest), default=start)
        if len(uses) <= _MOST_USERS and end > start + 1:
            changes[start + 2] += 1
            changes[end + 1] -= 1
    passing = list(accumulate(changes))
    cuts = [0, *(place for place in range(1, len(run)) if not passing[place]), len(run)]
    return [run[start:end] for start, end in pairwise(cuts)]


def _units(wiring: Wiring, segments: list[list[int]]) -> list[tuple[str, list[int]]]:
    """Lettered segments, each with the padding before it and the norm and activation after."""
    units: list[tuple[str, list[int]]] = []
    for segment in segments:
        letter, before = _letter(wiring, segment), units[-1][0] if units else "-"
        if before in "CDFP" and _is_tail(wiring, segment):
            units[-1][1].extend(segment)
        elif before == "p":
            units[-1] = letter, units[-1][1] + segment
        else:
            units.append((letter, segment))
    return units


def _is_tail(wiring: Wiring, segment: list[int]) -> bool:
    return len(segment) <= _LONGEST_TAIL and all(
        wiring.boxes[n].family in ("activation", "arithmetic", "quantization")
        or (_op(wiring, n).endswith(("Normalization", "Transpose")) and not wiring.is_product(n))
        for n in segment
    )


def _letter(wiring: Wiring, segment: list[int]) -> str:
    """F: a fork and its join. D, P, C: a depthwise, pointwise or other product. p: padding."""
    has_join = any(len(set(wiring.producers[n])) > 1 for n in segment)
    if has_join and (len(segment) > 2 or any(map(wiring.is_product, segment[:-1]))):
        return "F"
    n = segment[-1]
    if (layer := wiring.boxes[n].layer) and wiring.boxes[n].family == "convolution":
        kernel, depth, groups = convolution_geometry(wiring.graph, main_node(layer))
        return "D" if depth == 1 and groups > 1 else "P" if set(kernel) == {1} else "C"
    return "C" if wiring.is_product(n) else "p" if _op(wiring, n) == "Pad" else "-"


def _kind(wiring: Wiring, layers: list[int], letters: str) -> str:
    if letters != "F":
        return "bottleneck" if letters.startswith("P") else "separable convolution"
    join = next((n for n in reversed(layers) if len(wiring.producers[n]) > 1), layers[-1])
    kinds = {"Add": "residual block", "Sum": "residual block", "Concat": "module"}
    return kinds.get(_op(wiring, join), "block")


def _op(wiring: Wiring, n: int) -> str:
    layer = wiring.boxes[n].layer
    return main_node(layer).op if layer else ""
