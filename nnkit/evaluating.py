"""The public `evaluate`: a classifier's accuracy against labels."""

from __future__ import annotations

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.backends.external.user import BackendLike
from nnkit.data.classes import score_indices
from nnkit.data.datasets import Dataset, labelled_feeds
from nnkit.data.labelled import Labels, labelled
from nnkit.data.labels import read_labels
from nnkit.data.scores import class_count
from nnkit.errors import InputError
from nnkit.files import PathLike
from nnkit.formats import preprocessing_for
from nnkit.ir import Array, Graph, Value
from nnkit.model import Model

if TYPE_CHECKING:
    import pandas as pd

Feeds = dict[str, Array]

# A free batch grows up to these. A larger one is no faster, and holds more in memory.
_MAX_BATCH = 32
_MAX_BATCH_ELEMENTS = 1 << 18
# From this many inputs on, labels that are off by one end a run early.
_ENOUGH_INPUTS = 64


class Evaluation:
    """What `evaluate` returns."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table

    @property
    def table(self) -> pd.DataFrame:
        """A row for each input: its label, the model's answer, and the label's rank."""
        return self._table

    @property
    def top1(self) -> float:
        """The share of inputs whose label has the highest score."""
        return float(self.table["top1"].mean())

    @property
    def top5(self) -> float:
        """The share of inputs whose label has one of the five highest scores."""
        return float(self.table["top5"].mean())

    def __str__(self) -> str:
        return f"top-1 {self.top1:.2%}, top-5 {self.top5:.2%}, on {len(self.table):,} inputs"

    def __repr__(self) -> str:
        return f"<Evaluation: {self}>"


class _Row(NamedTuple):
    input: str
    label: int
    predicted: int
    score: float
    rank: int


def evaluate(
    model: Model,
    inputs: Dataset,
    labels: Labels | None = None,
    *,
    backend: BackendLike = "numpy",
    preprocess: Mapping[str, Any] | None = None,
    classes: Sequence[str] | PathLike | None = None,
    offset: int | None = None,
    output: str | None = None,
) -> Evaluation:
    """A classifier's top-1 and top-5 accuracy, and a row for each input.

    `inputs` is a folder with a folder for each class, or a CSV file of files and their labels.
    Any other inputs, such as an array of samples, need `labels`: a class's number or name for each
    sample, or a file of them. `preprocess` has options for images, as for `compare`.

    `classes` names the scores in their order, by default as `model.labels` does. `offset` is the
    place among the scores of the label 0, which is 1 after a background class. `output` chooses
    among several outputs.

    >>> b = nnkit.Builder()
    >>> model = b.build(b.op("Softmax", b.input("x", (1, 3))))
    >>> nnkit.evaluate(model, np.eye(3, dtype="float32")[[0, 1, 2, 2]], [0, 1, 2, 0]).top1
    0.75
    """
    if not isinstance(model, Model):
        raise InputError(f"{model!r} is not a model; use nnkit.load first")
    if not isinstance(offset, Integral | None):
        raise InputError(f"offset must be a whole number, not {offset!r}")
    options, scores = preprocessing_for(model.module, preprocess), _scores(model.graph, output)
    count, batch = class_count(model.graph, scores), _batch_dim(model.graph, scores)
    graph = model.graph if batch is None else _with_any_batch(model.graph)
    items, given = labelled(graph, inputs, labels)
    if not given:
        raise InputError("there are no labelled inputs")
    truths, names = score_indices(given, _classes(model, classes, count), count, offset)

    rows: list[_Row] = []
    feeds = labelled_feeds(graph, items, options, "Evaluating")
    runner, next_check = model.compile(backend), _ENOUGH_INPUTS
    with closing(runner.backend):
        for titles, stacked in _batches(_samples(feeds, batch), batch):
            if len(rows) + len(titles) > len(truths):
                raise InputError(f"there are more inputs than the {len(truths)} labels")
            runner.reset()
            result = runner.run(stacked, dequantize=True)[scores.name]
            size = 1 if batch is None else len(next(iter(stacked.values())))
            if result.size != size * count:
                raise InputError(f"{scores.name!r} has several rows of scores for each input")
            wanted = truths[len(rows) : len(rows) + len(titles)]
            rows += map(_row, titles, wanted, result.reshape(size, count))
            if offset is None and len(rows) >= next_check:
                _refuse_shifted_labels(rows)
                next_check *= 2
    if len(rows) < len(truths):
        raise InputError(f"there are {len(truths)} labels for {len(rows)} inputs")
    if offset is None:
        _refuse_shifted_labels(rows)
    if failed := [row.input for row in rows if row.predicted < 0]:
        message = f"{len(failed)} of the inputs give NaN and count as wrong, first {failed[0]}"
        warnings.warn(message, stacklevel=2)
    return Evaluation(_table(rows, names))


def _scores(graph: Graph, output: str | None) -> Value:
    outputs = [y for y in graph.own_outputs if output in (None, y.name)]
    fitting = [y for y in outputs if class_count(graph, y)]
    if len(fitting) == 1:
        return fitting[0]
    listing = ", ".join(f"{y.name!r} ({y.type.real})" for y in fitting or graph.own_outputs)
    if fitting:
        raise InputError(f"choose the scores with output= (--scores) among {listing}")
    named = "" if output is None else f" {output!r}"
    raise InputError(
        f"{graph.name} has no output{named} with a score for each class; it has {listing}"
    )


def _batch_dim(graph: Graph, scores: Value) -> int | str | None:
    """The first dim of the inputs and the scores, or None if they have none in common."""
    values = (*graph.own_inputs, scores)
    if any(x.rank < 2 for x in values):
        return None
    sizes = {x.shape[0] for x in graph.own_inputs}
    fits = len(sizes) == 1 or all(isinstance(size, str) for size in sizes)
    first = values[0].shape[0]
    return (
        first if fits and (scores.shape[0] == first or isinstance(scores.shape[0], str)) else None
    )


def _with_any_batch(graph: Graph) -> Graph:
    """Only for reading inputs, which may come in batches of another size than the model's."""
    graph = graph.copy()
    for x in graph.own_inputs:
        graph.put_value(replace(x, type=x.type.with_shape(("samples", *x.shape[1:]))))
    return graph


def _classes(model: Model, classes: Sequence[str] | PathLike | None, count: int) -> list[str]:
    if isinstance(classes, str | os.PathLike):
        return read_labels(Path(classes), [count])
    if classes is None:  # they may be those of another output
        return model.labels if abs(len(model.labels) - count) <= 1 else []
    if isinstance(classes, Mapping | set) or not isinstance(classes, Iterable):
        raise InputError("classes must be a list of names in the order of the scores, or a file")
    return list(map(str, classes))


def _samples(feeds: Iterable[tuple[str, Feeds]], batch: object) -> Iterator[tuple[str, Feeds]]:
    for title, arrays in feeds:
        if batch is None or (size := len(next(iter(arrays.values())))) == 1:
            yield title, arrays
            continue
        for row in range(size):
            yield f"{title}[{row}]", {name: x[row : row + 1] for name, x in arrays.items()}


def _batches(
    samples: Iterable[tuple[str, Feeds]], batch: int | str | None
) -> Iterator[tuple[list[str], Feeds]]:
    """Neighbours of one shape are stacked. A fixed batch is filled up with its last sample."""
    for shapes, alike in itertools.groupby(samples, lambda s: [x.shape for x in s[1].values()]):
        elements = max(sum(int(np.prod(shape)) for shape in shapes), 1)
        fitting = max(min(_MAX_BATCH, _MAX_BATCH_ELEMENTS // elements), 1)
        size = fitting if isinstance(batch, str) else batch or 1
        while group := list(itertools.islice(alike, size)):
            rows = [arrays for _, arrays in group]
            if isinstance(batch, int):
                rows += rows[-1:] * (size - len(rows))
            stacked = rows[0]
            if len(rows) > 1:
                stacked = {name: np.concatenate([row[name] for row in rows]) for name in stacked}
            yield [title for title, _ in group], stacked


def _row(title: str, label: int, scores: Array) -> _Row:
    """Of equal scores the first counts as higher, as for argmax."""
    if np.isnan(scores).any():
        return _Row(title, label, -1, np.nan, len(scores))
    best, own = int(scores.argmax()), scores[label]
    rank = 1 + np.count_nonzero(scores > own) + np.count_nonzero(scores[:label] == own)
    return _Row(title, label, best, float(scores[best]), int(rank))


def _refuse_shifted_labels(rows: Sequence[_Row]) -> None:
    """A model that is merely bad does not pick the next class, for many different classes."""
    hits = Counter(row.predicted - row.label for row in rows if row.predicted >= 0)
    for shift in (1, -1):
        classes = {row.label for row in rows if row.predicted == row.label + shift}
        if len(classes) >= 3 and hits[shift] > max(4 * hits[0], len(rows) / 3):
            raise InputError(
                f"the labels seem to be off by one: of {len(rows)} answers, {hits[0]} are the "
                f"label, but {hits[shift]} are the class {'after' if shift > 0 else 'before'} it. "
                f"Correct the class names, or for numbers give offset={shift} (--offset {shift}). "
                "offset=0 takes the labels as they are"
            )


def _table(rows: Sequence[_Row], names: Sequence[str]) -> pd.DataFrame:
    import pandas as pd  # slow to load

    table = pd.DataFrame(rows)
    for column in ("label", "predicted") if names else ():
        place = list(table.columns).index(column) + 1
        table.insert(place, f"{column}_name", table[column].map(dict(enumerate(names))))
    is_valid = table["predicted"] >= 0
    return table.assign(top1=is_valid & (table["rank"] == 1), top5=is_valid & (table["rank"] <= 5))
