"""Pairing two models' outputs. These must agree as they are, not merely in some layout."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from nnkit.comparison.align.interface import Interface
from nnkit.comparison.align.layouts import Layout, Profile
from nnkit.comparison.align.lockstep import Lockstep, Match
from nnkit.ir import Array


def pair_outputs(
    lockstep: Lockstep, interface: Interface, known: Mapping[str, str]
) -> dict[str, str]:
    """The counterparts of the first graph's outputs. Those that are not `known` were renamed."""
    ours, theirs = _left_over(interface, known)
    paired: dict[str, str] = {}
    for is_counterpart in (_are_traced, _are_paired, _are_paired_behind, _are_left):
        options = [
            (_distance(lockstep, name, other), abs(i - j), name, other)
            for i, name in enumerate(ours)
            if name not in paired
            for j, other in enumerate(theirs)
            if other not in paired.values() and is_counterpart(lockstep, name, other)
        ]
        is_sole = len(options) == 1 == len(ours) - len(paired) == len(theirs) - len(paired)
        for distance, _, name, other in sorted(options):
            is_free = name not in paired and other not in paired.values()
            if is_free and (distance < math.inf or is_sole):
                paired[name] = other
    paired |= known
    for name, other in paired.items():
        _pair_plainly(lockstep, interface, name, other)
    return paired


def pair_by_numbers(
    interface: Interface,
    known: Mapping[str, str],
    first: Mapping[str, Array],
    second: Mapping[str, Array],
    most: float,
) -> dict[str, str]:
    """Pairs the outputs that are left by the results of the runs, up to a distance of `most`."""
    ours, theirs = _left_over(interface, known)
    options = [
        (nearest_layout(interface, name, other, first[name], second[other])[0], name, other)
        for name in ours
        for other in theirs
        if is_numeric(first.get(name)) and is_numeric(second.get(other))
    ]
    paired = dict(known)
    for distance, name, other in sorted(options):
        is_free = name not in paired and other not in paired.values()
        if is_free and (distance < most or (distance == most and len(ours) == len(theirs) == 1)):
            paired[name] = other
    return paired


def is_numeric(output: object) -> bool:
    """A runtime may also return text, a sequence or a map."""
    return getattr(getattr(output, "dtype", None), "kind", "O") in "fiubc"


def nearest_layout(
    interface: Interface, name: str, other: str, first: Array, second: Array
) -> tuple[float, Layout | None]:
    """Of those that the interface allows."""
    if not (layouts := interface.layouts(name, other, first.shape, second.shape)):
        return math.inf, None
    ours = Profile(first, interface.first.quant_params.stored(name))
    return ours.nearest(Profile(second, interface.second.quant_params.stored(other)), layouts)


def _left_over(interface: Interface, known: Mapping[str, str]) -> tuple[list[str], list[str]]:
    ours = (value.name for value in interface.first.graph.own_outputs)
    theirs = (value.name for value in interface.second.graph.own_outputs)
    return (
        [name for name in ours if name not in known and name not in interface.ignored],
        [name for name in theirs if name not in known.values()],
    )


def _are_traced(lockstep: Lockstep, name: str, other: str) -> bool:
    return any(hint.name == name and hint.is_provenance for hint in lockstep.hints.get(other, ()))


def _are_paired(lockstep: Lockstep, name: str, other: str) -> bool:
    return other in lockstep.owners.get(name, ())


def _are_paired_behind(lockstep: Lockstep, name: str, other: str) -> bool:
    """Only a change of layout or of storage lies between each output and a pair."""
    theirs = set(lockstep.second.lineage(other))
    for source in list(theirs):  # or an activation that is fused into the last layer
        if layer := lockstep.second.layer_of.get(source):
            theirs.update(made for node in layer.nodes for made in node.outputs)
    return any(theirs & lockstep.owners.get(x, set()) for x in lockstep.first.lineage(name))


def _are_left(lockstep: Lockstep, name: str, other: str) -> bool:
    """Neither is a tensor that the other model goes on from."""
    goes_on = any(x in lockstep.owners for x in lockstep.first.lineage(name))
    is_matched = any(lockstep.results[x].match for x in lockstep.second.lineage(other))
    return not (goes_on or is_matched)


def _distance(lockstep: Lockstep, name: str, other: str) -> float:
    profile, array = lockstep.index.profiles.get(name), lockstep.results[other].computed
    if profile is None or profile.size != array.size or not is_numeric(array):
        return math.inf
    layouts = lockstep.layouts(name, other, array.shape)
    return profile.nearest(lockstep.profile(other, array), layouts)[0]


def _pair_plainly(lockstep: Lockstep, interface: Interface, name: str, other: str) -> None:
    """Pair two outputs in a layout that the interface allows, whatever has matched so far."""
    result, tensor = lockstep.results[other], lockstep.index.tensors.get(name)
    if name not in lockstep.first.layer_of or other in lockstep.second.graph.inputs:
        return
    if tensor is None or not (is_numeric(tensor) and is_numeric(result.held)):
        return
    distance, layout = nearest_layout(interface, name, other, tensor, result.held)
    pairs = list(result.match.pairs if result.match else ())
    if pairs and (pairs[-1].first.name, pairs[-1].layout) == (name, layout):
        return
    pairs = [pair for pair in pairs if pair.first.name != name]
    distance = result.match.distance if result.match else min(distance, 1)
    lockstep.record(other, Match((*pairs, lockstep.pair(name, other, layout)), distance))


def is_informative(array: Array) -> bool:
    """A lone number counts too, unless it is zero."""
    if not is_numeric(array):
        return True
    finite = array[np.isfinite(array)]
    return bool(finite.any() if array.size == 1 else (finite != finite[:1]).any())
