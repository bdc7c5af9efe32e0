"""Building a Module from an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, defs

import nnkit.formats.onnx.reader.operators  # noqa: F401
from nnkit.errors import FileError, GraphError, InputError, UnsupportedError
from nnkit.formats import provenance
from nnkit.formats.onnx.reader.scope import File, Scope
from nnkit.formats.onnx.reader.subgraph import SubgraphReader
from nnkit.formats.onnx.records import initializers_of, opsets_of
from nnkit.formats.onnx.tensors import Storage, element_type, shape_of, text
from nnkit.formats.options import ReadOptions, with_shapes
from nnkit.formats.sources import Contents, remembered
from nnkit.ir import Graph, Module, Shape, TensorType

MAX_GUESSES = 16


def read(contents: Contents, path: Path, options: ReadOptions) -> Module:
    model = _parse(contents.data)
    opsets = opsets_of(model.opset_import)
    if opsets.get("", 0) > (newest := defs.onnx_opset_version()):
        raise UnsupportedError(f"it uses opset {opsets['']}, and the newest known is {newest}")
    file = File(model, Storage(path, contents.arrays), options.seed)
    graph = _main_graph(model, path.name, Scope(file, opsets), options.shapes)
    metadata = {text(entry.key): text(entry.value).encode() for entry in model.metadata_props}
    if provenance.KEY in metadata:
        provenance.restore(graph, metadata[provenance.KEY])
    module = Module(path.name, {"main": graph}, "main", path, text(model.doc_string), metadata)
    return remembered(replace(module, files=file.storage.files), path, contents)


def _main_graph(model: ModelProto, name: str, scope: Scope, shapes: Mapping[str, Shape]) -> Graph:
    """It is read again while a guess at an If's branch leaves later layers ill-formed."""
    errors = list[GraphError]()
    while len(errors) < MAX_GUESSES and (not errors or scope.file.guess_again()):
        reader = SubgraphReader(model.graph, name, replace(scope, values={}))
        _add_inputs(reader, shapes)
        try:
            return reader.builder.finish(reader.read())
        except GraphError as error:
            errors.append(error)
    raise errors[0]


def _parse(data: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(data)
    except DecodeError:
        raise FileError("it is not an ONNX model, or is cut off or damaged") from None
    if not (model.graph.output and model.opset_import):
        lacking = "opset" if model.graph.output else "graph with outputs"
        raise FileError(f"it is not an ONNX model, or is cut off: it has no {lacking}")
    return model


def _add_inputs(reader: SubgraphReader, shapes: Mapping[str, Shape]) -> None:
    """An input that has an initializer is a constant."""
    stored, declared = set(initializers_of(reader.proto)), {}
    for entry in reader.proto.input:
        name, shape = text(entry.name), shape_of(entry.type)
        if name in stored:
            continue
        try:
            declared[name] = TensorType(element_type(entry.type), shape or ())
        except UnsupportedError as error:
            reader.add_opaque(
                name, "input", TensorType(np.dtype(np.float32), shape or ()), str(error), entry
            )
            continue
        if shape is None and name not in shapes:
            raise InputError(
                f"the rank of its input {name!r} is unknown; load it with shapes={{{name!r}: ...}}"
            )
    for name, type_ in with_shapes(reader.builder.graph, declared, shapes).items():
        reader.add_input(name, type_)
