"""Every graph of a module as numbered boxes: signatures, subgraphs, and the blocks within them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nnkit.ir import Graph, Module
from nnkit.ops.costs import Cost, Sized, known_part, total_cost
from nnkit.render.blocks import Block, blocks_of
from nnkit.render.diagram import (
    LONGEST_PATH,
    LONGEST_TEXT,
    Arrow,
    Box,
    Diagram,
    Row,
    diagram_of,
)
from nnkit.render.overlay import Overlay
from nnkit.render.short_names import short_names, without_packages
from nnkit.render.text import AT_LEAST, number_text

# A graph with more layers than this opens with its blocks closed.
_MOST_LAYERS_OPEN = 24
_ATTENTION = re.compile(r"(?!.*norm)\w*(attn|attention|mha)(_\d+)?", re.IGNORECASE)


@dataclass
class Scene:
    """One graph. Boxes are given by their numbers in the atlas."""

    title: str
    graph: Graph
    owner: int | None
    """The layer whose subgraph it is; None for a signature."""
    sized: Sized
    numbers: range = range(0)
    children: list[int] = field(default_factory=list)
    """The top level, in an order that can run."""
    arrows: list[Arrow] = field(default_factory=list)
    costs: Sequence[Cost] = ()
    """The rows of its summary."""


class Atlas:
    """The first scene is the module's entry."""

    def __init__(self, module: Module, sized: Mapping[str, Sized] | None = None) -> None:
        """`sized` has, by signature, the sizes for costs."""
        self.boxes: list[Box] = []
        self.children: dict[int, list[int]] = {}
        """Of each block. A block's number is higher than its children's."""
        self.layer_counts: dict[int, int] = {}
        self.known_costs: dict[int, Cost] = {}
        """Of each layer and block, without the parts that are not known."""
        self.modules: dict[int, tuple[str, ...]] = {}
        """Of each block that is one of the author's modules."""
        self._numbers: dict[str, int] = {}
        self._repeats: Counter[str] = Counter()
        signatures = sorted(module.graphs, key=lambda name: name != module.entry)
        sized = {name: Sized(graph) for name, graph in module.graphs.items()} | dict(sized or {})
        self.scenes = [Scene(name, module.graphs[name], None, sized[name]) for name in signatures]
        for scene in self.scenes:  # which grows by each subgraph that is found
            self._add(scene)

    def number_of(self, name: str | None) -> int | None:
        """Of the boxes that share a name, the first."""
        return None if name is None else self._numbers.get(name)

    def scene_of(self, number: int) -> Scene:
        return next(scene for scene in self.scenes if number in scene.numbers)

    @property
    def open_at_first(self) -> list[int]:
        opened = []
        for scene in self.scenes:
            total = sum(self.layer_counts.get(n, 0) for n in scene.children)
            blocks = [number for number in scene.numbers if number in self.children]
            opened += blocks if total <= _MOST_LAYERS_OPEN else self._outline(blocks, total)
        return opened

    def _outline(self, blocks: list[int], total: int) -> list[int]:
        """The blocks around attentions, and the modules that are lists or most of the model."""
        opened, attending = [], set[int]()
        for number in blocks:
            inner = [n for n in self.children[number] if n in self.children]
            is_list = 2 * sum(map(self._is_numbered, inner)) > len(self.children[number])
            is_most = bool(inner) and 2 * self.layer_counts[number] > total
            if self.boxes[number].family == "attention":
                attending.add(number)
            elif not attending.isdisjoint(inner):
                attending.add(number)
                opened.append(number)
            elif number in self.modules and (
                is_most or (is_list and not self._is_numbered(number))
            ):
                opened.append(number)
        return opened

    def _is_numbered(self, block: int) -> bool:
        return self.boxes[block].name.rpartition(".")[2].isdecimal()

    def attentions(self, scene: Scene) -> list[int]:
        """The outermost blocks that are called so."""
        around = {n for n in self.children if self.boxes[n].family != "attention"}
        return [n for n in self._shown(scene.children, around) if n in self.children]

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
        return Diagram(scene.graph, boxes, arrows, scene.sized.note)

    def _shown(self, numbers: Iterable[int], open_blocks: set[int]) -> Iterator[int]:
        for n in numbers:
            yield from self._shown(self.children[n], open_blocks) if n in open_blocks else [n]

    def _within(self, number: int) -> Iterator[int]:
        yield number
        for child in self.children.get(number, ()):
            yield from self._within(child)

    def _add(self, scene: Scene) -> None:
        diagram, start = diagram_of(scene.graph, scene.sized), len(self.boxes)
        ends: dict[str, list[int]] = defaultdict(list)
        for number, box in enumerate(diagram.boxes, start):
            self.boxes.append(box)
            ends[box.kind].append(number)
            for name in (box.name, *(layer.name for layer in box.unpacking)):
                self._numbers.setdefault(name, number)
            if box.layer and box.cost:
                self.known_costs[number] = known_part(box.cost)
                self.layer_counts[number] = 1 + len(box.unpacking)
                self.scenes += [
                    Scene(role, attribute, number, scene.sized.inside(node, attribute))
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
        scene.numbers, scene.costs = range(start, len(self.boxes)), diagram.costs
        self._shorten_titles([n for n in scene.numbers if n in self.children])
        self._add_other_names(scene)

    def _shorten_titles(self, blocks: list[int]) -> None:
        for is_module, length in ((True, LONGEST_PATH), (False, LONGEST_TEXT)):
            boxes = {n: self.boxes[n] for n in blocks if (n in self.modules) == is_module}
            titles = short_names((box.title for box in boxes.values()), length)
            for number, box in boxes.items():
                self.boxes[number] = replace(box, title=titles[box.title])

    def _add_other_names(self, scene: Scene) -> None:
        """Those of ONNX nodes, and of the modules that are no block, unless they are ambiguous."""
        found: dict[str, set[int]] = defaultdict(set)
        for number in scene.numbers:
            box = self.boxes[number]
            layers = (box.layer, *box.unpacking) if box.layer else ()
            nodes = (x.node for layer in layers for node in layer.nodes for x in node.sources)
            for name in (*nodes, *self.modules.get(number, ())):
                found[name].add(number)
        for name, tensors in scene.graph.source_names.outputs.items():
            if name not in found:
                found[name] = {self._numbers[x] for x in tensors if x in self._numbers}
        for name, numbers in found.items():
            if name and len(numbers) == 1:
                self._numbers.setdefault(name, *numbers)

    def _numbered(self, child: int | Block, start: int, scope: str) -> int:
        if not isinstance(child, Block):
            return start + child
        name = stem = child.title if child.modules else scope + child.title
        while name in self._numbers:
            self._repeats[stem] += 1
            is_layers = self._repeats[stem] == 1 and self._numbers[stem] not in self.children
            name = f"{stem} ({'block' if is_layers else self._repeats[stem] + 1})"
        children = [self._numbered(inner, start, f"{name}/") for inner in child.children]
        number = self._numbers[name] = len(self.boxes)
        self.children[number] = children
        count = self.layer_counts[number] = sum(self.layer_counts[n] for n in children)
        cost = total_cost(filter(None, (self.boxes[n].cost for n in children)))
        known = self.known_costs[number] = total_cost(self.known_costs[n] for n in children)
        rows = (Row(f"{count:,} layers", _costs_text(cost, known)),)
        title = without_packages(child.title)
        if child.modules:
            self.modules[number], title = child.modules, child.title
        family = "attention" if _ATTENTION.fullmatch(child.title.rpartition(".")[2]) else ""
        self.boxes.append(Box("block", name, title, family, rows, cost=cost))
        return number


def _costs_text(cost: Cost, known: Cost) -> str:
    macs = f"{number_text(known.macs)} MACs" if known.macs else ""
    if cost.macs is None:
        macs = f"{AT_LEAST} {macs}" if macs else "MACs not known"
    noun = "parameter" if cost.parameters == 1 else "parameters"
    parameters = f"{number_text(cost.parameters)} {noun}" if cost.parameters else ""
    return ", ".join(filter(None, (macs, parameters)))
