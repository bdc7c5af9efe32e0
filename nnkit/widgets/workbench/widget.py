"""The workbench's widget: it shows a Session, and turns the browser's requests into changes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import traitlets

from nnkit.data.datasets import Dataset
from nnkit.edits import EditPass
from nnkit.edits.base import EDITS
from nnkit.edits.typed import arguments_of_edit
from nnkit.errors import InputError
from nnkit.model import Model
from nnkit.passes.base import Transform
from nnkit.passes.options import parameters_of
from nnkit.render.text import visible
from nnkit.widgets.common import assets
from nnkit.widgets.common.requests import Request, answer_requests, typed_path
from nnkit.widgets.graph.stand_in import static_html
from nnkit.widgets.workbench.edit_forms import EXAMPLES, EditForm
from nnkit.widgets.workbench.fields import changed_values, fields_of
from nnkit.widgets.workbench.script import Script
from nnkit.widgets.workbench.session import Entry, Session
from nnkit.widgets.workbench.sides import Side, Sides
from nnkit.widgets.workbench.steps import WorkbenchStep
from nnkit.widgets.workbench.stored import StoredSteps

_SOURCE = -1
"""The number of the stage before any step."""
_COMMONEST = ("simplify", "to_nchw", "to_nhwc", "quantize")


class Workbench(assets.Widget):
    """Passes and edits on a model, stage by stage. `nnkit.explore` makes it."""

    _esm, _css = assets.frontend(
        "workbench",
        ["steps.js", "panels.js", "panes.js", "workbench.js"],
        ["requests.js", "forms.js"],
    )

    model = traitlets.Instance(Model, read_only=True)
    """The model after the last ticked step."""
    verify = traitlets.Bool(True).tag(sync=True)
    """Whether a view has each stage compared with the one before it."""

    _state = traitlets.Dict().tag(sync=True)
    _graphs = traitlets.List().tag(sync=True)  # type: ignore[var-annotated]
    _checks = traitlets.List().tag(sync=True)  # type: ignore[var-annotated]
    _selection = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        model: Model,
        passes: Iterable[Transform],
        inputs: Dataset | None,
        verify: bool,
        preprocess: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, Model) or not isinstance(passes, Iterable):
            raise InputError(
                "write explore(model, [passes.simplify, ...]), with a Model and a list"
            )
        self._session = Session(
            model, [WorkbenchStep.of(each) for each in passes], inputs, preprocess
        )
        super().__init__(verify=bool(verify))
        self._stored, keys = StoredSteps(self._session), itertools.count()
        self._side_of = functools.lru_cache(4)(lambda model: Side(model, next(keys)))
        self._picture_of = functools.lru_cache(1)(static_html)
        self._sides = Sides([], None)
        self._show(len(self._session.entries) - 1)
        answer_requests(self, self._answer)

    @property
    def passes(self) -> list[Transform]:
        """The ticked steps, for `Model.apply` or `nnkit.run_pipeline`."""
        return [step.transform for step in self._session.steps]

    @property
    def code(self) -> str:
        """Python that makes `changed`, the current model, of the one that was given."""
        return str(Script(self._session.source, self._session.steps))

    def apply(self, *passes: Transform) -> None:
        """Add passes or edits at the end of the list. One undo takes them all back."""
        self._insert(len(self._session.entries), [WorkbenchStep.of(each) for each in passes])

    def undo(self) -> None:
        """Take the last change to the list back."""
        self._travel(self._session.undo)

    def redo(self) -> None:
        """Make the change again that `undo` took back."""
        self._travel(self._session.redo)

    def _travel(self, go: Callable[[], None]) -> None:
        old = self._session.entries
        go()
        new = self._session.entries
        alike = len([*itertools.takewhile(lambda p: p[0] == p[1], zip(old, new, strict=False))])
        self._show(alike - (len(new) < len(old)))

    def _insert(self, number: int, steps: list[WorkbenchStep]) -> None:
        self._session.insert(number, steps)
        self._show(number + len(steps) - 1)

    def _answer(self, request: Request) -> dict[str, Any] | None:
        """Requests may have waited behind others, so they name steps and graphs by their keys."""
        session, action = self._session, request["action"]
        if "key" in request:
            if action != "check" or request["key"] in (entry.key for entry in session.entries):
                self._answer_for(session.number_of(request["key"]), request)
            return None
        match action:
            case "show":
                self._show(_SOURCE)
            case "step":
                self._show(max(_SOURCE, min(self._shown + request["by"], len(session.entries) - 1)))
            case "select":
                self._select(request)
            case "add" if not session.is_listed(step := session.offered[request["pass"]]):
                self._insert(len(session.entries), [_configured(step, request["fields"])])
            case "add_edit":
                edit = EditForm.new(request["edit"], session.model.graph).edit(request["fields"])
                self._insert(len(session.entries), [WorkbenchStep.of(edit)])
            case "edit":
                self._edit(request)
            case "undo" if session.can_undo:
                self.undo()
            case "redo" if session.can_redo:
                self.redo()
            case "export":
                return self._export(request["path"], request["replace"])
        return None

    def _answer_for(self, number: int, request: Request) -> None:
        session = self._session
        step = session.entries[number].step
        match request["action"]:
            case "check":
                session.check(number)
                return self._show_checks()
            case "repeat":
                return self._insert(len(session.entries), [step])
            case "tick":
                session.put(number, Entry(step, request["ticked"]))
            case "configure":
                session.put(number, Entry(_configured(step, request["fields"])))
            case "move":
                to = max(0, min(number + request["by"], len(session.entries) - 1))
                session.move(number, to)
                number = to
            case "remove":
                session.remove(number)
                number = self._shown - (number <= self._shown)
        return self._show(number)

    def _select(self, request: Request) -> None:
        keys = [side.key for side in self._sides.sides]
        if keys == request["graphs"]:
            self._sides.select(request["side"], request["node"])
            self._show_selection()

    def _edit(self, request: Request) -> None:
        is_current = request["graph"] == self._sides.sides[-1].key
        if not (is_current and (editor := self._sides.editor(request["box"]))):
            raise InputError("the model has changed since that click, so make the edit again")
        self._insert(self._shown + 1, [WorkbenchStep.of(editor.edit(request))])

    def _export(self, text: str, replace: bool) -> dict[str, Any]:
        path = Path(text) if replace else typed_path(text)
        if path.is_file() and not replace and not self.model.module.was_read_from(path):
            return {"exists": visible(f"{path} exists."), "path": str(path)}
        self.model.save(path)
        return {"done": visible(f"Saved {path}, {path.stat().st_size:,} bytes.")}

    def _restore(self, state: Any) -> None:
        self._session.replace_all(self._stored.entries(state))
        self._show(len(self._session.entries) - 1)

    def _show(self, number: int) -> None:
        session, earlier = self._session, self._sides
        stage = None if number == _SOURCE else session.stage(number)
        models = [stage.before, stage.model] if stage else [session.model_at(number)]
        self._shown, self._sides = number, Sides([*map(self._side_of, models)], stage)
        self._sides.select_as(earlier)
        script = Script(session.source, session.steps)
        code = str(script)
        offered = sorted(enumerate(session.offered), key=lambda pair: _rank(pair[1]))
        with self.hold_sync():
            self._graphs = [{"key": x.key, "data": x.content.data} for x in self._sides.sides]
            self._state = {
                "name": visible(session.source.name),
                "file": visible(_file_for(session.source)),
                "shown": number,
                "steps": [self._listed(at, script) for at in range(len(session.entries))],
                "offered": [
                    {**_described(step, script), "pass": at, "is_listed": session.is_listed(step)}
                    for at, step in offered
                ],
                "edits": [_offered_edit(name, session.model) for name in EXAMPLES],
                "captions": self._sides.captions,
                "pairs": list(self._sides.pairs.items()),
                "warning": visible(session.warnings[stage]) if stage else "",
                "code": code,
                "can_undo": session.can_undo,
                "can_redo": session.can_redo,
            }
            self._show_checks()
            count = len(session.entries)
            summary = f"{count} step{'s' * (count != 1)} for {session.source.name}"
            self._keep(self._stored.state(), summary, code)
        self.set_trait("model", session.model)

    def _listed(self, number: int, script: Script) -> dict[str, Any]:
        step, is_ticked, key = self._session.entries[number]
        stage = self._session.stage(number)
        summary = visible(stage.summary) if stage else "not ticked"
        return {**_described(step, script), "key": key, "ticked": is_ticked, "summary": summary}

    def _show_checks(self) -> None:
        checks = map(self._session.known_check, range(len(self._session.entries)))
        self._checks = [c and {"status": c.status, "verdict": visible(c.verdict)} for c in checks]
        self._show_selection()

    def _show_selection(self) -> None:
        check = None if self._shown == _SOURCE else self._session.known_check(self._shown)
        self._selection = self._sides.selection(check.culprits if check else ())

    def _repr_mimebundle_(self, **kwargs: Any) -> assets.Bundle:
        rows = [
            [str(number), step["name"], step["arguments"], step["summary"]]
            for number, step in enumerate(self._state["steps"], 1)
        ]
        static = assets.html(
            "workbench/templates/workbench.html",
            picture=self._picture_of(self.model),
            columns=("", "step", "arguments", "changes"),
            rows=rows,
            code=self.code,
        )
        return self._bundle(static)

    def __repr__(self) -> str:
        return visible(f"<Workbench of {len(self._session.steps)} steps: {self.model!r}>")


def _described(step: WorkbenchStep, script: Script) -> dict[str, Any]:
    """An edit inside a subgraph is listed as that edit."""
    inner, within = step, ""
    while inner.is_edit and inner.name == "inside":
        given = arguments_of_edit(cast("EditPass", inner.function))
        inner, within = WorkbenchStep.of(given["change"]), f" in {given['subgraph']}"
    edit = step.function
    return {
        "name": visible(inner.name + within),
        "arguments": visible(script.arguments(inner)),
        "doc": _doc(inner.doc),
        "fields": EditForm.of(edit).fields
        if isinstance(edit, EditPass)
        else fields_of(
            {k: "" if x is step.defaults.get(k) is None else x for k, x in step.options.items()}
        ),
        "is_edit": step.is_edit,
    }


def _file_for(model: Model) -> str:
    path = Path(model.name)
    return f"{path.stem}_changed{'.tflite' if path.suffix.lower() == '.tflite' else '.onnx'}"


def _rank(step: WorkbenchStep) -> int:
    return -1 if step.is_own else (*_COMMONEST, step.name).index(step.name)


def _offered_edit(name: str, model: Model) -> dict[str, Any]:
    fields = EditForm.new(name, model.graph).fields
    return {"name": name, "doc": _doc(inspect.getdoc(EDITS[name])), "fields": fields}


def _doc(text: str | None) -> str:
    return "\n".join(visible(" ".join(part.split())) for part in (text or "").split("\n\n"))


def _configured(step: WorkbenchStep, typed: dict[str, Any]) -> WorkbenchStep:
    """An empty field has its default."""
    if isinstance(step.function, EditPass):
        return WorkbenchStep.of(EditForm.of(step.function).edit(typed))
    annotations = {name: p.annotation for name, p in parameters_of(step.function).items()}
    filled = {key: text for key, text in typed.items() if str(text).strip()}
    changed = changed_values(filled, step.options, annotations)
    kept = {key: x for key, x in step.given.items() if key in filled or key not in typed}
    return step.configured(kept | changed) if changed or len(kept) < len(step.given) else step
