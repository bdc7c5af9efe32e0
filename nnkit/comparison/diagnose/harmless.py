"""Errors beyond a layer's tolerance that are no fault: its own rounding, and saturation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnkit.comparison.align.layouts import Layout
from nnkit.comparison.align.pairs import Reading
from nnkit.comparison.metrics import gaps
from nnkit.comparison.regions import Region
from nnkit.comparison.rounding import FLOAT16_NOISE, FLOAT_NOISE, NOISE_MARGIN, NOISE_RUNS, Noise
from nnkit.comparison.tolerances import Tolerances, real_range
from nnkit.errors import NNKitError
from nnkit.ops import op_of
from nnkit.ops.math.matmul import Gemm, MatMul
from nnkit.ops.nn.conv import Conv

MAX_CLIPPED = 0.5
"""The part of a tensor, by root mean square, that a quantized side's range may cut off."""
# A GPU adds the products of two vectors to a sum in one step.
_TERMS_AT_ONCE = 4
# More noise could hide a real fault.
_MOST_TERMS = 256


def noise_size(region: Region, is_float16: bool, sums_in_float16: bool) -> float:
    """Rounding each partial sum adds as much as noise that grows with the root of their number."""
    if not sums_in_float16:
        return FLOAT16_NOISE if is_float16 else FLOAT_NOISE
    graph, terms = region.side.graph, _TERMS_AT_ONCE
    for node in region.nodes:
        if isinstance(op_of(node), Conv | Gemm | MatMul):
            y = graph.value(node.outputs[0])
            one = replace(y, type=y.type.with_shape((1,) * y.rank))
            terms = max(terms, op_of(node).macs(one, *graph.inputs_of(node)) or 0)
    # A power of two, since each size has its own table of noise.
    return FLOAT16_NOISE * 2.0 ** round(math.log(min(terms, _MOST_TERMS) / _TERMS_AT_ONCE, 4))


def is_rounding(
    reading: Reading, regions: tuple[Region, Region], allowance: float, size: float
) -> bool:
    """Whether noise in the last bits moves each wrong element about as far."""
    layout = reading.pair.layout
    if reading.first.dtype.kind not in "fc" or not layout:
        return False
    gap, moved = gaps(*reading.reals()), np.zeros(reading.first.shape)
    try:
        bases = [region.run() for region in regions]
        for seed in range(NOISE_RUNS):
            for region, base, order in zip(regions, bases, (Layout(), layout), strict=True):
                noisy = region.run(Noise(region.side, size, seed))
                if noisy.shape == base.shape and order.fits(gap.shape, base.shape):
                    moved = np.maximum(moved, order.apply(gaps(base, noisy)))
            if size > FLOAT16_NOISE:  # every sum is rounded, but noise misses some by chance
                allowance = max(allowance, NOISE_MARGIN * moved.mean())
            if (gap <= np.maximum(allowance, NOISE_MARGIN * moved)).all():
                return True
            if gap.max() > 10 * NOISE_MARGIN * moved.max():
                break
    except NNKitError:
        pass
    return False


def beyond_saturation(
    reading: Reading, tolerances: Tolerances, allowance: float, is_noise: bool
) -> tuple[bool, str]:
    """A range that was calibrated on other inputs cuts off some of these, and any part of noise."""
    ranges = real_range(tolerances.first.quant), real_range(tolerances.second.quant)
    least, greatest = max(r[0] for r in ranges), min(r[1] for r in ranges)
    reals = reading.reals()
    if least > greatest or not (math.isfinite(least) and not any(np.isnan(x).any() for x in reals)):
        return True, ""
    finite = [np.nan_to_num(x, neginf=least, posinf=greatest) for x in reals]
    clipped = [x.clip(least, greatest) for x in finite]
    lost, whole, inside = max(
        (
            (float(np.linalg.norm(x - y) / (np.linalg.norm(x) or 1)), x, y)
            for x, y in zip(finite, clipped, strict=True)
        ),
        key=lambda found: found[0],
    )
    share = np.mean(np.abs(whole - inside) > tolerances.step)
    note = f"{share:.2%} of its values saturate at [{least:.4g}, {greatest:.4g}]" if share else ""
    is_cut_off = lost > MAX_CLIPPED and not is_noise
    return is_cut_off or np.abs(clipped[0] - clipped[1]).max() > allowance, note
