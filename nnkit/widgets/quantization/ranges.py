"""A layer's tensors as the data for two charts: their histograms, and their channels' ranges."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any

import numpy as np

from nnkit.ir import Quantization
from nnkit.quantization.calibration import Calibration
from nnkit.quantization.placement import operands_of, readers_of
from nnkit.quantization.recipe import BITS
from nnkit.quantization.statistics import Channels, Histogram
from nnkit.widgets.quantization.session import nodes_of

_BARS = 128
# More bars would be thinner than a pixel, and a lone large channel would fade.
_MOST_CHANNELS = 128


def tensors_of(calibration: Calibration, layer: str, unscaled: Container[str]) -> dict[str, Any]:
    """The charts of its "output" and of its "input", where those are integers."""
    placement, graph = calibration.placement, calibration.placement.graph
    nodes = [node for node in nodes_of(calibration, layer) if node.id in placement.bits]
    if not nodes:
        return {}
    output = nodes[-1].outputs[0]
    if is_fused := placement.is_fused(output):
        output = readers_of(graph, output)[0].outputs[0]
    ends = {
        "output": (output, nodes[-1]),
        "input": (operands_of(graph, nodes[0])[0].name, nodes[0]),
    }
    found = {}
    for role, (name, node) in ends.items():
        if not (quant := calibration.grids.quants.get((name, bits := placement.bits[node.id]))):
            continue
        histogram = calibration.grids.histograms.get(name)
        channels = calibration.statistics.get(name)
        found[role] = {
            "precision": next(precision for precision in BITS if BITS[precision] == bits),
            "range": list(quant.real_range),
            "step": float(quant.scale),
            "histogram": histogram and _bars(histogram, quant),
            "channels": channels and _channels(channels),
            "is_equalized": name not in unscaled,
            "is_activated": is_fused and role == "output",
        }
    return found


def _bars(histogram: Histogram, quant: Quantization) -> dict[str, Any] | None:
    if not (total := histogram.counts.sum()):
        return None
    low, high = quant.real_range
    # Within half a step of the range, a number is rounded like any other.
    reach = float(quant.scale) / 2
    is_clipped = (histogram.centres < low - reach) | (histogram.centres > high + reach)
    return {
        "span": [histogram.low, histogram.high],
        "counts": histogram.counts.reshape(_BARS, -1).sum(1).tolist(),
        "clipped": float(histogram.counts[is_clipped].sum() / total),
    }


def _channels(channels: Channels) -> dict[str, Any]:
    """Of very many, neighbours share a bar."""
    count = len(channels.least)
    starts = np.arange(0, count, together := math.ceil(count / _MOST_CHANNELS))
    return {
        "count": count,
        "together": together,
        "least": np.minimum.reduceat(channels.least, starts).tolist(),
        "greatest": np.maximum.reduceat(channels.greatest, starts).tolist(),
    }
