"""Evening out the ranges of a tensor's channels, which one scale must serve.

Conv ─ Relu ─ Conv      becomes      Conv(w / s) ─ Relu ─ Conv(w * s)

A factor passes through ops that commute with it, and ends in a layer's weights. Where it meets a
float op or the gate of a HardSwish or a SiLU, a Mul takes it out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from nnkit.ir import Array, Graph, Node, Value
from nnkit.ops import op_of
from nnkit.ops.dims import known_ints
from nnkit.quantization.placement import Placement, is_product, operands_of, readers_of
from nnkit.quantization.preparation import has_weights
from nnkit.quantization.statistics import Channels, distinguished
from nnkit.rewrite import Rebuild
from nnkit.rewrite.matching.patterns import scalar

_STRENGTHS = 0.25, 0.5, 0.75
# A channel is taken to reach at least this share of the widest, in case it was rarely active.
_LEAST_SHARE = 0.004
# With fewer numbers than this, a channel's range is too uncertain for the greatest strength.
_RELIABLE_ROWS = 2000
# Rounding that makes up for its errors leaves about this share of the weights' noise.
_COMPENSATED = 0.15
# Further ops must at least halve the noise.
_WORTH_A_MUL = 0.5
# A HardSwish would otherwise be one lookup in a table, so its further ops cost more.
_WORTH_A_HARD_SWISH = 0.03
_GATES = ("Sigmoid", "HardSwish")
_PER_PIXEL = ("Relu", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "Identity")
_KEEPING_CHANNELS = ("Reshape", "Squeeze", "Unsqueeze", "Slice", "Resize", "Pad")


@dataclass
class _Group:
    """Tensors that share their factors."""

    names: list[str] = field(default_factory=list)
    layers: list[Node] = field(default_factory=list)
    """Those that read them, and take the factors into their weights."""
    needs_muls: bool = False
    is_blocked: bool = False


class Equalized(NamedTuple):
    graph: Graph
    factors: Mapping[str, Array]
    """By each new tensor: times what it is the old one."""
    sources: Mapping[str, str]
    """The old tensor of each of those."""


def equalized(placement: Placement, statistics: Mapping[str, Channels]) -> Equalized:
    graph, factors = placement.graph, dict[str, Array]()
    for group in _groups(placement):
        is_known = all(name in statistics for name in group.names)
        if (
            is_known
            and not group.is_blocked
            and (found := _best(graph, group, statistics)) is not None
        ):
            factors |= dict.fromkeys(group.names, found)
    return _Rewriter(placement, factors).run() if factors else Equalized(graph, {}, {})


def _carried(graph: Graph, node: Node) -> list[Value]:
    """The operands whose factors the node's result has too."""
    op, y, operands = op_of(node), graph.value(node.outputs[0]), operands_of(graph, node)
    alike = [x for x in operands if x.rank and x.shape[-1:] == y.shape[-1:]]
    if len(node.outputs) > 1 or not alike or isinstance(y.shape[-1], str):
        return []
    others = graph.inputs_of(node)[1:]
    if node.op == "Mul":
        makers = {x: maker.op if (maker := graph.producer(x.name)) else "" for x in alike}
        plain = [
            x
            for x in alike
            if makers[x] not in ("Sigmoid", "Clip") or x.shape == y.shape != operands[0].shape
        ]
        chosen = next((x for x in (*plain, *alike) if makers[x] != "Sigmoid"), None)
        return [chosen] if chosen and node.inputs.count(chosen.name) == 1 else []
    if node.op in ("Add", "Sub", "Concat"):
        is_across = node.op == "Concat" and node.attrs["axis"] % y.rank == y.rank - 1
        return alike if len(alike) == len(node.inputs) and not is_across else []
    if node.op == "Clip":  # no channel is scaled beyond the widest, so the upper bound still holds
        return alike if others and others[0] and scalar(others[0]) == 0 else []
    if node.op == "Transpose":
        return alike if node.attrs["perm"][-1:] == (y.rank - 1,) else []
    if node.op in ("ReduceMean", "ReduceMax", "ReduceSum"):
        axes = known_ints(others[0]) if others and others[0] else None
        return (
            alike
            if axes and alike[0].rank - 1 not in [axis % alike[0].rank for axis in axes]
            else []
        )
    if (
        node.op == "Slice"
        and others[3:]
        and (not others[3] or min(known_ints(others[3]) or (0,)) < 1)
    ):
        return []
    if node.op == "Pad":
        amounts = op.known_amounts(alike[0], others[0], (*others, None, None)[2])  # type: ignore[attr-defined]
        return alike if amounts and not any(amounts[-1]) else []
    is_carried = node.op in (*_PER_PIXEL, *_KEEPING_CHANNELS, "HardSwish")
    return alike[:1] if is_carried and alike[0].name == node.inputs[0] else []


def _groups(placement: Placement) -> Iterator[_Group]:
    graph, bits = placement.graph, placement.bits
    together: nx.utils.UnionFind[str] = nx.utils.UnionFind()
    carried = {n.id: _carried(graph, n) for n in graph.nodes if n.id in bits and not is_product(n)}
    for node in (node for node in graph.nodes if node.id in bits):
        together.union(node.outputs[0], *(x.name for x in carried.get(node.id, ())))
        for x in operands_of(graph, node):
            together.union(x.name)
    groups: dict[str, _Group] = {}
    for name in together:
        group, maker = groups.setdefault(together[name], _Group()), graph.producer(name)
        group.names.append(name)
        if maker is None or name in graph.outputs or bits.get(maker.id) == 16:
            group.is_blocked = True
        elif maker.id not in bits:
            group.needs_muls = True
        elif not (carried.get(maker.id) or _takes_factors(graph, maker)):
            group.is_blocked = True
        for user in readers_of(graph, name):
            if user.id not in bits or user.op in _GATES:
                group.needs_muls = True
            elif _takes_factors(graph, user):
                group.layers.append(user)
            elif graph.value(name) not in carried.get(user.id, ()):
                group.is_blocked = True
    yield from groups.values()


def _takes_factors(graph: Graph, node: Node) -> bool:
    return node.op != "ConvTranspose" and has_weights(graph, node)


def by_input_channel(graph: Graph, node: Node) -> Array:
    """A layer's weights as [groups, outputs of a group, taps, inputs of a group]."""
    weights, groups = (
        np.asarray(graph.value(node.present_inputs[1]).data),
        node.attrs.get("group", 1),
    )
    return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])


def _best(graph: Graph, group: _Group, statistics: Mapping[str, Channels]) -> Array | None:
    """The factors with the least noise at the next layers, by a model of uniform rounding."""
    extents = {}
    for name in group.names:
        found, (low, high) = statistics[name], distinguished(graph, name)
        extents[name] = np.maximum(
            np.abs(found.least.clip(low, high)), np.abs(found.greatest.clip(low, high))
        )
    shares = np.max([extent / (extent.max() or 1) for extent in extents.values()], axis=0)
    if shares.size < 2:
        return None
    shares = np.where(shares > 0, shares.clip(_LEAST_SHARE), 1)
    is_reliable = max(statistics[name].rows for name in group.names) >= _RELIABLE_ROWS

    def noise(factors: Array) -> float:
        """Relative to that without factors, summed over the layers."""
        dense = [node for node in group.layers if by_input_channel(graph, node).shape[3] > 1]
        terms = [
            _layer_noise(graph, node, statistics[node.present_inputs[0]], factors) for node in dense
        ]
        if len(dense) < len(group.layers) or not dense:
            terms.append(float(np.mean(factors**2 / shares)))
        return float(np.sum(np.log(np.maximum(terms, 1e-30)))) / len(terms)

    # A multiple of 1/255, so that a Mul can hold it exactly.
    choices = [np.ceil(255 * shares**strength) / 255 for strength in _STRENGTHS[: 2 + is_reliable]]
    best = min(choices, key=noise)
    gain = np.exp(noise(best) - noise(np.ones_like(best)))
    needed = _WORTH_A_MUL if group.needs_muls else 0.95
    if any(user.op == "HardSwish" for name in group.names for user in readers_of(graph, name)):
        needed = _WORTH_A_HARD_SWISH
    return best.astype(np.float32) if gain < needed else None


def _layer_noise(graph: Graph, node: Node, found: Channels, factors: Array) -> float:
    weights = np.abs(by_input_channel(graph, node))
    by_group = (len(weights), 1, 1, -1)
    is_live = (found.greatest > found.least).reshape(by_group)
    scaled = weights * factors.reshape(by_group).astype(np.float32) * is_live
    step = (
        (found.greatest / factors).max(initial=0) - (found.least / factors).min(initial=0)
    ) / 255
    steps = scaled.max((2, 3)) / 127
    energies = (found.variance / factors**2).reshape(len(weights), -1).sum(1) * weights.shape[2]
    of_weights = (np.square(steps).sum(1) * energies).sum()
    return float(step**2 * np.square(scaled).sum() + _COMPENSATED * of_weights)


class _Rewriter:
    """A scaled tensor gets a new name, as it is no longer the source's."""

    def __init__(self, placement: Placement, factors: Mapping[str, Array]) -> None:
        self._old, self._bits, self._factors = placement.graph, placement.bits, factors
        self._new = Rebuild(self._old, "equalize", {})
        self._scaled: dict[str, Value] = {}

    def run(self) -> Equalized:
        for node in self._old.nodes:
            if node.id in self._bits and not self._factors.keys().isdisjoint(
                (*node.inputs, *node.outputs)
            ):
                self._add(node)
            else:
                self._new.keep(
                    node, [x and self._plain(node, x.name) for x in self._old.inputs_of(node)]
                )
        sources = {value.name: name for name, value in self._scaled.items()}
        factors = {name: self._factors[source] for name, source in sources.items()}
        return Equalized(self._new.finish(), factors, sources)

    def _plain(self, user: Node, name: str) -> Value:
        if name in self._scaled and name not in self._new.graph:
            if user.op == "Shape":
                return self._scaled[name]
            maker = self._old.producer(name) or user
            anchor = user if user.id in self._bits else replace(user, sources=maker.sources)
            self._new.add(
                anchor, "Mul", [self._scaled[name], self._factors[name]], {}, names=[name]
            )
        return self._new[name]

    def _operand(self, user: Node, name: str) -> Value:
        if name in self._factors and name not in self._scaled:
            [self._scaled[name]] = self._new.add(
                user, "Mul", [self._new[name], 1 / self._factors[name]], {}
            )
        return self._scaled[name] if name in self._factors else self._new[name]

    def _add(self, node: Node) -> None:
        new, [name], first = self._new, node.outputs, node.present_inputs[0]
        if node.op == "Sigmoid":
            [gate] = new.add(node, "Mul", [self._operand(node, first), self._factors[first]], {})
            new.add(node, node.op, [gate], {}, names=[name])
            return
        operands: list[Value | Array | None] = [
            x and self._operand(node, x.name) for x in self._old.inputs_of(node)
        ]
        op, attrs = node.op, node.attrs
        if node.op == "HardSwish":
            line = self._line(node, self._operand(node, first), self._factors[first] / 6, 0.5)
            op, operands = "Mul", [operands[0], *new.add(node, "Clip", [line, 0, 1], {})]
        elif is_product(node):
            operands[1:] = self._weights(node)
        [y] = new.add(node, op, operands, attrs, names=[None if name in self._factors else name])
        if name in self._factors:
            self._scaled[name] = y

    def _line(self, node: Node, x: Value, slopes: Array, offset: float) -> Value:
        """On an image, one depthwise layer is faster than a Mul by channel and an Add."""
        if x.rank != 4:
            [product] = self._new.add(node, "Mul", [x, slopes], {})
            return self._new.add(node, "Add", [product, offset], {})[0]
        operands: list[Value | Array] = [
            x,
            slopes.reshape(-1, 1, 1, 1),
            np.full_like(slopes, offset),
        ]
        attrs = {"channels_last": True, "group": len(slopes)}
        return self._new.add(node, "Conv", operands, attrs)[0]

    def _weights(self, node: Node) -> list[Value]:
        x, weights, bias = map(self._old.value, node.present_inputs)
        rows, terms = by_input_channel(self._old, node), np.asarray(bias.data)
        if x.name in self._factors:
            rows = rows * self._factors[x.name].reshape(len(rows), 1, 1, -1)
        if (own := self._factors.get(node.outputs[0])) is not None:
            rows, terms = rows / own.reshape(len(rows), -1, 1, 1), terms / own
        arrays = rows.reshape(np.shape(weights.data)), terms  # type: ignore[arg-type]
        return [
            self._new.constant(f"{old.name}/equalized", array)
            for old, array in zip((weights, bias), arrays, strict=True)
        ]
