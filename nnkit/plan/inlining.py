"""Sparing a GPU the launch for a tensor, by having its users work out the elements that they load.

That suits Transposes, Slices and other views, a gate's Mul, and a small depthwise convolution. The
elements are the very ones that would have been stored.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.ir import Graph, Value
from nnkit.plan.data import Tiling
from nnkit.plan.kernels import Dispatch, Refusal, sizes
from nnkit.plan.kernels.base import Inlined
from nnkit.plan.memory import Memory
from nnkit.plan.work import (
    LAUNCH_CYCLES,
    Work,
    cycles_per_instruction,
    instructions,
    load_instructions,
)

# A kernel cannot fetch ahead what it has to compute, and waits about so many cycles for each load.
_STALL = 150
# Each load repeats the code of all pieces, and of those inside them.
_MAX_PIECES = 16


class _Use(NamedTuple):
    """An operand of the dispatch at a `position` in the whole plan."""

    position: int
    operand: str


def inline(
    graph: Graph, work: Sequence[Work], memory: Memory, tiling: Tiling, stored: Collection[str]
) -> set[str]:
    """Change `work` where that saves time. Returns the values that are no longer stored."""
    listed = [(stage, dispatch) for stage in work for dispatch in stage.dispatches or ()]
    stages, dispatches = [stage for stage, _ in listed], [dispatch for _, dispatch in listed]
    on_host = (
        x for stage in work if stage.dispatches is None for x in stage.inputs | stage.outputs
    )
    needed = {memory.owner(graph.value(x))[0].name for x in (*stored, *graph.inputs, *on_host)}
    writers, readers = defaultdict[Value, list[int]](list), defaultdict[Value, list[_Use]](list)
    owners: dict[str, Value] = {}
    for position, dispatch in enumerate(dispatches):
        for name, x in dispatch.operands.items():
            if isinstance(x, Value) and x.data is None:
                owner = owners.setdefault((found := memory.owner(x)[0]).name, found)
                if name.startswith("y"):
                    writers[owner].append(position)
                else:
                    readers[owner].append(_Use(position, name))

    gone, unstored = set[int](), set[str]()
    for owner, positions in sorted(writers.items(), key=lambda item: item[1][-1]):
        uses, pieces = readers[owner], [dispatches[position] for position in positions]
        if owner.name in needed or not uses or uses[0].position <= positions[-1]:
            continue
        whole = _whole(owner, pieces, memory)
        if not (whole and _pays(whole, [(dispatches[at], name) for at, name in uses], tiling)):
            continue
        for position, name in uses:
            user = dispatches[position]
            start = memory.owner(_value(user, name))[1]
            operands = {**user.operands, name: replace(whole, start=start)}
            dispatches[position] = replace(user, operands=operands)
        for position in positions:
            if not dispatches[position].only_moves and stages[position] is not stages[uses[0][0]]:
                stages[position].part_of = stages[uses[0].position]
        gone.update(positions)
        unstored.add(owner.name)

    left = defaultdict[Work, list[Dispatch]](list)
    for position in sorted(set(range(len(listed))) - gone):
        left[stages[position]].append(dispatches[position])
    values = {value.name for value in graph.values if memory.owner(value)[0].name in unstored}
    for stage in work:
        if stage.dispatches is not None:
            stage.dispatches, stage.hidden = left[stage], stage.outputs & values
            stage.part_of = None if stage.dispatches else stage.part_of
    return values


def _value(dispatch: Dispatch, name: str) -> Value:
    value = dispatch.operands[name]
    assert isinstance(value, Value)
    return value


def _whole(owner: Value, writers: Sequence[Dispatch], memory: Memory) -> Inlined | None:
    """None unless the `writers` give each element by itself, and have no other effect."""
    pieces, size = [], 0
    for writer in writers:
        if not writer.region or any(isinstance(x, Refusal) for x in writer.operands.values()):
            return None
        start = writer.region.start + memory.owner(_value(writer, "y"))[1]
        pieces.append(replace(writer, region=writer.region._replace(start=start)))
        size += math.prod(size for size, _ in writer.region.axes)
    return Inlined(owner, tuple(pieces)) if size == math.prod(sizes(owner)) else None


def _pays(whole: Inlined, uses: Sequence[tuple[Dispatch, str]], tiling: Tiling) -> bool:
    pieces = whole.all_pieces()
    computes = not all(piece.only_moves for piece in pieces)
    if len(pieces) > _MAX_PIECES or any(name not in user.loads for user, name in uses):
        return False
    if computes and len(uses) > 1:  # or each step of a recurrence would repeat the ones before it
        return False
    added = 0
    for user, name in uses:
        count, lanes = user.loads[name]
        more = load_instructions(whole, lanes) - load_instructions(None, lanes)
        added += count * (more * cycles_per_instruction(user, tiling) + _STALL * computes)
    saved = sum(instructions(x) * cycles_per_instruction(x, tiling) for x in whole.pieces)
    return added <= saved + LAUNCH_CYCLES
