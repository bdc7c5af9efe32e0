"""Edits that take an input away, add one, or append an op to the outputs."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnkit.data.array_files import read_arrays
from nnkit.edits.base import model_edit
from nnkit.edits.editable import EditableModel
from nnkit.edits.layers import as_stored, latest
from nnkit.errors import InputError
from nnkit.formats.tflite.metadata_schema import AXIS_LABELS, VALUE_LABELS, Record
from nnkit.ir import Edit, Origin, Value, format_shape, frozen
from nnkit.ops import OPS
from nnkit.ops.base import make_op
from nnkit.passes.cutting import cut, exposed
from nnkit.rewrite import Operand
from nnkit.rewrite.naming import tensor_called
from nnkit.rewrite.resize import resize_input
from nnkit.rewrite.shape_code import ShapeCode

_OUTPUT_NAMES = {"TopK": ("values", "indices")}
# They leave each class at its index, and their results are still scores.
_SCORE_FUNCTIONS = ("Softmax", "LogSoftmax", "Sigmoid", "Identity")


@model_edit
def freeze_input(model: EditableModel, tensor: str, value: ArrayLike | Path) -> None:
    """Replace an input by a constant: an array, a .npy file, or one number for all its elements.

    A number also fills dims that stay free, if another input has them.
    """
    graph, old = model.graph, model.input(tensor)
    sketch = model.sketch("freeze_input", tensor)
    given = read_arrays(Path(value)) if isinstance(value, str | os.PathLike) else value
    if isinstance(given, dict):
        raise InputError(f"the value of {tensor!r} must be one array, as in a .npy file")
    data = frozen(as_stored(np.array(sketch.constant(given).data), old))
    if data.size == 1 and old.type.size is not None:
        data = frozen(np.full([int(dim) for dim in old.shape], data.item(), data.dtype))
    if data.ndim or not old.rank:
        if not old.type.admits(data.shape):
            raise InputError(
                f"{tensor!r} is {old.type}, so it cannot be {format_shape(data.shape)}"
            )
        if old.shape != data.shape:
            resize_input(graph, tensor, data.shape)
    graph.inputs = tuple(name for name in graph.inputs if name != tensor)
    if data.ndim == old.rank:
        graph.put_value(Value(tensor, old.type.with_shape(data.shape), data))
    elif shape := ShapeCode.near(sketch).vector(old.shape):
        filled = sketch.op("Expand", sketch.constant(data, quant=old.quant), shape)
        sketch.write([filled], [old])
    else:
        raise InputError(f"no other input has the free dims of {old.type}; give a whole array")


@model_edit
def add_input(model: EditableModel, tensor: str) -> None:
    """Make a layer's result the model's last input, such as the noise of a random layer.

    What only that layer needed is removed, inputs included.
    """
    old = model.graph
    if (tensor := tensor_called(old, tensor)) in old.inputs + old.outputs:
        raise InputError(f"{tensor!r} is an input or an output of {old.name} already")
    graph = model.graph = cut(old, inputs=[tensor])
    idle = [name for name in old.inputs if not old.is_used(name)]
    for name in idle:
        graph.put_value(old.value(name))
    own = [value.name for value in old.own_inputs if value.name in (*graph.inputs, *idle)]
    graph.inputs = tuple(dict.fromkeys((*own, tensor, *graph.inputs)))
    graph.log.append(Edit("add_input", tensor))


@model_edit
def append(
    model: EditableModel,
    after: str,
    op: str,
    /,
    *operands: Operand | str,
    names: Sequence[str] = (),
    keep: bool = False,
    **attrs: Any,
) -> None:
    """Apply an op to a tensor, and make all its results outputs, such as those of TopK.

    They are called `names`. If the tensor is an output, they take its place, or join it with
    `keep`. A further operand is an array, a number, or the name of a tensor.
    """
    graph = model.graph
    x = graph.value(exposed(graph, tensor_called(graph, after)))
    sketch = model.sketch("append", f"{x.name}/{op}", after=x)
    rest = [latest(graph, tensor_called(graph, v)) if isinstance(v, str) else v for v in operands]
    if op == "TopK" and rest and isinstance(rest[0], int):
        rest[0] = [rest[0]]
    results = sketch.ops(op, [x, *rest], attrs)
    if x.quant and results[0].dtype.kind == "f":
        if op == "TopK" or make_op(op, attrs).selects:
            results = sketch.ops(op, [x, *rest], attrs, [x.quant, *(y.quant for y in results[1:])])
        elif not OPS[op].converts:
            results = sketch.ops(op, [sketch.op("Dequantize", x), *rest], attrs)

    suffixes = _OUTPUT_NAMES.get(op) or [f"{op}_{n}" if n else op for n in range(len(results))]
    names = ([names] if isinstance(names, str) else list(names)) or [
        f"{x.name}/{s}" for s in suffixes
    ]
    if len(set(names)) != len(results) or len(names) != len(results):
        raise InputError(
            f"{op} has {len(results)} outputs here, so it cannot take the names {names}"
        )
    for name in names:
        if not (isinstance(name, str) and name) or name in graph:
            raise InputError(f"{graph.name} cannot have a new tensor {name!r}; choose other names=")
    sketch.write(
        results,
        [Value(n, y.type, origins=(Origin(n),)) for n, y in zip(names, results, strict=True)],
    )
    if node := graph.producer(names[0]):
        graph.put_node(node := replace(node, sources=(replace(node.source, name=names[0], op=op),)))
        last = node.attrs.get("axis") in (-1, x.rank - 1)
        _pass_labels_on(model, x, op, names, last)
    outputs = list(graph.outputs)
    if x in graph.own_outputs and not keep:
        outputs[outputs.index(x.name) : outputs.index(x.name) + 1] = names
    else:
        outputs[len(graph.own_outputs) : len(graph.own_outputs)] = names
    graph.outputs = tuple(outputs)


def _pass_labels_on(
    model: EditableModel, x: Value, op: str, names: Sequence[str], is_along_last: bool
) -> None:
    files: list[Record] = copy.deepcopy(model.outputs.get(x.name, {}).get("associated_files", []))
    labels = [file for file in files if file.get("type") == AXIS_LABELS]
    if op in _SCORE_FUNCTIONS:
        model.outputs[names[0]] = {"name": names[0], "associated_files": labels}
    elif op in ("TopK", "ArgMax", "ArgMin") and is_along_last:
        labels = [
            f
            for f in labels
            if len(model.attachments.get(f.get("name", ""), b"").splitlines()) == x.shape[-1]
        ]
        by_value = [{**file, "type": VALUE_LABELS} for file in labels]
        model.outputs[names[-1]] = {"name": names[-1], "associated_files": by_value}
