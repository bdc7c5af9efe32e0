"""Readers and writers, chosen by a file's extension. Each format loads on first use."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnkit.data.images import Preprocessing
from nnkit.errors import FileError, GraphError, InputError, NNKitError, UnsupportedError
from nnkit.files import read_file
from nnkit.formats.lookalikes import START_BYTES, lookalike
from nnkit.formats.options import ReadOptions, WriteOptions
from nnkit.ir import Array, Graph, Module, Shape
from nnkit.rewrite.batches import check_batch

_READERS = {
    ".tflite": "tflite",
    ".circle": "tflite",
    ".onnx": "onnx",
    ".prototxt": "caffe",
    ".caffemodel": "caffe",
}
_WRITERS = {".onnx": "onnx", ".tflite": "tflite"}


def read(path: Path, options: ReadOptions) -> Module:
    start = read_file(path, START_BYTES)
    if (name := _READERS.get(path.suffix.lower())) is None:
        seeming = f"; {kind}" if (kind := lookalike(start, path.suffix)) else ""
        raise FileError(
            f"cannot read {path}: nnkit reads only {', '.join(_READERS)} models{seeming}"
        )
    if name != "caffe" and options.weights:
        raise InputError(f"cannot read {path}: only a Caffe model takes weights")
    if name == "tflite" and options.seed is not None:
        raise InputError(f"cannot read {path}: only a Caffe or ONNX model takes a seed")
    reader = importlib.import_module(f"{__name__}.{name}.reader")
    data = reader.split(path) if name == "onnx" else read_file(path)
    try:
        module: Module = reader.read(data, path, options)
        key = options.signature or module.entry
        if key in module.graphs:
            _check_new_batch(
                module.graphs[key],
                options.shapes,
                lambda shapes: reader.read(data, path, replace(options, shapes=shapes)).graphs[key],
            )
    except (FileError, GraphError) as error:
        raise FileError(f"cannot read {path}: {lookalike(start, path.suffix) or error}") from None
    except NNKitError as error:
        raise type(error)(f"cannot read {path}: {error}") from error.__cause__
    files = tuple(file.resolve() for file in (path, *module.files))
    return replace(module, files=files).entered_at(options.signature)


def write(module: Module, path: Path, options: WriteOptions) -> None:
    if (name := _WRITERS.get(path.suffix.lower())) is None:
        raise UnsupportedError(
            f"cannot write {path}: nnkit writes only {', '.join(_WRITERS)} models"
        )
    if name != "onnx" and (options.opset is not None or options.expose_state):
        raise InputError(f"cannot write {path}: an opset and exposed state are only for ONNX")
    if module.was_read_from(path):
        raise FileError(f"cannot write {path}: the model was read from it; choose another name")
    importlib.import_module(f"{__name__}.{name}.writer").write(module, path, options)


def preprocessing_for(module: Module, options: Mapping[str, Any] | None) -> Preprocessing:
    """How images become its inputs: by the user's `options`, or else by what its file states."""

    @functools.cache  # each image asks
    def stated(name: str) -> tuple[Array, Array] | None:
        from nnkit.formats.tflite.normalization import stated_in

        return stated_in(module, name)

    return Preprocessing.of(options or {}, stated)


def _check_new_batch(
    graph: Graph, shapes: Mapping[str, Shape], read: Callable[[Mapping[str, Shape]], Graph]
) -> None:
    """`graph` was read with `shapes`. It is compared with what `read` gives for the old batch."""
    batches = {
        name: declared[0]
        for name, declared in graph.declared_shapes.items()
        if name in shapes and len(declared) > 1 and declared[0] not in (0, shapes[name][0])
        if isinstance(declared[0], int)
    }
    if not batches:
        return

    def with_batches(sizes: Mapping[str, int]) -> Graph | None:
        with suppress(NNKitError):  # then so does a run with that batch
            return read({**shapes, **{name: (n, *shapes[name][1:]) for name, n in sizes.items()}})
        return None

    free = {name: 2 * n for name, n in batches.items() if isinstance(shapes[name][0], str)}
    if (new := with_batches(free) if free else graph) and (old := with_batches(batches)):
        for batch in sorted(set(batches.values())):
            check_batch(old, new, batch)
