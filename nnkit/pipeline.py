"""Running a list of passes so that every stage is kept, described and, on request, checked."""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from nnkit.comparing import compare
from nnkit.comparison.align.inputs import first_feeds
from nnkit.comparison.align.interface import Interface
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.layer_changes import LayerChanges, count_of, is_same_node, type_of
from nnkit.data.datasets import Dataset, labelled_feeds
from nnkit.errors import InputError, NNKitError
from nnkit.formats import preprocessing_for
from nnkit.ir import Array, Graph, Node, layers_of, subgraphs_of
from nnkit.model import Model
from nnkit.passes.base import Transform, name_of
from nnkit.report import Report

if TYPE_CHECKING:
    import pandas as pd

_OPTIONS = ("rtol", "atol", "steps", "seed", "backends")


class Changes(NamedTuple):
    """Nodes by their first output's name: `removed` from the model before, the others now."""

    added: list[str]
    removed: list[str]
    changed: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """One pass of a pipeline, with the models on either side of it."""

    name: str
    before: Model
    model: Model
    seconds: float
    report: Report | None = None
    """The comparison of `before` with `model`, if one was asked for and was possible."""
    doubt: str = ""
    """Why a verified pipeline could not tell whether the numbers are the same."""

    @functools.cached_property
    def changes(self) -> Changes:
        graphs = self.before.graph, self.model.graph
        old, new = ({n.outputs[0]: n for n in graph.nodes if n.outputs} for graph in graphs)
        both = (name for name in new if name in old)
        return Changes(
            added=[name for name in new if name not in old],
            removed=[name for name in old if name not in new],
            changed=[name for name in both if not _is_same(graphs, old[name], new[name])],
        )

    @functools.cached_property
    def layer_changes(self) -> LayerChanges:
        """What the workbench marks."""
        return LayerChanges(self.before.graph, self.model.graph)

    @property
    def ops(self) -> dict[str, int]:
        """By how many each op's count has changed, subgraphs included.

        Ops that only prepare their own layer's weights do not count.
        """
        counts = Counter(_counted_ops(self.model.graph))
        counts.subtract(_counted_ops(self.before.graph))
        return {op: count for op, count in sorted(counts.items()) if count}

    @property
    def summary(self) -> str:
        """What the pass changed, in one line that counts layers as `model.summary()` lists them."""
        parts = [f"{count:+} {op}" for op, count in self.layer_changes.counts.items()]
        marked, old, new = count_of(self.layer_changes.after), self.before.graph, self.model.graph
        if not parts and marked["added"]:
            parts.append(f"{marked['added']} replaced")
        if marked["changed"]:
            parts.append(f"{marked['changed']} changed")
        elif not parts and (count := len(old.values) - len(new.values)) > 0:
            parts.append(f"-{count} constants")
        if _interface(self.before) != _interface(self.model):
            parts.append("other inputs or outputs")
        return ", ".join(parts) or "nothing changed"

    @property
    def verdict(self) -> str:
        """What verification found; empty without it."""
        if self.doubt:
            return f"Not checked: {self.doubt}"
        return "" if self.report is None else self.report.verdict

    def __repr__(self) -> str:
        return f"<Stage {self.name}: {'. '.join(filter(None, (self.summary, self.verdict)))}>"


def _counted_ops(graph: Graph) -> Iterator[str]:
    computed = set(graph.inputs)
    for node in graph.nodes:
        if not computed.isdisjoint(node.inputs):
            computed.update(node.outputs)
        for inner in subgraphs_of(node):
            yield from _counted_ops(inner)
    for layer in layers_of(graph):
        running = [node for node in layer.nodes if not computed.isdisjoint(node.outputs)]
        yield from (node.op for node in running or layer.nodes)


def _interface(model: Model) -> list[object]:
    return [[(v.name, type_of(v)) for v in values] for values in (model.inputs, model.outputs)]


def _is_same(graphs: tuple[Graph, Graph], old: Node, new: Node) -> bool:
    inner = map(LayerChanges, subgraphs_of(old), subgraphs_of(new))
    return is_same_node(graphs, old, new) and not any(x.before or x.after for x in inner)


class History(Sequence[Stage]):
    """The stages of one run of a pipeline, in order. `nnkit.run_pipeline` makes it."""

    def __init__(self, source: Model, stages: Iterable[Stage]) -> None:
        self.source = source
        self._stages = tuple(stages)

    @overload
    def __getitem__(self, index: int) -> Stage: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Stage]: ...

    def __getitem__(self, index: int | slice) -> Stage | Sequence[Stage]:
        return self._stages[index]

    def __len__(self) -> int:
        return len(self._stages)

    @property
    def model(self) -> Model:
        """The model after the last pass."""
        return self[-1].model if self else self.source

    @property
    def culprit(self) -> Stage | None:
        """The first stage that was found to change the numbers."""
        checked = ((stage, stage.report) for stage in self if stage.report is not None)
        return next((stage for stage, report in checked if report.result == "different"), None)

    @property
    def ok(self) -> bool:
        """Every stage was verified, and found to keep the numbers."""
        return all(stage.report for stage in self)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each stage."""
        import pandas as pd

        rows = [(s.name, len(s.model.graph.nodes), s.summary, s.verdict, s.seconds) for s in self]
        return pd.DataFrame(rows, columns=["pass", "nodes", "changes", "verdict", "seconds"])

    def __repr__(self) -> str:
        lines = [
            f"{number}. {stage.name}: {'. '.join(filter(None, (stage.summary, stage.verdict)))}"
            for number, stage in enumerate(self)
        ]
        if culprit := self.culprit:
            lines.append(f"The first pass that changes the numbers is {culprit.name}.")
        return "\n".join(lines) or "<History of no passes>"


def run_pipeline(
    model: Model,
    passes: Iterable[Transform],
    *,
    verify: bool = False,
    inputs: Dataset | None = None,
    preprocess: Mapping[str, Any] | None = None,
    **tolerances: Any,
) -> History:
    """Apply the passes of a list in turn, and keep every stage.

    With `verify`, each stage is compared with the one before it, on seeded noise or on `inputs`,
    which are for `model`. They and the other options are as for `nnkit.compare`.
    """
    if not isinstance(model, Model) or not isinstance(passes, Iterable):
        raise InputError(
            "write run_pipeline(model, [passes.simplify, ...]), with a Model and a list"
        )
    stages, latest = [], model
    verifier = _Verifier(model, inputs, preprocess or {}, tolerances) if verify else None
    for number, transform in enumerate(passes):
        start, name = time.perf_counter(), name_of(transform)
        try:
            result = latest.apply(transform)
        except NNKitError as error:
            raise type(error)(f"pass {number}, {name}: {error}") from None
        seconds = time.perf_counter() - start
        report, doubt = verifier.check(latest, result) if verifier else (None, "")
        stages.append(Stage(name, latest, result, seconds, report, doubt))
        latest = result
    return History(model, stages)


class _Verifier:
    """Compares stage after stage, and keeps the user's inputs in the form that each takes."""

    def __init__(
        self,
        model: Model,
        inputs: Dataset | None,
        preprocess: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        if unknown := sorted(options.keys() - _OPTIONS):
            raise InputError(f"there is no option {unknown[0]!r}; there are {', '.join(_OPTIONS)}")
        self._options = options
        self._feeds: list[dict[str, Array]] | None = None
        if inputs is not None:
            labelled = labelled_feeds(
                model.graph, inputs, preprocessing_for(model.module, preprocess)
            )
            self._feeds = [feeds for _, feeds in labelled]

    def check(self, before: Model, after: Model) -> tuple[Report | None, str]:
        try:
            feeds, self._feeds = self._feeds, self._next_feeds(before, after)
            run = functools.partial(compare, before, after, inputs=feeds, **self._options)
            report = run()
            # A user's backend may not run what the pass has made, which would then go unchecked.
            if report and not isinstance((self._options.get("backends") or ["numpy"])[-1], str):
                on_numpy = run(backends=None)
                report = report if on_numpy else on_numpy
            return report, ""
        except NNKitError as error:
            return None, str(error)

    def _next_feeds(self, before: Model, after: Model) -> list[dict[str, Array]] | None:
        if self._feeds is None or before.inputs == after.inputs:
            return self._feeds
        if inner := _cut_at(before, after):
            runs = (feeds | before.run(feeds, keep=inner) for feeds in self._feeds)
            return [{value.name: run[value.name] for value in after.inputs} for run in runs]
        interface = Interface(GraphIndex(after.graph), GraphIndex(before.graph))
        return [first_feeds(interface, feeds) for feeds in self._feeds]


def _cut_at(before: Model, after: Model) -> list[str]:
    """The inputs of `after` that `before` computes."""
    graph = before.graph
    computed = {
        name
        for value in graph.values
        if graph.producer(value.name)
        for name in (value.name, *(origin.tensor for origin in value.origins))
    }
    return [v.name for v in after.inputs if v.name in computed and v.name not in graph.inputs]
