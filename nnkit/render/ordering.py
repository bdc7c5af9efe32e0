"""Putting groups of layers in an order that can run, so that each group is one stretch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import groupby

import networkx as nx

from nnkit.render.structure import Wiring

Keys = Mapping[int, Hashable]
"""The group of each layer, in an order that can run. A loose layer's key is its own number."""


def ordered_groups(wiring: Wiring, keys: Keys) -> list[list[int]]:
    """Groups that feed each other in a circle, as a module that is called twice does, are split."""
    cycles = _condensed(wiring, keys)
    places = {n: place for place, n in enumerate(keys)}
    members: dict[int, list[int]] = {}
    for n, key in keys.items():
        members.setdefault(cycles.graph["mapping"][key], []).append(n)
    order = nx.lexicographical_topological_sort(cycles, lambda cycle: places[members[cycle][0]])
    return [list(group) for cycle in order for _, group in groupby(members[cycle], keys.get)]


def cycle_numbers(wiring: Wiring, keys: Keys) -> dict[Hashable, int]:
    """Groups that feed each other in a circle have the same number."""
    return dict(_condensed(wiring, keys).graph["mapping"])


def _condensed(wiring: Wiring, keys: Keys) -> nx.DiGraph:
    groups = nx.DiGraph()
    groups.add_nodes_from(keys.values())
    groups.add_edges_from(
        (keys[p], keys[n]) for n in keys for p in wiring.producers[n] if p in keys
    )
    return nx.condensation(groups)
