"""Saving a model for TFLite Micro, and writing it as an array with its resolver and arena."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nnkit.codegen.micro.arena import ALIGNMENT, arena_of, variable_names, with_offline_plan
from nnkit.codegen.micro.kernels import DETECTION
from nnkit.codegen.project import TEMPLATES, naming_facts, write_files
from nnkit.errors import UnsupportedError
from nnkit.formats.options import WriteOptions
from nnkit.formats.tflite import flatfile
from nnkit.formats.tflite.records import File, Operator, Subgraph
from nnkit.formats.tflite.tensors import Tensors
from nnkit.formats.tflite.writer.packing import pack
from nnkit.ir import Module
from nnkit.targets import TARGETS, saving

_FILES = ("model.h", "model.cpp", "model_data.cpp")
_BYTES_IN_A_LINE = 16
_MAX_ARENA = 2**31 - 1
# The resolver's other methods spell the builtin's name in title case.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    DETECTION: "DetectionPostprocess",
}


class Footprint(NamedTuple):
    """What a model takes on a microcontroller, in bytes."""

    flash: int
    """The model's array, without the code of Micro and its kernels."""
    ram: int
    """The arena."""


def write_project(module: Module, folder: Path) -> Footprint:
    file = with_offline_plan(_saved(module))
    data, arena, main = pack(file), arena_of(file), file.subgraphs[0]
    if arena.size > _MAX_ARENA:
        raise UnsupportedError(f"{module.name} needs {arena.size:,} bytes; Micro takes up to 2 GB")
    tensors = Tensors(main)
    facts = naming_facts(module.graph) | {
        "alignment": ALIGNMENT,
        "size": len(data),
        "lines": _lines(data),
        "arena": arena,
        "methods": sorted({_method(x) for graph in file.subgraphs for x in graph.operators}),
        "variables": len(variable_names(file)),
        "ends": [
            (side, position, tensors.names[index], tensors.type(index))
            for side, indices in (("input", main.inputs), ("output", main.outputs))
            for position, index in enumerate(indices)
        ],
    }
    write_files(folder, {x: TEMPLATES.get_template(f"micro/{x}.j2").render(facts) for x in _FILES})
    return Footprint(len(data), arena.size)


def _saved(module: Module) -> File:
    """Only what Micro reads: one signature, no metadata, and no names of inner tensors."""
    entry = replace(Module.of(module.graph), stores_provenance=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        saving.save(entry, path, TARGETS["litert:micro"], WriteOptions())
        return File(list(map(_unnamed, flatfile.parse(path.read_bytes()).subgraphs)), {}, {}, "")


def _unnamed(graph: Subgraph) -> Subgraph:
    ends = {*graph.inputs, *graph.outputs}
    tensors = [x if n in ends else x._replace(name="") for n, x in enumerate(graph.tensors)]
    return graph._replace(tensors=tensors)


def _method(operator: Operator) -> str:
    if operator.is_custom and operator.name != DETECTION:
        raise UnsupportedError(f"nnkit does not know how much memory {operator.name!r} needs")
    return "Add" + _METHODS.get(operator.name, operator.name.title().replace("_", ""))


def _lines(data: bytes) -> Iterator[str]:
    for start in range(0, len(data), _BYTES_IN_A_LINE):
        yield "0x" + data[start : start + _BYTES_IN_A_LINE].hex(",").replace(",", ", 0x")
