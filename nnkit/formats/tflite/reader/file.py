"""Building a Module from a TFLite or Circle file: its signatures, and the state they share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import nnkit.formats.tflite.reader.operators  # noqa: F401
from nnkit.formats import provenance
from nnkit.formats.options import ReadOptions, with_shapes
from nnkit.formats.sources import Contents, remembered
from nnkit.formats.tflite import flatfile
from nnkit.formats.tflite.metadata import attachments_of, labels_of, provenance_key
from nnkit.formats.tflite.reader.scope import FileState, Scope
from nnkit.formats.tflite.reader.subgraph import read_operators
from nnkit.formats.tflite.records import Signature
from nnkit.ir import Aliases, Graph, Ints, Module, Shape, Variable


def read(data: bytes, path: Path, options: ReadOptions) -> Module:
    file = flatfile.parse(data)
    signatures = {key: signature.subgraph for key, signature in file.signatures.items()}
    if 0 not in signatures.values():
        signatures = {"subgraph 0" if "main" in signatures else "main": 0, **signatures}
    entry = min(signatures, key=signatures.__getitem__)
    state = FileState(file, path.name)
    graphs = _signatures(state, signatures, {options.signature or entry: options.shapes})
    for key, graph in graphs.items():
        if stored := file.metadata.get(provenance_key(key, is_first=key == entry)):
            provenance.restore(graph, stored)
    attachments = attachments_of(data)
    labels = labels_of(file.metadata, attachments)
    aliases = {key: _aliases(state, file.signatures.get(key)) for key in graphs}
    described = file.description, file.metadata, attachments, labels
    module = Module(path.name, graphs, entry, path, *described, aliases=aliases)
    return remembered(module, path, Contents(data, {}))


def _signatures(
    state: FileState, indices: Mapping[str, int], shapes: Mapping[str, Mapping[str, Shape]]
) -> dict[str, Graph]:
    """Each signature's graph. They are read again while a variable's shape is found to vary."""
    while True:
        assumed = dict(state.variable_types)
        graphs = {key: _signature(state, i, shapes.get(key, {})) for key, i in indices.items()}
        read_as = state.variable_types | assumed
        for graph in graphs.values():
            for name, _, written, _ in graph.variables:
                if written:
                    held = state.variable_types[name]
                    state.variable_types[name] = held.widened(graph.value(written).shape)
        if state.variable_types == read_as and (len(graphs) == 1 or assumed == read_as):
            return graphs


def _aliases(state: FileState, signature: Signature | None) -> Aliases | None:
    if signature is None:
        return None
    names = state.tensors[signature.subgraph].names
    sides = signature.inputs, signature.outputs
    return Aliases(*({alias: names[i] for alias, i in side.items()} for side in sides))


def _signature(state: FileState, index: int, shapes: Mapping[str, Shape]) -> Graph:
    scope = Scope(state, index, state.name)
    inputs = {scope.tensors.names[i]: i for i in scope.subgraph.inputs}
    declared = {name: scope.tensors.type(i) for name, i in inputs.items()}
    types = with_shapes(scope.builder.graph, declared, shapes)
    for name, tensor in inputs.items():
        if (index, tensor) not in state.variable_tensors:
            scope.add_input(tensor, types[name])
    read_operators(scope)

    outputs = [scope.value(tensor) for tensor in scope.subgraph.outputs]
    variables = []
    for name, value in scope.variables.items():
        read = scope.variable_inputs.get(name)
        if value is not read:  # its own value, apart from any that the model returns
            layer = scope.builder.layer(value.name, "state")
            home = layer.fresh_name(f"{name}/next") if value in outputs else None
            outputs += layer.commit({home: value}, made_up={home}) if home else [value]
        written = None if value is read else outputs[-1].name
        variables.append(
            Variable(name, read.name if read else None, written, state.initial_values.get(name))
        )
    graph = scope.builder.finish(outputs)
    graph.variables = tuple(variables)
    stored = {name: scope.tensors.records[i].shape for name, i in inputs.items()}
    graph.default_sizes = _default_sizes(graph, {n: stored[n] for n in stored.keys() - shapes})
    return graph


def _default_sizes(graph: Graph, stored: Mapping[str, Ints]) -> dict[str, int]:
    """Converters store 1 for any size that they do not know, which suits only a batch."""
    sizes = {}
    for x in graph.own_inputs:
        for axis, (dim, size) in enumerate(zip(x.shape, stored.get(x.name, ()), strict=False)):
            if isinstance(dim, str) and (size > 1 or (axis, size) == (0, 1)):
                sizes[dim] = size
    return sizes
