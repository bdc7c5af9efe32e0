"""Joining two models, so that outputs of the first feed inputs of the second."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nnkit.edits.base import model_edit
from nnkit.edits.dtypes import converted
from nnkit.edits.editable import EditableModel
from nnkit.errors import GraphError, InputError
from nnkit.formats.tflite.metadata_schema import files_in
from nnkit.ir import Dim, Edit, Graph, Value, is_anonymous, names_in
from nnkit.model import Model, load
from nnkit.rewrite.naming import set_aside
from nnkit.rewrite.retype import infer_again
from nnkit.rewrite.sketch import with_names


@model_edit
def chain(
    model: EditableModel, second: str | Path | Model, *, connect: Mapping[str, str] | None = None
) -> None:
    """Feed this model's outputs to a `second` model, which may be given as a file.

    `connect` has the second's input for each output, as in `{"features": "x"}`. By default, equal
    names are connected, or else the only pair that fits. The other inputs and outputs stay.
    """
    second = load(second) if isinstance(second, str | os.PathLike) else second
    if not isinstance(second, Model):
        raise InputError(f"chain needs a Model or its file, not {type(second).__name__}")
    graph, other = model.graph, EditableModel(second.module)
    tail = other.graph
    feeds = _feeds(model, other, connect)
    names = _new_names(graph, tail, feeds)
    kept = [y.name for y in graph.own_outputs if y.name not in feeds.values()]
    state = graph.outputs[len(graph.own_outputs) :]
    # The second's outputs keep their names where only an inner tensor of the first has them.
    aside: dict[str, str] = {}
    for name in (y.name for y in tail.own_outputs):
        if name not in (*graph.inputs, *kept, *state, *tail.inputs):
            names[name] = name
            if name in graph:
                aside[name] = set_aside(graph, name).name
    graph.outputs = (*kept, *state)
    _forget_origins(graph, set(names.values()))

    dims: dict[Dim, Dim] = {}
    for name, source in feeds.items():
        names[name] = _connected(
            model, graph.value(aside.get(source, source)), tail.value(name), dims
        )
    _copy_into(graph, tail, names, dims)
    own = [x.name for x in graph.own_inputs] + [
        names[x.name] for x in tail.own_inputs if x.name not in feeds
    ]
    held = [names[v.read] for v in tail.variables if v.read]
    graph.inputs = tuple(dict.fromkeys((*own, *graph.inputs, *held)))
    ends = [names[y.name] for y in tail.own_outputs]
    graph.outputs = tuple(dict.fromkeys((*ends, *kept, *state, *(names[y] for y in tail.outputs))))
    taken = {variable.name for variable in graph.variables}
    graph.variables += tuple(
        v._replace(
            name=_free(v.name, taken),
            read=v.read and names[v.read],
            written=v.written and names[v.written],
        )
        for v in tail.variables
    )
    graph.missing_weights = graph.missing_weights or tail.missing_weights
    graph.log.append(Edit("chain", ends[0]))
    _join_metadata(model, other, names, feeds)


def _feeds(
    model: EditableModel, other: EditableModel, connect: Mapping[str, str] | None
) -> dict[str, str]:
    """For each connected input of the second model, the output that feeds it."""
    outputs, inputs = model.graph.own_outputs, other.graph.own_inputs
    if connect is None:
        pairs = [(y, x) for y in outputs for x in inputs]
        fitting = [
            (y, x)
            for y, x in pairs
            if y.type.real.dtype == x.type.real.dtype and y.type.admits(x.shape)
        ]
        only = pairs if len(pairs) == 1 else fitting if len(fitting) == 1 else []
        connect = {
            y.name: x.name for y, x in [(y, x) for y, x in pairs if y.name == x.name] or only
        }
    if not (isinstance(connect, Mapping) and connect) or len(set(connect.values())) < len(connect):
        ours, theirs = (
            ", ".join(f"{v.name!r} ({v.type})" for v in each) for each in (outputs, inputs)
        )
        raise InputError(
            f"say with connect={{output: input}} which of {ours} feeds which of {theirs}"
        )
    return {other.input(x).name: model.output(y).name for y, x in connect.items()}


def _free(name: str, taken: set[str]) -> str:
    while name in taken:
        name = f"second/{name}"
    taken.add(name)
    return name


def _new_names(graph: Graph, tail: Graph, feeds: Mapping[str, str]) -> dict[str, str]:
    """For the second's tensors and source layers, names that the first does not use."""

    def used(each: Graph) -> dict[str, None]:
        origins = (origin.tensor for value in each.values for origin in value.origins)
        layers = (source.name for node in each.nodes for source in node.sources)
        return dict.fromkeys((*(value.name for value in each.values), *origins, *layers))

    ours, theirs = used(graph), used(tail)
    taken = {*ours, *theirs}
    return {
        name: _free(name, taken) if name in ours else name for name in theirs if name not in feeds
    }


def _forget_origins(graph: Graph, names: set[str]) -> None:
    for node in graph.nodes:
        for value in graph.outputs_of(node):
            if any(origin.tensor in names for origin in value.origins):
                origins = tuple(origin for origin in value.origins if origin.tensor not in names)
                graph.put_value(replace(value, origins=origins))
        if any(source.name in names for source in node.sources):
            sources = (
                replace(s, name=node.outputs[0]) if s.name in names else s for s in node.sources
            )
            graph.put_node(replace(node, sources=tuple(sources)))


def _connected(model: EditableModel, y: Value, x: Value, dims: dict[Dim, Dim]) -> str:
    """The tensor that takes the place of the input `x`. Notes what its named dims stand for."""
    complaint = f"{y.name!r} is {y.type}, but {x.name!r} takes {x.type}"
    if y.type.real.dtype != x.type.real.dtype:
        raise InputError(f"{complaint}; use set_dtype first")
    if not y.type.admits(x.shape):
        raise InputError(f"{complaint}; to_nchw(io=True) and to_nhwc(io=True) change a layout")
    for ours, theirs in zip(y.shape, x.shape, strict=True):
        if isinstance(theirs, str):
            dims.setdefault(theirs, ours)
        elif ours != theirs:
            raise InputError(
                f"{complaint}; use fix_input_shapes on the first, or set_batch on the second"
            )
    sketch = model.sketch("chain", f"{y.name}/converted", after=y)
    return sketch.write([converted(sketch, y, x.type)], ())[0].name


def _copy_into(graph: Graph, tail: Graph, names: Mapping[str, str], dims: dict[Dim, Dim]) -> None:
    ours = {name for value in graph.values for dim in value.shape for name in names_in(dim)}
    fresh: dict[Dim, Dim] = defaultdict(graph.fresh_dim, dims)

    def renamed(dim: Dim) -> Dim:
        """An equal name in the two models need not be an equal size."""
        is_own = isinstance(dim, int) or not (
            dim in dims or is_anonymous(dim) or names_in(dim) & ours
        )
        return dim if is_own else fresh[dim]

    for value in tail.values:
        if names[value.name] not in graph:
            origins = tuple(replace(o, tensor=names.get(o.tensor, o.tensor)) for o in value.origins)
            type_ = value.type.with_shape([renamed(dim) for dim in value.shape])
            graph.put_value(replace(value, name=names[value.name], type=type_, origins=origins))
    first_id = graph.next_id
    start = 1 + max((node.position for node in graph.nodes), default=0)
    is_free = any(value.type.size is None for value in tail.values)
    for number, node in enumerate(tail.nodes):
        sources = tuple(replace(s, name=names.get(s.name, s.name)) for s in node.sources)
        node = replace(
            with_names(node, names), id=first_id + number, position=start + number, sources=sources
        )
        graph.put_node(node)
        if is_free and node.op != "Opaque":
            try:
                infer_again(graph, node)
            except GraphError as error:
                raise InputError(f"after {graph.name}, {node.describe()} fails: {error}") from None


def _join_metadata(
    model: EditableModel, other: EditableModel, names: Mapping[str, str], feeds: Mapping[str, str]
) -> None:
    """The first model describes its inputs, and the second its outputs."""
    for name in feeds.values():
        model.outputs.pop(name, None)
    if other.metadata is None or not model.module.is_first_signature:
        return
    theirs = other.metadata["subgraph_metadata"][0]
    model.metadata = model.metadata or {"subgraph_metadata": [{}]}
    ours = model.metadata["subgraph_metadata"][0]
    model.metadata["min_parser_version"] = max(
        m.get("min_parser_version", "1.0.0") for m in (model.metadata, other.metadata)
    )
    for key in "output_process_units", "output_tensor_groups", "custom_metadata":
        ours.pop(key, None)
        if key in theirs:
            ours[key] = theirs[key]
    inputs = {names[name]: entry for name, entry in other.inputs.items() if name not in feeds}
    outputs = {names[name]: entry for name, entry in other.outputs.items()}
    taken = {file.get("name", "") for file in model.files()}
    renamed: dict[str, str] = {}
    for file in files_in([ours.get("output_process_units"), *inputs.values(), *outputs.values()]):
        if (old := file.get("name")) in other.attachments:
            file["name"] = renamed[old] = renamed.get(old) or _free(old, taken)
            model.attachments[file["name"]] = other.attachments[old]
    model.inputs |= inputs
    model.outputs |= outputs
