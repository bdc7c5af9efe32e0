"""Changing the dtype of an input or an output."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.edits.base import model_edit
from nnkit.edits.editable import EditableModel
from nnkit.errors import InputError
from nnkit.formats.tflite.metadata_schema import Record
from nnkit.formats.tflite.normalization import Normalization
from nnkit.ir import Graph, Node, Quantization, TensorType, Value
from nnkit.rewrite import Sketch
from nnkit.rewrite.naming import rename_value, set_aside

_RULE = "set_dtype"
_QUANTIZED = ("int8", "uint8", "int16")


@model_edit
def set_dtype(
    model: EditableModel,
    tensor: str,
    dtype: str,
    *,
    scale: float | None = None,
    zero_point: int = 0,
) -> None:
    """Give an input or an output another dtype. The layers compute as before.

    With `scale`, it is quantized. Without, 8 and 16 bits take the parameters that the model has for
    that tensor, if it has any.
    """
    graph = model.graph
    is_input = tensor in graph.inputs
    if not is_input and tensor not in graph.outputs:
        listed = ", ".join(repr(value.name) for value in graph.own_inputs + graph.own_outputs)
        raise InputError(f"{graph.name} has no input or output {tensor!r}; it has {listed}")
    old = model.input(tensor) if is_input else model.output(tensor)
    neighbour = graph.only_consumer(tensor) if is_input else graph.producer(tensor)
    type_ = _new_type(old, dtype, scale, zero_point, _known_parameters(graph, old, neighbour))
    if type_ == old.type:
        return
    if is_input:
        _convert_input(model, old, type_, neighbour)
    else:
        _check_range(graph, old, type_)
        _convert_output(model, old, type_, neighbour)
    entries = model.inputs if is_input else model.outputs
    _describe(entries.get(tensor, {}), old, graph.value(tensor))


def _known_parameters(graph: Graph, x: Value, neighbour: Node | None) -> Quantization | None:
    """Its own, or those of the integers that it is converted from or to."""
    if x.quant or neighbour is None or x.dtype.kind != "f":
        return x.quant
    is_input = x.name in graph.inputs
    if neighbour.op == ("Quantize" if is_input else "Dequantize"):
        return graph.value(neighbour.outputs[0] if is_input else neighbour.present_inputs[0]).quant
    if neighbour.op == ("QuantizeLinear" if is_input else "DequantizeLinear"):
        scale, *zero = (graph.value(name).data for name in neighbour.present_inputs[1:])
        if scale is not None and scale.size == 1 and zero and zero[0] is not None:
            return Quantization(scale.reshape(()), zero[0].reshape(()))
    return None


def _new_type(
    old: Value, dtype: str, scale: float | None, zero_point: int, known: Quantization | None
) -> TensorType:
    try:
        to = np.dtype(dtype or "")
    except (TypeError, ValueError, SyntaxError):
        to = np.dtype(object)
    if to.kind not in "fiub":
        raise InputError(f"{dtype!r} is no dtype of a tensor; write one such as float32 or int8")
    if scale is not None:
        fits = to.name in _QUANTIZED and isinstance(zero_point, int | np.integer)
        if not (fits and np.iinfo(to).min <= zero_point <= np.iinfo(to).max):
            raise InputError(
                f"a scale needs one of {', '.join(_QUANTIZED)} and a zero point within it, "
                f"not {to} and {zero_point!r}"
            )
        if not (isinstance(scale, int | float | np.number) and 0 < scale < np.inf):
            raise InputError(f"the scale must be a positive number, not {scale!r}")
        return old.type.with_quant(Quantization(np.array(scale), np.array(zero_point, to)))
    if zero_point:
        raise InputError("a zero point needs a scale")
    if not (known and to.name in _QUANTIZED):
        return TensorType(to, old.shape)
    if known.dtype.itemsize != to.itemsize:
        raise InputError(f"{old.name!r} is held as {known.dtype}; give the scale= for {to}")
    shift = int(np.iinfo(to).min) - int(np.iinfo(known.dtype).min)
    return old.type.with_quant(
        replace(known, zero_point=(known.zero_point.astype(int) + shift).astype(to))
    )


def _check_range(graph: Graph, y: Value, type_: TensorType) -> None:
    """Refuse an output of a few bits whose values would be cut off or wrap around."""
    to, real = type_.dtype, y.type.real.dtype
    if (
        type_.quant
        or to.kind == "f"
        or np.can_cast(real, to)
        or (to.kind == "i" and to.itemsize >= 4)
    ):
        return
    count = indexed_size(graph, y)
    if not (isinstance(count, int) and to.kind != "b" and count <= np.iinfo(to).max + 1):
        advice = "give scale= and zero_point= to quantize it" if real.kind == "f" else "use int32"
        raise InputError(f"{y.name!r} is {y.type}, and {to} may not hold its values; {advice}")


def indexed_size(graph: Graph, y: Value) -> int | str | None:
    """If it holds indices from an ArgMax, ArgMin or TopK: the size of the axis that they are of."""
    node = graph.producer(y.name)
    while node and node.op in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        y = graph.value(node.present_inputs[0])
        node = graph.producer(y.name)
    if node and node.op in ("ArgMax", "ArgMin", "TopK") and y.name == node.outputs[-1]:
        size: int | str = graph.value(node.present_inputs[0]).shape[node.attrs["axis"]]
        return size
    return None


def converted(sketch: Sketch, x: Value, type_: TensorType) -> Value:
    """The same numbers in another type. Floats are rounded to integers, and not cut off."""
    if (x.dtype, x.quant) == (type_.dtype, type_.quant):
        return x
    if type_.quant:
        return sketch.op(
            "Quantize", x if x.quant else sketch.cast(x, np.float32), quant=type_.quant
        )
    if x.quant:
        x = sketch.op("Dequantize", x)
    if x.dtype.kind == "f" and type_.dtype.kind in "iu":
        x = sketch.op("Round", x)
    return sketch.cast(x, type_.dtype)


def _convert_input(model: EditableModel, old: Value, type_: TensorType, user: Node | None) -> None:
    graph = model.graph
    x, inner = model.retype_input(old.name, type_)
    graph.put_value(x := replace(x, origins=old.origins))
    if user and user.op == "Quantize" and type_.quant:  # floats in between would be wasted
        graph.remove(user.id)
        graph.remove(inner.name)
        inner = graph.value(user.outputs[0])
        graph.inserted = {k: v for k, v in graph.inserted.items() if k != old.name}
        if inner.type == type_ and inner.name not in graph.outputs:
            rename_value(graph, inner.name, old.name)
            graph.put_value(x)
            return
    sketch = model.sketch(_RULE, inner.name)
    y = converted(sketch, x, inner.type)
    sketch.write([sketch.op("Identity", y) if y is x else y], [inner])


def _convert_output(
    model: EditableModel, old: Value, type_: TensorType, maker: Node | None
) -> None:
    graph = model.graph
    y = set_aside(graph, old.name)
    graph.put_value(y := replace(y, origins=()))
    if maker and maker.op == "Dequantize" and type_.quant and not graph.consumers(y.name):
        graph.remove(maker.id)
        graph.remove(y.name)
        y = graph.value(maker.present_inputs[0])
        if y.type == type_ and y.name not in graph.inputs + graph.outputs:
            rename_value(graph, y.name, old.name)
            return
    sketch = model.sketch(_RULE, old.name, after=y)
    result = converted(sketch, y, type_)
    sketch.write([sketch.op("Identity", y) if result is y else result], [old])


def _describe(entry: Record, old: Value, new: Value) -> None:
    """Normalization is in real numbers, and so stays. Statistics are of the stored ones."""
    entry.pop("stats", None)
    if normalization := Normalization.in_metadata(entry):
        check_readable(normalization, new)
        normalization.write_to(entry, new)


def check_readable(normalization: Normalization, x: Value) -> None:
    """Google's task libraries give a uint8 input the pixels, whatever its metadata says."""
    if x.type.real.dtype.kind != "f":
        is_right = normalization.is_identity
    elif x.quant and x.quant.axis is None and x.dtype == np.uint8:
        pixels = np.arange(256)[:, None]
        stored = x.quant.quantize(normalization(pixels)).astype(int)
        is_right = np.abs(stored - pixels).max() <= 1
    else:
        return
    if not is_right:
        raise InputError(
            f"as {x.type}, {x.name!r} would be given plain pixels by the readers of its metadata, "
            "and not normalized ones; use add_preprocessing to normalize them in the model"
        )
