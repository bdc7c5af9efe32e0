"""The steps from a prepared float graph and samples to a graph of integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Graph
from nnkit.progress import progress
from nnkit.quantization.assembly import assembled
from nnkit.quantization.equalization import Equalized, equalized
from nnkit.quantization.layers import Weights, quantize_layers
from nnkit.quantization.placement import Placement, is_product, operands_of
from nnkit.quantization.ranges import Grids, choose_grids, grid_for, rounded_tensors
from nnkit.quantization.recipe import BITS, Recipe
from nnkit.quantization.samples import Feeds
from nnkit.quantization.statistics import Channels, channel_statistics, distinguished

# Where an output joins parts whose ranges differ by more than this, one grid would ruin one.
_MAX_SPREAD = 8


class Calibration(NamedTuple):
    placement: Placement
    """Of the equalized float graph."""
    statistics: Mapping[str, Channels]
    grids: Grids
    weights: Mapping[int, Weights]
    graph: Graph


def calibrated(graph: Graph, recipe: Recipe, samples: Sequence[Feeds]) -> Calibration:
    with progress("Calibrating", sum(map(is_product, graph.nodes)) + 3) as tick:
        placement = Placement(graph, recipe)
        statistics = _statistics(placement, samples, recipe)
        tick()
        even = equalized(Placement(graph, recipe, _uneven_joins(placement, statistics)), statistics)
        if even.factors:
            placement = Placement(even.graph, recipe)
            statistics = _statistics(placement, samples, recipe)
        tick()
        placement = Placement(even.graph, recipe, _uneven_joins(placement, statistics))
        grids = choose_grids(placement, samples, statistics, _floors(graph, even))
        tick()
        weights = quantize_layers(placement, grids, samples, tick)
    quants = dict(grids.quants)
    for x in _float_ends(graph) if recipe.io else ():
        if not any((x, bits) in quants for bits in BITS.values()) and (found := statistics.get(x)):
            bits = BITS[recipe.precision]
            quants[x, bits] = grid_for(float(found.least.min()), float(found.greatest.max()), bits)
    return Calibration(
        placement, statistics, grids, weights, assembled(placement, quants, weights, recipe.io)
    )


def _float_ends(graph: Graph) -> list[str]:
    return [x.name for x in (*graph.own_inputs, *graph.own_outputs) if x.dtype == np.float32]


def _statistics(
    placement: Placement, samples: Sequence[Feeds], recipe: Recipe
) -> dict[str, Channels]:
    graph = placement.graph
    names = {name for name, _ in rounded_tensors(placement)}
    names.update(y for node in graph.nodes if node.id in placement.bits for y in node.outputs)
    names.update(_float_ends(graph) if recipe.io else ())
    return channel_statistics(
        graph, samples, {x for x in names if graph.value(x).dtype == np.float32}
    )


def _uneven_joins(placement: Placement, statistics: Mapping[str, Channels]) -> dict[int, str]:
    """As where a detector joins boxes in pixels with scores from 0 to 1."""
    graph, found = placement.graph, {}
    for node in graph.nodes:
        if (
            node.op == "Concat"
            and node.id in placement.bits
            and node.id not in placement.before_products
        ):
            parts = filter(None, (statistics.get(x.name) for x in operands_of(graph, node)))
            spans = [max(x.greatest.max(), 0) - min(x.least.min(), 0) for x in parts]
            if spans and max(spans) > _MAX_SPREAD * min(spans):
                found[node.id] = "it joins numbers of very different sizes"
    return found


def _floors(old: Graph, even: Equalized) -> dict[str, Array]:
    """A gate is closed below one number, which for a scaled tensor differs by channel."""
    lows = {name: distinguished(old, source)[0] for name, source in even.sources.items()}
    return {name: low / even.factors[name] for name, low in lows.items() if -np.inf < low < 0}
