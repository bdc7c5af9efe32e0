"""A GPU's kernel for attention, and its schedules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nnkit.plan.data import Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div, need, power_above
from nnkit.plan.kernels.formula import Operand

# The most keys in a block, and the most items that share a query.
_KEYS, _ACROSS = 64, 16
# The most scores, or floats of results, that an item keeps in registers.
_REGISTERS = 32


class Block(NamedTuple):
    """A work-group has `down` by `across` items. Each takes `rows` queries and `columns` keys."""

    down: int
    across: int
    rows: int
    columns: int

    @property
    def queries(self) -> int:
        return self.down * self.rows

    @property
    def keys(self) -> int:
        return self.across * self.columns

    def local_floats(self, line: int) -> int:
        """For its queries and its keys or values, its powers, and two numbers from each item."""
        shared = self.keys + 4 + 2 * self.across
        return (self.queries + self.keys) * line + self.queries * shared


def dispatch_for(
    job: Job,
    heads: int,
    operands: Mapping[str, Operand],
    parameters: Mapping[str, Any],
    numbers: Mapping[str, int],
) -> Dispatch:
    """`heads` counts those of all samples. The rest is what attention.py has for a CPU too."""
    queries, keys = numbers["queries"], numbers["keys"]
    size, width, parts = (
        parameters["size"],
        parameters["width"],
        ("start", "batch", "head", "token"),
    )
    lanes = job.lanes_for(size, width, *(numbers[f"{x}_{part}"] for x in "yqkv" for part in parts))
    # An odd number of vectors spreads neighbouring lines over the banks.
    line, vectors = max(size, width) // lanes | 1, width // lanes
    need(blocks := list(_blocks(job.tiling, queries, keys, vectors, lanes, line * lanes)))
    # By rule, the most queries for an item that leave work for half of the compute units.
    busy = [x for x in blocks if 2 * heads * ceil_div(queries, x.queries) >= job.tiling.units]
    problem = (
        f"attention {job.weight_dtype} heads={heads} queries={queries} keys={keys}"
        f" size={size} width={width} lanes={lanes}"
    )
    block = job.choose(problem, list(dict.fromkeys([(busy or blocks[-1:])[0], *blocks])), False)

    group, bands, steps = (
        block.down * block.across,
        ceil_div(queries, block.queries),
        ceil_div(keys, block.keys),
    )
    need((items := heads * bands * group) <= MAX_ELEMENTS)
    loads = {
        "q": (ceil_div(block.queries * size // lanes, group), lanes),
        "k": (steps * ceil_div(block.keys * size // lanes, group), lanes),
        "v": (steps * ceil_div(block.keys * vectors, group), lanes),
    }
    if "mask" in operands:
        loads["mask"] = steps * block.rows * block.columns, 1
    return Dispatch(
        "attention_gpu",
        items,
        group,
        steps * block.rows * block.columns * (size + width + 20),
        operands,
        {**parameters, "lanes": lanes, "block": block, "line": line},
        {**numbers, "bands": bands},
        local_bytes=4 * block.local_floats(line * lanes),
        loads=loads,
    )


def _blocks(
    tiling: Tiling, queries: int, keys: int, vectors: int, lanes: int, line: int
) -> Iterator[Block]:
    """Those that fit the device, with the most queries first. A block's keys come in fours."""
    across = min(power_above(vectors), _ACROSS, tiling.group)
    least = ceil_div(4, across)
    for rows in (4, 2, 1):
        down = tiling.group // across
        if rows > 1 and (
            rows * ceil_div(vectors, across) * lanes > _REGISTERS or down * rows >= 2 * queries
        ):
            continue
        columns = max(min(power_above(ceil_div(min(keys, _KEYS), across)), _REGISTERS // 4), least)
        block = Block(down, across, rows, columns)
        while 4 * block.local_floats(line) > tiling.local_bytes and block.columns > least:
            block = block._replace(columns=block.columns // 2)
        if 4 * block.local_floats(line) <= tiling.local_bytes:
            yield block
