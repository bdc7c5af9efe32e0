"""Writing the TFLite metadata by which Google's task libraries prepare inputs and name classes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path

import numpy as np

from nnkit.data.images import takes_pixels
from nnkit.data.labels import read_labels
from nnkit.data.scores import is_sorted
from nnkit.edits.base import model_edit
from nnkit.edits.dtypes import check_readable, indexed_size
from nnkit.edits.editable import EditableModel
from nnkit.errors import InputError
from nnkit.formats.tflite import metadata_schema as schema
from nnkit.formats.tflite.metadata_schema import AXIS_LABELS, VALUE_LABELS, Record
from nnkit.formats.tflite.normalization import (
    PIXELS,
    Normalization,
    Numbers,
    channel_axis_of,
    check_channels,
)
from nnkit.ir import Graph, Value

_FEATURES = ("FeatureProperties", dict[str, int]())
# Ratios of the image, as top, left, bottom and right.
_BOXES = ("BoundingBoxProperties", {"index": [1, 0, 3, 2], "type": 1})
# The names by which readers find the outputs of TFLite's detection layer.
_DETECTIONS = ("location", "category", "score", "number of detections")


@model_edit
def set_metadata(
    model: EditableModel,
    *,
    labels: str | Path | Sequence[str] | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    range: Sequence[float] | None = None,
    input: str | None = None,
    output: str | None = None,
    column: str | None = None,
    name: str | None = None,
    description: str | None = None,
    version: str | None = None,
    author: str | None = None,
    license: str | None = None,
) -> None:
    """Describe the model in the metadata of its .tflite file. What is not given stays.

    `labels` is a list, or a text or CSV file. `mean`, `std` and `range` say how an app must
    normalize pixels, as for `add_preprocessing`. `input` and `output` choose among several.
    """
    graph = model.graph
    if not model.module.is_first_signature:
        raise InputError(f"metadata describes the first signature, not {model.module.entry!r}")
    model.metadata = model.metadata or {
        "name": Path(graph.name).stem,
        "subgraph_metadata": [{}],
        "min_parser_version": "1.0.0",
    }
    texts = {
        "name": name,
        "description": description,
        "version": version,
        "author": author,
        "license": license,
    }
    model.metadata |= {key: str(text) for key, text in texts.items() if text is not None}
    for x in graph.own_inputs:
        entry = model.inputs.setdefault(x.name, {"name": x.name})
        if takes_pixels(graph, x) and not Normalization.in_metadata(entry):
            PIXELS.write_to(entry, x)
        if Normalization.in_metadata(entry):
            _describe_image(graph, x, entry)
    for y in graph.own_outputs:
        entry = model.outputs.setdefault(y.name, {"name": y.name})
        if "content" not in entry:
            entry |= _output_entry(graph, y)
    if normalization := Normalization.of(mean, std, range):
        _set_normalization(model, model.input(input, "input"), normalization)
    if labels is not None:
        _set_labels(model, labels, output, column)


def _describe_image(graph: Graph, x: Value, entry: Record) -> None:
    if x.rank == 4 and channel_axis_of(graph, x) == 3 and x.shape[3] in (1, 3):
        colors = schema.RGB if x.shape[3] == 3 else schema.GRAYSCALE
        entry.setdefault(
            "content", {"content_properties": ("ImageProperties", {"color_space": colors})}
        )


def _set_normalization(model: EditableModel, x: Value, normalization: Normalization) -> None:
    graph = model.graph
    if takes_pixels(graph, x) and not normalization.is_identity:
        raise InputError(
            f"{graph.name} normalizes {x.name!r} itself, so give no mean, std or range"
        )
    if x.rank > 2 and channel_axis_of(graph, x) not in (None, x.rank - 1):
        raise InputError(
            f"{x.name!r} is {x.type}, but readers of metadata need the channels last; "
            "apply to_nhwc(io=True) first"
        )
    if x.rank:
        check_channels(normalization, x, x.rank - 1)
    check_readable(normalization, x)
    if x.rank == 4 and x.dtype.kind == "f" and np.ptp(normalization, axis=1).any():
        warnings.warn(
            "the TFLite Task Library takes a mean and a std for each channel, but MediaPipe does "
            "not; for MediaPipe, give them to add_preprocessing instead",
            stacklevel=6,
        )
    normalization.write_to(model.inputs[x.name], x)
    _describe_image(graph, x, model.inputs[x.name])


def _detection_port(graph: Graph, y: Value) -> int | None:
    node = graph.producer(y.name)
    return node.outputs.index(y.name) if node and node.op == "DetectionPostProcess" else None


def _output_entry(graph: Graph, y: Value) -> Record:
    if (port := _detection_port(graph, y)) is None:
        return {"content": {"content_properties": _FEATURES}}
    each = {"range": {"min": 2, "max": 2}} if y.rank > 1 else {}
    properties = _FEATURES if port else _BOXES
    return {"name": _DETECTIONS[port], "content": {"content_properties": properties, **each}}


def _class_counts(graph: Graph, y: Value) -> dict[int, int]:
    """The numbers of labels that would fit an output, each with the type of their file."""
    if (port := _detection_port(graph, y)) is not None:
        node = graph.producer(y.name)
        return {node.attrs["num_classes"]: VALUE_LABELS} if node and port == 1 else {}
    if isinstance(count := indexed_size(graph, y), int):
        return {count: VALUE_LABELS}
    if is_sorted(graph, y):
        return {}
    # Scores are along the last axis that is no 1, or else along an image's channels.
    sizes = [dim for dim in y.shape[y.rank > 1 :] if dim != 1][-1:] or [1]
    sizes += y.shape[1:2] if y.rank > 2 and channel_axis_of(graph, y) == 1 else ()
    return {dim: AXIS_LABELS for dim in sizes if isinstance(dim, int)}


def _set_labels(
    model: EditableModel, given: str | Path | Sequence[str], output: str | None, column: str | None
) -> None:
    graph = model.graph
    outputs = graph.own_outputs if output is None else [model.output(output)]
    counts = {y.name: _class_counts(graph, y) for y in outputs}
    known = {count for each in counts.values() for count in each}
    if isinstance(given, str | os.PathLike):
        labels = read_labels(Path(given), known, column)
    elif isinstance(given, Mapping | Set) or not isinstance(given, Iterable):
        raise InputError(f"labels must be a list or a file, not {type(given).__name__}")
    else:
        labels = [str(label) for label in given]
    if wrong := [label for label in labels if label.splitlines() != [label]]:
        raise InputError(f"a label must be one line of text, not {wrong[0]!r}")
    kinds = {name: each[len(labels)] for name, each in counts.items() if len(labels) in each}
    if (
        not kinds
        and output
        and outputs[0].type.real.dtype.kind in "iu"
        and not indexed_size(graph, outputs[0])
    ):
        kinds = {output: VALUE_LABELS}
    if len(kinds) > 1:
        raise InputError(
            f"say with output= which of {', '.join(map(repr, kinds))} the labels are for"
        )
    if not kinds:
        listed = "; ".join(
            f"{name!r} has {' or '.join(map(str, each))} classes"
            for name, each in counts.items()
            if each
        )
        hints = {
            1: "; is a background class missing?",
            -1: "; is the first a header, or a background class?",
        }
        hint = next((hints[n - len(labels)] for n in known if n - len(labels) in hints), "")
        raise InputError(
            f"there are {len(labels)} labels, but {listed or 'no output has classes'}{hint}"
        )

    [(name, kind)] = kinds.items()
    entry = model.outputs[name]
    others = [
        f
        for f in entry.get("associated_files", ())
        if f.get("type") not in (AXIS_LABELS, VALUE_LABELS)
    ]
    entry["associated_files"] = others
    file, taken = "labels.txt", {each.get("name") for each in model.files()}
    while file in taken:
        file = f"more_{file}"
    others.insert(0, {"name": file, "type": kind})
    model.attachments[file] = "".join(f"{label}\n" for label in labels).encode()
