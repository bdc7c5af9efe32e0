"""A rotary embedding as `x * cos + partners * sin`. Layers share the tables of a run's angles."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.nn.attention import RotaryEmbedding
from nnkit.rewrite.heads import with_head_axis


@decomposes("RotaryEmbedding", on="float", before_layout=True)
def rotary_as_products(
    at: NodePatch, op: RotaryEmbedding, x: Value, cos: Value, sin: Value, ids: Value | None = None
) -> Value:
    size = op.head_shape(x)[3]
    if ids:
        cos, sin = (at.shared("Gather", cache, ids, strict=True) for cache in (cos, sin))
    heads = x if x.rank == 4 else with_head_axis(at, x, op.num_heads)
    rest, rotated = None, op.rotary_embedding_dim
    if rotated not in (0, size):
        sizes = [rotated, at.indices.subtract(at.indices.dim(heads, 3), rotated)]
        heads, rest = at.ops("Split", [heads, at.indices.vector(sizes)], {"axis": 3})
    tables = [
        at.shared("Concat", *halves, axis=2)
        for halves in ((cos, cos), (at.shared("Neg", sin), sin))
    ]
    if op.interleaved:
        pairs = next((dim for dim in (cos.shape[2], sin.shape[2]) if isinstance(dim, int)), 0)
        need(pairs, "the number of pairs is not fixed")
        order = np.arange(2 * pairs).reshape(2, pairs).T.ravel()
        tables = [at.shared("Gather", table, order, axis=2, strict=True) for table in tables]
        partners = at.op("Gather", heads, np.arange(2 * pairs) ^ 1, axis=3, strict=True)
    else:
        halves = at.ops("Split", [heads], {"axis": 3, "num_outputs": 2})
        partners = at.op("Concat", *halves[::-1], axis=3)
    if x.rank == 3 or cos.shape[0] != 1:
        tables = [at.shared("Unsqueeze", table, [2 if x.rank == 3 else 1]) for table in tables]
    y = at.op("Add", at.op("Mul", heads, tables[0]), at.op("Mul", partners, tables[1]))
    y = at.op("Concat", y, rest, axis=3) if rest else y
    width = x.shape[2] if isinstance(x.shape[2], int) else -1
    return y if x.rank == 4 else at.op("Reshape", y, [0, 0, width])
