"""Numbers or categories by layer, turned into colours, labels and a legend."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Array
from nnkit.render.diagram import Box, Row, fitted
from nnkit.render.text import AT_LEAST, number_text

# Viridis grows steadily lighter, and Okabe and Ito chose their hues, for colour-blind readers.
VIRIDIS = ("#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725")
_CATEGORY_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7"),
    *("#56b4e9", "#d55e00", "#f0e442", "#332288"),
)
_GRADE_COLOURS = ("#0072b2", "#f0e442", "#d55e00")
NO_VALUE_COLOUR = "#6f7785"
_STEPS = 32
_RANKED = 40
# Positive numbers that span more than this get a logarithmic scale.
_WIDEST_LINEAR = 1e3

Blocks = Mapping[int, list[int]]
"""Each block's children, with inner blocks first."""


class Overlay(NamedTuple):
    label: str
    palette: list[tuple[str, str]]
    """Fills, each with the colour of text on it."""
    cells: dict[int, tuple[int, str]]
    """For each box that has a value: its place in the palette, and the value as text."""
    scales: list[tuple[str, str, str]]
    """What each scale is for, and its ends."""
    categories: list[str]
    note: str
    remarks: Mapping[int, list[str]] = {}
    """What the inspector says of a box."""
    ranking: Sequence[int] = ()
    """The layers with the largest values above zero, largest first."""

    def painted(self, box: Box, number: int) -> Box:
        """The box for a still picture: in its colour, and with its value in a further row."""
        if number not in self.cells:
            return replace(box, paint=(NO_VALUE_COLOUR, "#fff"))
        place, text = self.cells[number]
        rows = (*box.rows, Row(self.label, text)) if box.rows else ()
        return replace(box, paint=self.palette[place], rows=rows)

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"cells": {str(n): cell for n, cell in self.cells.items()}}


def ramp(stops: Iterable[str], count: int) -> Array:
    """`count` even steps through the colours, as rows of RGB bytes."""
    known = np.array([list(bytes.fromhex(stop[1:])) for stop in stops])
    places = np.linspace(0, len(known) - 1, count)
    channels = [np.interp(places, np.arange(len(known)), channel) for channel in known.T]
    return np.stack(channels, axis=1).round().astype(np.uint8)


def numeric_overlay(
    blocks: Blocks,
    values: Iterable[tuple[int, float]],
    label: str,
    *,
    is_additive: bool = False,
    unit: str = "",
    log: bool | None = None,
) -> Overlay:
    """A block has the sum of its layers' values if those are additive, and else the largest.

    NaN is no value, and a sum that misses one says so. Sums get a scale of their own, or they
    would leave layers no range.
    """
    combine = sum if is_additive else max
    layers: dict[int, float] = {}
    partial: set[int] = set()
    for number, value in values:
        if math.isnan(value):
            partial.add(number)
        else:
            layers[number] = combine((layers[number], value)) if number in layers else value
    found = dict(layers)
    for block, children in blocks.items():
        if block not in found and (parts := [found[n] for n in children if n in found]):
            found[block] = combine(parts)
        if not partial.isdisjoint(children):
            partial.add(block)
            if is_additive and not found.get(block):
                found.pop(block, None)
    groups = {"": found}
    if is_additive and len(found) > len(layers):
        groups = {"layers": layers, "blocks": {n: found[n] for n in found if n not in layers}}
    if log is None:
        finite = [value for value in layers.values() if value and math.isfinite(value)]
        log = not is_additive and 0 < _WIDEST_LINEAR * min(finite, default=0) < max(finite or [0])

    # On a linear scale, the costliest layer would leave all others the same colour.
    power = 0.5 if is_additive and not log else 1
    cells: dict[int, tuple[int, str]] = {}
    scales = []
    for what, group in groups.items():
        fractions, low, high = _fractions(np.array(list(group.values()), float), log)
        steps = np.rint(fractions**power * (_STEPS - 1)).astype(int).tolist()
        texts = {value: number_text(value, unit) for value in set(group.values())}
        cells |= {n: (step, texts[group[n]]) for n, step in zip(group, steps, strict=True)}
        scales.append((what, number_text(low, unit), number_text(high, unit)))
    if is_additive:
        cells |= {n: (cells[n][0], f"{AT_LEAST} {cells[n][1]}") for n in partial if n in cells}
    notes = ["log scale"] if log else ["square-root scale"] if is_additive else []
    notes += ["a block shows its largest"] if blocks and not is_additive else []
    palette = [_with_ink(f"#{bytes(colour).hex()}") for colour in ramp(VIRIDIS, _STEPS)]
    ranking = [n for n in heapq.nlargest(_RANKED, layers, key=layers.__getitem__) if layers[n] > 0]
    scales = scales if found else []
    return Overlay(fitted(label), palette, cells, scales, [], "; ".join(notes), {}, ranking)


def _fractions(values: Array, log: bool) -> tuple[Array, float, float]:
    """Each value's place from 0 to 1, and the ends of the scale."""
    spanning = values[np.isfinite(values) & ((values > 0) | (not log))]
    low, high = (spanning.min(), spanning.max()) if spanning.size else (0.0, 0.0)
    if math.isclose(high, low):
        fractions = np.where(values > high, 1, np.where((values >= low) & (high != 0), 0.5, 0))
    elif log:
        fractions = (np.log(values.clip(low, high)) - np.log(low)) / (np.log(high) - np.log(low))
    else:
        fractions = (values.clip(low, high) / 2 - low / 2) / (high / 2 - low / 2)
    return fractions.clip(0, 1), low, high


def category_overlay(blocks: Blocks, values: Mapping[int, str], label: str) -> Overlay:
    """A block has a category only if its layers agree."""
    categories = sorted(set(values.values()))
    if len(categories) > len(_CATEGORY_COLOURS):
        raise InputError(
            f"{label!r} has {len(categories)} different values that are not numbers, "
            f"and only {len(_CATEGORY_COLOURS)} colours can be told apart"
        )
    found, mixed = dict(values), set[int]()
    for block, children in blocks.items():
        parts = {found[n] for n in children if n in found}
        if len(parts) > 1 or mixed.intersection(children):
            mixed.add(block)
        elif parts:
            found.setdefault(block, parts.pop())
    cells = {n: (categories.index(value), fitted(value)) for n, value in found.items()}
    palette = list(map(_with_ink, _CATEGORY_COLOURS[: len(categories)]))
    note = "a mixed block is grey" if mixed else ""
    return Overlay(fitted(label), palette, cells, [], list(map(fitted, categories)), note)


def grade_overlay(
    blocks: Blocks, grades: Mapping[int, int], names: list[str], label: str
) -> Overlay:
    """Three `names`, from good to bad. A block has the worst of its layers' grades."""
    found = dict(grades)
    for block, children in blocks.items():
        if parts := [found[n] for n in children if n in found]:
            found[block] = max(parts)
    cells = {n: (grade, names[grade]) for n, grade in found.items()}
    note = "a block shows its worst" if blocks else ""
    return Overlay(label, list(map(_with_ink, _GRADE_COLOURS)), cells, [], names, note)


def _with_ink(fill: str) -> tuple[str, str]:
    linear = (np.array(list(bytes.fromhex(fill[1:]))) / 255) ** 2.2
    return fill, "#000" if linear @ (0.2126, 0.7152, 0.0722) > 0.18 else "#fff"
