"""Which tensors share memory: a reshape with its input, and a Concat's parts with its result."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.plan.arena import Lifetime, live_sizes, place
from nnkit.plan.data import Place, Tiling
from nnkit.plan.fusion import Group, only_renames
from nnkit.plan.kernels import GENERATORS, sizes, suits_device


class _Part(NamedTuple):
    """A tensor that lies in another, `start` elements in."""

    whole: str
    start: int = 0
    is_strided: bool = False
    """It is some of the channels, so its lines have the pitch of the whole's."""


class Memory:
    def __init__(
        self, graph: Graph, groups: Sequence[Group], tiling: Tiling, as_float16: Collection[str]
    ) -> None:
        """The float32 tensors in `as_float16` are stored so, unless they are inputs or outputs."""
        self._graph, self._tiling = graph, tiling
        self._parts: dict[str, _Part] = {}
        self._twins = nx.utils.UnionFind()
        self._aliases = {group[0].id for group in groups if only_renames(graph, group[0])}
        for key in self._aliases:
            node = graph.node(key)
            self._parts[node.outputs[0]] = _Part(node.present_inputs[0])
            self._twins.union(node.outputs[0], node.present_inputs[0])
        others = (value.name for value in graph.values if value.name not in as_float16)
        wide = {self._twins[name] for name in (*graph.inputs, *graph.outputs, *others)}
        self._in_float16 = {
            value.name
            for value in graph.values
            if value.dtype == np.float32 and self._twins[value.name] not in wide
        }
        heads = {name: group[0] for group in groups for name in group[-1].outputs}
        for node in reversed(graph.nodes):
            if node.op == "Concat" and suits_device(graph, node):
                self._join_in_place(node, heads)

    def is_alias(self, node: Node) -> bool:
        return node.id in self._aliases

    def is_at(self, part: Value, whole: Value, start: int) -> bool:
        """Whether `part` already lies `start` elements into `whole`."""
        (owner, inside), (other, offset) = self.owner(part), self.owner(whole)
        return owner.name == other.name and inside == offset + start

    def dtype(self, value: Value) -> np.dtype[Any]:
        is_float16 = value.name in self._in_float16 and value.data is None
        return np.dtype(np.float16) if is_float16 else value.dtype

    def pitch(self, value: Value) -> int:
        part = self._parts.get(value.name)
        if part and part.is_strided:
            return self.pitch(self._graph.value(part.whole))
        return math.prod(sizes(value)[-1:])

    def lay_out(
        self, touched: Sequence[Iterable[Value]], start: int
    ) -> tuple[dict[str, Place], int, int]:
        """Places from `start` on for what each stage touches, the bytes used, and those alive."""
        lifetimes: dict[str, Lifetime] = {}
        members: dict[str, tuple[Value, str, int]] = {}
        for stage, values in enumerate(touched):
            for value in values:
                owner, inside = self.owner(value)
                members[value.name] = value, owner.name, inside * self.dtype(value).itemsize
                size = math.prod(sizes(owner)) * self.dtype(owner).itemsize
                born = lifetimes.get(owner.name, Lifetime(size, stage, stage))
                lifetimes[owner.name] = born._replace(last=stage)
        offsets, total = place(lifetimes)
        places = {
            name: Place(start + offsets[owner] + at, self.dtype(v), sizes(v), self.pitch(v))
            for name, (v, owner, at) in members.items()
        }
        return places, total, max(live_sizes(lifetimes).values(), default=0)

    def owner(self, value: Value) -> tuple[Value, int]:
        """The tensor in whose memory `value` lies, and how many elements in."""
        start = 0
        while part := self._parts.get(value.name):
            value, start = self._graph.value(part.whole), start + part.start
        return value, start

    def _join_in_place(self, node: Node, heads: dict[str, Node]) -> None:
        graph, [y] = self._graph, self._graph.outputs_of(node)
        shape, axis = sizes(y), node.attrs["axis"] % y.rank
        is_strided = math.prod(shape[:axis]) > 1 or self.pitch(y) > shape[-1]
        if is_strided and axis < y.rank - 1:
            return
        # A GPU's vectors must be aligned.
        unit, start = 1 if self._tiling.for_cpu else self._tiling.lanes, 0
        for name in node.present_inputs:
            x = root = graph.value(name)
            while not is_strided and (made := heads.get(root.name)) and self.is_alias(made):
                root = graph.value(made.present_inputs[0])
            head = heads.get(root.name)
            fits = head and root.name not in self._parts and node.inputs.count(name) == 1
            fits = fits and (self.dtype(x), x.quant) == (self.dtype(y), y.quant)
            if head and fits and is_strided:  # no kernel reads such lines, and not all write them
                generator = GENERATORS.get(head.op)
                is_private = len(graph.consumers(name)) == 1 and name not in graph.outputs
                fits = generator and generator.takes_pitch and is_private
                fits = fits and self.pitch(y) % unit == 0 and suits_device(graph, head)
            if fits and start % unit == 0:
                self._parts[root.name] = _Part(y.name, start, is_strided)
            start += math.prod(sizes(x)[axis:])
