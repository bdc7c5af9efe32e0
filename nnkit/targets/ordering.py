"""Ordering a graph's layers so that the fewest bytes are alive at once.

It is a beam search over the sets of layers that may have run. That is exact for graphs with a few
short branches, and its work for each layer is bounded for all others.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from nnkit.ir import Graph, Node, Value
from nnkit.targets.operators import with_activation

_BEAM = 48
_CHOICES = 8
"""How many of the layers that are ready are tried next, from the first in the given order."""


def least_memory(graph: Graph) -> Graph:
    """`graph` in an order with a lower peak, or `graph` itself if none is found."""
    search = _Search(graph)
    if (order := search.better_order()) is None:
        return graph
    result = graph.copy()
    for position, node in enumerate(order):
        result.put_node(replace(node, position=position))
    return result


def peak_bytes(graph: Graph) -> int:
    """The most bytes of tensors that are alive at once, in the graph's own order."""
    return _Search(graph).given_peak()


class _State(NamedTuple):
    peak: int
    live: int
    done: int
    """A bit for each layer."""
    ready: int
    last: int = -1
    before: _State | None = None


class _Search:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._layers: list[list[Node]] = []
        # No tensor lies between an activation and the node whose operator applies it.
        hosts = {
            node.id: graph.producer(node.present_inputs[0])
            for node in graph.nodes
            if with_activation(graph, node)
        }
        previous = None
        for node in graph.nodes:
            is_alike = previous and node.sources and node.sources[-1:] == previous.sources[-1:]
            if not (is_alike or (previous and hosts.get(node.id) is previous)):
                self._layers.append([])
            self._layers[-1].append(previous := node)
        layer_of = {node.id: n for n, layer in enumerate(self._layers) for node in layer}
        self._bytes = {x.name: _bytes(x) for x in graph.values}
        self._written = {x.id: sum(self._bytes[y] for y in x.outputs) for x in graph.nodes}
        for node in graph.nodes:
            if producer := hosts.get(node.id):
                self._written[producer.id], self._written[node.id] = self._written[node.id], 0
                self._bytes[node.present_inputs[0]] = 0
        self._readers: dict[str, dict[int, int]] = {name: {} for name in self._bytes}
        """By tensor and layer, the last node there that reads it."""
        self._feeders: list[set[int]] = [set() for _ in self._layers]
        self._users: list[set[int]] = [set() for _ in self._layers]
        for node in graph.nodes:
            layer = layer_of[node.id]
            for name in node.present_inputs:
                self._readers[name][layer] = node.id
                if (feeder := graph.producer(name)) and layer_of[feeder.id] != layer:
                    self._feeders[layer].add(layer_of[feeder.id])
                    self._users[layer_of[feeder.id]].add(layer)
        self._outputs = set(graph.outputs)
        live = sum(self._bytes[name] for name in graph.inputs if graph.is_used(name))
        ready = sum(1 << n for n, feeders in enumerate(self._feeders) if not feeders)
        self._start = _State(live, live, 0, ready)

    def given_peak(self) -> int:
        state = self._start
        for layer in range(len(self._layers)):
            state = self._after(state._replace(before=None), layer)
        return state.peak

    def better_order(self) -> list[Node] | None:
        given = self.given_peak()
        # Below what one node needs by itself, peaks are all as good.
        floor = max(map(self._needed, self._graph.nodes), default=given)
        if floor >= given:
            return None
        beam = [self._start._replace(peak=max(floor, self._start.peak))]
        for _ in self._layers:
            best: dict[int, _State] = {}
            for state in beam:
                for layer in islice(_bits(state.ready), _CHOICES):
                    new = self._after(state, layer)
                    if new.peak < (best[new.done].peak if new.done in best else given):
                        best[new.done] = new
            if not (beam := heapq.nsmallest(_BEAM, best.values(), key=lambda x: x[:3])):
                return None
        order, state = [], beam[0]
        while state.before:
            order.append(self._layers[state.last])
            state = state.before
        return [node for layer in reversed(order) for node in layer]

    def _needed(self, node: Node) -> int:
        return self._written[node.id] + sum(self._bytes[x] for x in set(node.present_inputs))

    def _after(self, state: _State, layer: int) -> _State:
        peak, live, done = state.peak, state.live, state.done | 1 << layer
        for node in self._layers[layer]:
            live += self._written[node.id]
            peak = max(peak, live)
            for name in {*node.present_inputs, *node.outputs} - self._outputs:
                readers = self._readers[name]
                is_last = self._bytes[name] and readers.get(layer, node.id) == node.id
                if is_last and all(done >> other & 1 for other in reversed(readers)):
                    live -= self._bytes[name]
        ready = state.ready ^ 1 << layer
        for later in self._users[layer]:
            if all(done >> feeder & 1 for feeder in self._feeders[later]):
                ready |= 1 << later
        return _State(peak, live, done, ready, layer, state)


def _bytes(value: Value) -> int:
    """A constant stays in flash, and a free dim counts as 1."""
    sizes = (dim for dim in value.shape if isinstance(dim, int))
    return 0 if value.data is not None else math.prod(sizes) * value.dtype.itemsize


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
