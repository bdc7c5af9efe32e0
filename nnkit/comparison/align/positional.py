"""Lining up two graphs that are written alike, layer by layer and without looking at numbers.

Lining up by value is free to pair any two tensors in any layout, and so can take a wrong Transpose
or a wrong operand for another way of writing the same. This can not.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence

from nnkit.comparison.align.alignment import Alignment
from nnkit.comparison.align.layouts import Layout
from nnkit.comparison.align.pairs import Pair
from nnkit.comparison.graph_index import GraphIndex
from nnkit.ir import Layer
from nnkit.ops import op_of
from nnkit.ops.nn.window import Spatial

_MIN_SHARED = 0.5
_MAX_DIFFED = 500  # difflib's time is quadratic


def align_by_position(
    first: GraphIndex, second: GraphIndex, inputs: Sequence[Pair], outputs: Sequence[Pair]
) -> Alignment | None:
    """None unless most layers of both have the same op in the same place, and the same layout."""
    if first.is_refitted(second):
        return None
    ours, theirs = (list(map(_signature, side.layers)) for side in (first, second))
    places = list(_places(ours, theirs))
    if sum(ours[i] == theirs[j] for i, j in places) < _MIN_SHARED * max(len(ours), len(theirs)):
        return None
    layouts = {
        op.channels_last
        for side in (first, second)
        for op in map(op_of, side.graph.nodes)
        if isinstance(op, Spatial)
    }
    if len(layouts) > 1 or any(pair.layout and pair.layout.steps for pair in inputs):
        return None
    pairs: dict[str, list[Pair]] = {}
    for i, j in places:
        for x, y in zip(first.layers[i].outputs, second.layers[j].outputs, strict=False):
            a, b = first.value(x.name), second.value(y.name)
            if a.type.real.dtype.kind == b.type.real.dtype.kind in "fiubc":
                pairs[b.name] = [Pair(a, b, Layout())]
    for pair in outputs:
        if pair.first.name in first.layer_of and pair.second.name in second.producer:
            others = (x for x in pairs.get(pair.second.name, ()) if x.first.name != pair.first.name)
            pairs[pair.second.name] = [*others, pair]
    in_order: Mapping[str, list[Pair]] = {
        x: pairs[x] for x in sorted(pairs, key=second.order.__getitem__)
    }
    return Alignment(inputs, in_order, {x.first.name: x.second.name for x in outputs})


def _signature(layer: Layer) -> object:
    node = layer.nodes[0]
    return node.op, frozenset(x.type.size for x in layer.constants)


def _places(ours: Sequence[object], theirs: Sequence[object]) -> Iterator[tuple[int, int]]:
    """A stretch that differs pairs up in order, if it is as long in both."""
    if len(ours) == len(theirs):
        yield from ((i, i) for i in range(len(ours)))
        return
    shorter = min(len(ours), len(theirs))
    start = next((i for i in range(shorter) if ours[i] != theirs[i]), shorter)
    end = next(
        (i for i in range(shorter - start) if ours[-1 - i] != theirs[-1 - i]), shorter - start
    )
    yield from ((i, i) for i in range(start))
    middles = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    if max(map(len, middles)) <= _MAX_DIFFED:
        for _, i, j, k, m in difflib.SequenceMatcher(None, *middles, autojunk=False).get_opcodes():
            if j - i == m - k:
                yield from ((start + i + n, start + k + n) for n in range(j - i))
    yield from ((len(ours) - end + n, len(theirs) - end + n) for n in range(end))
