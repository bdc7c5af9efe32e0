"""Letting a CPU's attention read and write its heads where they lie, without Transposes or Splits.

Its kernel takes a start and three strides for each tensor, so only those numbers change.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.ir import Graph, Value, inverse
from nnkit.plan.kernels import sizes
from nnkit.plan.kernels.attention import Heads
from nnkit.plan.kernels.formula import strides_of
from nnkit.plan.memory import Memory
from nnkit.plan.work import Work
from nnkit.rewrite.views import REARRANGEMENTS, SELECTIONS, View

_VIEWING = (*REARRANGEMENTS, *SELECTIONS)
_MAX_CHAIN = 6


class _Read(NamedTuple):
    stage: Work
    operand: str
    heads: Heads
    skipped: list[str]
    """The tensors on the way from the source."""


def attend_in_place(
    graph: Graph, work: Sequence[Work], memory: Memory, stored: Collection[str]
) -> set[str]:
    """Change `work`. Returns the values that are no longer stored."""
    stages = [x for x in work if x.dispatches and x.dispatches[0].template == "attention"]
    # Only what a stage of its own makes can be left out.
    makers = {y: x for x in work if len(x.nodes) == 1 for y in x.outputs if y not in stored}
    found = (_read(graph, stage, name, makers) for stage in stages for name in "qkv")
    reads = list(filter(None, found))
    # A comparison may replace a stored tensor, so nothing may be read past one.
    while True:
        unread = _unread(graph, work, reads, stored)
        whole = [read for read in reads if unread.issuperset(read.skipped)]
        if len(whole) == len(reads):
            break
        reads = whole
    for read in reads:
        _redirect(read.stage, read.operand, read.heads)
    unstored = set[str]()
    for stage in (x for x in work if x.outputs <= unread):
        # A mere renaming of a stored tensor can still be shown.
        if stage.dispatches != [] or not unstored.isdisjoint(stage.inputs):
            stage.dispatches, stage.hidden = [], stage.outputs
            unstored |= stage.hidden
    alone = {x.nodes[0].id: x for x in work if len(x.nodes) == 1 and x.dispatches}
    for stage in stages:
        y = graph.value(stage.nodes[0].outputs[0])
        reader = graph.only_consumer(y.name) if y.name not in stored and y.rank == 4 else None
        if reader and reader.op == "Transpose" and reader.id in alone:
            _write_transposed(graph, stage, alone[reader.id], memory)
            unstored |= stage.hidden
    return unstored


def _read(graph: Graph, stage: Work, operand: str, makers: dict[str, Work]) -> _Read | None:
    """From the earliest tensor of which the operand is a view with contiguous heads."""
    assert stage.dispatches
    x, chain, best = stage.dispatches[0].operands[operand], list[Value](), None
    assert isinstance(x, Value)
    source = x
    while len(chain) < _MAX_CHAIN and source.name in makers:
        [node] = makers[source.name].nodes
        chain.insert(0, source)
        source = graph.value(node.present_inputs[0])
        if node.op not in _VIEWING or source.data is not None or source.dtype != x.dtype:
            break
        view: View | None = View.of(source)
        for y in chain:
            view = view and view.after(graph, makers[y.name].nodes[0], y)
        if view and (heads := _heads(view, stage.dispatches[0].numbers[f"{operand}_head"])):
            best = _Read(stage, operand, heads, [y.name for y in chain])
    return best


def _heads(view: View, head_stride: int) -> Heads | None:
    """`head_stride` is that of a tensor with all its heads along the last axis."""
    if any(len(axis) > 1 for axis in view.axes):
        return None
    *strides, last = (int(axis[0].stride) if axis else 0 for axis in view.axes)
    if last != 1:
        return None
    if len(strides) == 2:
        strides.insert(1, head_stride)
    return Heads(view.source, (), tuple(strides), int(view.offset))


def _unread(
    graph: Graph, work: Sequence[Work], reads: Sequence[_Read], stored: Collection[str]
) -> set[str]:
    """The results of the stages that those reads make needless."""
    skipped = {name for read in reads for name in read.skipped}
    moved = {(read.stage, read.operand): read.heads.source for read in reads}
    needed, unread = set(stored), set[str]()
    for stage in reversed(work):
        if needed.isdisjoint(stage.outputs) and not skipped.isdisjoint(stage.outputs):
            unread |= stage.outputs
        elif stage.dispatches and stage.dispatches[0].template == "attention":
            operands = (moved.get((stage, k), x) for k, x in stage.dispatches[0].operands.items())
            needed.update(x.name for x in operands if isinstance(x, Value))
        else:
            needed |= stage.inputs
    return unread


def _redirect(stage: Work, operand: str, heads: Heads) -> None:
    [old] = stage.dispatches or []
    operands, numbers = {**old.operands, operand: heads.source}, heads.numbers(operand)
    stage.dispatches = [replace(old, operands=operands, numbers={**old.numbers, **numbers})]


def _write_transposed(graph: Graph, stage: Work, transposing: Work, memory: Memory) -> None:
    [node] = transposing.nodes
    result, perm = graph.value(node.outputs[0]), node.attrs["perm"]
    if perm and perm[3] == 3:
        strides = strides_of(sizes(result), memory.pitch(result))
        _redirect(stage, "y", Heads(result, (), tuple(strides[axis] for axis in inverse(perm))))
        transposing.dispatches, transposing.part_of = stage.dispatches, stage
        stage.dispatches, stage.hidden = [], stage.outputs
