"""Nodes that split a tensor of tokens into attention heads, and join those again."""

from __future__ import annotations

from nnkit.ir import Value
from nnkit.rewrite.sketch import Sketch

_SWAP_HEADS = (0, 2, 1, 3)


def with_head_axis(sketch: Sketch, x: Value, heads: int) -> Value:
    """[batch, tokens, heads * size] as [batch, tokens, heads, size]."""
    width = x.shape[2]
    return sketch.op("Reshape", x, [0, 0, heads, width // heads if isinstance(width, int) else -1])


def split_heads(sketch: Sketch, x: Value, heads: int) -> Value:
    """`x` as [batch, heads, tokens, size]."""
    return x if x.rank == 4 else sketch.transpose(with_head_axis(sketch, x, heads), _SWAP_HEADS)


def join_heads(sketch: Sketch, y: Value) -> Value:
    """[batch, heads, tokens, size] as [batch, tokens, heads * size]."""
    _, heads, _, size = y.shape
    width = heads * size if isinstance(heads, int) and isinstance(size, int) else -1
    return sketch.op("Reshape", sketch.transpose(y, _SWAP_HEADS), [0, 0, width])
