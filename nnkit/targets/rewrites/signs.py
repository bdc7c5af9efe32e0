"""int8 in place of quantized uint8, which TFLite Micro can only convert."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.formats.signs import flipped, shifted
from nnkit.ir import Node, Quantization, Value
from nnkit.lowering import NodePatch, lowering
from nnkit.lowering.dtypes import between_quantizers, takes_other_dtypes
from nnkit.ops import Op
from nnkit.rewrite import NoMatch, Patch, rule


def _signed(quant: Quantization | None) -> Quantization | None:
    return shifted(quant, np.int8) if quant and quant.dtype == np.uint8 else quant


def _changes_only_the_sign(x: Value, y: Value) -> bool:
    return bool(x.quant and y.quant and _signed(x.quant) == _signed(y.quant))


@lowering()
def with_signed_integers(at: NodePatch, op: Op, *operands: Value | None) -> Sequence[Value] | None:
    """A layer whose weights would then have a zero point is computed in float."""
    values = [*at.operands(at.node), *at.outputs]
    if all(_signed(x.quant) == x.quant for x in values if x.data is None):
        return None
    if at.node.op == "Quantize" and not _changes_only_the_sign(*values):
        return [
            at.stored_as(at.stored_as(_as_signed(at, values[0]), _signed(at.y.quant)), at.y.quant)
        ]
    if not takes_other_dtypes(at.node):
        return None
    signed = [x and _as_signed(at, x) for x in operands]
    weights = signed[op.weight_ports[0]] if op.weight_ports else None
    if weights and weights.quant and weights.quant.zero_point.any():
        return between_quantizers(at, op, *operands)
    results = at.redo(at.node, signed, [_signed(y.quant) for y in at.outputs])
    return [at.stored_as(new, old.quant) for new, old in zip(results, at.outputs, strict=True)]


def _as_signed(at: NodePatch, x: Value) -> Value:
    if x.data is None or (quant := _signed(x.quant)) == x.quant:
        return at.stored_as(x, _signed(x.quant))
    return at.constant(flipped(x.data, np.int8), name=x.name, quant=quant)


@rule("Quantize", "Dequantize", quantized=True)
def skip_change_of_sign(patch: Patch, node: Node) -> Value | NoMatch:
    [between], [y] = patch.operands(node), patch.graph.outputs_of(node)
    before = patch.producer(between, "Quantize")
    if not (before and before.made_by and between.dtype == np.uint8):
        return NoMatch("no rewrite has made its operand unsigned")
    if not _changes_only_the_sign(x := patch.operands(before)[0], between):
        return NoMatch("its operand is rounded")
    return x if x.quant == y.quant else patch.redo(node, [x])[0]
