"""One input or many, from arrays, files or a folder, read one at a time."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.data.array_files import all_files_in, mapped_arrays, read_arrays
from nnkit.data.feeds import Inputs, checked_feeds
from nnkit.data.images import Preprocessing, is_image, read_image
from nnkit.errors import FileError, InputError
from nnkit.files import PathLike
from nnkit.ir import Array, Graph

Dataset = Inputs | PathLike | Iterable[Inputs | PathLike]
ARRAY_SUFFIXES = (".npy", ".npz")


def labelled_feeds(
    graph: Graph, inputs: Dataset, options: Preprocessing, title: str = "Comparing"
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each input, under its file's name or its number. Several show a bar with `title`."""
    items = several_inputs(graph, inputs)
    if items is None:
        yield label_of(inputs, 0), _feeds(graph, inputs, options)
        return
    from nnkit.progress import text_bar

    total = len(items) if isinstance(items, Sized) else None
    with text_bar(title, total, unit="input") as bar:
        for number, item in enumerate(items):
            label = label_of(item, number)
            try:
                feeds = _feeds(graph, item, options)
            except InputError as error:
                raise InputError(f"input {label}: {error}") from None
            yield label, feeds
            bar.update()


def several_inputs(graph: Graph, inputs: Any) -> Iterable[Any] | None:
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs)
        return inputs_in(path) if path.is_dir() else None
    if isinstance(inputs, list | tuple) and inputs:  # it may be one array, written as a list
        ranks = [value.rank for value in graph.own_inputs]
        is_row = isinstance(inputs[0], np.ndarray) and [inputs[0].ndim + 1] == ranks
        is_item = isinstance(inputs[0], np.ndarray | Mapping | str | os.PathLike)
        return inputs if is_item and not is_row else None
    is_one = isinstance(inputs, Mapping) or hasattr(inputs, "__array__")
    return inputs if isinstance(inputs, Iterable) and not is_one else None


def without_labels(graph: Graph, inputs: Any) -> tuple[Any, Any]:
    """A dict's inputs, and its entry "labels". A model's only input may have any name there."""
    names, labels = [value.name for value in graph.own_inputs], None
    if isinstance(inputs, Mapping) and "labels" in inputs and "labels" not in names:
        inputs = dict(inputs)
        labels = inputs.pop("labels")
    if isinstance(inputs, Mapping) and len(inputs) == len(names) == 1:
        inputs = dict(zip(names, inputs.values(), strict=True))
    return inputs, labels


def as_several(graph: Graph, given: Dataset) -> Dataset:
    """An array of samples, one at a time, so that it is not copied whole."""
    ends = graph.own_inputs
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in ARRAY_SUFFIXES:
        given = mapped_arrays(Path(given))
    inputs: Dataset = without_labels(graph, given)[0]
    named = {ends[0].name: inputs} if isinstance(inputs, np.ndarray) and len(ends) == 1 else inputs
    if not (isinstance(named, Mapping) and set(named) == {x.name for x in ends}):
        return inputs
    shapes = {x.name: np.shape(named[x.name]) for x in ends}
    is_stacked = all(len(shapes[x.name]) == x.rank + 1 for x in ends)
    is_batched = len({x.shape[:1] for x in ends}) == 1 and all(
        len(shapes[x.name]) == x.rank > 1 and x.type.admits((1, *shapes[x.name][1:])) for x in ends
    )
    is_one_count = len({shape[:1] for shape in shapes.values()}) == 1
    return samples_in(graph, named) if is_one_count and (is_stacked or is_batched) else inputs


def unless_one_input(graph: Graph, given: Dataset) -> Dataset:
    """As `as_several`, but arrays that the graph takes as they are stay one input."""
    is_file = isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in ARRAY_SUFFIXES
    if not (is_file or isinstance(given, np.ndarray | Mapping)):
        return given
    samples = as_several(graph, given)
    has_fixed_batch = any(x.rank and isinstance(x.shape[0], int) for x in graph.own_inputs)
    return samples if has_fixed_batch and isinstance(samples, list) and samples[1:] else given


def samples_in(graph: Graph, inputs: Any) -> list[Any]:
    """Views of each sample in an array, or in a dict of arrays."""
    ranks = {value.name: value.rank for value in graph.own_inputs}

    def rows(name: str, given: Any) -> list[Array]:
        array = np.asarray(given)
        if not array.ndim:
            raise InputError(f"inputs must be a folder, a CSV file or arrays, not {given!r}")
        return list(array if array.ndim > ranks.get(name, array.ndim) else array[:, None])

    if not isinstance(inputs, Mapping):
        return rows(next(iter(ranks), ""), inputs)
    columns = {name: rows(name, given) for name, given in inputs.items()}
    if len(counts := set(map(len, columns.values()))) > 1:
        raise InputError(f"the inputs have different numbers of samples: {sorted(counts)}")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def inputs_in(folder: Path, besides: Path | None = None) -> list[Path]:
    """Other files get a warning, apart from `besides`."""
    inputs: list[Path] = []
    others: list[Path] = []
    for path in all_files_in(folder):
        if besides and path.name == besides.name and path.resolve() == besides.resolve():
            continue
        is_input = path.suffix.lower() in ARRAY_SUFFIXES or is_image(path)
        (inputs if is_input else others).append(path)
    if not inputs:
        raise FileError(f"{folder} holds no images, .npy or .npz files")
    if others:
        names = ", ".join(repr(str(path.relative_to(folder))) for path in others[:3])
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        message = f"{folder}: skipped {names}{more}; only images, .npy and .npz files are inputs"
        warnings.warn(message, stacklevel=1)
    return inputs


def label_of(item: object, number: int) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else str(number)


def _feeds(graph: Graph, item: Any, options: Preprocessing) -> dict[str, Array]:
    if isinstance(item, str | os.PathLike):
        path, names = Path(item), [value.name for value in graph.own_inputs]
        if path.suffix.lower() in ARRAY_SUFFIXES:
            item = read_arrays(path)
        elif len(names) == 1:
            item = read_image(path, graph, names[0], options)
        else:
            raise InputError(f"{graph.name} has {len(names)} inputs; give them in a .npz file")
    # A report holds views of them.
    return {name: array.copy() for name, array in checked_feeds(graph, item).items()}
