"""Inputs with their labels: from a folder a class, a table of files, or arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkit.data.array_files import mapped_arrays
from nnkit.data.datasets import (
    ARRAY_SUFFIXES,
    inputs_in,
    samples_in,
    several_inputs,
    without_labels,
)
from nnkit.data.label_tables import TABLE_SUFFIXES, LabelTable
from nnkit.errors import InputError
from nnkit.files import PathLike
from nnkit.ir import Graph

Label = int | str
Labels = Iterable[Any] | PathLike


class Labelled(NamedTuple):
    items: Iterable[Any]
    """Files or arrays, each of which holds one sample or a batch."""
    labels: list[Label]
    """One for each sample."""


def labelled(graph: Graph, inputs: Any, labels: Labels | None) -> Labelled:
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs)
        if path.is_dir():
            return _in_folder(path, labels)
        if path.suffix.lower() in TABLE_SUFFIXES:
            if labels is not None:
                raise InputError(f"{path} has the labels itself; class names go into classes")
            by_file = LabelTable(path).by_file(path.parent, [])
            return Labelled(list(by_file), list(by_file.values()))
        inputs = mapped_arrays(path) if path.suffix.lower() in ARRAY_SUFFIXES else [inputs]
    inputs, own = without_labels(graph, inputs)
    labels = own if labels is None else labels
    if labels is None:
        raise InputError("these inputs need labels: a class's number or name for each sample")
    listed = _listed(labels)
    if (items := several_inputs(graph, inputs)) is None:
        items = samples_in(graph, inputs)
        if len(items) != len(listed):
            raise InputError(f"there are {len(listed)} labels for {len(items)} inputs")
    return Labelled(items, listed)


def _in_folder(folder: Path, labels: Labels | None) -> Labelled:
    path = Path(labels) if isinstance(labels, str | os.PathLike) else None
    files = inputs_in(folder, besides=path)
    if labels is None:
        if loose := [file for file in files if file.parent == folder]:
            raise InputError(
                f"{loose[0]} is in no class's folder; move it into one, or give labels as a CSV "
                "file with the columns file and label"
            )
        return Labelled(files, [file.relative_to(folder).parts[0] for file in files])
    table = LabelTable(path) if path and path.suffix.lower() != ".npy" else None
    if not table or table.is_plain_list:
        if files != sorted(files, key=Path.as_posix):
            raise InputError(
                f"the order of the files in {folder} is ambiguous, since 2 may come before or "
                "after 10; give labels as a CSV file with the columns file and label"
            )
        return Labelled(files, _listed(labels))
    by_file = table.by_file(folder, files)
    if left := [file for file in files if file not in by_file]:
        warnings.warn(
            f"{labels} leaves out {len(left)} of the files, first {left[0]}", stacklevel=4
        )
    return Labelled(list(by_file), list(by_file.values()))


def _listed(labels: Labels) -> list[Label]:
    if isinstance(labels, str | os.PathLike):
        if (path := Path(labels)).suffix.lower() != ".npy":
            return list(LabelTable(path).in_order())
        labels = np.asarray(mapped_arrays(path))
    if isinstance(labels, Mapping | set) or not isinstance(labels, Iterable):
        raise InputError(f"labels must list one for each sample, not be a {type(labels).__name__}")
    if hasattr(labels, "__array__"):
        labels = array = np.asarray(labels)
        if not array.ndim or array.size != len(array):
            raise InputError(
                f"labels must be a vector, not of shape {list(array.shape)}; "
                "for one-hot labels, give labels.argmax(-1)"
            )
    listed: list[Label] = []
    for label in (each for batch in labels for each in np.ravel(batch).tolist()):
        is_whole = isinstance(label, int) or (isinstance(label, float) and label.is_integer())
        if not (is_whole or isinstance(label, str)):
            raise InputError(f"the label of input {len(listed)} is {label!r}, and no class")
        listed.append(int(label) if is_whole else label)
    return listed
