"""Putting an image's preprocessing into the model.

x ─ Conv ─>      becomes      x (uint8) ─ Cast ─ Sub(mean) ─ Mul(1 / std) ─ Conv ─>

The shift stays a node of its own, so a convolution still pads with normalized zeros.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.data.images import PREPROCESSING_RULE
from nnkit.edits.base import model_edit
from nnkit.edits.editable import EditableModel
from nnkit.errors import InputError
from nnkit.formats.tflite.metadata_schema import RGB, UNKNOWN_COLORS, Record
from nnkit.formats.tflite.normalization import (
    PIXELS,
    Normalization,
    Numbers,
    channel_axis_of,
    check_channels,
)
from nnkit.ir import Graph, Quantization, TensorType, Value, inverse
from nnkit.rewrite import Patch, Sketch


@model_edit
def add_preprocessing(
    model: EditableModel,
    tensor: str | None = None,
    *,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    range: Sequence[float] | None = None,
    bgr: bool = False,
    layout: str | None = None,
    dtype: str = "uint8",
    channel_axis: int | None = None,
) -> None:
    """Make an image input take pixels from 0 to 255, and normalize them in the model.

    Pixels are scaled to `range`, and then become `(x - mean) / std`. Without any of the three,
    the model's metadata gives them. `bgr` reverses the channels first. `layout` is "nhwc" or
    "nchw", and `dtype` is "uint8" or "float32".
    """
    graph, old = model.graph, model.input(tensor)
    if old.type.real.dtype.kind != "f":
        raise InputError(f"{old.name!r} is {old.type}, so it takes no normalized image")
    if dtype not in (np.dtype("uint8"), np.dtype("float32")):
        raise InputError(f"pixels can be uint8 or float32, not {dtype!r}")
    if layout is not None and (str(layout).lower() not in ("nhwc", "nchw") or old.rank != 4):
        raise InputError(
            f"layout must be nhwc or nchw, for a 4-D input; {old.name!r} is {old.type}"
        )
    entry = model.inputs.get(old.name, {})
    normalization = Normalization.of(mean, std, range) or Normalization.in_metadata(entry)
    if normalization is None:
        raise InputError(
            f"{graph.name} does not say how {old.name!r} is normalized: give mean= and std=, "
            "or range=(-1, 1), range=(0, 1) or range=(0, 255)"
        )
    axis = 0
    if bgr or layout or normalization.mean.size > 1:
        axis = _channel_axis(graph, old, channel_axis)
        check_channels(normalization, old, axis)
    if bgr and old.shape[axis] != 3:
        raise InputError(f"bgr needs 3 channels, but {old.name!r} has {old.shape[axis]}")
    is_reversed = bgr and _reverse_in_weights(graph, old, axis)
    if is_reversed:
        normalization = Normalization(normalization.mean[::-1], normalization.std[::-1])

    order = [each for each, _ in enumerate(old.shape)]
    if layout:
        order.insert(1 if layout.lower() == "nchw" else 3, order.pop(axis))
    shape = tuple(old.shape[each] for each in order)
    x, inner = model.retype_input(old.name, TensorType(np.dtype(dtype), shape))
    sketch = model.sketch(PREPROCESSING_RULE, inner.name)
    axis = order.index(axis) if order else 0
    y = x
    if bgr and not is_reversed:
        y = sketch.op("Concat", *sketch.ops("Split", [y, [1] * 3], {"axis": axis})[::-1], axis=axis)
    y = _normalized(sketch, y, normalization, axis, old)
    if order != sorted(order):
        y = sketch.op("Transpose", y, perm=inverse(order))
    sketch.write([sketch.op("Identity", y) if y is x else y], [inner])
    _describe(entry, x, bgr, order != sorted(order))


def _channel_axis(graph: Graph, x: Value, given: int | None) -> int:
    axis = channel_axis_of(graph, x) if given is None else given
    if not (isinstance(axis, int) and -x.rank <= axis < x.rank):
        raise InputError(f"say with channel_axis= which axis of {x.type} holds the channels")
    return axis % x.rank


def _reverse_in_weights(graph: Graph, x: Value, axis: int) -> bool:
    """If only a convolution reads the image, it can take the other order at no cost."""
    conv = graph.only_consumer(x.name)
    if not (conv and conv.op == "Conv" and conv.attrs["group"] == 1):
        return False
    patch = Patch(graph, conv, PREPROCESSING_RULE)
    _, weights, *bias = patch.operands(conv)
    is_by_filter = not weights.quant or (
        weights.quant.axis in (None, 0) and not weights.quant.block_size
    )
    if (
        weights.data is None
        or not is_by_filter
        or axis != (x.rank - 1 if conv.attrs["channels_last"] else 1)
    ):
        return False
    flipped = patch.constant(
        np.flip(weights.data, axis).copy(), name=weights.name, quant=weights.quant
    )
    patch.replace(graph.outputs_of(conv)[0], patch.redo(conv, [x, flipped, *bias])[0])
    patch.commit()
    return True


def _normalized(sketch: Sketch, y: Value, numbers: Normalization, axis: int, old: Value) -> Value:
    if old.quant and y.dtype == np.uint8 and (offset := numbers.stored_offset(old)) is not None:
        pixels = Quantization(
            old.quant.scale, np.array(int(old.quant.zero_point) - offset, np.uint8)
        )
        y = sketch.op("Reinterpret", y, stored=np.uint8, quant=pixels)
        return y if pixels == old.quant else sketch.op("Quantize", y, quant=old.quant)
    y = sketch.cast(y, np.float32)
    along = (-1, *[1] * (y.rank - axis - 1))
    for op, entries, neutral in ("Sub", numbers.mean, 0), ("Mul", 1 / numbers.std, 1):
        if (entries != neutral).any():
            constant = entries[0] if (entries == entries[0]).all() else entries.reshape(along)
            y = sketch.op(op, y, np.asarray(constant, np.float32))
    return sketch.op("Quantize", y, quant=old.quant) if old.quant else sketch.cast(y, old.dtype)


def _describe(entry: Record, x: Value, bgr: bool, is_transposed: bool) -> None:
    PIXELS.write_to(entry, x)
    entry["description"] = "Pixels from 0 to 255. The model normalizes them itself."
    kind, image = entry.get("content", {}).get("content_properties", ("", {}))
    if kind == "ImageProperties" and bgr and image.get("color_space") == RGB:
        image["color_space"] = UNKNOWN_COLORS  # it takes BGR now, for which the schema has no name
    if is_transposed:
        entry.pop("dimension_names", None)
        entry.pop("content", None)
