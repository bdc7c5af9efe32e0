"""What each rounding costs at the outputs when it is the only one, and which layers to widen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Graph, Node
from nnkit.ops import Interpreter, Kernel
from nnkit.progress import progress
from nnkit.quantization.calibration import Calibration
from nnkit.quantization.layers import on_grid
from nnkit.quantization.placement import is_product, operands_of, readers_of
from nnkit.quantization.quality import scores_of
from nnkit.quantization.samples import Feeds

_MAX_SAMPLES = 8


class Cost(NamedTuple):
    node: Node
    tensor: str | None
    """The tensor that is rounded, or None for the node's weights."""
    noise: float
    """The outputs' squared error as a fraction of their square, summed over them."""


def costs_of(calibration: Calibration, samples: Sequence[Feeds]) -> list[Cost]:
    graph, grids = calibration.placement.graph, calibration.grids
    ends = (
        [scores]
        if (scores := scores_of(graph))
        else [y.name for y in graph.own_outputs if y.dtype.kind == "f"]
    )
    # Where a tensor has two grids, the coarser one counts.
    quants = {
        name: quant
        for (name, _), quant in sorted(grids.quants.items(), key=lambda x: -x[0][1])
        if name not in grids.inherited
    }
    kernels = [Kernel(graph, node) for node in graph.nodes]
    items: list[str | int] = [*quants, *calibration.weights]
    noise, signal = np.zeros((len(items), len(ends))), np.zeros(len(ends))
    with progress("Measuring layers", len(items) * len(samples[:_MAX_SAMPLES])) as tick:
        for feeds in samples[:_MAX_SAMPLES]:
            exact = Interpreter(graph).run(feeds, [x.name for x in graph.values])
            signal += [_power(exact[name], bool(scores)) for name in ends]
            for row, item in enumerate(items):
                if isinstance(item, str):
                    changed = {item: on_grid(exact[item], quants[item])}
                else:
                    node, alone = graph.node(item), calibration.weights[item].alone
                    changed = {
                        node.outputs[0]: Kernel(graph, node)(
                            [exact[node.present_inputs[0]], *alone]
                        )[0]
                    }
                found = _carried_on(kernels, exact, changed, ends)
                noise[row] += [
                    _power(y - exact[x] if y.shape == exact[x].shape else exact[x], bool(scores))
                    for x, y in found.items()
                ]
                tick()
    shares = (noise / np.where(signal > 0, signal, 1)).sum(1).tolist()
    return [
        Cost(graph.node(item), None, share)
        if isinstance(item, int)
        else Cost(_owner(calibration, item), item, share)
        for item, share in zip(items, shares, strict=True)
    ]


def _power(x: Array, is_scores: bool) -> float:
    """What all of a classifier's scores share changes no answer."""
    x = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
    return float(np.square(x - x.mean() if is_scores else x).sum())


def _carried_on(
    kernels: Sequence[Kernel],
    exact: Mapping[str, Array],
    changed: dict[str, Array],
    ends: Sequence[str],
) -> dict[str, Array]:
    for kernel in kernels:
        node = kernel.node
        if not changed.keys().isdisjoint(node.inputs):
            arrays = [None if x is None else changed.get(x, exact[x]) for x in node.inputs]
            changed.update(zip(node.outputs, kernel(arrays), strict=True))
    return {name: changed.get(name, exact[name]) for name in ends}


def _owner(calibration: Calibration, name: str) -> Node:
    """The integer node that rounds to the tensor, or else the first that reads it."""
    placement, graph = calibration.placement, calibration.placement.graph
    if not placement.bits_of(name):
        return next(node for node in readers_of(graph, name) if node.id in placement.bits)
    node = graph.producer(name)
    assert node
    is_fused = placement.is_fused(first := node.present_inputs[0])
    return (is_fused and graph.producer(first)) or node


def layer_of(node: Node) -> str:
    """The name by which a recipe knows it."""
    return node.sources[-1].name


def widenings(
    calibration: Calibration, costs: Sequence[Cost], to_float: bool
) -> Iterator[tuple[set[str], float]]:
    """Ever more layers to widen, the most useful first, each time with the share of noise left."""
    graph = calibration.placement.graph
    needs: dict[frozenset[str], float] = {}
    for node, tensor, noise in costs:
        if tensor or to_float:
            layers = frozenset(
                _products_around(calibration, graph, tensor) if tensor else ()
            ) or frozenset([layer_of(node)])
            needs[layers] = needs.get(layers, 0) + noise
    wide, total = set[str](), sum(cost.noise for cost in costs) or 1
    left = total
    places, having = {x: place for place, x in enumerate(needs)}, defaultdict(list)
    for layers in needs:
        for layer in layers:
            having[layer].append(layers)

    def sharing(layers: Iterable[str]) -> list[frozenset[str]]:
        return sorted({x for layer in layers for x in having[layer]}, key=places.__getitem__)

    def gain(layers: frozenset[str]) -> float:
        return sum(needs[x] for x in sharing(layers - wide) if x - wide <= layers)

    rates = {x: gain(x) / len(x) for x in needs}
    while rates:
        best = max(rates, key=rates.__getitem__)
        touched = sharing(best - wide)
        wide, left = wide | best, left - gain(best)
        for x in touched:
            if x <= wide:
                del rates[x]
        for x in sharing(layer for layers in touched for layer in layers - wide):
            rates[x] = gain(x) / len(x - wide)
        yield wide, max(left, 0) / total


def _products_around(calibration: Calibration, graph: Graph, name: str) -> set[str]:
    """The layers that must be wider for a tensor to be: those that write and read it directly,
    or, if other ops do, the nearest."""
    bits = calibration.placement.bits
    beside = [x for x in (graph.producer(name), *readers_of(graph, name)) if x and x.id in bits]
    found = {layer_of(node) for node in beside if is_product(node)}
    pending = [node for node in beside if not is_product(node)]
    seen = {node.id for node in pending}
    for node in pending:
        makers = (graph.producer(x.name) for x in operands_of(graph, node))
        readers = (x for y in node.outputs for x in readers_of(graph, y))
        for other in filter(None, (*makers, *readers)):
            is_tied = other.id in bits and (
                calibration.placement.is_fused(other.outputs[0]) or not found
            )
            if is_tied and is_product(other):
                found.add(layer_of(other))
            elif is_tied and other.id not in seen:
                seen.add(other.id)
                pending.append(other)
    return found
