"""The workbench without its view: a list of steps, their stages, and undo."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import Any, Literal, NamedTuple, cast
from weakref import WeakKeyDictionary

from nnkit.comparing import compare
from nnkit.data.datasets import Dataset, several_inputs
from nnkit.data.feeds import checked_feeds
from nnkit.data.images import Preprocessing
from nnkit.errors import GraphError, InputError, NNKitError
from nnkit.formats import preprocessing_for
from nnkit.ir import Array, Graph
from nnkit.model import Model
from nnkit.passes.base import ModulePass
from nnkit.pipeline import Stage
from nnkit.quantization.report import QuantizationReport
from nnkit.quantization.samples import kept_inputs
from nnkit.quantizing import QuantizedModel, quantize
from nnkit.widgets.workbench.quantizing import QuantizePass
from nnkit.widgets.workbench.steps import BUILT_IN, WorkbenchStep

MAX_CHECKED_BYTES = 1_000_000_000
"""A check starts unasked and holds several runs, so a mistyped shape could end the kernel."""


class Entry(NamedTuple):
    step: WorkbenchStep
    is_ticked: bool = True
    key: int = -1
    """Stays with it wherever it moves. A session gives it."""


class Check(NamedTuple):
    """What comparing a stage with the one before found. A report's tensors are too many to keep."""

    status: Literal["same", "close", "different", "unknown"]
    verdict: str
    culprits: tuple[str, ...] = ()


_INTENDED = Check("unknown", "Not compared: this edit is meant to change the inputs or outputs")

Entries = tuple[Entry, ...]
Lineage = tuple[WorkbenchStep, ...]
"""The ticked steps that lead to a stage, which identify it."""


class Session:
    """Every change runs the new list first, so one that is refused leaves everything as it was."""

    def __init__(
        self,
        source: Model,
        steps: Iterable[WorkbenchStep] = (),
        inputs: Dataset | None = None,
        preprocess: Mapping[str, Any] | None = None,
    ):
        self.source = source
        self.entries: Entries = ()
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs  # each step reads them
        options = preprocessing_for(source.module, preprocess)
        self._feeds = None if inputs is None else _first_input(source.graph, inputs, options)
        self.quantize = QuantizePass(inputs, preprocess)
        self._past: list[Entries] = []
        self._future: list[Entries] = []
        self._stages: dict[Lineage, Stage] = {}
        self._checks: dict[Lineage, Check] = {}
        self._keys = count()
        self.offered = [WorkbenchStep(each) for each in (*BUILT_IN.values(), self.quantize)]
        """The passes that can be ticked. A user's own are appended, so none changes its place."""
        self.warnings: WeakKeyDictionary[Stage, str] = WeakKeyDictionary()
        self._become(self._entries(steps))

    @property
    def steps(self) -> Lineage:
        return _lineage(self.entries)

    @property
    def model(self) -> Model:
        return self.model_at(len(self.entries) - 1)

    def is_listed(self, step: WorkbenchStep) -> bool:
        return any(step.function is entry.step.function for entry in self.entries)

    def number_of(self, key: int) -> int:
        if not (found := [at for at, entry in enumerate(self.entries) if entry.key == key]):
            raise InputError("that step has been removed meanwhile")
        return found[0]

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def model_at(self, number: int) -> Model:
        """After the ticked entries up to that one; -1 is the source."""
        steps = _lineage(self.entries[: number + 1])
        return self._stages[steps].model if steps else self.source

    def stage(self, number: int) -> Stage | None:
        """What the entry with that number did; None if it is not ticked."""
        is_ticked = self.entries[number].is_ticked
        return self._stages[_lineage(self.entries[: number + 1])] if is_ticked else None

    def insert(self, number: int, steps: Sequence[WorkbenchStep]) -> None:
        self._change((*self.entries[:number], *self._entries(steps), *self.entries[number:]))

    def remove(self, number: int) -> None:
        self._change((*self.entries[:number], *self.entries[number + 1 :]))

    def put(self, number: int, entry: Entry) -> None:
        entry = entry._replace(key=self.entries[number].key)
        self._change((*self.entries[:number], entry, *self.entries[number + 1 :]))

    def replace_all(self, entries: Iterable[Entry]) -> None:
        self._change(tuple(entry._replace(key=next(self._keys)) for entry in entries))

    def move(self, number: int, to: int) -> None:
        entries = list(self.entries)
        entries.insert(to, entries.pop(number))
        self._change(tuple(entries))

    def undo(self) -> None:
        self._travel(self._past, self._future, "undo")

    def redo(self) -> None:
        self._travel(self._future, self._past, "redo")

    def known_check(self, number: int) -> Check | None:
        if (stage := self.stage(number)) is None:
            return None
        if isinstance(stage.model, QuantizedModel):
            return _quality(stage.model.report)
        return self._checks.get(_lineage(self.entries[: number + 1]))

    def check(self, number: int) -> Check | None:
        """Compare the entry's stage with the model before it, unless that has been done."""
        if (stage := self.stage(number)) and not self.known_check(number):
            # With other inputs or outputs, a comparison would blame a layer that is right.
            step = self.entries[number].step
            is_edit = isinstance(step.function, ModulePass) or step.name == "set_input_shape"
            is_intended = is_edit and stage.before.graph.log != stage.model.graph.log
            check = _INTENDED if is_intended else self._compared(stage)
            self._checks[_lineage(self.entries[: number + 1])] = check
        return self.known_check(number)

    def _entries(self, steps: Iterable[WorkbenchStep]) -> Entries:
        """`nnkit.quantize` stands for the step that has the workbench's inputs."""
        own, public = WorkbenchStep(self.quantize), cast("object", quantize)
        steps = (own.configured(x.given) if x.function is public else x for x in steps)
        return tuple(Entry(step, key=next(self._keys)) for step in steps)

    def _compared(self, stage: Stage) -> Check:
        if (size := max(map(_tensor_bytes, (stage.before, stage.model)))) > MAX_CHECKED_BYTES:
            reason = f"a run makes {size / 1e9:.1f} GB of tensors; nnkit.compare has no such limit"
            return Check("unknown", f"Not checked: {reason}")
        feeds, remark = self._feeds, ""
        try:
            feeds = feeds and checked_feeds(stage.before.graph, feeds)
        except InputError:
            feeds, remark = None, ", on noise: your inputs do not fit this stage"
        try:
            report = compare(stage.before, stage.model, inputs=feeds)
        except NNKitError as error:
            return Check("unknown", f"Not checked: {error}")
        if report.result == "different":
            return Check("different", report.verdict + remark, tuple(report.culprits))
        return Check("same" if report.ok else "unknown", report.verdict + remark)

    def _change(self, entries: Entries) -> None:
        if entries != (old := self.entries):
            self._become(entries)
            self._past.append(old)
            self._future.clear()

    def _travel(self, start: list[Entries], end: list[Entries], verb: str) -> None:
        if not start:
            raise InputError(f"there is nothing to {verb}")
        old = self.entries
        self._become(start[-1])
        start.pop()
        end.append(old)

    def _become(self, entries: Entries) -> None:
        stages, model, steps = {}, self.source, _lineage(entries)
        for length, step in enumerate(steps, 1):
            stage = self._stages.get(steps[:length]) or self._run(step, model)
            stages[steps[:length]], model = stage, stage.model
        # Stages may hold a copy of all weights, so only those of one list ago are kept besides.
        last = self.steps
        kept = {last[:n]: self._stages[last[:n]] for n in range(1, len(last) + 1)}
        self._stages, self.entries = kept | stages, entries
        for step in (entry.step for entry in entries):
            is_new = all(step.function is not own.function for own in self.offered)
            if is_new and step.is_own:
                self.offered.append(step)

    def _run(self, step: WorkbenchStep, model: Model) -> Stage:
        """A notebook shows no warning that is raised during a click, so the view has to."""
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            stage = _run(step, model)
        for each in caught:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        texts = (str(each.message) for each in caught if each.category is UserWarning)
        self.warnings[stage] = " ".join(f"Warning: {x.rstrip('.')}." for x in dict.fromkeys(texts))
        return stage


def _lineage(entries: Entries) -> Lineage:
    return tuple(entry.step for entry in entries if entry.is_ticked)


def _first_input(graph: Graph, inputs: Any, options: Preprocessing) -> dict[str, Array]:
    with suppress(InputError):
        return {name: x.copy() for name, x in checked_feeds(graph, inputs).items()}
    several = several_inputs(graph, inputs)
    first = kept_inputs(graph, inputs if several is None else islice(several, 1), options)[0]
    return {x.name: first[x.name] for x in graph.own_inputs}


def _quality(report: QuantizationReport) -> Check:
    if report.is_ruined:
        return Check("different", f"Ruined. {report.quality}")
    return Check("unknown" if report.error is None else "close", report.quality)


def _tensor_bytes(model: Model) -> int:
    """A named dim counts as 1."""
    computed = (value for value in model.graph.values if value.data is None)
    return sum(
        value.dtype.itemsize * math.prod(dim for dim in value.shape if isinstance(dim, int))
        for value in computed
    )


def _run(step: WorkbenchStep, model: Model) -> Stage:
    start = time.perf_counter()
    try:
        transform = step.transform
        # `apply` would drop the report.
        result = (
            transform.quantized(model)
            if isinstance(transform, QuantizePass)
            else model.apply(transform)
        )
    except NNKitError as error:
        raise type(error)(f"{step.name}: {error}") from None
    except Exception as error:  # a user's own pass, or an option that a pass did not foresee
        raise GraphError(f"{step.name} raised {type(error).__name__}: {error}") from error
    return Stage(step.name, model, result, time.perf_counter() - start)
