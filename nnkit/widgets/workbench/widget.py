"""The workbench's widget: it shows a Session, and turns the browser's requests into changes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import traitlets

from nnkit.data.datasets import Dataset
from nnkit.edits import EditPass
from nnkit.edits.base import EDITS
from nnkit.errors import InputError
from nnkit.ir import layers_of
from nnkit.model import Model
from nnkit.passes.base import Transform
from nnkit.passes.options import parameters_of
from nnkit.render.text import visible
from nnkit.widgets.common import assets
from nnkit.widgets.common.requests import Request, answer_requests, typed_path
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.graph.widget import static_html
from nnkit.widgets.workbench.edit_forms import EXAMPLES, EditForm
from nnkit.widgets.workbench.editing import Editor
from nnkit.widgets.workbench.fields import changed_values, fields_of
from nnkit.widgets.workbench.marks import Marks, marks_of, summary_of
from nnkit.widgets.workbench.script import Script, arguments_of
from nnkit.widgets.workbench.session import Entry, Session
from nnkit.widgets.workbench.steps import WorkbenchStep

_SOURCE = -1
"""The number of the stage before any step."""


class Workbench(assets.Widget):
    """Passes and edits on a model, stage by stage. `nnkit.explore` makes it."""

    _esm, _css = assets.frontend(
        "workbench", ["workbench.js", "workbench.css"], ["requests.js", "forms.js", "forms.css"]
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
        self._revisions = itertools.count()
        self._content_of = functools.lru_cache(4)(self._numbered_content)
        self._selected: str | None = None
        self._show(len(self._session.entries) - 1)
        answer_requests(self, self._answer)

    @property
    def passes(self) -> list[Transform]:
        """The ticked steps, for `Model.apply` or `nnkit.run_pipeline`."""
        return [step.transform for step in self._session.steps]

    @property
    def code(self) -> str:
        """Python that makes `changed`, the current model, of `model`, the one that was given."""
        return str(Script(self._session.steps))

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
        session, number = self._session, request.get("number", _SOURCE)
        if request["revision"] != self._state["revision"]:  # its numbers may mean other things now
            if request["action"] in ("check", "select"):
                return None
            raise InputError("the workbench has changed meanwhile; try again")
        match request["action"]:
            case "show":
                self._show(number)
            case "select":
                self._select(request["side"], request["node"])
            case "check":
                session.check(number)
                self._show_checks()
            case "add":
                step = _configured(session.spare[number], request.get("fields", {}))
                self._insert(len(session.entries), [step])
            case "add_edit":
                edit = self._edit_forms()[number].edit(request["fields"])
                self._insert(len(session.entries), [WorkbenchStep.of(edit)])
            case "repeat":
                self._insert(len(session.entries), [session.entries[number].step])
            case "tick":
                session.put(number, Entry(session.entries[number].step, request["ticked"]))
                self._show(number)
            case "configure":
                step = _configured(session.entries[number].step, request["fields"])
                session.put(number, Entry(step))
                self._show(number)
            case "move":
                session.move(number, request["to"])
                self._show(request["to"])
            case "remove":
                session.remove(number)
                self._show(self._shown - (number <= self._shown))
            case "edit":
                self._edit(request)
            case "undo":
                self.undo()
            case "redo":
                self.redo()
            case "export":
                return self._export(request["path"], request["replace"])
        return None

    def _edit(self, request: Request) -> None:
        if self._selected is None:
            raise InputError("select a layer first")
        step = WorkbenchStep.of(Editor(self._models[-1].graph, self._selected).edit(request))
        self._insert(self._shown + 1, [step])

    def _edit_forms(self) -> list[EditForm]:
        return [EditForm.new(name, self._session.model.graph) for name in EXAMPLES]

    def _export(self, text: str, replace: bool) -> dict[str, Any]:
        path = typed_path(text)
        if path.is_file() and not replace and not self.model.module.was_read_from(path):
            return {"exists": visible(f"{path} exists.")}
        self.model.save(path)
        return {"done": visible(f"Saved {path}, {path.stat().st_size:,} bytes.")}

    def _numbered_content(self, model: Model) -> tuple[int, GraphContent]:
        """The number tells a view whether it has that graph on screen already."""
        return next(self._revisions), GraphContent(model)

    def _show(self, number: int) -> None:
        session = self._session
        stage = None if number == _SOURCE else session.stage(number)
        self._shown = number
        self._clicked: dict[int, int | None] = {}
        self._models = [stage.before, stage.model] if stage else [session.model_at(number)]
        self._marks = marks_of(stage) if stage else Marks({}, {}, {})
        contents = [self._content_of(model) for model in self._models]
        with self.hold_sync():
            self._graphs = [{"key": key, "data": content.data} for key, content in contents]
            self._state = {
                "revision": next(self._revisions),
                "name": visible(session.source.name),
                "stem": visible(Path(session.source.name).stem),
                "shown": number,
                "steps": [self._listed(at) for at in range(len(session.entries))],
                "spare": [_described(step) for step in session.spare],
                "edits": [
                    {"name": x.name, "doc": _doc(inspect.getdoc(EDITS[x.name])), "fields": x.fields}
                    for x in self._edit_forms()
                ],
                "captions": [*map(_caption, self._models, self._marks[: len(self._models)])],
                "code": self.code,
                "can_undo": session.can_undo,
                "can_redo": session.can_redo,
            }
            self._selected = self._marks.renamed.get(self._selected or "", self._selected)
            self._show_checks()
        self.set_trait("model", session.model)

    def _listed(self, number: int) -> dict[str, Any]:
        step, is_ticked = self._session.entries[number]
        stage = self._session.stage(number)
        summary = visible(summary_of(stage)) if stage else "not ticked"
        return {**_described(step), "ticked": is_ticked, "summary": summary}

    def _show_checks(self) -> None:
        checks = map(self._session.known_check, range(len(self._session.entries)))
        self._checks = [c and {"status": c.status, "verdict": visible(c.verdict)} for c in checks]
        self._show_selection()

    def _select(self, side: int, node: int | None) -> None:
        content = self._content_of(self._models[side])[1]
        # A layer of a subgraph may have the name of one in the main graph.
        is_main = node is None or node in content.atlas.scenes[0].numbers
        name = content.name_of(node) if is_main else None
        is_before = side < len(self._models) - 1
        self._selected = self._marks.renamed.get(name, name) if name and is_before else name
        self._clicked = {side: node}
        self._show_selection()

    def _show_selection(self) -> None:
        name, contents = self._selected, [self._content_of(model)[1] for model in self._models]
        earlier = next((old for old, new in self._marks.renamed.items() if new == name), name)
        names = [earlier, name][-len(contents) :]
        nodes = [content.number_of(each) for content, each in zip(contents, names, strict=True)]
        check = None if self._shown == _SOURCE else self._session.known_check(self._shown)
        culprits = dict.fromkeys(check.culprits if check else (), "culprit")
        marks: list[Any] = [self._marks.before | culprits, self._marks.after][-len(contents) :]
        form = None if name is None else Editor(self._models[-1].graph, name).form()
        if name is None and any(node is not None for node in self._clicked.values()):
            hint = "Only layers of the main graph can be edited."
        elif name and nodes[0] is not None and form is None:
            hint = f"This step has removed {visible(name)}."
        else:
            hint = "Click a layer or an input to edit it."
        self._selection = {
            "nodes": [self._clicked.get(side, node) for side, node in enumerate(nodes)],
            "marks": [content.marks(each) for content, each in zip(contents, marks, strict=True)],
            "form": form,
            "hint": hint,
        }

    def _repr_mimebundle_(self, **kwargs: Any) -> assets.Bundle:
        rows = [
            [str(number), step["name"], step["arguments"], step["summary"]]
            for number, step in enumerate(self._state["steps"], 1)
        ]
        static = assets.html(
            "workbench/templates/workbench.html",
            picture=static_html(self.model),
            columns=("", "step", "arguments", "changes"),
            rows=rows,
            code=self.code,
        )
        return self._bundle(static, repr(self))

    def __repr__(self) -> str:
        return visible(f"<Workbench of {len(self._session.steps)} steps: {self.model!r}>")


def _described(step: WorkbenchStep) -> dict[str, Any]:
    edit = step.function
    return {
        "name": visible(step.name),
        "arguments": visible(arguments_of(step)),
        "doc": _doc(step.doc),
        "fields": EditForm.of(edit).fields
        if isinstance(edit, EditPass)
        else fields_of(step.options),
        "is_edit": step.is_edit,
    }


def _doc(text: str | None) -> str:
    return "\n".join(visible(" ".join(part.split())) for part in (text or "").split("\n\n"))


def _caption(model: Model, marks: dict[str, str]) -> str:
    counts = [f"{count} {mark}" for mark, count in sorted(Counter(marks.values()).items())]
    return " · ".join([f"{len(layers_of(model.graph))} layers", *counts])


def _configured(step: WorkbenchStep, typed: dict[str, Any]) -> WorkbenchStep:
    if isinstance(step.function, EditPass):
        return WorkbenchStep.of(EditForm.of(step.function).edit(typed))
    annotations = {name: p.annotation for name, p in parameters_of(step.function).items()}
    changed = changed_values(typed, step.options, annotations)
    return step.configured({**step.given, **changed}) if changed else step
