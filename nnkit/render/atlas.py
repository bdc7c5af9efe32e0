"""Every graph of a module as numbered boxes: signatures, subgraphs, and the blocks within them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from nnkit.ir import Graph, Module
from nnkit.ops.costs import total_cost
from nnkit.render.blocks import Block, blocks_of
from nnkit.render.diagram import Arrow, Box, Diagram, Row, diagram_of, fitted
from nnkit.render.overlay import Overlay
from nnkit.render.text import number_text

# A graph with more layers than this opens with its blocks closed.
_MOST_LAYERS_OPEN = 24


@dataclass
class Scene:
    """One graph. Boxes are given by their numbers in the atlas."""

    title: str
    graph: Graph
    owner: int | None
    """The layer whose subgraph it is; None for a signature."""
    numbers: range = range(0)
    children: list[int] = field(default_factory=list)
    """The top level, in an order that can run."""
    arrows: list[Arrow] = field(default_factory=list)


class Atlas:
    """The first scene is the module's entry."""

    def __init__(self, module: Module) -> None:
        self.boxes: list[Box] = []
        self.children: dict[int, list[int]] = {}
        """Of each block. A block's number is higher than its children's."""
        self.layer_counts: dict[int, int] = {}
        self._numbers: dict[str, int] = {}
        signatures = sorted(module.graphs, key=lambda name: name != module.entry)
        self.scenes = [Scene(name, module.graphs[name], None) for name in signatures]
        for scene in self.scenes:  # which grows by each subgraph that is found
            self._add(scene)

    def number_of(self, name: str | None) -> int | None:
        """Of the boxes that share a name, the first."""
        return None if name is None else self._numbers.get(name)

    def scene_of(self, number: int) -> Scene:
        return next(scene for scene in self.scenes if number in scene.numbers)

    @property
    def open_at_first(self) -> list[int]:
        return [
            number
            for scene in self.scenes
            if sum(self.layer_counts.get(n, 0) for n in scene.children) <= _MOST_LAYERS_OPEN
            for number in scene.numbers
            if number in self.children
        ]

    def diagram(self, open_blocks: Collection[int], overlay: Overlay | None = None) -> Diagram:
        """The first scene, with a box for each closed block."""
        scene = self.scenes[0]
        tops = self._shown(scene.children, set(open_blocks))
        shown = sorted(tops, key=lambda top: min(self._within(top)))
        places = {n: place for place, top in enumerate(shown) for n in self._within(top)}
        between: dict[tuple[int, int], dict[str, str]] = defaultdict(dict)
        for arrow in scene.arrows:
            if places[arrow.tail] != places[arrow.head]:
                between[places[arrow.tail], places[arrow.head]][arrow.tensor] = arrow.label
        arrows = []
        for ends, labels in between.items():
            few = labels if len(labels) <= 3 else {"": f"{len(labels)} tensors"}
            arrows += [Arrow(*ends, tensor, label) for tensor, label in few.items()]
        boxes = [overlay.painted(self.boxes[n], n) if overlay else self.boxes[n] for n in shown]
        return Diagram(scene.graph, boxes, arrows)

    def _shown(self, numbers: Iterable[int], open_blocks: set[int]) -> Iterator[int]:
        for n in numbers:
            yield from self._shown(self.children[n], open_blocks) if n in open_blocks else [n]

    def _within(self, number: int) -> Iterator[int]:
        yield number
        for child in self.children.get(number, ()):
            yield from self._within(child)

    def _add(self, scene: Scene) -> None:
        diagram, start = diagram_of(scene.graph), len(self.boxes)
        ends: dict[str, list[int]] = defaultdict(list)
        for number, box in enumerate(diagram.boxes, start):
            self.boxes.append(box)
            ends[box.kind].append(number)
            for name in (box.name, *(layer.name for layer in box.unpacking)):
                self._numbers.setdefault(name, number)
            if box.layer:
                self.layer_counts[number] = 1 + len(box.unpacking)
                self.scenes += [
                    Scene(role, attribute, number)
                    for node in box.layer.nodes
                    for role, attribute in node.attrs.items()
                    if isinstance(attribute, Graph)
                ]
        # A profile calls a layer by its source's name, and a user may by any of its outputs.
        for number, box in enumerate(diagram.boxes, start):
            if box.layer:
                sources = (node.layer_name for node in box.layer.nodes if not node.made_by)
                for name in (*sources, *(value.name for value in box.layer.outputs)):
                    self._numbers.setdefault(name, number)
        layers = [self._numbered(child, start, "") for child in blocks_of(diagram)]
        scene.children = [*ends["input"], *layers, *ends["output"]]
        scene.arrows = [
            Arrow(a.tail + start, a.head + start, a.tensor, a.label) for a in diagram.arrows
        ]
        scene.numbers = range(start, len(self.boxes))

    def _numbered(self, child: int | Block, start: int, scope: str) -> int:
        if not isinstance(child, Block):
            return start + child
        name, repeat = scope + child.title, 1
        while name in self._numbers:
            repeat += 1
            is_layers = repeat == 2 and self._numbers[name] not in self.children
            name = f"{scope}{child.title} ({'block' if is_layers else repeat})"
        children = [self._numbered(inner, start, f"{name}/") for inner in child.children]
        number = self._numbers[name] = len(self.boxes)
        self.children[number] = children
        count = self.layer_counts[number] = sum(self.layer_counts[n] for n in children)
        cost = total_cost(filter(None, (self.boxes[n].cost for n in children)))
        amounts = ((cost.macs, "MACs"), (cost.parameters, "parameters"))
        costs = ", ".join(f"{number_text(n)} {unit}" for n, unit in amounts if n)
        rows = (Row(f"{count:,} layers", costs),)
        self.boxes.append(Box("block", name, _short(child.title), rows=rows, cost=cost))
        return number


def _short(title: str) -> str:
    """PyTorch's scopes start with the path of a class, which says least."""
    return fitted(title if fitted(title) == title else title.rpartition(".")[2] or title)
