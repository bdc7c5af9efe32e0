"""Running the second graph in lockstep with the first side's tensors.

Each result is looked up among those tensors. If one matches, it takes the result's place, so that
errors never add up. If none does, either the first graph has no such tensor, and a later result
will match again, or something is wrong. `hypotheses` decides which.
"""

from __future__ import annotations

import heapq
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

from nnkit.comparison.align.layouts import Layout, Profile, all_layouts
from nnkit.comparison.align.pairs import Hint, Override, Pair
from nnkit.comparison.align.tensor_index import EQUAL, TensorIndex
from nnkit.comparison.graph_index import PASSING, TAIL, GraphIndex
from nnkit.errors import UnsupportedError
from nnkit.ir import Array, Ints, Node
from nnkit.ops import Kernel, op_of, refuse_opaque

HORIZON = 24
"""How far the run goes on past an unmatched value. This keeps its time linear in the graph."""
_COSTS = {"weighted": 8, "layout": 0, "conversion": 0}
_MAX_NEARBY = 96
_MAX_TIES = 12
SPARE_BYTES, _MAX_GROWTH = 1 << 30, 8
_NEAR_QUANTIZED, _NEAR_FLOAT16 = 0.25, 0.02
_TIE = 1.1


class TooLarge(UnsupportedError):
    """A wrong shape can broadcast every later tensor, and `Lockstep` keeps them all."""


class Segment(NamedTuple):
    """The part of the second graph from the last matched values to a given value."""

    support: frozenset[frozenset[str]] = frozenset()
    """For each of those values, the first side's tensors that it stands for."""
    depth: int = 0
    """The most weighted nodes on any path."""
    cost: int = 0
    turns: tuple[Ints, ...] = ()
    """How the first of those values is transposed against the first side's."""


class Match(NamedTuple):
    pairs: tuple[Pair, ...]
    """Several, if the first side holds these numbers more than once. The last is handed on."""
    distance: float


class ValueState(NamedTuple):
    """A value of the second graph during the lockstep run."""

    computed: Array
    held: Array
    """What later nodes get."""
    segment: Segment = Segment()
    match: Match | None = None

    @property
    def onward(self) -> Segment:
        if self.match is None:
            return self.segment
        names = frozenset(pair.first.name for pair in self.match.pairs)
        layout = self.match.pairs[-1].layout
        return Segment(frozenset([names]), turns=layout.turns if layout else self.segment.turns)


class Lockstep:
    def __init__(
        self,
        first: GraphIndex,
        second: GraphIndex,
        index: TensorIndex,
        hints: Mapping[str, Sequence[Hint]],
        overrides: Sequence[Override],
    ) -> None:
        refuse_opaque(second.graph, "run")
        self.first, self.second, self.index, self.hints = first, second, index, hints
        self.results: dict[str, ValueState] = {}
        self.owners: dict[str, set[str]] = {}
        """For each tensor of the first side, the values that it is paired with."""
        self._hinted = {hint.name for found in hints.values() for hint in found}
        self.traced_to = {
            hint.name: second.order[name]
            for name, found in hints.items()
            for hint in found
            if hint.is_provenance and name in second.live
        }
        """For a tensor of the first side, the place of the last value that provenance gives it."""
        self.is_by_name = first.is_refitted(second) and bool(hints)
        """A tensor whose channels are scaled has no source's name, yet resembles that tensor."""
        self._overrides = overrides
        self._bytes_left = SPARE_BYTES + _MAX_GROWTH * sum(x.nbytes for x in index.tensors.values())
        self._kernels = {node.id: Kernel(second.graph, node) for node in second.graph.nodes}
        self._waiting: dict[int, Node] = {node.id: node for node in second.graph.nodes}
        params = first.quant_params, second.quant_params
        self.near = max(
            _NEAR_QUANTIZED * any(quant.any_quantized for quant in params),
            _NEAR_FLOAT16 * any(quant.any_float16 for quant in params),
        )
        """How far apart rounding alone may put two tensors."""
        self._is_quantized_alike = first.quant_params.are_like(second.quant_params)

    def start(self, feeds: Mapping[str, Array], inputs: Sequence[Pair]) -> None:
        for value in self.second.graph.values:
            if value.data is not None:
                found = self._equal(value.name, value.data) if value.name in self.hints else None
                self._store(value.name, ValueState(value.data, value.data, match=found))
        paired = {pair.second.name: Match((pair,), 0) for pair in inputs}
        for name, array in feeds.items():
            self._store(name, ValueState(array, array, match=paired.get(name)))
        self.advance(HORIZON)

    def advance(self, limit: int, changed: Iterable[Node] = ()) -> None:
        """Run `changed` again, and whatever else can be run at a cost of up to `limit`."""
        again = {node.id: node for node in changed}
        queue = _Queue(self.second, {**self._waiting, **again}.values())
        self._waiting = {}
        for node in queue:
            is_new = node.outputs[0] not in self.results
            if not all(name in self.results for name in node.present_inputs):
                continue  # the input that it lacks will queue it
            if is_new and self._segment(node, self.results).cost > limit:
                self._waiting[node.id] = node
                continue
            for name, result in self._run(node, self.results).items():
                earlier = self.results.get(name)
                self._bytes_left -= (
                    0 if earlier or name not in self.second.live else result.computed.nbytes
                )
                if self._bytes_left < 0:
                    raise TooLarge("the second model's tensors are far larger than the first's")
                self._store(name, result)
                if not (earlier and _hand_on_alike(earlier, result)):
                    queue.add(self.second.consumers[name])

    def least_waiting_cost(self) -> int:
        return min(self._segment(node, self.results).cost for node in self._waiting.values())

    def settle(self, name: str, match: Match) -> None:
        """Pair a value although it was not found, and carry on from the first side's tensor."""
        self._store(name, self._matched(self.results[name], match))
        self.advance(HORIZON, self.second.consumers[name])

    def record(self, name: str, match: Match) -> None:
        """Pair a value, but leave the later ones as they are."""
        self._store(name, self.results[name]._replace(match=match))

    def trial(self, name: str, match: Match) -> Iterator[tuple[str, Match | None]]:
        """What would be found next if the value were paired so. Nodes run only as it is read."""
        results = ChainMap({name: self._matched(self.results[name], match)}, self.results)
        queue = _Queue(self.second, self.second.users(name))
        for count, node in enumerate(queue):
            if count < _MAX_NEARBY and node.outputs[0] in self.results:
                made = self._run(node, results)
                results.update(made)
                for output, result in made.items():
                    yield output, result.match
                    if not result.match or self.second.roles[node.id] in PASSING:
                        queue.add(self.second.users(output))

    def closing(self, name: str) -> tuple[dict[str, Match], bool]:
        """The next matched values after an unmatched one, and whether every path meets one."""
        found, is_closed = {}, name not in self.second.graph.outputs
        queue = _Queue(self.second, self.second.users(name))
        for count, node in enumerate(queue):
            for output in node.outputs:
                if count >= _MAX_NEARBY or (result := self.results.get(output)) is None:
                    is_closed = False
                elif result.match:
                    found[output] = result.match
                    is_closed &= node.op != "Softmax"  # once it saturates, it agrees on anything
                else:
                    is_closed &= output not in self.second.graph.outputs
                    queue.add(self.second.users(output))
        return found, is_closed

    def nearby(self, segment: Segment) -> dict[str, int]:
        """The first side's tensors that follow a segment's support, with their depths."""
        depths = dict.fromkeys(frozenset().union(*segment.support), 0)
        found: dict[str, int] = {}
        queue = _Queue(self.first, (user for name in depths for user in self.first.users(name)))
        for count, node in enumerate(queue):
            depth = max(depths.get(name, 0) for name in node.present_inputs)
            depth += self.first.roles[node.id] == "weighted"
            if count >= _MAX_NEARBY or depth > segment.depth + 1:
                continue
            for name in node.outputs:
                if name in self.index.profiles:
                    found[name] = depth
                if name not in self.owners or self.first.roles[node.id] in PASSING:
                    depths[name] = depth
                    queue.add(self.first.users(name))
        return found

    def profile(self, name: str, array: Array) -> Profile:
        return Profile(array, self.second.quant_params.stored(name))

    def pair(self, ours: str, theirs: str, layout: Layout | None) -> Pair:
        return Pair(self.first.value(ours), self.second.value(theirs), layout)

    def may_pair(self, ours: str, theirs: str) -> bool:
        """In models that are quantized alike, parameters tell near tensors apart."""
        first, second = self.first, self.second
        a, b = first.quant_params.key(ours), second.quant_params.key(theirs)
        if not self._is_quantized_alike or a is None or b is None or a == b:
            return True
        is_elsewhere = a in second.quant_params.live_keys, b in first.quant_params.live_keys
        return not (
            all(is_elsewhere)
            or (is_elsewhere[0] and second.is_requantized(theirs))
            or (is_elsewhere[1] and first.is_requantized(ours))
        )

    def layouts(self, ours: str, theirs: str, shape: Ints) -> list[Layout]:
        """Those worth trying for two values; the one that provenance gives comes first."""
        first = self.index.tensors[ours].shape
        given = (h.layout(first, shape) for h in self.hints.get(theirs, ()) if h.name == ours)
        return list(dict.fromkeys((*filter(None, given), *all_layouts(first, shape))))

    def with_sources(self, match: Match, profile: Profile) -> Match:
        """Add what the first side has only rearranged, so that a fault is not laid on that step."""
        found, earliest = {pair.first.name for pair in match.pairs}, match.pairs[0]
        sources = []
        for ours in self.first.lineage(earliest.first.name, ["layout"]) if earliest.layout else ():
            if ours in self.index.profiles and ours not in found and ours not in self.owners:
                layouts = self.layouts(ours, earliest.second.name, profile.shape)
                distance, layout = self.index.profiles[ours].nearest(profile, layouts)
                if distance < min(2 * match.distance + _NEAR_FLOAT16, 1):
                    sources.append(self.pair(ours, earliest.second.name, layout))
        return match._replace(pairs=(*reversed(sources), *match.pairs))

    def _store(self, name: str, result: ValueState) -> None:
        if (earlier := self.results.get(name)) and earlier.match:
            for ours in {pair.first.name for pair in earlier.match.pairs}:
                self.owners[ours].remove(name)
                if not self.owners[ours]:
                    del self.owners[ours]
        self.results[name] = result
        for pair in result.match.pairs if result.match else ():
            self.owners.setdefault(pair.first.name, set()).add(name)

    def _matched(self, result: ValueState, match: Match) -> ValueState:
        pair, held = match.pairs[-1], result.computed
        if pair.layout:
            held = pair.as_second(self.index.tensors[pair.first.name], held.shape)
        return result._replace(held=held, match=match)

    def _segment(self, node: Node, results: Mapping[str, ValueState]) -> Segment:
        if not (segments := [results[name].onward for name in self.second.operands(node)]):
            return Segment()
        role = self.second.roles[node.id]
        return Segment(
            frozenset().union(*(segment.support for segment in segments)),
            max(segment.depth for segment in segments) + (role == "weighted"),
            max(segment.cost for segment in segments) + _COSTS.get(role, 1),
            segments[0].turns,
        )

    def _run(self, node: Node, results: MutableMapping[str, ValueState]) -> dict[str, ValueState]:
        arrays = self._kernels[node.id](
            [None if x is None else results[x].held for x in node.inputs]
        )
        segment, made = self._segment(node, results), {}
        for name, array in zip(node.outputs, arrays, strict=True):
            made[name] = ValueState(array, array, segment)
            if array.dtype.kind in "fiubc" and (match := self._find(name, array, segment)):
                made[name] = self._matched(made[name], match)
        return made

    def _find(self, name: str, array: Array, segment: Segment) -> Match | None:
        if given := [override for override in self._overrides if override.second == name]:
            return Match(tuple(self._given(override, name, array) for override in given), 0)
        if self.is_by_name:
            return self._named(name, array)
        if name not in self.second.live:
            return self._equal(name, array)
        return self._equal(name, array, segment) or self._nearest(name, array, segment)

    def _named(self, name: str, array: Array) -> Match | None:
        profile, profiles, pairs = self.profile(name, array), self.index.profiles, []
        found = sorted(self.hints.get(name, ()), key=lambda hint: self.first.order[hint.name])
        for hint in (hint for hint in found if hint.name in profiles):
            if layout := hint.layout(profiles[hint.name].shape, array.shape):
                pairs.append(self.pair(hint.name, name, layout))
                distance = profiles[hint.name].distance(profile, layout)
        return Match(tuple(pairs), distance) if pairs else None

    def _given(self, override: Override, name: str, array: Array) -> Pair:
        quant = self.first.quant_params.stored(override.first)
        ours = Profile(self.index.tensors[override.first], quant)
        layout = override.layout(ours.shape, array.shape)
        if override.axes is None and (layouts := self.layouts(override.first, name, array.shape)):
            layout = ours.nearest(self.profile(name, array), layouts)[1]
        return self.pair(override.first, name, layout)

    def _equal(self, name: str, array: Array, segment: Segment | None = None) -> Match | None:
        """The first side's tensors that hold the same numbers, wherever they are."""
        profile, profiles = self.profile(name, array), self.index.profiles
        names = self.index.outlined_like(profile)
        names = [x for x in names if (x in self.first.live) == (segment is not None)]
        if self.first.quant_params.live_keys or self.second.quant_params.live_keys:
            names = [x for x in names if self.may_pair(x, name)]
        hinted = {hint.name for hint in self.hints.get(name, ())}
        if names and segment and not profile.is_informative:
            near = {x for x, depth in self.nearby(segment).items() if depth == segment.depth}
            near.update(hinted, self._repeated(name, segment))
            names = [x for x in names if x in near]
            # Zeros equal each other by chance, so the op has to tell.
            names = [x for x in names if self.first.kind(x) == self.second.kind(name)] or names
        if hinted.intersection(names):
            names = [x for x in names if x in hinted or x not in self._hinted]
        if len(names) > _MAX_TIES:
            likeliest = sorted(names, key=lambda x: (x not in hinted, x in self.owners))
            names = sorted(likeliest[:_MAX_TIES], key=self.first.order.__getitem__)
        pairs, distance = [], math.inf
        for ours in names:
            layouts = self.layouts(ours, name, array.shape)
            if layout := profiles[ours].equal_layout(profile, layouts, EQUAL):
                pairs.append(self.pair(ours, name, layout))
                distance = min(distance, profiles[ours].distance(profile, layout))
        return self.with_sources(Match(tuple(pairs), distance), profile) if pairs else None

    def _nearest(self, name: str, array: Array, segment: Segment) -> Match | None:
        """Where numbers are rounded nothing is equal, so the place in the graph must agree too."""
        if not self.near or self.second.position(name) != "end":
            return None
        node = self.second.producer.get(name)
        rounds = self.second.quant_params.step(name) or (node and op_of(node).quantizes_dynamically)
        if self._is_quantized_alike and not rounds:
            return None  # both sides round at the same places, and this is none of them
        profile, profiles = self.profile(name, array), self.index.profiles
        names = [x for x, depth in self.nearby(segment).items() if depth == segment.depth]
        found = {
            ours: profiles[ours].nearest(profile, self.layouts(ours, name, array.shape))
            for ours in (*names, *self._repeated(name, segment))
            if ours in profiles and profiles[ours].size == array.size and self.may_pair(ours, name)
        }
        # Provenance may know only the reshaped result of a layer.
        forms = (name, *self.second.offspring(name, ["layout"]))
        hinted = {hint.name for x in forms for hint in self.hints.get(x, ()) if hint.is_provenance}
        near = [ours for ours, (distance, _) in found.items() if distance <= self.near]
        if not near:
            return None
        # A bias may be smaller than the rounding, and then its input is the nearer by chance.
        least = min(found[x][0] for x in near)
        ends = [x for x in near if found[x][0] <= _TIE * least and self.first.position(x) == "end"]
        best = min(
            near, key=lambda x: (x not in hinted, x not in ends, found[x][0], -self.first.order[x])
        )
        # What the first side only rounds or rearranges is the same tensor still. In another layout
        # other elements are sampled, so the distances differ.
        best = [x for x in self.first.lineage(best, ["layout"]) if x in near][-1]
        lineage = self.first.lineage(best)
        kin = {*(x for x in lineage if found.get(x, (math.inf,))[0] <= 1.001 * found[best][0])}
        step, params = self.second.quant_params.step(name), self.first.quant_params
        kin.update(x for x in self.first.offspring(best) if step in (0, params.step(x)))
        names = sorted(kin.intersection(near), key=self.first.order.__getitem__)
        return Match(tuple(self.pair(x, name, found[x][1]) for x in names), found[best][0])

    def _repeated(self, name: str, segment: Segment) -> list[str]:
        """The support, if the value may be no more than that again."""
        only_tail = not segment.depth and self.second.role_behind(name) in TAIL
        support = segment.support
        return sorted(next(iter(support))) if only_tail and len(support) == 1 else []


def _hand_on_alike(a: ValueState, b: ValueState) -> bool:
    return bool(a.match and b.match and b.match.pairs[-1].layout and a.onward == b.onward)


class _Queue:
    """Gives nodes in running order, each once, while more are added."""

    def __init__(self, side: GraphIndex, nodes: Iterable[Node]) -> None:
        self._order = side.order
        self._heap: list[tuple[int, Node]] = []
        self._seen: set[int] = set()
        self.add(nodes)

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.id not in self._seen:
                self._seen.add(node.id)
                heapq.heappush(self._heap, (self._order[node.outputs[0]], node))

    def __iter__(self) -> Iterator[Node]:
        while self._heap:
            yield heapq.heappop(self._heap)[1]
