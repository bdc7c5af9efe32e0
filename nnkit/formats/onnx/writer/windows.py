"""Convolutions, pools and LRN, in forms on which ONNX's inference and its runtimes agree."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.writer.opsets import Obstacle
from nnkit.formats.onnx.writer.scope import Scope, add_plain, writes
from nnkit.ir import Node, Value, size_of
from nnkit.lowering.windows import as_pads, margins, transposed_sweeps
from nnkit.ops import OPS, op_of
from nnkit.ops.nn.conv import ConvTranspose
from nnkit.ops.nn.pooling import Pool
from nnkit.ops.nn.window import Windowed
from nnkit.rewrite import NoMatch, Patch, rule

_WINDOWED = [name for name, op in OPS.items() if issubclass(op, Windowed)]
_POOLS = [name for name, op in OPS.items() if issubclass(op, Pool)]


@writes(*_WINDOWED)
def windowed(scope: Scope, node: Node) -> None:
    op = op_of(node)
    assert isinstance(op, Windowed)
    if op.auto_pad.startswith("SAME"):
        kernel = op.kernel(*scope.graph.inputs_of(node))
        sparse = any(size < stride for size, stride in zip(kernel, op.strides, strict=False))
        if sparse or max(op.dilations, default=1) > 1:
            raise Obstacle(
                "onnxruntime's SAME padding differs here; load the model with fixed shapes"
            )
    add_plain(scope, node)


@rule(*_WINDOWED)
def explicit_padding(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """Runtimes disagree on auto_pad with dilations, wide strides or ceil mode; not on numbers."""
    auto_pad = node.attrs["auto_pad"]
    if auto_pad == "NOTSET":
        return NoMatch("its padding is explicit")
    operands = patch.graph.inputs_of(node)
    floor: dict[str, Any] = {"ceil_mode": False} if node.attrs.get("ceil_mode") else {}
    op, x = op_of(node), patch.value(node.present_inputs[0])
    assert isinstance(op, Windowed)
    try:
        pads = () if auto_pad == "VALID" else as_pads(margins(op, x, op.kernel(*operands)))
    except UnsupportedError:
        return patch.redo(node, operands, **floor) if floor else NoMatch("its sizes are not fixed")
    return patch.redo(node, operands, auto_pad="NOTSET", pads=pads, **floor)


@rule(*_POOLS)
def avoid_dropped_ceil_window(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """Before opset 22, ONNX's inference counts a window that would start in the end padding."""
    op, x = op_of(node), patch.value(node.present_inputs[0])
    assert isinstance(op, Pool)
    if not op.ceil_mode or op.auto_pad != "NOTSET":
        return NoMatch("it rounds down")
    rank, overhangs, spare = len(op.kernel_shape), False, {}
    for axis, size in enumerate(x.shape[2:]):
        s = op.sweep(axis, size, op.kernel_shape) if isinstance(size, int) else None
        overhangs |= s is None or s.overhang > 0
        if s:
            reach = (s.positions - 1) * s.stride + (s.kernel - 1) * s.dilation + 1
            if (unread := s.before + s.size + s.after - reach) > 0:
                spare[axis] = unread
    if not overhangs:
        return patch.redo(node, [x], ceil_mode=False)
    pads, crops = list(op.pads or (0,) * 2 * rank), {}
    for axis, unread in spare.items():
        if (left := pads[rank + axis] - unread) < 0:
            crops[2 + axis] = left
        pads[rank + axis] = max(left, 0)
    if not spare or (crops and node.op == "MaxPoolIndices"):
        return NoMatch("it drops no window, or counts in its whole input")
    if crops:
        x = patch.op("Slice", x, [0] * len(crops), list(crops.values()), list(crops))
    return patch.redo(node, [x], pads=pads)


@rule("ConvTranspose")
def explicit_cropping(patch: Patch, node: Node) -> list[Value] | Value | NoMatch:
    """Runtimes take no output padding of a whole stride or more, so that becomes a Pad."""
    op, (x, weights, *bias) = op_of(node), patch.operands(node)
    assert isinstance(op, ConvTranspose)
    kernel = op.split(weights.shape)[1]
    rank = len(kernel)
    extra, strides = op.output_padding or (0,) * rank, op.strides or (1,) * rank
    is_explicit = op.auto_pad == "NOTSET" and not op.output_shape
    if is_explicit and all(more < stride for more, stride in zip(extra, strides, strict=True)):
        return NoMatch("its cropping is explicit")
    if op.output_shape and size_of(x.shape[2:]) is None:
        return NoMatch("its sizes are not fixed")
    sweeps = transposed_sweeps(op, x, kernel)
    growth = [more - s.after for more, s in zip(extra, sweeps, strict=True)]
    pads = [s.before for s in sweeps] + [max(-more, 0) for more in growth]
    extra = tuple(max(more, 0) for more in growth)
    plain: dict[str, Any] = {"auto_pad": "NOTSET", "output_shape": (), "pads": pads}
    if all(more < stride for more, stride in zip(extra, strides, strict=True)):
        return patch.redo(node, [x, weights, *bias], output_padding=extra, **plain)
    [y] = patch.redo(node, [x, weights], output_padding=(), **plain | {"pads": ()})
    amounts = [0, 0, *(-s.before for s in sweeps), 0, 0, *growth]
    for part in (np.maximum(amounts, 0), np.minimum(amounts, 0)):
        y = patch.op("Pad", y, part) if part.any() else y
    return patch.op("Add", y, patch.reshape(bias[0], (-1,) + (1,) * rank)) if bias else y
