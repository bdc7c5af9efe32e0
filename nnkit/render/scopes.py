"""Blocks from the scopes in layers' names, such as `mixed_3/branch_1/conv`."""

from __future__ import annotations

from collections import Counter
from itertools import groupby

from nnkit.render.structure import Stretch, Wiring
from nnkit.render.text import own_part

Scope = tuple[str, ...]

_DEEPEST = 12
# A scope with this share of the layers is the whole, and no block.
_WHOLE = 0.75


def scoped_stretches(wiring: Wiring, run: list[int]) -> list[Stretch]:
    """`run` divided by the first level of scopes that divides it; nothing if names say little."""
    paths = {n: _path(wiring.boxes[n].name) for n in run}
    for depth in range(1, _DEEPEST):
        scopes = _adopted(wiring, run, {n: path[:depth] for n, path in paths.items()})
        if max(Counter(scopes.values()).values(), default=0) <= _WHOLE * len(run):
            break
    else:
        return []
    groups = [(scope, list(layers)) for scope, layers in groupby(run, scopes.__getitem__)]
    # Most converters give each single layer a scope, for its bias, norm and activation.
    has_products = any(map(wiring.is_product, run))
    informative = [
        layers
        for _, layers in groups
        if len(layers) >= (6 if has_products else 2) or sum(map(wiring.is_product, layers)) >= 2
    ]
    if not informative or 2 * sum(map(len, informative)) < len(run):
        return []
    stretches: list[Stretch] = []
    for scope, layers in groups:
        if len(layers) > 1 and scope:
            stretches.append(Stretch(layers, title=scope[-1]))
        elif stretches and not stretches[-1].title:
            stretches[-1].layers.extend(layers)
        else:
            stretches.append(Stretch(layers))
    return stretches


def _path(name: str) -> Scope:
    return tuple(filter(None, own_part(name).split("/", _DEEPEST)))


def _adopted(wiring: Wiring, run: list[int], scopes: dict[int, Scope]) -> dict[int, Scope]:
    """Give a scope to the layers that have lost theirs, as those that converters add have."""
    sizes = Counter(scopes.values())
    adopted = dict(scopes)
    members: list[int] = []
    strays: list[int] = []
    for n in run:
        if sizes[scopes[n]] > 1:
            if members and scopes[n] == scopes[members[0]]:
                adopted |= dict.fromkeys(strays, scopes[n])
                members += [*strays, n]
            else:
                members = [n]
            strays = []
        elif members and not strays and len(scopes[n]) == 1 and _concludes(wiring, n, members):
            adopted[n] = scopes[members[0]]
            members.append(n)
        else:
            strays.append(n)
    return adopted


def _concludes(wiring: Wiring, n: int, members: list[int]) -> bool:
    """Whether the layer is the activation of a group, or adds the group's input to its result."""
    family, producers = wiring.boxes[n].family, wiring.producers[n]
    if members[-1] not in producers:
        return False
    if family == "activation":
        return True
    shortcut = set(producers) - {members[-1]}
    return family == "arithmetic" and shortcut == set(wiring.producers[members[0]])
