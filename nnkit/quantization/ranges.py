"""Each integer tensor's grid: the range of least squared error, shared where it must be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from nnkit.ir import Array, Graph, Node, Quantization
from nnkit.ops.quantized.kernels.softmax import fixed_output
from nnkit.ops.quantized.parameters import only_chooses
from nnkit.quantization.placement import Placement, operands_of, readers_of
from nnkit.quantization.samples import Feeds
from nnkit.quantization.statistics import Channels, Histogram, Interval, distinguished, histograms
from nnkit.rewrite.matching.patterns import scalar

Key = tuple[str, int]
"""A tensor, and a number of bits in which a node writes or reads it."""

# TFLite's kernels for these do not rescale.
_ALIKE = ("AveragePool", "Resize", "Pad", "Max", "Min", "Concat")
_SHARES = np.linspace(1, 0.1, 46)
# Other inputs reach further than those that calibrate, the more so the fewer those are.
_HEADROOM_PER_INPUT = 4
_LEAST_SPAN = 1e-6


class Grids(NamedTuple):
    quants: Mapping[Key, Quantization]
    histograms: Mapping[str, Histogram]
    inherited: frozenset[str]
    """The tensors whose computation rounds nothing."""


def rounded_tensors(placement: Placement) -> dict[Key, None]:
    graph = placement.graph
    return {
        (x.name, bits): None
        for node in graph.nodes
        if (bits := placement.bits.get(node.id))
        for x in (*operands_of(graph, node), *graph.outputs_of(node))
        if x.dtype == np.float32 and not placement.is_fused(x.name)
    }


def grid_for(low: float, high: float, bits: int, is_symmetric: bool = False) -> Quantization:
    low, high = min(low, 0), max(high, 0)
    if bits == 16 or is_symmetric:
        scale = max(-low, high, _LEAST_SPAN) / (2 ** (bits - 1) - 1)
        return Quantization(np.array(scale), np.zeros((), f"int{bits}"))
    scale = max(high - low, _LEAST_SPAN) / 255
    return Quantization(np.array(scale), np.array(round(-low / scale) - 128, np.int8))


def choose_grids(
    placement: Placement, samples: Sequence[Feeds], statistics: Mapping[str, Channels],
    floors: Mapping[str, Array],
) -> Grids:  # fmt: skip
    """`floors` has, for some tensors, each channel's least number that matters."""
    graph, keys = placement.graph, rounded_tensors(placement)
    spans = {name: _span(graph, name, statistics.get(name), floors) for name, _ in keys}
    together: nx.utils.UnionFind[Key] = nx.utils.UnionFind(keys)
    inherited, multiples = set[str](), {}
    for node in graph.nodes:
        if (bits := placement.bits.get(node.id)) and (shared := _shared(graph, node)):
            together.union(*((x, bits) for x in (*shared, *node.outputs) if (x, bits) in keys))
            inherited.update(node.outputs if only_chooses(node) else ())
        elif bits and (factor := _only_scales(graph, node)) and (node.outputs[0], bits) in keys:
            multiples[node.outputs[0], bits] = (node.present_inputs[0], bits), factor
    # What only moves on is judged where it ends, since a max pool or a slice drops elements.
    widths = Counter(name for name, _ in keys)
    passed_on = {x for x in spans if widths[x] == 1 and _all_inherit(graph, x, inherited)}
    found = histograms(graph, samples, {x: spans[x] for x in spans if x not in passed_on}, floors)
    members: dict[Key, list[Key]] = {}
    for key in keys:
        members.setdefault(together[key], []).append(key)
    # XNNPACK multiplies two tensors only if the second has no zero point.
    seconds = ((n.inputs[1], placement.bits.get(n.id)) for n in graph.nodes if n.op == "MatMul")
    symmetric = {together[key] for key in keys.keys() & seconds}
    for key, (source, _) in reversed(multiples.items()):
        symmetric.update([together[source]] if together[key] in symmetric else ())
    quants: dict[Key, Quantization] = {}
    for root, group in members.items():
        bits, ends = group[0][1], [name for name, _ in group if name in found]
        if quant := _fixed(placement, group[0], multiples, quants):
            inherited.update(name for name, _ in group[:1] if (name, bits) in multiples)
            quants |= dict.fromkeys(group, quant)
            continue
        if bits == 16 or any(x in graph.outputs or _is_scores(graph, x) for x in ends):
            # In 16 bits, more room costs next to nothing.
            headroom = 2 if bits == 16 else 1 + _HEADROOM_PER_INPUT / len(samples)
            low = headroom * min(found[x].low for x in ends)
            high = headroom * max(found[x].high for x in ends)
        else:
            low, high = _least_error([found[x] for x in ends])
        quants |= dict.fromkeys(group, grid_for(low, high, bits, root in symmetric))
    return Grids(quants, found, frozenset(inherited))


def _span(graph: Graph, name: str, found: Channels | None, floors: Mapping[str, Array]) -> Interval:
    if found is None:  # it was always empty
        return 0, 0
    least = np.maximum(found.least, floors[name]) if name in floors else found.least
    low, high = np.clip([least.min(), found.greatest.max()], *distinguished(graph, name)).tolist()
    return min(low, 0), max(high, 0)


def _shared(graph: Graph, node: Node) -> list[str]:
    """The operands that have the grid of the node's results."""
    if not (only_chooses(node) or node.op in _ALIKE):
        return []
    names = [x.name for x in operands_of(graph, node)]
    if not _joins(graph, node):
        return names
    # The others keep their own, and are requantized for this node.
    return [x for x in names if len(readers_of(graph, x)) == 1 and not _is_dictated(graph, x)]


def _joins(graph: Graph, node: Node) -> bool:
    return node.op in ("Concat", "Max", "Min") or len(operands_of(graph, node)) > 1


def _is_dictated(graph: Graph, name: str) -> bool:
    """Whether its grid follows from the op that computed it, and so may not hold other numbers."""
    while (node := graph.producer(name)) and not _joins(graph, node) and _shared(graph, node):
        name = operands_of(graph, node)[0].name
    return bool(node and (fixed_output(node.op, np.dtype(np.int8)) or _only_scales(graph, node)))


def _all_inherit(graph: Graph, name: str, inherited: set[str]) -> bool:
    readers = [] if name in graph.outputs else readers_of(graph, name)
    return bool(readers) and all(
        inherited.issuperset(x.outputs) and not _joins(graph, x) for x in readers
    )


def _only_scales(graph: Graph, node: Node) -> float | None:
    factor = scalar(graph.value(node.present_inputs[1])) if node.op == "Mul" else None
    return factor if factor and factor > 0 else None


def _fixed(
    placement: Placement,
    key: Key,
    multiples: Mapping[Key, tuple[Key, float]],
    quants: Mapping[Key, Quantization],
) -> Quantization | None:
    if key in multiples and (source := quants.get(multiples[key][0])):
        return Quantization(source.scale * np.float32(multiples[key][1]), source.zero_point)
    maker = placement.graph.producer(key[0]) if placement.bits_of(key[0]) == key[1] else None
    return fixed_output(maker.op, np.dtype(f"int{key[1]}")) if maker else None


def _is_scores(graph: Graph, name: str) -> bool:
    """A Softmax depends on its largest operands most, however few they are."""
    return any("Softmax" in user.op for user in readers_of(graph, name))


def _least_error(found: Sequence[Histogram]) -> Interval:
    centres, counts = (
        np.concatenate(x) for x in zip(*((h.centres, h.counts) for h in found), strict=True)
    )
    lows, highs = _SHARES * min(x.low for x in found), _SHARES * max(x.high for x in found)
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
    rounding = np.square((highs - lows[:, None]) / 255) / 12 * counts.sum()
    errors = below[:, None] + above + rounding
    first, second = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[first]), float(highs[second])
