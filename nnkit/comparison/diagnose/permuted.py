"""Tracing a difference back to the layer at which one model's axes got out of order.

Tensors line up in any order of their axes, so a wrong Transpose shows only at the first layer that
cares about the order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from nnkit.comparison.align.layouts import Layout
from nnkit.comparison.align.pairs import Pair, Reading
from nnkit.comparison.regions import Region
from nnkit.errors import NNKitError

Regions = tuple[Region, Region]


def start_of_permutation(
    reading: Reading,
    regions: Regions,
    readings: Mapping[str, Sequence[Reading]],
    regions_of: Callable[[Reading], Regions],
    is_wrong: Callable[[Reading], bool],
) -> Reading | None:
    """For a wrong layer that is right once its inputs are in order: where they left that order."""
    ours, theirs = regions
    inputs = [
        earlier
        for name in ours.inputs
        for earlier in readings.get(name, ())
        if earlier.pair.second.name in theirs.inputs
    ]
    if not (permuted := [x for x in inputs if _is_permuted(x)]):
        return None
    in_order = {
        x.pair.second.name: _unmoved(x.pair).as_second(x.first, x.first.shape) for x in permuted
    }
    try:
        result = theirs._replace(inputs={**theirs.inputs, **in_order}).run()
    except (NNKitError, ValueError, IndexError, ArithmeticError):  # kernels trust inferred shapes
        return None
    if result.shape != reading.first.shape:
        return None
    if is_wrong(Reading(_unmoved(reading.pair), reading.first, result)):
        return None
    start = permuted[0]
    if not all(map(_is_permuted, readings[start.pair.first.name])):
        return None  # it is permuted for this layer alone, which is how an axis is spelled out
    while all(map(_is_permuted, readings[start.pair.first.name])):
        # An op that was adapted to another layout shows that the change was meant.
        if not _are_written_alike(*(earlier := regions_of(start))):
            return None
        before = [readings[x] for x in earlier[0].inputs if x in readings]
        if not (before := [x for x in before if all(map(_is_permuted, x))]):
            break
        start = before[0][-1]
    return start


def _is_permuted(reading: Reading) -> bool:
    layout = reading.pair.layout
    return bool(layout and layout.turns and reading.fits)


def _unmoved(pair: Pair) -> Pair:
    return Pair(pair.first, pair.second, Layout())


def _are_written_alike(ours: Region, theirs: Region) -> bool:
    written = [
        [
            (node.op, {k: v for k, v in node.attrs.items() if isinstance(v, int | tuple)})
            for node in x.computing
        ]
        for x in (ours, theirs)
    ]
    return written[0] == written[1]
