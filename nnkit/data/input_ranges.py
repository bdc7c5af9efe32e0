"""Which numbers an input is meant to hold, as far as the ops that read it say."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Dim, Graph, Ints, Node, Value, subgraphs_of
from nnkit.ops import OPS, op_of

# A factor below this turns zeros and ones into an attention mask.
_MASK_FACTOR = -1000


class Range(NamedTuple):
    low: float
    high: float
    is_whole: bool = False
    is_stated: bool = True
    """False for the default of an input about which the model says nothing."""

    def draw(self, rng: np.random.Generator, shape: Ints) -> Array:
        if not self.is_whole:
            return rng.uniform(self.low, self.high, shape)
        numbers = np.asarray(rng.integers(int(self.low), int(self.high) + 1, shape))
        if self.is_stated and numbers.size == 1:
            return np.full(shape, self.high)
        # So a table's last row is read, and a mask hides something but never a whole row.
        if (self.is_stated or self.high == 1) and numbers.size > 1:
            rows = numbers if shape[-1] > 1 else numbers.reshape(-1)
            rows[..., 0], rows[..., -1] = self.high, self.low
        return numbers


_MASK = Range(0, 1, is_whole=True)
_TESTED = Range(0, 1, is_whole=True)
"""It is compared with a number or made a boolean, as a mask is."""
_ANY_INTEGER = Range(0, 1, is_whole=True, is_stated=False)


def input_ranges(graph: Graph, shapes: Mapping[str, Ints]) -> dict[str, Range]:
    """For each input, in real numbers. `shapes` gives sizes to the named dims."""
    sizes = {
        dim: size
        for value in graph.own_inputs
        for dim, size in zip(value.shape, shapes.get(value.name, ()), strict=False)
    }
    return {value.name: _range_of(graph, value, sizes) for value in graph.own_inputs}


def with_larger_integers(graph: Graph, ranges: Mapping[str, Range]) -> dict[str, Range]:
    """For integers of no known use. They may be samples, or counts and divisors."""
    larger = dict(ranges)
    for value in graph.own_inputs:
        if ranges[value.name] == _ANY_INTEGER and value.dtype.kind in "iu":
            limits = np.iinfo(value.dtype)
            ends = (limits.min, limits.max) if limits.bits <= 16 else (1, 9)
            larger[value.name] = Range(*ends, is_whole=True)
    return larger


def _range_of(graph: Graph, value: Value, sizes: Mapping[Dim, int]) -> Range:
    if value.quant:
        return Range(*value.quant.real_range)
    uses = list(_uses(graph, value.name, sizes))
    found = [x for x in uses if x and x.low < x.high]
    if value.dtype.kind == "f" and None in uses:  # data may be tested for zero too
        found = [x for x in found if x is not _TESTED]
    indices = [x for x in found if x.is_whole and x != _MASK]
    if found := indices or found:
        low, high = max(x.low for x in found), min(x.high for x in found)
        if value.dtype.kind in "iub":
            high = min(high, 1 if value.dtype == bool else np.iinfo(value.dtype).max)
        is_whole = found[0].is_whole
        if low <= high and (is_whole or value.dtype.kind == "f"):
            return Range(low, high, is_whole)
    if value.dtype.kind in "fc":
        return Range(-1, 1, is_stated=False)
    return _ANY_INTEGER._replace(high=255) if value.dtype == np.uint8 else _ANY_INTEGER


def _uses(graph: Graph, start: str, sizes: Mapping[Dim, int]) -> Iterator[Range | None]:
    """What each op that gets the input's numbers, perhaps with an offset, expects; or None."""
    pending = [(graph, start, 0.0)]
    seen: set[tuple[Graph, str, float]] = set()
    for graph, name, offset in pending:
        if (graph, name, offset) in seen or len(seen) > 1000:
            continue
        seen.add((graph, name, offset))
        if name in graph.outputs:
            yield None
        for node in graph.consumers(name):
            for port in (i for i, operand in enumerate(node.inputs) if operand == name):
                if (wanted := _expected(graph, node, port, sizes)) is _MASK or wanted is _TESTED:
                    yield wanted
                elif wanted and wanted.is_whole:
                    yield wanted._replace(
                        low=max(wanted.low - offset, 0), high=wanted.high - offset
                    )
                elif wanted and not offset:
                    yield wanted
                elif (shift := _shift(graph, node, port)) is not None:
                    pending.append((graph, node.outputs[0], offset + shift))
                elif node.op != "Shape":
                    yield None
                for inner in subgraphs_of(node):  # its last operands are a subgraph's last inputs
                    if len(node.inputs) - port <= len(inner.inputs):
                        pending.append((inner, inner.inputs[port - len(node.inputs)], offset))


def _shift(graph: Graph, node: Node, port: int) -> float | None:
    """What the node adds to the operand's numbers. None if it does more to them."""
    op = op_of(node)
    if port in op.control_ports:
        return None
    if op.selects or node.op in ("Cast", "Abs"):
        return 0
    if node.op in ("Add", "Sub") and (other := _scalar(graph, node, 1 - port)) is not None:
        if node.op == "Add" or not port:
            return other if node.op == "Add" else -other
        return np.nan  # `1 - mask`: only a mask's range survives this
    return None


def _scalar(graph: Graph, node: Node, port: int) -> float | None:
    operand = graph.inputs_of(node)[port] if port < len(node.inputs) else None
    if operand is None or (known := operand.known) is None or known.size != 1:
        return None
    return float(known.item()) if known.dtype.kind in "fiu" else None


def _expected(graph: Graph, node: Node, port: int, sizes: Mapping[Dim, int]) -> Range | None:
    x, output = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])

    def size(*dims: Dim) -> int:
        return min(dim if isinstance(dim, int) else sizes.get(dim, 0) for dim in dims)

    if port in (OPS[node.op].index_port, OPS[node.op].length_port):
        op = op_of(node)
        count = size(*(x.shape[axis] for axis in op.indexed_axes(*graph.inputs_of(node))))
        return Range(0, count - 1, True) if port == op.index_port else Range(1, count, True)
    if node.op == "Equal":
        special = _scalar(graph, node, 1 - port) or 0
        if special > 1 and graph.value(str(node.inputs[port])).type.size == 1:  # as a sample rate
            return Range(special - 1, special, is_whole=True)
        classes = _class_count(graph, str(node.inputs[1 - port]))
        return Range(0, classes - 1, is_whole=True) if classes > 2 else _TESTED
    if node.op == "Cast" and output.dtype == bool:
        return _TESTED
    if node.op == "Mul" and (_scalar(graph, node, 1 - port) or 0) < _MASK_FACTOR:
        return _MASK
    if node.op == "Quantize" and output.quant:
        return Range(*output.quant.real_range)
    if node.op == "QuantizeLinear" and not port and (scale := _scalar(graph, node, 1)):
        zero, limits = _scalar(graph, node, 2) or 0, np.iinfo(output.dtype)
        ends = (limits.min - zero) * scale, (limits.max - zero) * scale
        return Range(*ends) if np.isfinite(ends).all() else None
    return None


def _class_count(graph: Graph, name: str) -> int:
    """A one-hot encoding compares its indices with 0, 1, 2 and so on."""
    value = graph.value(name)
    if (known := value.known) is not None:
        return known.size if np.array_equal(known.ravel(), np.arange(known.size)) else 0
    if (node := graph.producer(name)) and OPS[node.op].moves_data:
        return _class_count(graph, node.present_inputs[0])
    return (value.type.size or 0) if node and node.op == "Range" else 0
