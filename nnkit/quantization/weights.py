"""Quantizing weights alone, which needs no calibration.

int8_weights              w:int8 ─ Dequantize ─ Conv
dynamic, int4_weights     w:int8 ─ Gemm, which quantizes its input at run time
a table                   w:int8 ─ Gather, which dequantizes the rows that it looks up
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Array, Graph, Node, Quantization, Value, frozen, inverse
from nnkit.ops import op_of
from nnkit.ops.math.matmul import Product
from nnkit.ops.nn.conv import Conv, Convolution
from nnkit.rewrite import Patch, edited_everywhere
from nnkit.rewrite.sketch import with_names

PRECISIONS = ("int8_weights", "dynamic", "int4_weights")
BLOCK_SIZE = 32

# Below these, the scales and the extra operator take up most of what the integers save.
_MIN_WEIGHTS = 1024
_MIN_WEIGHTS_PER_SCALE = 8
# Larger numbers are masks or markers, which rounding could take to infinity.
_MAX_WEIGHT = 2.0**64
_MIN_SCALE = 2.0**-100
# The largest weights for which float16 holds a block's scale with some precision.
_INT4_PEAKS = (2.0**-14, 2.0**18)
# The steps at which a block's outermost weight is tried, as a share of the room on its side.
_INT4_REACHES = np.linspace(0.86, 1.3, 12, dtype=np.float32)
_BLOCKS_AT_A_TIME = 4096


class _Form(NamedTuple):
    """How a constant is stored. Layers that want the same form share one copy."""

    name: str
    channel_axis: int
    bits: int
    is_flattened: bool
    """Whether the filters of a 1 by 1 convolution become the columns of a matrix."""


class _Choice(NamedTuple):
    node: Node
    port: int
    form: _Form
    is_dynamic: bool


def quantized_weights(graph: Graph, precision_of: Callable[[Node], str | None]) -> Graph:
    """`graph` with the float32 weights of its layers and tables in integers.

    `precision_of` gives one of `PRECISIONS` for a node, or None to leave it. It is also asked
    about nodes in subgraphs. A layer that LiteRT's default kernels lack in that precision gets
    "int8_weights", and tiny weights stay float.
    """
    return edited_everywhere(graph, lambda each: _quantize_in_place(each, precision_of))


def _quantize_in_place(graph: Graph, precision_of: Callable[[Node], str | None]) -> None:
    choices = [choice for node in graph.nodes if (choice := _choice(graph, node, precision_of))]
    originals = {choice.form: graph.value(choice.form.name) for choice in choices}
    stored: dict[_Form, Value] = {}
    widened: dict[_Form, Value] = {}
    for old, port, form, is_dynamic in choices:
        node = graph.node(old.id)
        patch = Patch(graph, node, "quantized_weights")
        if form not in stored:
            data, quant = _quantized(np.asarray(originals[form].data), form)
            if form.is_flattened:
                data, quant = data.reshape(len(data), -1).T, replace(quant, axis=1)
            stored[form] = patch.constant(data, name=f"{form.name}/int{form.bits}", quant=quant)
        operands = graph.inputs_of(node)
        operands[port] = stored[form]
        if not is_dynamic and node.op != "Gather":
            if form not in widened:
                widened[form] = patch.op("Dequantize", stored[form])
            operands[port] = widened[form]
        if form.is_flattened:
            y = _pointwise_as_dense(patch, node, stored[form])
        elif is_dynamic:
            [y] = patch.redo(node, operands, dynamic_range="asymmetric")
        else:
            [y] = patch.redo(node, operands)
        patch.replace(graph.value(node.outputs[0]), y)
        patch.commit()
    for form, value in stored.items():
        if form.name not in graph and value.name in graph:
            _take_name(graph, value, originals[form])


def _pointwise_as_dense(patch: Patch, node: Node, weights: Value) -> Value:
    """XNNPACK rounds each pixel of a 1 by 1 convolution by its own range, as a dense layer does,
    while LiteRT's own kernels take the range of the sample. On a dense layer they agree."""
    x, _, *bias = patch.operands(node)
    is_last, perm = node.attrs["channels_last"], (0, *range(2, x.rank), 1)
    pixels = x if is_last else patch.transpose(x, perm)
    y = patch.recast(node, "MatMul", pixels, weights, dynamic_range="asymmetric")
    y = patch.recast(node, "Add", y, *bias) if bias else y
    return y if is_last else patch.transpose(y, inverse(perm))


def _take_name(graph: Graph, value: Value, original: Value) -> None:
    origins = original.origins if value.shape == original.shape else ()
    graph.put_value(replace(value, name=original.name, origins=origins))
    for user in graph.consumers(value.name):
        graph.put_node(with_names(user, {value.name: original.name}))
    graph.remove(value.name)


def _choice(graph: Graph, node: Node, precision_of: Callable[[Node], str | None]) -> _Choice | None:
    if not (place := _place_of_weights(graph, node)) or not (precision := precision_of(node)):
        return None
    if precision not in PRECISIONS:
        raise InputError(f"weights can be {', '.join(PRECISIONS)}, but not {precision!r}")
    port, axis = place
    weights = graph.value(str(node.inputs[port]))
    data = np.asarray(weights.data)
    if data.size < max(_MIN_WEIGHTS, _MIN_WEIGHTS_PER_SCALE * data.shape[axis]):
        return None
    if not (peak := np.abs(data).max()) < _MAX_WEIGHT or _stays_float(graph, weights):
        return None
    can_be_dynamic = node.op != "Gather" and port == 1 and _has_dynamic_kernel(graph, node, axis)
    has_blocks = (
        precision == "int4_weights"
        and (can_be_dynamic or (node.op, axis) == ("Gather", 0))
        and data.ndim == 2
        and data.shape[1 - axis] % BLOCK_SIZE == 0
        and _INT4_PEAKS[0] <= peak <= _INT4_PEAKS[1]
    )
    # LiteRT multiplies by int4 weights only in dynamic range.
    is_dynamic = can_be_dynamic and (precision == "dynamic" or has_blocks)
    is_flattened = is_dynamic and _is_pointwise(node, weights)
    form = _Form(weights.name, axis, 4 if has_blocks else 8, is_flattened)
    return _Choice(node, port, form, is_dynamic)


def _is_pointwise(node: Node, weights: Value) -> bool:
    op = op_of(node)
    return isinstance(op, Conv) and {*op.split(weights.shape)[1], *op.strides} == {1}


def _place_of_weights(graph: Graph, node: Node) -> tuple[int, int] | None:
    """The port of a float layer's constant weights, and their axis of channels or rows."""
    op = op_of(node)
    if not (isinstance(op, Product) or node.op == "Gather") or graph.is_quantized(node):
        return None
    a, b = (graph.value(str(name)) for name in node.inputs[:2])
    if _is_weight(b) and isinstance(op, Product):
        return 1, op.channel_axis(b)
    if not _is_weight(a) or isinstance(op, Convolution):
        return None
    if node.op == "Gather":
        return 0, node.attrs["axis"] % a.rank
    return 0, 1 if node.attrs.get("transA") else a.rank - 2


def _is_weight(x: Value) -> bool:
    return x.data is not None and x.dtype == np.float32 and x.rank >= 2


def _stays_float(graph: Graph, weights: Value) -> bool:
    """Whether it has another use, so that integers would only be a second copy."""
    users = graph.consumers(weights.name)
    has_other_use = any(user.op != "Gather" and not op_of(user).weight_ports for user in users)
    return has_other_use or weights.name in graph.outputs


def _has_dynamic_kernel(graph: Graph, node: Node, axis: int) -> bool:
    """Whether XNNPACK and LiteRT's own kernels both have one, and round its input alike."""
    x, weights, bias = [*graph.inputs_of(node), None][:3]
    assert x and weights
    op, data = op_of(node), np.asarray(weights.data)
    if x.data is not None or x.rank < 2:
        return False
    if not isinstance(op, Convolution):
        is_plain = node.attrs.get("alpha", 1) == node.attrs.get("beta", 1) == 1
        is_row = not bias or bias.shape == (data.shape[axis],)
        is_row |= bool(bias and bias.data is not None and set(bias.shape[:-1]) <= {1})
        return data.ndim == 2 and is_plain and is_row
    if x.rank > 4 or op.group > 1 or (bias and bias.data is None):
        return False
    if node.op == "ConvTranspose":
        return max(op.dilations, default=1) == 1
    if _is_pointwise(node, weights):
        return not any(op.pads)
    # One input channel makes it a depthwise layer, and equal scales make it round symmetrically.
    return op.split(data.shape)[2] != 1 and bool(np.ptp(_int8_scales(data, axis)))


def _quantized(data: Array, form: _Form) -> tuple[Array, Quantization]:
    axis = form.channel_axis
    if form.bits == 8:
        scale = _int8_scales(data, axis)
        steps = np.rint(data / scale).astype(np.int8)
        return frozen(steps), Quantization(scale.ravel(), np.zeros(scale.size, np.int8), axis)
    rows = data.T if axis else data
    blocks = rows.reshape(-1, BLOCK_SIZE)
    parts = np.split(blocks, range(_BLOCKS_AT_A_TIME, len(blocks), _BLOCKS_AT_A_TIME))
    steps, scale = (
        np.concatenate(each).reshape(len(rows), -1)
        for each in zip(*map(_int4_blocks, parts), strict=True)
    )
    quant = Quantization(scale, np.zeros(scale.shape, np.int8), 1, BLOCK_SIZE, bits=4)
    return (steps.T, quant.transposed((1, 0))) if axis else (steps, quant)


def _int8_scales(data: Array, axis: int) -> Array:
    others = tuple(other for other in range(data.ndim) if other != axis)
    return np.asarray(np.maximum(np.abs(data).max(others, keepdims=True) / 127, _MIN_SCALE))


def _int4_blocks(blocks: Array) -> tuple[Array, Array]:
    """The steps of each row of `blocks`, and the scale that gives it the least squared error."""
    columns = np.ascontiguousarray(blocks.T)  # NumPy is slow along short rows
    whole = np.maximum(columns.max(0) / 7, columns.min(0) / -8)
    best, least = _storable(whole), np.full(len(blocks), np.inf, np.float32)
    for reach in (np.float32(1), *_INT4_REACHES):
        scale = _storable(whole / reach)
        exact = columns / scale
        exact -= np.rint(exact).clip(-8, 7)
        error = np.einsum("ij,ij->j", exact, exact) * scale * scale
        best, least = np.where(error < least, scale, best), np.minimum(error, least)
    return np.rint(blocks / best[:, None]).clip(-8, 7).astype(np.int8), best


def _storable(scale: Array) -> Array:
    """A positive number that float16 and bfloat16 both hold, as the file and XNNPACK need."""
    half = np.maximum(scale, 2.0**-24).astype(np.float16).astype(np.float32)
    return np.asarray((half.view(np.uint32) + 0x8000) & 0xFFFF0000, np.uint32).view(np.float32)
