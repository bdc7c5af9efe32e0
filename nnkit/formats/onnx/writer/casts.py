"""Casts whose meaning ONNX leaves open, or has only in a later opset."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Node, Value
from nnkit.rewrite import NoMatch, Patch, rule


@rule("Cast")
def saturate_explicitly(patch: Patch, node: Node) -> Value | NoMatch:
    """ONNX leaves open what becomes of floats that do not fit."""
    add, [x], dtype = patch.op, patch.operands(node), node.attrs["to"]
    if not (node.attrs["saturates"] and x.dtype.kind == "f" and dtype.kind in "iu"):
        return NoMatch("it means what ONNX's means")
    limits = np.iinfo(dtype)
    wide = add("Cast", x, to=np.float32) if x.dtype == np.float16 else x
    fitting = add("Cast", add("Max", wide, float(limits.min)), to=dtype)
    return add("Where", add("Less", wide, float(limits.max)), fitting, np.array(limits.max, dtype))


@rule("ByteView", "BitCast")
def cast_the_same_bits(patch: Patch, node: Node) -> Value | NoMatch:
    [x], dtype = patch.operands(node), node.attrs["to"]
    if x.dtype.itemsize != dtype.itemsize:
        return NoMatch("the widths differ")
    if x.dtype == dtype or {x.dtype.kind, dtype.kind} == set("iu"):
        return patch.op("Cast", x, to=dtype)
    if node.op == "ByteView" and {x.dtype.kind, dtype.kind} <= set("fiu"):
        return patch.op("BitCast", x, to=dtype)
    return NoMatch("only BitCast does that")
