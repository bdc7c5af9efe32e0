"""A model as an interactive graph."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import traitlets

from nnkit.data.cost_sizes import Sizes, sizes_of
from nnkit.data.feeds import Inputs, checked_feeds, seeded_feeds, state_feeds
from nnkit.errors import FileError, InputError
from nnkit.files import PathLike, write_file
from nnkit.ir import Array, Value
from nnkit.model import Model
from nnkit.ops import Interpreter
from nnkit.ops.axis_roles import axis_roles
from nnkit.ops.costs import Cost
from nnkit.render.dot import to_dot
from nnkit.render.overlay import Overlay
from nnkit.render.statistics import real_numbers
from nnkit.render.svg import picture_of
from nnkit.render.text import visible
from nnkit.report import Report
from nnkit.rewrite.naming import layer_called
from nnkit.widgets.common import assets
from nnkit.widgets.common.requests import Reply, Request, answer_requests
from nnkit.widgets.graph.colours import (
    LABELS,
    Colouring,
    column_overlay,
    cost_overlays,
    known_column,
    overlays_of,
    profile_overlay,
    target_overlay,
)
from nnkit.widgets.graph.content import GraphContent, GraphDetails, without_collecting
from nnkit.widgets.graph.stand_in import picture_and_table
from nnkit.widgets.graph.thumbnails import feature_thumbnails, filter_thumbnails
from nnkit.widgets.graph.timing import least_milliseconds

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".html", ".svg", ".png", ".dot")
# With more nodes, the inspector asks for each layer. With fewer, it works while the kernel is busy.
_MOST_DETAILED = 1500
_TARGETS = ("litert:xnnpack", "litert:gpu", "litert:micro")
# The columns that are computed when they are first chosen, by their labels.
_ON_DEMAND = {LABELS.get(name, name): name for name in ("time", "time:opencl", *_TARGETS)}


class GraphWidget(assets.Widget):
    """The graph of a model, with an inspector. `Model.view` makes it."""

    _esm, _css = assets.GRAPH
    _most_kept = 1  # opening a block answers an offer, as little is lost

    selected = traitlets.Unicode(None, allow_none=True)
    """The name of the selected layer, block, input or output, or None."""
    expanded = traitlets.Any(())
    """The names of the open blocks. Set it to names, or to True or False for all."""
    color = traitlets.Any("family")
    """The name of the column that gives the colours. Set it to anything that `view` takes."""

    # The browser refers to nodes by number: a name may be shared, or not be valid Unicode.
    _box = traitlets.Int(None, allow_none=True).tag(sync=True)
    _open = traitlets.List[Any]().tag(sync=True)
    _overlay = traitlets.Int(None, allow_none=True).tag(sync=True)
    _on_demand = traitlets.List[Any](list(_ON_DEMAND)).tag(sync=True)
    _marks = traitlets.Dict().tag(sync=True)
    _runs = traitlets.Int(0).tag(sync=True)
    # These are JSON text, since ipywidgets would search every element of a dict for buffers.
    _content = traitlets.Unicode().tag(sync=True)
    _details = traitlets.Unicode().tag(sync=True)
    _overlays = traitlets.Unicode().tag(sync=True)

    @without_collecting()
    def __init__(
        self,
        model: Model,
        color: Colouring = None,
        inputs: Inputs | None = None,
        expanded: bool | Iterable[str] | None = None,
        height: int = 600,
        sizes: Sizes | None = None,
    ) -> None:
        if not isinstance(height, int) or height < 200:
            raise InputError(f"height must be a whole number of pixels from 200, not {height!r}")
        if sizes is None and inputs is not None:
            feeds = checked_feeds(model.graph, inputs)
            sizes = sizes_of(model.graph, {name: array.shape for name, array in feeds.items()})
        self._model, self._graph = model, GraphContent(model, sizes)
        self._atlas, self._subject = self._graph.atlas, model.name
        self._inspector = GraphDetails(self._atlas)
        self._columns = cost_overlays(self._atlas)
        self._feeds: dict[str, Array] = {}
        self._tensors: dict[str, Array] = {}
        super().__init__(
            _content=_json(self._graph.data | {"height": height}),
            _details=self._details_as_json(len(self._atlas.boxes) <= _MOST_DETAILED),
            _overlays=self._columns_as_json(),
        )
        self._open = self._atlas.open_at_first
        answer_requests(self, self._answer)
        if inputs is not None:
            self.run(inputs)
        self.color = color
        if expanded is not None:
            self.expanded = expanded
        self.observe(self._keep_view, ["expanded", "color"])
        self._keep_view(None)

    @property
    def blocks(self) -> pd.DataFrame:
        """A row for each block, by name, with its number of layers and its costs."""
        import pandas as pd

        from nnkit.render.summary import with_sizes

        atlas = self._atlas
        rows = {
            atlas.boxes[n].name: (atlas.layer_counts[n], *(atlas.boxes[n].cost or ()))
            for n in atlas.children
        }
        columns = ["layers", *Cost._fields]
        table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="block"), columns)
        return with_sizes(table.astype("Int64"), atlas.scenes[0].sized)

    def run(self, inputs: Inputs | None = None) -> None:
        """Run on NumPy, for feature maps and the column "time"; by default on seeded noise."""
        graph = self._model.graph
        interpreter = Interpreter(graph)
        self._feeds = checked_feeds(graph, self._noise() if inputs is None else inputs)
        feeds = self._feeds | state_feeds(graph, {})
        spent = least_milliseconds(interpreter, feeds)
        boxes = {n: self._atlas.boxes[n] for n in self._atlas.scenes[0].numbers}
        times = [
            (n, spent[name])
            for n, box in boxes.items()
            for layer in filter(None, (box.layer, *box.unpacking))
            for node in layer.nodes
            for name in node.outputs
        ]
        shown = [self._output_of(n).name for n, box in boxes.items() if box.kind != "block"]
        self._tensors = interpreter.run(feeds, shown)
        self._add_columns({"time": column_overlay(self._atlas, "time", times)})
        self._runs += 1

    def save(self, path: PathLike) -> None:
        """Write the graph as it is coloured and expanded: as .html, .svg, .png or .dot."""
        suffix, overlay = Path(path).suffix.lower(), self._columns.get(self.color)
        if suffix not in SUFFIXES:
            raise FileError(f"cannot write {path}: it must end in one of {', '.join(SUFFIXES)}")
        if suffix == ".html":
            return write_file(path, self._page().encode())
        diagram = self._atlas.diagram(self._open, overlay)
        if suffix == ".dot":
            return write_file(path, to_dot(diagram).encode())
        picture = picture_of(diagram, overlay)
        return write_file(path, picture.png() if suffix == ".png" else picture.svg.encode())

    def _noise(self) -> dict[str, Array]:
        return seeded_feeds(self._atlas.scenes[0].sized.graph, 0)

    def _page(self) -> str:
        traits = ("_content", "_box", "_open", "_overlay", "_overlays", "_marks")
        state = {trait: getattr(self, trait) for trait in traits}
        state |= {"_details": self._details_as_json(True), "_is_page": True}
        return assets.page(self._model.module.label, assets.GRAPH, state)

    @without_collecting()
    def _repr_mimebundle_(self, **kwargs: Any) -> assets.Bundle:
        overlay = self._columns.get(self.color)
        static = picture_and_table(self._model, self._atlas, self._open, overlay)
        return self._bundle(static)

    def _text(self) -> str:
        return visible(repr(self._model))

    def __repr__(self) -> str:
        return f"<View of {visible(self._model.module.label)!r}>"

    @traitlets.validate("selected")
    def _check_name(self, proposal: dict[str, Any]) -> Any:
        if (name := proposal["value"]) is not None and self._atlas.number_of(name) is None:
            layer_called(self._model.graph, name)  # which lists the candidates if it is ambiguous
            raise InputError(f"{self._model.name} has no layer {name!r}; its summary() lists them")
        return name

    @traitlets.observe("selected")
    def _tell_selection(self, _: object) -> None:
        if self._graph.name_of(self._box) != self.selected:
            self._box = self._atlas.number_of(self.selected)

    @traitlets.observe("_box")
    def _follow_selection(self, _: object) -> None:
        if self._atlas.number_of(self.selected) != self._box:
            self.selected = self._graph.name_of(self._box)

    @traitlets.validate("expanded")
    def _check_blocks(self, proposal: dict[str, Any]) -> tuple[str, ...]:
        names, atlas = proposal["value"], self._atlas
        if isinstance(names, bool):
            return tuple(atlas.boxes[n].name for n in atlas.children if names)
        numbers = set()
        for name in (
            names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        ):
            if (number := atlas.number_of(name)) not in atlas.children:
                raise InputError(f"{self._model.name} has no block {name!r}; `blocks` lists them")
            numbers.add(number)
        return tuple(atlas.boxes[n].name for n in atlas.children if n in numbers)

    @traitlets.observe("expanded")
    def _tell_blocks(self, _: object) -> None:
        self._open = [self._atlas.number_of(name) for name in self.expanded]

    @traitlets.observe("_open")
    def _follow_blocks(self, _: object) -> None:
        self.expanded = [self._graph.name_of(number) for number in self._open]

    @traitlets.validate("color")
    def _check_colouring(self, proposal: dict[str, Any]) -> str:
        if (colouring := proposal["value"]) is None:
            return "family"
        if isinstance(colouring, str):
            name = known_column(colouring, self._column_names)
            if name in _TARGETS and name not in self._columns:
                refusals = self._model.check(name)
                self._add_columns({name: target_overlay(self._atlas, name, refusals)})
            if name == "time" and name not in self._columns:
                self.run()
            if name == "time:opencl" and name not in self._columns:
                profile = self._model.compile("opencl").profile(self._feeds or self._noise())
                self._add_columns({name: profile_overlay(self._atlas, profile)})
            return name
        columns = overlays_of(self._atlas, colouring)
        self._add_columns(columns)
        if isinstance(colouring, Report):
            self._marks = self._graph.marks(dict.fromkeys(colouring.culprits, "culprit"))
        return next(iter(columns))

    @traitlets.observe("color")
    def _tell_colouring(self, _: object) -> None:
        columns = list(self._columns)
        self._overlay = columns.index(self.color) if self.color in columns else None

    @property
    def _column_names(self) -> list[str]:
        return list(dict.fromkeys(("family", *self._columns, *_ON_DEMAND.values())))

    def _keep_view(self, _: object) -> None:
        count, overlay = len(self.expanded), self._columns.get(self.color)
        colours = overlay.label if overlay else "op family"
        summary = f"{count} open block{'' if count == 1 else 's'}, coloured by {colours}"
        self._keep({"expanded": self.expanded, "color": self.color}, summary)

    def _restore(self, state: Any) -> None:
        self.expanded, color = state["expanded"], state["color"]
        if color not in self._column_names:
            raise InputError(f"its blocks are restored, but no cell has yet coloured by {color!r}")
        self.color = color

    def _add_columns(self, columns: dict[str, Overlay]) -> None:
        self._columns |= columns
        self._overlays = self._columns_as_json()

    def _details_as_json(self, has_layers: bool) -> str:
        kinds = ("input", "output", "layer") if has_layers else ("input", "output")
        boxes = enumerate(self._atlas.boxes)
        return _json({n: self._inspector.of(n) for n, box in boxes if box.kind in kinds})

    def _columns_as_json(self) -> str:
        return _json([overlay.as_json() for overlay in self._columns.values()])

    def _output_of(self, number: int) -> Value:
        box = self._atlas.boxes[number]
        return box.layer.outputs[0] if box.layer else self._model.graph.value(box.name)

    def _answer(self, request: Request) -> Reply | None:
        if request["want"] == "run":
            self.run()
            return None
        if request["want"] == "color":
            is_made = "place" in request
            names = self._column_names
            self.color = names[request["place"] + 1] if is_made else _ON_DEMAND[request["label"]]
            return None
        if request["want"] == "details":
            return self._inspector.of(request["node"])
        number, page = request["node"], request["page"]
        scene = self._atlas.scene_of(number)
        if request["want"] == "filters":
            return filter_thumbnails(scene.graph, self._atlas.boxes[number], page)
        value = self._output_of(number)
        numbers = real_numbers(self._tensors[value.name], value.quant)
        return feature_thumbnails(numbers, axis_roles(scene.graph).get(value.name), page)


def _json(data: object) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


def model_page(model: Model) -> str:
    """A self-contained HTML page of the graph."""
    with closing(GraphWidget(model)) as view:
        return view._page()
