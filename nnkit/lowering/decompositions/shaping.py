"""Ops that change a shape."""

from __future__ import annotations

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op


@decomposes("SqueezeAll", before_layout=True)
def squeeze_fixed_sizes(at: NodePatch, op: Op, x: Value) -> Value | None:
    return None if x.type.size is None else at.op("Squeeze", x)
