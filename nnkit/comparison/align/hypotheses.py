"""Finding the counterpart of a value that equals no tensor of the first side.

Each hypothesis is tested: the first side's tensor takes the value's place, and the next layers run
again. If they now agree, it is confirmed. If they agreed before and no longer do, it is refuted:
the models differ there only in how they split the work. Where neither happens, as with two wrong
layers in a row, the two graphs must be built alike up to that point.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from nnkit.comparison.align.layouts import Layout, Profile, natural_layouts
from nnkit.comparison.align.lockstep import HORIZON, Lockstep, Match
from nnkit.comparison.align.tensor_index import EQUAL
from nnkit.comparison.graph_index import PASSING, TAIL
from nnkit.errors import NNKitError
from nnkit.ir import Step

SIMILAR = 0.5
"""Unrelated tensors are never as near as this."""
_MAX_TRIALS = 6
_ROUNDING = 1e-5

Outcome = Literal["confirmed", "refuted", "premature", "open"]


class Candidate(NamedTuple):
    name: str
    depth: int
    distance: float
    layout: Layout | None


class Hypotheses:
    """Tests candidates for one value that the lockstep run has not matched, and pairs the best."""

    def __init__(self, lockstep: Lockstep, name: str) -> None:
        self._lockstep, self._name = lockstep, name
        self._first, self._second = lockstep.first, lockstep.second
        self._result = lockstep.results[name]
        self._profile = lockstep.profile(name, self._result.computed)
        self._traced = {hint.name for hint in lockstep.hints.get(name, ()) if hint.is_provenance}

    def decide(self) -> None:
        lockstep, segment = self._lockstep, self._result.segment
        lockstep.advance(segment.cost + HORIZON)
        nearby = lockstep.nearby(segment)
        free = {name: depth for name, depth in nearby.items() if name not in lockstep.owners}
        before, is_closed = lockstep.closing(self._name)
        if is_closed and not free and all(match.distance < _ROUNDING for match in before.values()):
            return None
        if not is_closed and self._find_missing_op():
            return None
        # A mere rearrangement of what has been found is the last thing to blame.
        copies = {name: free.pop(name) for name in list(free) if self._is_copy(name)}
        candidates = sorted(self._candidates(free), key=self._priority)[:_MAX_TRIALS]
        taken = [] if is_closed else self._candidates(self._taken(nearby) | copies)[:_MAX_TRIALS]
        undecided = []
        # An op too many is likelier than a weighted layer too few.
        for candidate in sorted([*candidates, *taken], key=self._is_at_other_depth):
            outcome = self._test(self._name, self._match(candidate), before)
            if outcome == "confirmed":
                return self._settle(candidate)
            if outcome == "open":
                undecided.append(candidate)
        extra = [c for c in undecided if c in taken and self._is_extra_activation(c)]
        undecided = [candidate for candidate in undecided if candidate not in taken]
        is_plausible = self._is_same_op if is_closed else self._is_built_alike
        plausible = [c for c in undecided if c.name in self._traced or is_plausible(c)]
        if not (plausible or is_closed):
            plausible = extra or list(self._misfits(free))
        if plausible:
            self._settle(min(plausible, key=self._likeness))
        return None

    def _is_copy(self, name: str) -> bool:
        is_computed = self._second.role_behind(self._name) in ("affine", "pointwise")
        sources = self._first.lineage(name, ["layout"])
        return is_computed and any(source in self._lockstep.owners for source in sources)

    def _is_clamped_alike(self, name: str) -> bool:
        """A quantized tensor has the range of its activation, which a float has yet to meet."""
        ours = self._first.quant_params.step(name)
        theirs = self._second.quant_params.step(self._name)
        if bool(ours) == bool(theirs):
            return True
        return (self._second.position(self._name) if ours else self._first.position(name)) == "end"

    def _candidates(self, depths: Mapping[str, int]) -> list[Candidate]:
        profiles, ours = self._lockstep.index.profiles, self._profile
        return [
            Candidate(name, depth, *self._layout(name, profiles[name]))
            for name, depth in depths.items()
            if (profiles[name].size, profiles[name].is_whole) == (ours.size, ours.is_whole)
            and self._first.is_unscaled(name) == self._second.is_unscaled(self._name)
            and self._is_clamped_alike(name)
            and (name in self._traced or not self._is_chance(name))
            and self._lockstep.may_pair(name, self._name)
        ]

    def _is_chance(self, name: str) -> bool:
        """All along a transformer's residual stream, tensors resemble each other."""
        if self._name in self._second.inside_norms and name not in self._first.inside_norms:
            return True
        order = self._second.order
        return self._lockstep.traced_to.get(name, -1) > order[self._name] and not self._traced

    def _layout(self, name: str, profile: Profile) -> tuple[float, Layout]:
        """The nearest, if the numbers leave no doubt; otherwise that of the layer's input."""
        layouts = self._lockstep.layouts(name, self._name, self._profile.shape)
        natural = natural_layouts(profile.shape, self._profile.shape)
        turns = self._result.segment.turns
        alike = [x for x in (*natural, *layouts) if x.turns == turns and (turns or x in natural)]
        if not alike or alike[0] in natural:
            alike[:0] = self._by_axes(name, profile)
        expected = layouts[0] if name in self._traced else (*alike, *natural)[0]
        scatter = {x: profile.scatter(self._profile, x) for x in (expected, *layouts)}
        nearest = min(scatter, key=scatter.__getitem__)
        # A feature map may well be near its own transpose.
        is_far_fetched = alike and nearest not in natural and nearest.turns
        margin = 0.2 if is_far_fetched else 0.7
        layout = nearest if scatter[nearest] < margin * scatter[expected] else expected
        return profile.distance(self._profile, layout), layout

    def _by_axes(self, name: str, profile: Profile) -> list[Layout]:
        """The layout that the two graphs' spatial ops imply, if they do."""
        perm = self._first.permutation_from(name, self._second, self._name)
        if not perm or tuple(self._profile.shape[axis] for axis in perm) != profile.shape:
            return []
        turn = Step("transpose", perm), Step("reshape", profile.shape)
        return [Layout(() if list(perm) == sorted(perm) else turn)]

    def _taken(self, nearby: Mapping[str, int]) -> dict[str, int]:
        """Tensors that have a counterpart, as they do if the second side has one op too many."""
        segment, lockstep = self._result.segment, self._lockstep
        depths = {x: d for x, d in nearby.items() if d == segment.depth and x in lockstep.owners}
        if not segment.depth and len(segment.support) == 1:
            [support] = segment.support
            computed = [x for x in support if not self._first.is_rearranged(x)]
            if self._name in self._second.graph.outputs:
                computed = [x for x in support if x in self._first.graph.outputs] or computed
            depths = {max(computed or support, key=self._first.order.__getitem__): 0, **depths}
        # An input is no layer, so an op too many after it must be laid on the next.
        names = [x for x in depths if x in lockstep.index.profiles and x in self._first.layer_of]
        if self._second.role_behind(self._name) == "affine":  # it may be that scale, moved
            names = [x for x in names if not self._first.is_scaled_after_product(x)]
        return {name: depths[name] for name in names[:2]}

    def _priority(self, candidate: Candidate) -> tuple[object, ...]:
        return (
            candidate.name not in self._traced,
            candidate.depth != self._result.segment.depth,
            # The earliest that is confirmed locates the fault best.
            self._first.order[candidate.name],
        )

    def _is_at_other_depth(self, candidate: Candidate) -> bool:
        return candidate.name not in self._traced and candidate.depth != self._result.segment.depth

    def _is_extra_activation(self, candidate: Candidate) -> bool:
        is_activation = self._second.role_behind(self._name) == "pointwise"
        return is_activation and self._go_on_alike(candidate.name, self._name)

    def _go_on_alike(self, ours: str, theirs: str) -> bool:
        """Whether both end a layer and feed the same ops, so that no activation was just moved."""
        ends = {self._first.position(ours), self._second.position(theirs)}
        return ends == {"end"} and self._first.readers(ours) == self._second.readers(theirs)

    def _likeness(self, candidate: Candidate) -> tuple[object, ...]:
        same_op = self._root_kinds(candidate.name)
        return (
            candidate.name not in self._traced,
            candidate.distance >= SIMILAR and len(same_op) > 1,
            round(candidate.distance, 6),
            self._first.order[candidate.name],
        )

    def _root_kinds(self, name: str) -> set[str]:
        first, second = self._first, self._second
        return {first.kind(first.root[name]), second.kind(second.root[self._name])}

    def _test(self, name: str, match: Match, before: Mapping[str, Match]) -> Outcome:
        try:
            return self._outcome(name, match, before)
        except NNKitError:
            return "refuted"

    def _outcome(self, name: str, match: Match, before: Mapping[str, Match]) -> Outcome:
        hypothesis, outcomes = match.pairs[-1].first.name, set[Outcome]()
        same = {*self._first.lineage(hypothesis), *self._first.offspring(hypothesis)}
        rearranged = set(self._second.offspring(name, ["layout"]))
        for later, found in self._lockstep.trial(name, match):
            earlier = before[later].distance if later in before else math.inf
            if found is None or found.distance > 2 * earlier + EQUAL:
                if later in before:
                    return "refuted"  # at once, as a wrong tensor spoils all that follow it
            elif any(pair.first.name in same for pair in found.pairs):
                params = self._second.quant_params
                is_rounding = params.step(later) and not params.step(name)
                if is_rounding or self._second.role_behind(later) not in PASSING:
                    outcomes.add("premature")  # the later value is the better counterpart
            elif later not in rearranged and earlier > max(4 * found.distance, _ROUNDING):
                reached = found.pairs[-1].first.name
                profile = self._lockstep.index.profiles.get(reached)
                is_onward = self._first.order[reached] > self._first.order[hypothesis]
                outcomes.add(
                    "confirmed" if is_onward and profile and profile.is_informative else "open"
                )
        if "premature" in outcomes and self._is_end_of_both(name, hypothesis):
            outcomes.remove("premature")
        ranking: tuple[Outcome, ...] = ("premature", "confirmed")
        return next((outcome for outcome in ranking if outcome in outcomes), "open")

    def _is_end_of_both(self, name: str, hypothesis: str) -> bool:
        """If not, an activation that changes nothing when repeated confirms it too early."""
        position = self._second.position(name)
        return position == self._first.position(hypothesis) and (
            position == "end" or self._second.kind(name) == self._first.kind(hypothesis)
        )

    def _find_missing_op(self) -> bool:
        """Try whether an operand stands for a later tensor too, the second side lacking an op."""
        lockstep, second = self._lockstep, self._second
        for operand in second.operands(second.producer[self._name]):
            result = lockstep.results[operand]
            if not result.match or operand not in second.producer:
                continue
            last = result.match.pairs[-1]
            later = (
                name
                for name in self._first.offspring(last.first.name, TAIL)
                if name in lockstep.index.profiles
                and name not in lockstep.owners
                and last.fits(lockstep.index.tensors[name], result.computed)
                and self._first.role_behind(name) != "layout"
            )
            for name in itertools.islice(later, _MAX_TRIALS):
                pairs = (*result.match.pairs, lockstep.pair(name, operand, last.layout))
                match = Match(pairs, result.match.distance)
                outcome = self._test(operand, match, lockstep.closing(operand)[0])
                # If the next layer is wrong too, it confirms nothing.
                is_evident = (
                    self._first.position(last.first.name) == "before activation"
                    and not second.quant_params.step(operand)
                    and self._go_on_alike(name, operand)
                )
                if outcome == "confirmed" or (outcome == "open" and is_evident):
                    lockstep.settle(operand, match)
                    if lockstep.results[self._name].match is None:
                        Hypotheses(lockstep, self._name).decide()
                    return True
        return False

    def _has_same_start(self, candidate: Candidate) -> bool:
        owners, segment = self._lockstep.owners, self._result.segment
        starts = self._first.region(candidate.name, owners)[1]
        reached = {x for start in starts if start in owners for x in self._first.lineage(start)}
        support = frozenset().union(*segment.support)
        return (
            candidate.depth == segment.depth
            and all(reached & group for group in segment.support)
            and all(support.intersection(self._first.lineage(x)) for x in starts if x in owners)
        )

    def _is_same_op(self, candidate: Candidate) -> bool:
        """Later layers agree either way, so it takes the same op on the same inputs."""
        is_affine = self._second.role_behind(self._name) == "affine"
        return (
            self._first.kind(candidate.name) == self._second.kind(self._name)
            and self._first.position(candidate.name) == self._second.position(self._name)
            and (
                candidate.depth > 0 or candidate.distance < (SIMILAR if is_affine else SIMILAR / 10)
            )
            and self._has_same_start(candidate)
        )

    def _is_built_alike(self, candidate: Candidate) -> bool:
        position = self._second.position(self._name)
        if position == "midway" or not self._has_same_start(candidate):
            return False
        if position == "end" and candidate.distance < SIMILAR:
            return True
        families = (self._first.role_behind(self._first.root[candidate.name]),)
        is_headed_alike = len(self._root_kinds(candidate.name)) == 1 or families == (
            self._second.role_behind(self._second.root[self._name]),
        )
        return position == self._first.position(candidate.name) and is_headed_alike

    def _misfits(self, free: Mapping[str, int]) -> Iterator[Candidate]:
        """The same layer with another size, as a wrong stride gives it."""
        for name, depth in free.items():
            candidate = Candidate(name, depth, math.inf, None)
            is_alike = len(self._root_kinds(name)) == 1 and not self._is_chance(name)
            if self._lockstep.index.profiles[name].size != self._profile.size and (
                name in self._traced or (is_alike and self._is_built_alike(candidate))
            ):
                yield candidate

    def _match(self, candidate: Candidate) -> Match:
        pair = self._lockstep.pair(candidate.name, self._name, candidate.layout)
        return self._lockstep.with_sources(Match((pair,), candidate.distance), self._profile)

    def _settle(self, candidate: Candidate) -> None:
        self._lockstep.settle(self._name, self._match(candidate))
