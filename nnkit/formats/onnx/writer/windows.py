"""Convolutions and pools, in forms on which ONNX's inference and its runtimes agree."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.formats.onnx.writer.opsets import Obstacle
from nnkit.formats.onnx.writer.scope import Scope, add_plain, writes
from nnkit.ir import Node, Value
from nnkit.lowering import NodePatch, lowering
from nnkit.lowering.windows import as_pads, margins, transposed_sweeps
from nnkit.ops import op_of
from nnkit.ops.base import names_of
from nnkit.ops.nn.conv import ConvTranspose
from nnkit.ops.nn.pooling import Pool
from nnkit.ops.nn.window import Windowed


@writes(*names_of(Windowed))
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


@lowering(*names_of(Windowed))
def explicit_padding(at: NodePatch, op: Windowed, x: Value, *others: Value) -> Value | None:
    """Runtimes disagree on auto_pad with dilations, wide strides or ceil mode; not on numbers."""
    if op.auto_pad == "NOTSET":
        return None
    if op.rounds_up:  # which auto_pad overrides
        return at.again(x, *others, ceil_mode=False)
    pads = () if op.auto_pad == "VALID" else as_pads(margins(op, x, op.kernel(x, *others)))
    return at.again(x, *others, auto_pad="NOTSET", pads=pads)


@lowering(*names_of(Pool))
def avoid_dropped_ceil_window(at: NodePatch, op: Pool, x: Value) -> Value | None:
    """Before opset 22, ONNX's inference counts a window that would start in the end padding."""
    if not op.ceil_mode or op.auto_pad != "NOTSET":
        return None
    rank, overhangs, spare = len(op.kernel_shape), False, {}
    for axis, size in enumerate(x.shape[2:]):
        s = op.sweep(axis, size, op.kernel_shape) if isinstance(size, int) else None
        overhangs |= s is None or s.overhang > 0
        if s:
            reach = (s.positions - 1) * s.stride + (s.kernel - 1) * s.dilation + 1
            if (unread := s.before + s.size + s.after - reach) > 0:
                spare[axis] = unread
    if not overhangs:
        return at.again(x, ceil_mode=False)
    pads, crops = list(op.pads or (0,) * 2 * rank), {}
    for axis, unread in spare.items():
        if (left := pads[rank + axis] - unread) < 0:
            crops[2 + axis] = left
        pads[rank + axis] = max(left, 0)
    if not spare or (crops and at.node.op == "MaxPoolIndices"):
        return None
    if crops:
        x = at.op("Slice", x, [0] * len(crops), list(crops.values()), list(crops))
    return at.again(x, pads=pads)


@lowering("ConvTranspose")
def explicit_cropping(
    at: NodePatch, op: ConvTranspose, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """Runtimes take no output padding of a whole stride or more, so that becomes a Pad."""
    kernel = op.split(weights.shape)[1]
    rank = len(kernel)
    extra, strides = op.output_padding or (0,) * rank, op.strides or (1,) * rank
    is_explicit = op.auto_pad == "NOTSET" and not op.output_shape
    if is_explicit and all(more < stride for more, stride in zip(extra, strides, strict=True)):
        return None
    sweeps = transposed_sweeps(op, x, kernel)
    growth = [more - s.after for more, s in zip(extra, sweeps, strict=True)]
    pads = [s.before for s in sweeps] + [max(-more, 0) for more in growth]
    extra = tuple(max(more, 0) for more in growth)
    plain: dict[str, Any] = {"auto_pad": "NOTSET", "output_shape": (), "pads": pads}
    if all(more < stride for more, stride in zip(extra, strides, strict=True)):
        return at.again(x, weights, *bias, output_padding=extra, **plain)
    y = at.again(x, weights, auto_pad="NOTSET", output_shape=(), output_padding=(), pads=())
    amounts = [0, 0, *(-s.before for s in sweeps), 0, 0, *growth]
    for part in (np.maximum(amounts, 0), np.minimum(amounts, 0)):
        y = at.op("Pad", y, part) if part.any() else y
    return at.op("Add", y, at.reshape(bias[0], (-1,) + (1,) * rank)) if bias else y
