"""The kernel that iterates over a result by strides and tables, and stores a formula's value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.plan.kernels.base import Dispatch, Job, ceil_div, sizes
from nnkit.plan.kernels.expressions import with_followers
from nnkit.plan.kernels.formula import Formula, IndexMap, Operand, Refusal, Term, strides_of
from nnkit.plan.kernels.regions import Region

# Elements for one item on a CPU: enough to hide its start-up.
_RUN = 2048
# A line this short is not worth a loop of its own.
_SHORT = 8

Steps = tuple[int | Operand, ...]


def broadcast(x: Operand, rank: int) -> IndexMap:
    return IndexMap(x, ((0,) * rank + strides_of(sizes(x)))[len(x.shape) :])


def into(job: Job, y: Value) -> IndexMap:
    """The index map over all of `y`, whose lines may lie apart."""
    return IndexMap(y, strides_of(sizes(y), job.storage.pitch(y)))


def finish(job: Job, formula: Formula, result: Term) -> None:
    """Apply the job's followers to `result`, and store that in its output."""
    launch_map(job, formula, with_followers(job, formula, result), job.y)


def computed(job: Job, formula: Formula, result: Term, shape: Ints, dtype: Any) -> Value:
    """A scratch tensor that holds `result`."""
    launch_map(job, formula, result, y := job.scratch(shape, dtype))
    return y


def copy(job: Job, x: Operand | IndexMap, y: Value | IndexMap, shape: Ints | None = None) -> None:
    formula = Formula()
    launch_map(job, formula, formula.read(x), y, shape)


def launch_map(
    job: Job, formula: Formula, result: Term, y: Value | IndexMap, shape: Ints | None = None
) -> None:
    """Store `result` at each index of `shape`, which by default is that of `y`."""
    target = y if isinstance(y, IndexMap) else into(job, y)
    shape = sizes(target.source) if shape is None else shape
    maps = {"y": target} | {
        name: source if isinstance(source, IndexMap) else broadcast(source, len(shape))
        for name, (source, _) in formula.reads.items()
    }
    axes = _merged(shape, list(maps.values()))
    lanes = 1 if formula.is_scalar else _lanes(job, axes, list(maps.values()))
    if (
        job.tiling.for_cpu
        and lanes == 1
        and len(axes) > 1
        and axes[-1][0] < min(_SHORT, axes[-2][0])
    ):
        axes[-2:] = axes[:-3:-1]
    operands: dict[str, Operand | Refusal] = {name: w.source for name, w in maps.items()}
    routes: dict[str, list[int | str]] = {name: [] for name in maps}
    for axis, (_, steps) in enumerate(axes):
        for name, step in zip(maps, steps, strict=True):
            if not isinstance(step, int):
                operands[table := f"offsets{axis}_{name}"] = step
            routes[name].append(step if isinstance(step, int) else table)
    *outer, length = (size for size, _ in axes)
    runs = ceil_div(length, _RUN) if job.tiling.for_cpu else length // lanes
    run = ceil_div(length, runs * lanes) * lanes
    parameters = {
        "lanes": lanes,
        "outer": [(size, math.prod(outer[axis + 1 :])) for axis, size in enumerate(outer)],
        "length": length,
        "run": run,
        "runs": (runs := ceil_div(length, run)),
        "maps": maps,
        "routes": routes,
        "formula": formula,
        "result": result,
    }
    effort = 4 + run // lanes * (len(maps) + len(formula.statements)) * (1 + lanes // 8)
    items = math.prod(outer) * runs
    dispatch = Dispatch(
        "map", items, job.tiling.group, effort, operands | formula.pointers, parameters
    )
    job.dispatches.append(dispatch if job.tiling.for_cpu else _for_gpu(dispatch, axes, target))


def _for_gpu(dispatch: Dispatch, axes: list[tuple[int, Steps]], target: IndexMap) -> Dispatch:
    """With what it takes to decide on inlining it, or its operands."""
    formula, lanes = dispatch.parameters["formula"], dispatch.parameters["lanes"]
    length, inner = axes[-1]
    strides = [(size, steps[0]) for size, steps in axes if isinstance(steps[0], int)]
    # Each neighbour's element that lies far away takes a transfer of its own.
    scattered = sum(isinstance(step, int) and abs(step) > 1 for step in inner[1:])
    reads = zip(formula.reads, inner[1:], strict=True)
    return replace(
        dispatch,
        effort=4 * len(axes) + lanes * formula.cost + 4 * scattered * min(length, 32),
        loads={
            name: (1, 1 if isinstance(step, int) and not step else lanes) for name, step in reads
        },
        region=Region.of(target.start, strides) if len(strides) == len(axes) else None,
        only_moves=not formula.statements,
    )


def _merged(shape: Ints, maps: Sequence[IndexMap]) -> list[tuple[int, Steps]]:
    """Each axis's size and steps, with axes joined where every index map runs on across them."""
    axes: list[tuple[int, Steps]] = []
    for axis, size in enumerate(shape):
        steps = tuple(w.axes[axis] for w in maps)
        is_strided = all(isinstance(step, int) for step in steps)
        if size == 1 and is_strided:
            continue
        pairs = zip(axes[-1][1], steps, strict=True) if axes and is_strided else [(None, 0)]
        if all(isinstance(a, int) and isinstance(b, int) and a == b * size for a, b in pairs):
            size *= axes.pop()[0]
        axes.append((size, steps))
    return axes or [(1, (0,) * len(maps))]


def _lanes(job: Job, axes: list[tuple[int, Steps]], maps: Sequence[IndexMap]) -> int:
    """The widest vector that each index map reads in one piece, or fills with one element."""
    length, inner = axes[-1]
    offsets = []
    for index, step in enumerate(inner):
        if isinstance(step, Value) or (isinstance(step, int) and step not in (index > 0, 1)):
            return 1
        if not isinstance(step, int) or step:
            offsets += [maps[index].start, *(_divisor(steps[index]) for _, steps in axes[:-1])]
    lanes = job.lanes_for(length, *offsets)
    for table in (step for step in inner if isinstance(step, np.ndarray)):
        is_gap = table < 0
        follows = np.where(is_gap[1:], is_gap[:-1], (np.diff(table) == 1) & ~is_gap[:-1])
        starts = np.flatnonzero(np.append(True, ~follows))
        if len(starts) > 1:
            lanes = math.gcd(lanes, length, _divisor(starts))
        lanes = lanes if job.tiling.for_cpu else math.gcd(lanes, _divisor(table[starts]))
    return lanes


def _divisor(step: int | Operand) -> int:
    """What divides every offset along an axis."""
    if isinstance(step, np.ndarray):
        return int(np.gcd.reduce(step[step >= 0]))
    return step if isinstance(step, int) else 1
