"""Keeping a CPU's large tensors in its cache, by running neighbouring layers row by row.

    convolution ─► depthwise convolution or pool ─► pointwise convolution

An item takes a strip of the result's rows. For each row, it calls the layers' own kernels, so the
bits are the same as in separate launches. Of the tensors in between, it keeps only a few rows.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from nnkit.ir import Array, Graph, TensorType, Value
from nnkit.plan.data import Tiling, aligned
from nnkit.plan.kernels import Dispatch, Operand, Refusal, sizes
from nnkit.plan.memory import Memory
from nnkit.plan.work import Work

# A smaller tensor stays in the cores' caches anyway.
_LEAST_BYTES = 500 << 10
# All that a row needs must fit into a core's cache: the weights, and the rows that are kept.
_MOST_BYTES = 320 << 10
# Neighbouring strips both compute the rows that their windows share. This share is too much.
_MOST_REPEATED = 0.15


def join_in_strips(
    graph: Graph, work: Sequence[Work], memory: Memory, tiling: Tiling, stored: Collection[str]
) -> set[str]:
    """Change `work` where that saves time. Returns the values that are no longer stored."""
    uses = Counter(name for node in graph.nodes for name in node.present_inputs)
    launched, unstored = [stage for stage in work if stage.dispatches != []], set[str]()

    def can_join(first: Work, second: Work) -> bool:
        ours, theirs = _by_rows(first), _by_rows(second)
        if not (ours and theirs):
            return False
        y = _value(ours, "y")
        is_private = uses[y.name] == 1 and y.name not in stored
        is_read = [name for name, x in theirs.operands.items() if x is y] == ["x"]
        return is_private and is_read and _bytes(y, memory) >= _LEAST_BYTES

    for index, stage in enumerate(launched):
        window = _by_rows(stage)
        if not (window and window.template == "window"):
            continue
        before = [x for x in launched[index - 1 : index] if can_join(x, stage)]
        after = [x for x in launched[index + 1 : index + 2] if can_join(stage, x)]
        after = [x for x in after if "rows" not in _only(x).operands]
        for first, last in (before, after), (before, []), ([], after):
            chain = [*first, stage, *last]
            joined = len(chain) > 1 and _joined(list(map(_only, chain)), len(first), memory, tiling)
            if joined:
                for member in chain[:-1]:
                    member.hidden = {_value(_only(member), "y").name}
                    member.dispatches, member.part_of = [], chain[-1]
                    unstored |= member.hidden
                chain[-1].dispatches = [joined]
                break
    return unstored


def _by_rows(stage: Work) -> Dispatch | None:
    found = stage.dispatches or ()
    return found[0] if len(found) == 1 and found[0].one_row else None


def _only(stage: Work) -> Dispatch:
    [dispatch] = stage.dispatches or []
    return dispatch


def _value(dispatch: Dispatch, name: str) -> Value:
    value = dispatch.operands[name]
    assert isinstance(value, Value)
    return value


def _bytes(x: Value, memory: Memory) -> int:
    return math.prod(sizes(x)) * memory.dtype(x).itemsize


def _spans(rows: Array) -> Array:
    """For each row of windows, the input's rows that must be at hand: the first, and the stop."""
    low = np.where(rows < 0, rows.max(), rows).min(1)
    stops = np.maximum.accumulate(rows.max(1) + 1)
    return np.stack([np.minimum.accumulate(low[::-1])[::-1], stops], 1).astype(np.int32)


def _joined(parts: list[Dispatch], at: int, memory: Memory, tiling: Tiling) -> Dispatch | None:
    """The window is `parts[at]`. None if it would not pay."""
    window, has_ring, has_line = parts[at], at > 0, at + 1 < len(parts)
    x, y = _value(window, "x"), _value(window, "y")
    starts, width = np.asarray(window.operands["rows"]), sizes(x)[-2]
    rows, count = np.where(starts < 0, -1, starts // width), len(starts)
    spans = _spans(rows)
    ring = max(int((spans[:, 1] - spans[:, 0]).max()), 1) * has_ring
    x_row, y_row = (math.prod(sizes(v)[-2:]) * memory.dtype(v).itemsize for v in (x, y))
    line_at = aligned(ring * x_row)
    room = line_at + aligned(y_row) * has_line
    weights = sum(np.asarray(part.operands.get("panels", ())).nbytes for part in parts)
    strips = _strip_count(tiling, count, int(spans[-1, 1]), ring)
    if not strips or room + weights > _MOST_BYTES:
        return None

    inner: dict[tuple[int, str], str] = {}
    if has_ring:
        in_ring = np.where(rows < 0, -1, rows % ring * width).astype(np.int32)
        parts[at] = replace(window, operands={**window.operands, "rows": in_ring})
        inner |= {(0, "y"): f"kept + made % {ring} * {x_row}u", (at, "x"): "kept"}
    if has_line:
        inner |= dict.fromkeys([(at, "y"), (at + 1, "x")], f"kept + {line_at}")
    kept = Value(f"rows of {y.name}", TensorType(np.dtype(np.uint8), (strips * room,)))
    operands: dict[str, Operand | Refusal] = {"y_kept": kept, "spans": spans}
    calls = []
    for number, part in enumerate(parts):
        assert part.one_row
        offsets = []
        for name, operand in part.stored_operands():
            if (offset := inner.get((number, name))) is None:
                operands[own := f"{name}_{number}"] = operand
                step = part.one_row.steps.get(name, 0) * _item_bytes(operand, memory)
                offset = f"{own}_at + {'made' if number < at else 'row'} * {step}u"
            offsets.append(offset)
        numbers = {**part.numbers, **part.one_row.numbers}.values()
        calls.append(", ".join(map(str, [*offsets, *numbers, 0, part.one_row.items])))
    effort = sum(part.items * part.effort for part in parts) // strips
    parameters = {"lanes": 1, "calls": calls, "has_ring": has_ring, "rows": count, "room": room}
    return Dispatch("strips", strips, 1, effort, operands, parameters, calls=tuple(parts))


def _strip_count(tiling: Tiling, rows: int, input_rows: int, ring: int) -> int:
    """Two for each core let one help the other. 0 if even one each would be too thin."""
    repeated = max(ring - input_rows / rows, 0)
    counts = (each * tiling.cores for each in (2, 1))
    fitting = (n for n in counts if 2 * n <= rows and n * repeated <= _MOST_REPEATED * input_rows)
    return next(fitting, 0)


def _item_bytes(x: Operand | Refusal, memory: Memory) -> int:
    if isinstance(x, Refusal):
        return 0
    return (memory.dtype(x) if isinstance(x, Value) else x.dtype).itemsize
