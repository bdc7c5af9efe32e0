"""Attention as one kernel, which never stores the scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.plan.kernels import attention_gpu
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div, generates, need, sizes
from nnkit.plan.kernels.formula import Operand, literal, strides_of

# The keys whose scores a CPU keeps at a time, and the longest head that its stack has room for.
_CHUNK, _MAX_SIZE = 256, 512
# With fewer, most lanes would be idle, and two matrix products are faster.
_LEAST_QUERIES = 4


class Heads(NamedTuple):
    """A tensor as [batch, heads, tokens, size], whose last axis is contiguous."""

    source: Operand
    shape: Ints
    strides: Ints
    start: int = 0

    def numbers(self, name: str) -> dict[str, int]:
        steps = zip(("start", "batch", "head", "token"), (self.start, *self.strides), strict=False)
        return {f"{name}_{part}": step for part, step in steps}


def _heads(x: Value, count: int) -> Heads:
    shape = sizes(x)
    if x.rank == 4:
        return Heads(x, shape, strides_of(shape))
    split = (*shape[:2], count, shape[2] // count)
    batch, token, head, element = strides_of(split)
    return Heads(x, (split[0], count, split[1], split[3]), (batch, head, token, element))


@generates("Attention")
def attention(
    job: Job, q: Value, k: Value, v: Value, mask: Value | None = None, *others: Value | None
) -> None:
    op = job.op
    need(q.dtype == np.float32 and not any(others))
    tensors = {"y": _heads(job.y, op.q_num_heads), "q": _heads(q, op.q_num_heads)}
    tensors |= {"k": _heads(k, op.kv_num_heads), "v": _heads(v, op.kv_num_heads)}
    (batch, heads, queries, size), (_, groups, keys, width) = tensors["q"].shape, tensors["v"].shape
    need(max(size, width) <= _MAX_SIZE and queries >= _LEAST_QUERIES)
    if mask:
        shape = (1,) * (4 - mask.rank) + sizes(mask)
        need(shape[3] == keys)
        tensors["mask"] = Heads(mask, shape, strides_of(shape))
    numbers = {"heads": heads, "shared": heads // groups, "queries": queries, "keys": keys}
    for name, x in tensors.items():
        numbers |= x.numbers(name)
    left, right = (reach if reach is None else min(reach, queries + keys) for reach in op.reach)
    parameters = {
        "size": size,
        "width": width,
        "scale": literal(size**-0.5 if op.scale is None else op.scale),
        "cap": op.softcap and literal(op.softcap),
        "left": left,
        "right": right,
        "varies_by_query": bool(mask and tensors["mask"].strides[2]),
        "zeros_empty_rows": op.zeros_empty_rows and (mask or left is not None),
    }
    operands = {name: x.source for name, x in tensors.items()}
    if not job.tiling.for_cpu:
        made = attention_gpu.dispatch_for(job, batch * heads, operands, parameters, numbers)
        job.dispatches.append(made)
        return
    lanes = min(job.tiling.lanes, 1 << (queries - 1).bit_length())
    vectors = _vectors(job.tiling.registers, ceil_div(queries, lanes))
    rows = min((job.tiling.registers - vectors - 1) // vectors, 8)
    parameters |= {
        "lanes": lanes,
        "vectors": vectors,
        "key_rows": min(rows, keys),
        "value_rows": ceil_div(width, ceil_div(width, rows)),
        "chunk": _CHUNK,
    }
    numbers["bands"] = bands = ceil_div(queries, vectors * lanes)
    need((items := batch * heads * bands) <= MAX_ELEMENTS)
    effort = vectors * keys * (size + width + 24) // 2
    job.dispatches.append(Dispatch("attention", items, 1, effort, operands, parameters, numbers))


def _vectors(registers: int, needed: int) -> int:
    """Vectors of queries in an item. One alone waits for its loads."""
    choices = (4, 3, 2, 1) if registers > 16 else (2, 1)
    return min(choices, key=lambda n: ceil_div(needed, n) * (n + 0.25))
