"""Blocks from the author's modules, such as `blocks.1.attn`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from nnkit.ir import common_module, enclosing_modules
from nnkit.render.ordering import cycle_numbers, ordered_groups
from nnkit.render.structure import AUXILIARY, SMALLEST_AUXILIARY, Stretch, Wiring

# A module without submodules is no block below this size: a Linear, or a GELU that is spelled out.
_SMALLEST_LEAF = 6
_SMALLEST_MOVEMENT = 4


class ModuleTree:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._paths = {n: wiring.boxes[n].module for n in wiring.order}

    def stretches(self, run: list[int], module: str) -> list[Stretch]:
        """`run`, which is part of `module`, divided into submodules and loose layers."""
        run = sorted(run)
        depth = len(enclosing_modules(module))
        keys = self._without_cycles({n: self._key(n, depth) for n in run}, depth)
        groups = ordered_groups(self._wiring, keys)
        has_submodules = any(isinstance(key, str) for key in keys.values())
        parts = [self._part(layers, keys[layers[0]], has_submodules) for layers in groups]
        if any(part.module for part in parts):
            parts = list(self._with_movement_joined(parts))
        stretches: list[Stretch] = []
        for is_loose, group in groupby(parts, lambda part: not (part.title or part.module)):
            same = list(group)
            stretches += [Stretch([n for part in same for n in part.layers])] if is_loose else same
        return stretches

    def _part(self, layers: list[int], key: Hashable, has_submodules: bool) -> Stretch:
        if isinstance(key, tuple) and has_submodules and len(layers) >= SMALLEST_AUXILIARY:
            return Stretch(layers, title=AUXILIARY)
        if isinstance(key, str) and self._is_block(layers):
            return Stretch(layers, module=key)
        return Stretch(layers)

    def _with_movement_joined(self, parts: list[Stretch]) -> Iterator[Stretch]:
        """Cutting an image into windows takes more layers than the modules around it."""
        boxes, main = self._wiring.boxes, self._wiring.main

        def moves(part: Stretch) -> bool:
            own = (boxes[n] for n in part.layers if n in main)
            return not part.module and all(x.family == "shape" and not x.weights for x in own)

        for is_movement, group in groupby(parts, moves):
            same = list(group)
            layers = [n for part in same for n in part.layers]
            is_long = is_movement and len(main.intersection(layers)) >= _SMALLEST_MOVEMENT
            yield from [Stretch(layers, title="data movement")] if is_long else same

    @property
    def is_informative(self) -> bool:
        """Not if the weighted layers' modules are mere guesses from the names of norms' weights."""
        wiring = self._wiring
        weighted = [n for n in wiring.order if wiring.is_product(n) and wiring.boxes[n].weights]
        known = sum(self._paths[n] in wiring.graph.source_names.outputs for n in weighted)
        distinct = len({self._paths[n] for n in weighted})
        return any(self._paths.values()) and 2 * max(known, distinct) >= len(weighted)

    def root(self) -> str:
        """The module that holds the whole network, as `net` does if a wrapper only calls that."""
        paths = (path for n, path in self._paths.items() if n in self._wiring.main and path)
        root = common_module(paths)
        rest = [n for n, path in self._paths.items() if root not in enclosing_modules(path)]
        if not root or any(map(self._wiring.is_product, rest)):
            return ""
        self._paths |= dict.fromkeys(rest, "")
        return root

    def _key(self, n: int, depth: int) -> Hashable:
        """A submodule's path; a tuple for loose shape code; or else the layer's own number."""
        enclosing = enclosing_modules(self._paths[n])
        if len(enclosing) > depth:
            return enclosing[depth]
        return n if n in self._wiring.main else ()

    def _without_cycles(self, keys: dict[int, Hashable], depth: int) -> dict[int, Hashable]:
        """Move the layers that would break a module up to their first user's.

        Exporters share shape code among modules, passes add layers, and some lose their module.
        """
        wiring, cycles = self._wiring, cycle_numbers(self._wiring, keys)
        for n in reversed(keys):
            layer = wiring.boxes[n].layer
            is_firm = n in wiring.main and self._paths[n] and not (layer and layer.nodes[0].made_by)
            user = min((user for user in wiring.users[n] if user in keys), default=None)
            if is_firm or user is None or keys[user] == keys[n]:
                continue
            stays = isinstance(keys[n], str) and keys[user] == ()
            if (cycle := cycles[keys[n]]) == cycles[keys[user]] and not stays:
                keys[n] = self._joined(n, user, keys[user])
                cycles[keys[n]], self._paths[n] = cycle, self._paths[user]
        return keys

    def _joined(self, n: int, user: int, users_key: Hashable) -> Hashable:
        """The key with which a layer goes with its user."""
        if isinstance(users_key, str):
            return users_key
        if n in self._wiring.main:
            return n
        return (user,) if user in self._wiring.main else users_key

    def _is_block(self, layers: list[int]) -> bool:
        main = [n for n in layers if n in self._wiring.main]
        has_submodules = len({self._paths[n] for n in main}) > 1
        products = sum(map(self._wiring.is_product, layers))
        return has_submodules or products > 1 or len(main or layers) >= _SMALLEST_LEAF

    def chain(self, layers: list[int], module: str) -> tuple[str, ...]:
        """`module`, and those within it that hold all of `layers` too."""
        inner = enclosing_modules(common_module(self._paths[n] for n in layers))
        return inner[len(enclosing_modules(module)) - 1 :]


def title_of(chain: Sequence[str]) -> str:
    """Of modules that hold the same layers, the last numbered one or else the outermost."""
    return next((x for x in reversed(chain) if x.rpartition(".")[2].isdecimal()), chain[0])
