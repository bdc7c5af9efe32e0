"""A diagram's layers gathered into nested blocks, by modules, name scopes or else structure.

The layers are put in one order that can run, and every block is a stretch of that order. So no path
leaves a block and comes back, and closing blocks never makes a cycle.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from nnkit.render.diagram import Diagram
from nnkit.render.modules import ModuleTree, title_of
from nnkit.render.motifs import ATTENTION, motifs_of
from nnkit.render.ordering import ordered_groups
from nnkit.render.scopes import scoped_stretches
from nnkit.render.structure import Stretch, Wiring, structural_stretches
from nnkit.render.text import own_part

# A block with more layers than these is divided again, by scopes and by structure.
_SMALL_FOR_SCOPES, _SMALL_FOR_STRUCTURE = 20, 48
# Nothing holds more children than this, so that each level is quick to lay out.
_MOST_CHILDREN = 120
_DEEPEST = 8
_FEW_PRODUCTS = 3


@dataclass(eq=False)
class Block:
    title: str
    children: list[int | Block]
    """Boxes by number and inner blocks, in an order that can run."""
    modules: tuple[str, ...] = ()
    """The author's modules that it is. The title is one of them."""

    @property
    def boxes(self) -> list[int]:
        return [n for child in self.children for n in _boxes_in(child)]


def _boxes_in(child: int | Block) -> list[int]:
    return child.boxes if isinstance(child, Block) else [child]


def blocks_of(diagram: Diagram) -> list[int | Block]:
    """The top level: every layer's box, loose or in a block."""
    wiring = Wiring(diagram)
    return _Grouper(wiring).top_level() if wiring.order else []


class _Grouper:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._starts = {n: list(_name_starts(wiring.boxes[n].name)) for n in wiring.order}
        self._start_counts = Counter(start for n in wiring.order for start in self._starts[n])
        self._count = 0
        self._motifs = {n: motif for motif in motifs_of(wiring) for n in motif.layers}

    def top_level(self) -> list[int | Block]:
        wiring = self._wiring
        if (tree := ModuleTree(wiring)).is_informative:
            stretches = tree.stretches(wiring.order, tree.root())
            if 2 * sum(len(x.layers) for x in stretches if x.module or x.title) > len(wiring.order):
                return self._by_modules(tree, stretches)
        return self.children(self._with_whole_motifs(wiring.order), 0)

    def _by_modules(self, tree: ModuleTree, stretches: list[Stretch]) -> list[int | Block]:
        children: list[int | Block] = []
        for layers, title, _, module in stretches:
            if module:
                modules = tree.chain(layers, module)
                inner = self._by_modules(tree, tree.stretches(layers, modules[-1]))
                children.append(Block(title_of(modules), inner, modules))
            elif title:
                children.append(Block(title, self._limited([*layers])))
            elif len(layers) > _SMALL_FOR_STRUCTURE and not self._is_one_part(layers):
                children += self.children(self._with_whole_motifs(layers), 1)
            else:
                children += layers
        return self._limited(children)

    def _is_one_part(self, run: list[int]) -> bool:
        motifs = {id(self._motifs[n]) for n in run if n in self._motifs}
        return len(motifs) == 1 or not self._has_structure(run)

    def _has_structure(self, run: list[int]) -> bool:
        """Whether layers beside the blocks that are known are worth dividing."""
        return (
            len(run) > _SMALL_FOR_SCOPES and sum(map(self._wiring.is_product, run)) > _FEW_PRODUCTS
        )

    def _with_whole_motifs(self, run: list[int]) -> list[int]:
        if not self._motifs:
            return run
        keys = {n: self._motifs[n].layers[0] if n in self._motifs else n for n in run}
        return [n for group in ordered_groups(self._wiring, keys) for n in group]

    def _around_motifs(self, run: list[int]) -> list[Stretch]:
        stretches = [Stretch([])]
        for _, group in groupby(run, lambda n: id(self._motifs.get(n))):
            layers = list(group)
            motif = self._motifs.get(layers[0])
            if motif and len(layers) == len(motif.layers):
                stretches += [motif._replace(layers=layers), Stretch([])]
            else:
                stretches[-1].layers.extend(layers)
        return stretches

    def children(self, run: list[int], depth: int) -> list[int | Block]:
        children: list[int | Block] = []
        for layers, title, kind, _ in self._stretches(run, depth):
            if title or kind:
                title = title or self._title(layers, kind)
                children.append(Block(title, self.children(layers, depth + 1)))
                continue
            for part in self._around_motifs(layers):
                children += [Block(part.title, [*part.layers])] if part.title else part.layers
        return self._limited(children)

    def _limited(self, children: list[int | Block]) -> list[int | Block]:
        while len(children) > _MOST_CHILDREN:
            children = list(self._chunks(children))
        return children

    def _stretches(self, run: list[int], depth: int) -> Iterator[Stretch]:
        if depth > _DEEPEST or (depth and len(run) <= _SMALL_FOR_SCOPES):
            yield Stretch(run)
            return
        scoped = scoped_stretches(self._wiring, run)
        for stretch in scoped or [Stretch(run)]:
            is_whole_graph = not (depth or scoped)
            parts = [] if stretch.title else self._around_motifs(stretch.layers)
            if any(part.title == ATTENTION for part in parts):
                # A transformer reads best with its attentions and MLPs at one level.
                for part in parts:
                    if part.title or not self._has_structure(part.layers):
                        yield Stretch(part.layers)
                    else:
                        yield from structural_stretches(self._wiring, part.layers, False)
            elif not stretch.title and (
                is_whole_graph or len(stretch.layers) > _SMALL_FOR_STRUCTURE
            ):
                yield from structural_stretches(self._wiring, stretch.layers, is_whole_graph)
            else:
                yield stretch

    def _title(self, layers: list[int], kind: str) -> str:
        """What the names of these layers, and of no others, start with; or else their kind."""
        if kind in ("stem", "head"):
            return kind
        self._count += 1
        counts = Counter(start for n in layers for start in self._starts[n])
        own = {start: n for start, n in counts.items() if n == self._start_counts[start]}
        products = [n for n in layers if self._wiring.is_product(n)]
        informative = products if len(products) > 1 else layers
        shares = Counter(start for n in informative for start in self._starts[n] if start in own)
        candidates = [start for start, n in shares.items() if 2 * n > len(informative)]
        if not candidates and kind == "module":
            # Keras names nothing of an Inception module but its last layer.
            last = self._starts[layers[-1]]
            scope = own_part(self._wiring.boxes[layers[-1]].name).rpartition("/")[0]
            candidates = [start for start in last if start == scope]
        if not candidates:
            return f"{kind} {self._count}"
        best = max(candidates, key=lambda start: (counts[start], -start.count("/"), len(start)))
        return best.rpartition("/")[2]

    def _chunks(self, children: list[int | Block]) -> Iterator[Block]:
        size = min(_MOST_CHILDREN, math.ceil(math.sqrt(len(children))))
        for start in range(0, len(children), size):
            chunk = Block("", children[start : start + size])
            first, last = (self._wiring.place[chunk.boxes[end]] + 1 for end in (0, -1))
            chunk.title = f"layers {first} to {last}"
            yield chunk


def _name_starts(name: str) -> Iterator[str]:
    """`a/b_c` gives `a`, `a/b` and itself."""
    part = own_part(name)[:200]
    for word in re.finditer(r"[^/_.:]+", part):
        yield part[: word.end()]
