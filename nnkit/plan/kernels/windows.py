"""Windows over a channels-last tensor, and the kernel that keeps its channels apart."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array
from nnkit.ops.nn.window import Sweep
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, OneRow, ceil_div, need
from nnkit.plan.kernels.formula import Operand
from nnkit.plan.kernels.regions import Region
from nnkit.plan.kernels.storing import Store

# A wider window is looped over, not written out.
_MAX_UNROLLED = 9
# A GPU's item loads up to so many taps at once.
_MAX_TAPS = 64
# Channels for one item on a CPU.
_RUN = 256


def still(size: int) -> Sweep:
    return Sweep(size, kernel=1, stride=1, dilation=1, before=0, after=0, positions=size)


class Windows(NamedTuple):
    """The last spatial axis makes the columns; the batch and all others make the rows."""

    batch: int
    sweeps: Sequence[Sweep]

    @property
    def columns(self) -> Sweep:
        return self.sweeps[-1]

    @property
    def rows(self) -> int:
        return self.batch * math.prod(s.positions for s in self.sweeps[:-1])

    @property
    def pixels(self) -> int:
        return self.rows * self.columns.positions

    @property
    def row_taps(self) -> int:
        return math.prod(s.kernel for s in self.sweeps[:-1])

    @property
    def taps(self) -> int:
        return self.row_taps * self.columns.kernel

    @property
    def is_pointwise(self) -> bool:
        return all(s.is_pointwise and not s.before for s in self.sweeps)

    def check_reach(self) -> None:
        for s in self.sweeps:
            need(abs(s.before) + s.positions * s.stride + s.kernel * s.dilation <= MAX_ELEMENTS)

    def row_starts(self) -> Array:
        """For each row and each of its taps, the first pixel of the input's row; -1 in padding."""
        need(self.rows * self.row_taps <= MAX_ELEMENTS)
        self.check_reach()
        starts = np.arange(self.batch)[:, None]
        for s in self.sweeps[:-1]:
            at = np.add.outer(np.arange(s.positions) * s.stride, np.arange(s.kernel) * s.dilation)
            at, outer = (at - s.before)[:, None], starts[:, None, :, None]
            starts = np.where((outer < 0) | (at < 0) | (at >= s.size), -1, outer * s.size + at)
            starts = starts.reshape(len(outer) * s.positions, -1)
        return np.where(starts < 0, -1, starts * self.columns.size).astype(np.int32)


class Accumulation(NamedTuple):
    """C expressions: `combine` joins the value so far, {0}, with what `term` makes of a tap."""

    kind: str
    start: str
    combine: str
    term: str = "{0}"
    weighted: str = "{0} + {1} * {2}"
    """Takes the place of `combine` where a tap has a weight."""


def _for_single_pixels(
    job: Job, windows: Windows, operands: Mapping[str, Operand], how: Accumulation, store: Store
) -> Dispatch:
    """Where a GPU has too few pixels for its items to take several each."""
    windows.check_reach()
    lanes = job.lanes_for(channels := int(operands["x"].shape[-1]))
    loads = {name: (windows.taps, lanes) for name in ("x", "taps") if name in operands}
    return Dispatch(
        "taps",
        windows.pixels * channels // lanes,
        job.tiling.group,
        windows.taps * (2 * lanes + 2) + lanes * store.formula.cost,
        {**store.operands, **operands},
        {
            "lanes": lanes,
            "taps": windows.taps,
            "sweeps": windows.sweeps,
            "how": how,
            "finish": store,
        },
        {"channels": channels, "pitch": store.pitch},
        loads=loads | store.loads(1, lanes),
        region=Region.of(0, [(windows.pixels, store.pitch), (channels, 1)]),
    )


def slide(
    job: Job, windows: Windows, operands: Mapping[str, Operand], how: Accumulation, store: Store
) -> None:
    """`operands` has the input x, and may have its `zero` point and the `taps` of a filter."""
    tiling, columns, channels = job.tiling, windows.columns, int(operands["x"].shape[-1])
    lanes = job.lanes_for(channels)
    runs = ceil_div(channels, _RUN) if tiling.for_cpu else channels // lanes
    run = ceil_div(channels, runs * lanes) * lanes
    if columns.kernel > _MAX_UNROLLED:
        tile = 1
    elif tiling.for_cpu:
        tile = ceil_div(columns.positions, ceil_div(columns.positions, 8))
    else:
        tile = max(min(windows.pixels * runs // tiling.busy_items, columns.positions, 4), 1)
    if not tiling.for_cpu and tile == 1 and windows.taps <= _MAX_TAPS:
        job.dispatches.append(_for_single_pixels(job, windows, operands, how, store))
        return
    tiles, runs = ceil_div(columns.positions, tile), ceil_div(channels, run)
    last = columns.positions - tile if tiling.for_cpu else (tiles - 1) * tile
    users: dict[int, list[tuple[int, int]]] = {}
    for tap, pixel in np.ndindex(columns.kernel if columns.kernel <= _MAX_UNROLLED else 0, tile):
        users.setdefault(pixel * columns.stride + tap * columns.dilation, []).append((pixel, tap))
    parameters = {
        "lanes": lanes,
        "channels": channels,
        "run": run,
        "runs": runs,
        "tile": tile,
        "tiles": tiles,
        "row_taps": windows.row_taps,
        "columns": columns,
        "users": sorted(users.items()),
        # The columns of a tile that lie inside the input wherever the tile is.
        "inside": range(columns.before, columns.size + columns.before - last * columns.stride),
        "how": how,
        "finish": store,
    }
    steps = store.row_steps(columns.positions)
    job.dispatches.append(
        Dispatch(
            "window",
            windows.rows * tiles * runs,
            tiling.group,
            run // lanes * tile * (windows.taps + len(store.formula.statements)),
            {**store.operands, **operands, "rows": windows.row_starts()},
            parameters,
            one_row=OneRow(tiles * runs, {}, steps | {"rows": windows.row_taps}) if steps else None,
        )
    )
