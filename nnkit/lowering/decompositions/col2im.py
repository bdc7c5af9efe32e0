"""Col2Im as sums of shifted slices, one spatial axis after the other, at a rank of at most 4."""

from __future__ import annotations

import math

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.dims import known_ints
from nnkit.ops.nn.im2col import Col2Im
from nnkit.rewrite.indices import Cut, Index


@decomposes("Col2Im", on="plain", before_layout=True)
def col2im_as_sums(at: NodePatch, op: Col2Im, x: Value, image: Value, block: Value) -> Value:
    kernel, indices = known_ints(block), at.indices
    need(kernel, "its block shape is computed at run time")
    assert kernel
    sizes, rank = indices.elements(image), len(kernel)
    strides, dilations = op.strides or (1,) * rank, op.dilations or (1,) * rank
    pads, counts = op.pads or (0,) * (2 * rank), []
    for axis, size in enumerate(sizes):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        room = indices.add(size, pads[axis] + pads[axis + rank] - reach)
        counts.append(indices.add(at.quotient(room, strides[axis]), 1))
    leading = [indices.dim(x, 0), at.quotient(indices.dim(x, 1), math.prod(kernel))]
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        rows, later = at.product([*leading, *sizes[:axis]]), at.product(counts[axis + 1 :])
        x = at.transpose(
            at.reshaped(x, [rows, math.prod(kernel[axis:]), count, later]), (0, 2, 1, 3)
        )
        dims = [rows, count, kernel[axis], at.product([math.prod(kernel[axis + 1 :]), later])]
        x = _overlapped(at, x, dims, strides[axis], dilations[axis])
        # No window may reach the last elements, which are then zeros.
        x = at.padded(x, {1: (0, strides[axis] - 1)})
        x = indices.sliced(x, {1: Cut(pads[axis], indices.add(size, pads[axis]))})
    return at.reshaped(x, [*leading, *sizes])


def _overlapped(at: NodePatch, x: Value, dims: list[Index], stride: int, dilation: int) -> Value:
    """Adds windows [rows, count, taps, depth] up to [rows, length, depth]."""
    rows, count, taps, depth = dims
    assert isinstance(taps, int)
    if dilation > 1:
        x = at.reshaped(x, [at.product([rows, count]), taps, 1, depth])
        x, taps = at.padded(x, {2: (0, dilation - 1)}), taps * dilation
    blocks = -(-taps // stride)
    x = at.padded(at.reshaped(x, [rows, count, taps, depth]), {2: (0, -taps % stride)})
    terms = (
        at.padded(
            at.indices.sliced(x, {2: Cut(n * stride, (n + 1) * stride)}), {1: (n, blocks - 1 - n)}
        )
        for n in at.unrolled(blocks)
    )
    length = at.product([at.indices.add(count, blocks - 1), stride])
    return at.reshaped(at.chained("Add", terms), [rows, length, depth])
