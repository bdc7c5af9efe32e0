"""Fusing a Pad into the window op after it, where that is exact.

x ─ Pad(1) ─ Conv ─> y      becomes      x ─ Conv(pads=1) ─> y
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.ir import Node, Value
from nnkit.ops import op_of
from nnkit.ops.nn.pooling import Pool
from nnkit.ops.nn.window import Windowed
from nnkit.ops.tensor.concat import Pad
from nnkit.passes.base import RulePass
from nnkit.passes.recognition.activations import clamp_of
from nnkit.rewrite import NoMatch, Patch, rule


def _own_pads(op: Windowed, x: Value, kernel: tuple[int, ...]) -> list[int] | None:
    if not op.auto_pad.startswith("SAME"):
        return list(op.pads) or [0] * 2 * len(kernel)
    sizes = op.split(x.shape)[1]
    if any(isinstance(size, str) for size in sizes):
        return None
    sweeps = op.sweeps(sizes, kernel)
    return [sweep.before for sweep in sweeps] + [sweep.after for sweep in sweeps]


def _least(patch: Patch, x: Value) -> float:
    clamp = clamp_of(patch, patch.producer(x, "Relu", "Clip"))
    return clamp[1] if clamp else -np.inf


@rule("Conv", "AveragePool", "MaxPool", quantized=True)
def fuse_pad(patch: Patch, node: Node) -> Value | NoMatch:
    (padded, *weights), op = patch.operands(node), op_of(node)
    if not (padding := patch.producer(padded, "Pad")):
        return NoMatch("it follows no Pad")
    pad = op_of(padding)
    x, pads, fill, axes = (*patch.graph.inputs_of(padding), None, None)[:4]
    assert isinstance(op, Windowed) and isinstance(pad, Pad) and x and pads
    amounts = pad.known_amounts(x, pads, axes)
    if pad.mode != "constant" or amounts is None or (fill and fill.data is None):
        return NoMatch("the Pad does not add a known amount of a known value")
    if x.quant != padded.quant or (x.quant and (node.op != "Conv" or x.quant.axis is not None)):
        return NoMatch("on these integers it would round otherwise")
    stored = np.asarray(fill.data if fill else 0)
    real = fill.quant.dequantize(stored) if fill and fill.quant else stored
    if not (real.item() <= _least(patch, x) if node.op == "MaxPool" else real.item() == 0):
        return NoMatch(f"{node.op} does not pad with {real.item()}")
    batch, spatial, channels = op.split(amounts)
    if any(batch + channels) or np.min(spatial) < 0:
        return NoMatch("the Pad crops, or pads the batch or the channels")
    kernel = op.kernel(padded, *weights)
    if (own := _own_pads(op, padded, kernel)) is None:
        return NoMatch("its own padding depends on a named dim")
    total = np.transpose(spatial).ravel() + own
    attrs: dict[str, Any] = {"pads": total.tolist(), "auto_pad": "NOTSET"}
    if isinstance(op, Pool):
        if op.ceil_mode or max(op.dilations, default=1) > 1 or np.any(total >= kernel * 2):
            return NoMatch("a window could lie in the padding alone")
        if node.op == "AveragePool":
            if any(own) and not node.attrs["count_include_pad"]:
                return NoMatch("it counts the Pad's zeros, but not its own")
            attrs["count_include_pad"] = True
    quant = patch.value(node.outputs[0]).quant
    return patch.fuse(node.op, x, *weights, quant=quant, **{**node.attrs, **attrs})


fuse_pads = RulePass(
    "fuse_pads",
    [fuse_pad],
    """Make a Pad part of the Conv or pool after it, where that gives the same result.

    That takes zeros before a Conv or an AveragePool. Before a MaxPool it takes a value that no
    element is below: minus infinity, or zero after a Relu.
    """,
)
