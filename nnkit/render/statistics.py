"""A tensor's numbers in brief, as JSON data. They are text, since JSON has no NaN or infinity."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.ir import Array, Graph, Quantization, Value
from nnkit.ops.quantized.parameters import stated_quantization

BINS = 32
_MOST_SAMPLED = 1 << 16


def stored_weights(graph: Graph, value: Value) -> Array | None:
    """The real numbers that a constant stands for; None if it has none, or is a stand-in."""
    if value.data is None or graph.missing_weights:
        return None
    return real_numbers(value.data, value.quant or _onnx_quantization(graph, value))


def real_numbers(data: Array, quant: Quantization | None) -> Array | None:
    if data.dtype.kind not in "fiub":
        return None
    return quant.dequantize(data) if quant else data


def _onnx_quantization(graph: Graph, value: Value) -> Quantization | None:
    """ONNX keeps the parameters in the operands of the op that dequantizes."""
    node = graph.only_consumer(value.name)
    if node is None or node.op != "DequantizeLinear" or node.inputs[0] != value.name:
        return None
    return stated_quantization(graph, node, 0, lambda name: graph.value(name).data)


def statistics_of(numbers: Array) -> dict[str, Any]:
    """Of the finite numbers. The histogram of a large tensor is of an even sample."""
    is_finite = np.isfinite(numbers)
    finite = np.ravel(numbers, "K") if is_finite.all() else numbers[is_finite]
    facts: dict[str, Any] = {"not_finite": numbers.size - finite.size}
    if not finite.size:
        return facts
    low, high = float(finite.min()), float(finite.max())
    size = max(abs(low), abs(high)) or 1
    total = squares = 0.0
    # In pieces, so that the float64 copy stays in the cache; scaled, so that no square overflows.
    for start in range(0, finite.size, _MOST_SAMPLED):
        piece = np.divide(finite[start : start + _MOST_SAMPLED], size, dtype=np.float64)
        total += float(piece.sum())
        squares += float(np.einsum("i,i", piece, piece))  # BLAS would wait for its threads
    mean = total / finite.size
    deviation = size * max(0, squares / finite.size - mean**2) ** 0.5
    found = {"min": low, "max": high, "mean": size * mean, "std": deviation}
    facts["statistics"] = {name: f"{number:.4g}" for name, number in found.items()}
    facts["zeros"] = int(finite.size - np.count_nonzero(finite))
    facts["size"] = numbers.size
    if high / size > low / size:
        facts["histogram"] = _histogram(finite, low / size, high / size, size)
    return facts


def _histogram(finite: Array, low: float, high: float, size: float) -> list[int]:
    if finite.size > _MOST_SAMPLED:
        # A fixed stride could fall on the same channel every time.
        finite = finite[np.arange(_MOST_SAMPLED, dtype=np.int64) * 2_654_435_761 % finite.size]
    places = (finite.astype(np.float64) / size - low) * (BINS / (high - low))
    counts: list[int] = np.bincount(places.astype(int).clip(0, BINS - 1), minlength=BINS).tolist()
    return counts
