"""What convolutions and matrix products have in common on every device: sums over windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div, need
from nnkit.plan.kernels.formula import DTYPES, Formula, IndexMap, Operand
from nnkit.plan.kernels.mapping import launch_map
from nnkit.plan.kernels.storing import Store
from nnkit.plan.kernels.windows import Windows

# Every integer up to this is a float.
EXACT_IN_FLOATS = 1 << 24
# Channels of each pixel that a CPU converts at a time.
CHUNK = 256


class Filters(NamedTuple):
    """Weights as [group, filter, term]: an array, or an index map over computed ones."""

    source: Array | IndexMap
    shape: tuple[int, int, int]
    zero: Operand | None = None
    """What is still to be subtracted from computed integers."""


@dataclass(frozen=True)
class Product:
    """Sums of the windows of x, less its zero point, times filters."""

    x: Operand
    windows: Windows
    filters: Filters
    zero: Operand | None = None
    reach: tuple[int, int] | None = None
    """For integers, the greatest magnitude of one product and of a sum."""
    batch_step: int | None = None
    """For groups that are matrices and not channels, the elements of x from one to the next."""

    @property
    def kind(self) -> str:
        """That of the sums."""
        if self.reach is None:
            return "float"
        fits = self.reach[1] < 1 << 31 and self.reach[0] * CHUNK <= EXACT_IN_FLOATS
        return "int" if fits else "long"

    def problem(self, job: Job) -> str:
        """The name under which its schedule is cached."""
        source, (groups, filters, terms), _ = self.filters
        weights = (
            source.dtype if self.reach and isinstance(source, np.ndarray) else job.weight_dtype
        )
        fits = (
            "" if self.reach is None else " short" if self.reach[1] <= EXACT_IN_FLOATS else " long"
        )
        sweeps = [] if self.windows.is_pointwise else self.windows.sweeps
        origin = "computed" if isinstance(source, IndexMap) else weights
        return (
            f"product {self.x.dtype} {origin}{fits}"
            f" groups={groups} pixels={self.windows.pixels} filters={filters} terms={terms}"
        ) + "".join(f" window={s.kernel}/{s.stride}/{s.dilation}" for s in sweeps)


def slots_of(filters: int, lanes: int, width: int) -> Array:
    """The filter in each lane of panels of `width`. A vector that would not fit moves back."""
    firsts = np.minimum(np.arange(0, ceil_div(filters, width) * width, lanes), filters - lanes)
    return np.add.outer(firsts, np.arange(lanes)).ravel()


def dispatch_of(
    job: Job, product: Product, store: Store, lanes: int, width: int, kind: str,
    packed: Array | None = None,
) -> Dispatch:  # fmt: skip
    """A launch that still lacks its template and items. A panel has `width` filters."""
    windows, (groups, per_group, terms) = product.windows, product.filters.shape
    depth, pixels = terms // windows.taps, windows.pixels
    is_batched = product.batch_step is not None
    panels = ceil_div(per_group, width)
    slots = slots_of(per_group, lanes, width)
    filters = _packed(job, product, slots, width, kind) if packed is None else packed
    operands = {**store.operands, "x": product.x, "panels": filters}
    numbers = {
        "pixels": pixels,
        "depth": depth,
        "per_group": per_group,
        "group_panels": panels,
        "x_pitch": depth if is_batched else groups * depth,
        "x_step": depth if product.batch_step is None else product.batch_step,
        "group_pixels": pixels * is_batched,
        "group_channels": per_group * (not is_batched),
        "channels": per_group if is_batched else groups * per_group,
        "pitch": store.pitch,
    }
    if product.zero is not None:
        operands["zero"] = product.zero
    if not windows.is_pointwise:
        operands["rows"] = windows.row_starts()
        numbers |= {"row_taps": windows.row_taps, **windows.columns._asdict()}
        numbers["column_taps"] = numbers.pop("kernel")
        del numbers["after"]
    parameters = {"lanes": lanes, "kind": kind, "sums": product.kind, "finish": store}
    return Dispatch("", 0, 1, 0, operands, parameters, numbers)


def _packed(job: Job, product: Product, slots: Array, width: int, kind: str) -> Operand:
    """The filters as [group, panel, term, `width` slots], where each slot names its filter."""
    source, (groups, per_group, terms), zero = product.filters
    need(groups * len(slots) * terms <= MAX_ELEMENTS)
    if isinstance(source, IndexMap):
        formula, (group, step, term) = Formula(), source.axes
        filters = IndexMap(source.source, (group, term, (slots * step).astype(np.int32)))
        weight = formula.read(filters, kind)
        if zero is not None:
            weight = formula.let(kind, f"{weight} - {formula.read(zero, kind)}")
        y = job.scratch((groups, len(slots), terms), DTYPES[kind])
        panel, slot = np.divmod(np.arange(len(slots)), width)
        places = (panel * terms * width + slot).astype(np.int32)
        target = IndexMap(y, (len(slots) * terms, width, places))
        launch_map(job, formula, weight, target, (groups, terms, len(slots)))
        return y
    dtype: Any = job.weight_dtype
    if product.reach:
        # Converting integers again for each tile pays only where there are few tiles.
        is_reused = kind == "float" and product.windows.pixels > 16
        dtype = np.float32 if is_reused else source.dtype
    with np.errstate(over="ignore"):
        filled = (source if len(slots) == per_group else source[:, slots]).astype(dtype, copy=False)
    return filled.reshape(groups, -1, width, terms).swapaxes(2, 3)
