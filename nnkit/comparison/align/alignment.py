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
from nnkit.comparison.metrics import mostly_shared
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

    def confirmed_by(self, other: Alignment) -> Alignment:
        """Without the pairs that another input has not shown, if no tensor is then left unpaired.

        A tensor equals its clipped self, for example, only on some inputs.
        """
        known = {(x.first.name, name) for name, found in other.pairs.items() for x in found}
        pairs = {
            name: kept
            for name, found in self.pairs.items()
            if (kept := [x for x in found if (x.first.name, name) in known])
        }
        before, after = (
            {x.first.name for xs in p.values() for x in xs} for p in (self.pairs, pairs)
        )
        return self if before != after else Alignment(self.inputs, pairs, self.outputs)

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
    lockstep = Lockstep(first, second, index, hints(first, second), overrides)
    lockstep.start(feeds, inputs)
    for name in second.producer:
        while name not in lockstep.results:
            lockstep.advance(lockstep.least_waiting_cost())
        result = lockstep.results[name]
        is_open = name in second.live and not (result.match or lockstep.is_by_name)
        if is_open and result.computed.dtype.kind in "fiubc":
            Hypotheses(lockstep, name).decide()
    is_related = bool(overrides) or _is_related(lockstep) or _share_constants(first, second)
    outputs = pair_outputs(lockstep, interface, outputs)
    matches = {name: result.match for name, result in lockstep.results.items() if result.match}
    pairs = {
        name: found
        for name, match in sorted(matches.items(), key=lambda item: second.order[item[0]])
        if name not in second.graph.inputs
        if (found := [pair for pair in match.pairs if pair.first.name in first.layer_of])
    }
    missed = sum(name in first.live and name not in lockstep.owners for name in first.layer_of)
    disagreement = missed + sum(min(match.distance, 1) for match in matches.values())
    if not is_related:
        return Alignment(inputs, {}, {}, disagreement=disagreement + len(first.layer_of))
    isolated = {name: lockstep.results[name].computed for name in pairs}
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
    return mostly_shared(ours, theirs)


def _is_related(lockstep: Lockstep) -> bool:
    """Any two networks may start with a convolution of one size. That makes them no pair."""
    first = lockstep.first
    counts = [list(side.roles.values()).count("weighted") for side in (first, lockstep.second)]
    similar, is_traced = set(), True
    for name, result in lockstep.results.items():
        if result.match and result.segment.depth:
            pair, distance = result.match.pairs[-1], result.match.distance
            if distance < SIMILAR and lockstep.index.profiles[pair.first.name].is_informative:
                if distance <= max(_AGREES, lockstep.near / 2):
                    return True
                similar.add(lockstep.second.root[name])
            is_traced &= any(h.name == pair.first.name for h in lockstep.hints.get(name, ()))
    if 2 * len(similar) > min(counts):
        return True
    covered = {
        node.id for name in lockstep.owners for node in first.region(name, lockstep.owners)[0]
    }
    if not counts[0]:
        return not counts[1] or bool(covered)
    is_whole = sum(first.roles[node] == "weighted" for node in covered) == counts[0]
    fitting = all(r.match.pairs[-1].layout for r in lockstep.results.values() if r.match)
    return is_whole and (is_traced or (counts[0] <= _FEW_LAYERS and fitting))
