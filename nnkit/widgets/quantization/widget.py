"""The quantization widget: it shows a session, and turns the browser's requests into changes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import traitlets

from nnkit.errors import InputError
from nnkit.model import Model
from nnkit.quantization.recipe import FLOAT
from nnkit.quantization.report import QuantizationReport
from nnkit.render.overlay import numeric_overlay
from nnkit.render.short_names import short_names
from nnkit.render.text import number_text, visible
from nnkit.widgets.common import assets
from nnkit.widgets.common.requests import Request, answer_requests
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.graph.stand_in import static_html
from nnkit.widgets.quantization.ranges import tensors_of
from nnkit.widgets.quantization.session import QuantizationSession, nodes_of

if TYPE_CHECKING:
    import pandas as pd

_STATIC_ROWS = 20


class QuantizationWidget(assets.Widget):
    """What quantizing costs, layer by layer. `nnkit.explore_quantization` makes it."""

    _esm, _css = assets.frontend(
        "quantization",
        ["charts.js", "quantization.js"],
        ["requests.js", "forms.js"],
    )

    model = traitlets.Instance(Model, read_only=True)
    """The quantized model, with its `report`."""
    selected = traitlets.Unicode(None, allow_none=True)
    """The name of the selected layer, or None."""

    _graph = traitlets.Dict().tag(sync=True)
    _state = traitlets.Dict().tag(sync=True)
    _layer = traitlets.Dict().tag(sync=True)

    def __init__(self, session: QuantizationSession) -> None:
        self._session, self._content = session, GraphContent(session.source)
        atlas = self._content.atlas
        # A box may hold several source layers, and a pass may have renamed it.
        self._layers: dict[int, str] = {}
        self._boxes: dict[str, int] = {}
        for number in atlas.scenes[0].numbers:
            layer = atlas.boxes[number].layer
            for source in (x for node in (layer.nodes if layer else ()) for x in node.sources):
                self._boxes[source.name] = number
                if source.name in session.layers:
                    self._layers[number] = session.layers[source.name]
        self._short = short_names(session.layers.values(), 30)
        self._costs = session.costs.to_dict("records")
        # Merged layers share a colour, or a MatMul would have none and its bias's Add all.
        by_layer = {x["layer"]: 100 * x["error"] for x in self._costs}
        errors = [(n, by_layer[x]) for n, x in self._layers.items() if x in by_layer]
        self._overlay = numeric_overlay(atlas.children, errors, "output error in %")
        super().__init__(_graph={"data": self._content.data, "overlay": self._overlay.as_json()})
        self._subject = session.source.name
        self._show()
        self.selected = next((x["layer"] for x in self._costs), None)
        answer_requests(self, self._answer)

    @property
    def recipe(self) -> dict[str, Any]:
        """The choices so far, for `nnkit.quantize(..., recipe=...)`."""
        return self._session.recipe.as_dict()

    @property
    def code(self) -> str:
        """Python that makes `small`, the current model, of the model and the inputs given."""
        return self._session.code

    @property
    def sensitivity(self) -> pd.DataFrame:
        """The table of `nnkit.sensitivity`, with no layer kept wider."""
        return self._session.costs.copy()

    def keep(self, layer: str, precision: str = FLOAT) -> None:
        """Keep a layer in that precision, and quantize again. The model's own undoes that."""
        if (name := self._layers.get(self._box_of(layer))) is None:
            raise InputError(f"{layer!r} computes nothing that is quantized")
        self._session.keep([name], precision)
        self._show()

    def reset(self) -> None:
        """Keep no layer wider."""
        self._restore({})

    def _restore(self, state: Any) -> None:
        self._session.set_layers(state)
        self._show()

    def _box_of(self, name: str) -> int:
        if (number := self._boxes.get(name, self._content.number_of(name))) is None:
            model = self._session.source.name
            raise InputError(f"{model} has no layer {name!r}; its summary() lists them")
        return number

    @traitlets.validate("selected")
    def _check_name(self, proposal: dict[str, Any]) -> Any:
        if proposal["value"] is not None:
            self._box_of(proposal["value"])
        return proposal["value"]

    @traitlets.observe("selected")
    def _follow_selection(self, _: object) -> None:
        self._layer = {} if self.selected is None else self._details(self._box_of(self.selected))

    def _answer(self, request: Request) -> None:
        if request["action"] == "reset":
            self.reset()
        elif request["action"] == "keep":
            layer = self._layers[request["node"]]
            layers = self._session.narrow_readers(layer) if request.get("readers") else [layer]
            self._session.keep(layers, request["precision"])
            self._show()
        else:
            is_main = request["node"] in self._content.atlas.scenes[0].numbers
            self.selected = self._content.name_of(request["node"]) if is_main else None

    def _show(self) -> None:
        session = self._session
        report, own = session.trial.model.report, session.recipe.precision
        kept = {x: session.precision_of(x) for x in dict.fromkeys(session.layers.values())}
        wider = {name: precision for name, precision in kept.items() if precision != own}
        with self.hold_sync():
            self._state = {
                "name": visible(session.source.name),
                "precisions": session.precisions,
                "figures": _figures(report),
                "plain": _figures(session.plain.model.report) if session.recipe.layers else None,
                "float_size": number_text(report.float_bytes, "B"),
                "held_out": report.held_out_count,
                "is_ruined": report.is_ruined,
                "rows": [self._row(x) | {"kept": wider.get(x["layer"])} for x in self._costs],
                "marks": {str(self._boxes[name]): "wider" for name in wider},
                "code": self.code,
            }
            self._follow_selection(None)
            summary = f"{len(wider)} layer{'s' * (len(wider) != 1)} kept wider"
            self._keep(dict(session.recipe.layers), summary, self._state["code"])
        self.set_trait("model", session.trial.model)

    def _row(self, cost: dict[Any, Any]) -> dict[str, Any]:
        name = cost["layer"]
        texts = {"layer": visible(name), "short": self._short[name], "op": visible(cost["op"])}
        return cost | texts | {"node": self._boxes[name]}

    def _details(self, number: int) -> dict[str, Any]:
        session, box = self._session, self._content.atlas.boxes[number]
        facts: dict[str, Any] = {"node": number, "name": visible(box.name)}
        if (layer := self._layers.get(number)) is None:
            return facts | {"notes": ["It computes nothing that is quantized."]}
        calibration, notes = session.trial.calibration, []
        if self._boxes[layer] != number:
            notes.append(f"It is merged into {self._short[layer]}, and quantized with that.")
        precision, nodes = session.precision_of(layer), nodes_of(calibration, layer)
        reasons = [x for node in nodes if (x := calibration.placement.reasons.get(node.id))]
        if reasons and precision != FLOAT:
            subject = "It" if len(reasons) == len(nodes) else "A part of it"
            notes.append(f"{subject} stays in float32, as {reasons[0]}.")
        tensors = tensors_of(calibration, layer, session.unscaled)
        if not tensors and (
            tensors := tensors_of(session.plain.calibration, layer, session.unscaled)
        ):
            notes.append("The charts show it as it is with no layer kept wider.")
        cost = next((self._row(x) for x in self._costs if x["layer"] == layer), None)
        is_wider = precision != session.recipe.precision
        facts["readers"] = (
            [self._short[x] for x in session.narrow_readers(layer)] if is_wider else []
        )
        return facts | {"precision": precision, "notes": notes, "tensors": tensors, "cost": cost}

    def _repr_mimebundle_(self, **kwargs: Any) -> assets.Bundle:
        session = self._session
        rows = [
            [x["short"], x["op"], f"{x['error']:.2%}", f"{x['share']:.1%}", x["kept"] or ""]
            for x in self._state["rows"][:_STATIC_ROWS]
        ]
        static = assets.html(
            "quantization/templates/quantization.html",
            lines=repr(session.trial.model.report).split("\n"),
            is_ruined=self._state["is_ruined"],
            picture=static_html(session.source, self._overlay),
            columns=("costliest layers", "op", "error at the outputs", "share", "kept in"),
            rows=rows,
            code=self._state["code"],
        )
        return self._bundle(static)

    def __repr__(self) -> str:
        report = self._session.trial.model.report
        return visible(f"<Quantization of {self._session.source.name}: {report.quality}>")


def _figures(report: QuantizationReport) -> dict[str, str]:
    shares = {
        "agreement": report.agreement,
        "expected agreement": report.expected_agreement,
        "output error": report.error,
    }
    texts = {
        label: "< 0.01%" if 0 < share < 1e-4 else f"{share:.2%}"
        for label, share in shares.items()
        if share is not None
    }
    return {"weights": f"{report.weight_bytes:,} B", **texts}
