"""A GPU's kernels for convolutions and matrix products, and their schedules."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array
from nnkit.plan.data import Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div, need
from nnkit.plan.kernels.dense import EXACT_IN_FLOATS, Product
from nnkit.plan.kernels.formula import DTYPES, Formula, IndexMap, Operand
from nnkit.plan.kernels.mapping import computed
from nnkit.plan.kernels.storing import Store

# Filters come in vectors of so many, and are padded to whole ones.
_LANES = 4
# With no more pixels than this, no weight is used often enough to go through local memory.
_FEW_PIXELS = 4
# One work-group does a whole layer if that is no more than so many vectors for each item.
_LOADS_ALONE = 96


class Tile(NamedTuple):
    """A work-group's block of `pixels` by `filters`, and an item's `rows` by `vectors` of it."""

    pixels: int
    filters: int
    rows: int
    vectors: int
    slices: int
    """Items that share each sum's terms."""
    terms: int
    """A slice's terms in each step through local memory. With 0, items read their own."""
    parts: int = 1
    """Work-groups that share each sum. A second launch adds their parts."""

    @property
    def across(self) -> int:
        return self.filters // (_LANES * self.vectors)

    @property
    def down(self) -> int:
        return self.pixels // self.rows

    @property
    def items(self) -> int:
        return self.across * self.down * self.slices

    @property
    def step(self) -> int:
        return self.slices * self.terms

    @property
    def local_elements(self) -> int:
        """A step's inputs and filters, whose place the slices' sums take at the end."""
        staged = self.pixels * (self.step + _LANES) + self.step * self.filters
        return max(staged, self.slices * self.pixels * self.filters)


_BY_RULE = Tile(64, 64, 8, 1, 2, 8), Tile(32, 32, 4, 1, 4, 8), Tile(16, 16, 4, 1, 16, 8)
_OTHERS = (
    Tile(16, 32, 4, 1, 8, 8),
    Tile(16, 32, 4, 1, 16, 8),
    Tile(32, 32, 4, 1, 8, 8),
    Tile(32, 32, 4, 1, 4, 16),
    Tile(32, 64, 4, 1, 2, 16),
    Tile(32, 64, 4, 1, 4, 8),
    Tile(32, 64, 8, 1, 4, 8),
    Tile(64, 32, 8, 1, 4, 8),
    Tile(64, 64, 4, 1, 1, 16),
    Tile(128, 64, 8, 2, 1, 8),
)


class _Problem(NamedTuple):
    """The sizes that a schedule depends on."""

    tiling: Tiling
    groups: int
    pixels: int
    filters: int
    """With their padding."""
    terms: int
    depth: int
    itemsize: int
    is_thin: bool

    def teams(self, tile: Tile) -> int:
        blocks = ceil_div(self.pixels, tile.pixels) * ceil_div(self.filters, tile.filters)
        return self.groups * blocks

    def takes(self, tile: Tile) -> bool:
        has_room = tile.local_elements * self.itemsize <= self.tiling.local_bytes
        return has_room and tile.items <= self.tiling.largest_group

    def overhangs(self, tile: Tile) -> bool:
        """Whether half of the tile would do."""
        pairs = (tile.pixels, self.pixels), (tile.filters, self.filters)
        return any(side >= max(2 * size, 64) for side, size in pairs)


def multiply(job: Job, product: Product, store: Store) -> None:
    windows, (groups, per_group, terms) = product.windows, product.filters.shape
    windows.check_reach()
    # A GPU multiplies floats faster than integers.
    kind = "float" if product.reach and product.reach[1] <= EXACT_IN_FLOATS else product.kind
    pixels, padded = windows.pixels, ceil_div(per_group, _LANES) * _LANES
    is_thin = pixels <= _FEW_PIXELS and windows.is_pointwise
    itemsize = np.dtype(DTYPES[kind]).itemsize
    depth, is_batched = terms // windows.taps, product.batch_step is not None
    problem = _Problem(job.tiling, groups, pixels, padded, terms, depth, itemsize, is_thin)
    tile = job.choose(product.problem(job), _schedules(problem), product.reach is not None)

    numbers = {
        "pixels": pixels,
        "per_group": per_group,
        "group_pixels": pixels * is_batched,
        "group_channels": per_group * (not is_batched),
        "channels": per_group if is_batched else groups * per_group,
        "pitch": store.pitch,
    }
    lanes, run = job.lanes_for(per_group), job.lanes_for(depth)
    steps = ceil_div(ceil_div(terms, tile.step or tile.slices), tile.parts)
    factors = {"x": product.x, "w": _packed(job, product, padded, kind)}
    if product.zero is not None:
        factors["zero"] = product.zero
    parameters: dict[str, Any] = {
        "lanes": lanes,
        "kind": kind,
        "sums": product.kind,
        "finish": store,
        "tile": tile,
        "sweeps": None if windows.is_pointwise else windows.sweeps,
        "depth": depth,
        "terms": terms,
        "padded": padded,
        "steps": steps,
        "run": run,
        "x_pitch": depth if is_batched else groups * depth,
        "x_step": depth if product.batch_step is None else product.batch_step,
        "all_sums": groups * pixels * per_group,
        "blocks": (ceil_div(padded, tile.filters), ceil_div(pixels, tile.pixels), groups),
    }
    # Where the slices do not fill a work-group, its last items idle.
    group = tile.items if tile.terms else job.tiling.shared_group
    items = problem.teams(tile) * tile.parts * group
    need(items <= MAX_ELEMENTS)
    operands = dict(store.operands)
    if tile.parts > 1:
        operands = {"y": job.scratch((tile.parts, parameters["all_sums"]), DTYPES[kind])}
    loads, stored = {"x": (steps * tile.rows, 1), "w": (steps, _LANES)}, tile.pixels * tile.filters
    if tile.terms:
        loads["x"] = steps * ceil_div(tile.pixels * tile.step // run, group), run
        loads["w"] = steps * ceil_div(tile.filters * tile.step // _LANES, group), _LANES
    if tile.parts == 1:
        loads |= store.loads(ceil_div(stored // lanes, group), lanes)
    effort = steps * max(tile.terms, 1) * tile.rows * tile.vectors * _LANES
    first = Dispatch("tiled", items, group, effort, operands | factors, parameters, numbers)
    job.dispatches.append(replace(first, local_bytes=tile.local_elements * itemsize, loads=loads))
    if tile.parts > 1:
        operands = {**store.operands, "parts": operands["y"]}
        items, loads = parameters["all_sums"] // lanes, store.loads(1, lanes)
        job.dispatches.append(
            Dispatch("parts", items, job.tiling.group, 0, operands, parameters, numbers, 0, loads)
        )


def _packed(job: Job, product: Product, padded: int, kind: str) -> Operand:
    """The filters as [group, term, filter], with `padded` filters, whatever the schedule."""
    source, (groups, per_group, terms), zero = product.filters
    need(groups * terms * padded <= MAX_ELEMENTS)
    if isinstance(source, IndexMap):
        formula, (group, step, term) = Formula(), source.axes
        slots = np.minimum(np.arange(padded), per_group - 1) * step
        filters = step if padded == per_group else slots.astype(np.int32)
        weight = formula.read(source._replace(axes=(_regular(group), term, filters)), kind)
        if zero is not None:
            weight = formula.let(kind, f"{weight} - {formula.read(zero, kind)}")
        return computed(job, formula, weight, (groups, terms, padded), DTYPES[kind])
    with np.errstate(over="ignore"):
        stored: Array = source if product.reach else source.astype(job.weight_dtype, copy=False)
    if padded > per_group:
        stored = np.pad(stored, ((0, 0), (0, padded - per_group), (0, 0)))
    return stored.swapaxes(1, 2)


def _regular(offsets: int | Operand) -> int | Operand:
    """A stride in place of a table that has one."""
    if not isinstance(offsets, np.ndarray):
        return offsets
    stride = int(offsets[1]) if len(offsets) > 1 else 0
    return stride if np.array_equal(offsets, np.arange(len(offsets)) * stride) else offsets


def _schedules(problem: _Problem) -> list[Tile]:
    """First, by rule, the largest of three tiles that gives each compute unit a work-group."""
    if problem.is_thin and (thin := list(_thin_schedules(problem))):
        return list(dict.fromkeys(thin))
    units = problem.tiling.units
    ruled = [_fitted(problem, tile) for tile in _BY_RULE if not problem.overhangs(tile)]
    # To fetch single inputs for the largest would take too many registers.
    usable = ruled[-2:] if problem.depth % _LANES else ruled
    first = next((tile for tile in usable if problem.teams(tile) >= units), ruled[-1])
    others = (_shortened(problem, tile) for tile in _OTHERS if not problem.overhangs(tile))
    whole = [first, *ruled, *filter(problem.takes, others)]
    shared = [
        tile._replace(parts=parts)
        for tile in whole
        for parts in (2, 4, 8)
        # Each part has a few steps, and together they about fill the device.
        if ceil_div(problem.terms, tile.step) >= parts * max(parts - 1, 2)
        and units // 2 < problem.teams(tile) * parts <= 4 * units
    ]
    return list(dict.fromkeys(whole + shared))


def _shortened(problem: _Problem, tile: Tile) -> Tile:
    """With a step that is not twice as long as the sums."""
    while tile.terms > _LANES and tile.step >= 2 * problem.terms:
        tile = tile._replace(terms=tile.terms // 2)
    return tile


def _fitted(problem: _Problem, tile: Tile) -> Tile:
    """Within the device's limits."""
    while not problem.takes(tile := _shortened(problem, tile)):
        if tile.slices > 1:
            tile = tile._replace(slices=tile.slices // 2)
        elif tile.filters > max(tile.pixels, _LANES):
            tile = tile._replace(filters=tile.filters // 2)
        else:
            need(tile.pixels > 1)
            tile = tile._replace(pixels=tile.pixels // 2, rows=min(tile.rows, tile.pixels // 2))
    return tile


def _thin_schedules(problem: _Problem) -> Iterator[Tile]:
    """A small layer takes as few work-groups as it can, so that it may share a launch."""
    group, vectors = problem.tiling.shared_group, problem.filters // _LANES
    widths = [across for across in (64, 32, 16, 8, 4) if across <= min(vectors, group)]
    spread = [n for n in widths if problem.groups * vectors >= n * problem.tiling.units]
    alone = ceil_div(vectors, ceil_div(vectors, group))
    is_small = problem.groups * vectors * problem.terms <= _LOADS_ALONE * group
    for across in [alone] if is_small or not widths else [*spread[:1], *reversed(widths)]:
        slices = min(group // across, math.isqrt(4 * problem.terms), problem.terms)
        tile = Tile(problem.pixels, across * _LANES, problem.pixels, 1, slices, 0)
        if problem.takes(tile):
            yield tile
