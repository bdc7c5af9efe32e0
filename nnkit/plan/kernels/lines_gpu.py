"""A GPU's kernel for folding lines, and how many items share a line."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from nnkit.plan.data import Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, ceil_div, need, power_above
from nnkit.plan.kernels.formula import Operand, Refusal
from nnkit.plan.kernels.storing import Store

# An item keeps up to so many vectors in registers from one fold to the next.
_HELD = 8
# One work-group does all lines if that is no more than so many vectors for each item.
_LOADS_ALONE = 64
# Of the widest value that items share: four floats, or a long.
_SHARED_BYTES = 16


def dispatch_for(
    tiling: Tiling,
    lines: int,
    in_order: bool,
    operands: Mapping[str, Operand | Refusal],
    parameters: Mapping[str, Any],
) -> Dispatch:
    """The `parameters` are those that lines.py has for a CPU."""
    steps, lanes, each = parameters["steps"], parameters["lanes"], parameters["each"]
    store: Store = parameters["finish"]
    group = tiling.shared_group
    can_share = not in_order and group * _SHARED_BYTES <= tiling.local_bytes
    width = _width(tiling, lines, steps, parameters["inner"] == 1) if can_share else 1
    turns, passes = ceil_div(steps, width), sum(bool(x.combine) for x in parameters["folds"]) + each
    own = {
        "lines": lines,
        "width": width,
        "turns": turns,
        "holds": turns <= _HELD,
        # One running total would lose digits on a long line.
        "block": turns if in_order else max(math.isqrt(turns), 64),
    }
    channels = parameters["length"] if each and parameters["inner"] == 1 else parameters["inner"]
    need((items := lines if width == 1 else ceil_div(lines * width, group) * group) <= MAX_ELEMENTS)
    loads = {"x": (turns if own["holds"] else turns * passes, lanes)}
    return Dispatch(
        "teams",
        items,
        tiling.group if width == 1 else group,
        turns * lanes * (2 * passes + each * store.formula.cost),
        operands,
        {**parameters, **own},
        {"channels": channels, "pitch": store.pitch},
        local_bytes=group * _SHARED_BYTES * (width > 1),
        loads=loads | store.loads(turns if each else 1, lanes),
    )


def _width(tiling: Tiling, lines: int, steps: int, is_contiguous: bool) -> int:
    group = tiling.shared_group
    if is_contiguous:
        return min(power_above(ceil_div(steps, 4)), group)
    if lines * steps <= _LOADS_ALONE * group:  # so that it may share a launch
        return max(min(group // power_above(lines), power_above(steps)), 1)
    # Two lines side by side use all of the least that a GPU fetches.
    spare = power_above(ceil_div(tiling.busy_items, lines))
    return max(min(spare, power_above(ceil_div(steps, _HELD)), group // 2), 1)
