"""Which value of one graph stands for which of another. docs/comparing.md gives the method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nnkit.comparison.align.hypotheses import SIMILAR, Hypotheses
from nnkit.comparison.align.interface import Interface
from nnkit.comparison.align.layouts import Layout
from nnkit.comparison.align.lockstep import Lockstep
from nnkit.comparison.align.outputs import pair_outputs
from nnkit.comparison.align.pairs import Pair, hints
from nnkit.comparison.align.tensor_index import TensorIndex
from nnkit.comparison.graph_index import GraphIndex
from nnkit.ir import Array

# With no more weighted layers than this, being built alike is all that two models can show.
_FEW_LAYERS = 3
_AGREES = 1e-3


@dataclass(frozen=True)
class Alignment:
    inputs: Sequence[Pair]
    pairs: Mapping[str, Sequence[Pair]]
    """By the second graph's values. Each is measured against its pairs, and replaced, in turn."""
    outputs: Mapping[str, str]
    """The first graph's outputs that are outputs of the second too."""
    isolated: Mapping[str, Array] = field(default_factory=dict)
    """What NumPy makes of the second graph on the first side's inputs, if that is known already."""
    disagreement: float = 0
    """How badly the graphs line up, for choosing among pairings of their inputs."""

    @classmethod
    def of_one_graph(cls, side: GraphIndex) -> Alignment:
        def itself(name: str) -> Pair:
            return Pair(side.value(name), side.value(name), Layout())

        return cls(
            [itself(value.name) for value in side.graph.own_inputs],
            {name: [itself(name)] for name in side.layer_of},
            {value.name: value.name for value in side.graph.own_outputs},
        )


def align(
    interface: Interface,
    tensors: Mapping[str, Array],
    feeds: Mapping[str, Array],
    inputs: Sequence[Pair],
    outputs: Mapping[str, str],
) -> Alignment:
    """`tensors` are NumPy's for the first graph's inputs and layers; `feeds` are the second's.

    `outputs` are those whose counterparts are known.
    """
    first, second = interface.first, interface.second
    overrides = [override for override in interface.overrides if override.first in first.layer_of]
    tensors = {x: tensors[x] for x in tensors if x in first.layer_of or x in first.graph.inputs}
    index = TensorIndex(first, tensors, barred={override.first for override in overrides})
    walk = Lockstep(first, second, index, hints(first, second), overrides)
    walk.start(feeds, inputs)
    for name in second.producer:
        while name not in walk.results:
            walk.advance(walk.least_waiting_cost())
        result = walk.results[name]
        if name in second.live and not result.match and result.computed.dtype.kind in "fiubc":
            Hypotheses(walk, name).decide()
    is_related = bool(overrides) or _is_related(walk) or _share_constants(first, second)
    outputs = pair_outputs(walk, interface, outputs)
    matches = {name: result.match for name, result in walk.results.items() if result.match}
    pairs = {
        name: found
        for name, match in sorted(matches.items(), key=lambda item: second.order[item[0]])
        if name not in second.graph.inputs
        if (found := [pair for pair in match.pairs if pair.first.name in first.layer_of])
    }
    missed = sum(name in first.live and name not in walk.owners for name in first.layer_of)
    disagreement = missed + sum(min(match.distance, 1) for match in matches.values())
    if not is_related:
        return Alignment(inputs, {}, {}, disagreement=disagreement + len(first.layer_of))
    isolated = {name: walk.results[name].computed for name in pairs}
    return Alignment(inputs, pairs, outputs, isolated, disagreement)


def _share_constants(first: GraphIndex, second: GraphIndex) -> bool:
    """Whether most of the weights of one are the other's, which holds however wrong a layer is."""
    ours, theirs = (
        {
            (data.size, float(data.min()), float(data.max()))
            for value in side.graph.values
            if (data := value.data) is not None
            and data.size > 1
            and value.type.real.dtype.kind == "f"
            if data.min() < data.max()
        }
        for side in (first, second)
    )
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))


def _is_related(walk: Lockstep) -> bool:
    """Any two networks may start with a convolution of one size. That makes them no pair."""
    first = walk.first
    counts = [list(side.roles.values()).count("weighted") for side in (first, walk.second)]
    similar, is_traced = set(), True
    for name, result in walk.results.items():
        if result.match and result.trail.depth:
            pair, distance = result.match.pairs[-1], result.match.distance
            if distance < SIMILAR and walk.index.profiles[pair.first.name].is_informative:
                if distance <= max(_AGREES, walk.near / 2):
                    return True
                similar.add(walk.second.root[name])
            is_traced &= any(h.name == pair.first.name for h in walk.hints.get(name, ()))
    if 2 * len(similar) > min(counts):
        return True
    covered = {node.id for name in walk.owners for node in first.region(name, walk.owners)[0]}
    if not counts[0]:
        return not counts[1] or bool(covered)
    is_whole = sum(first.roles[node] == "weighted" for node in covered) == counts[0]
    fitting = all(r.match.pairs[-1].layout for r in walk.results.values() if r.match)
    return is_whole and (is_traced or (counts[0] <= _FEW_LAYERS and fitting))
