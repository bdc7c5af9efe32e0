"""Elementwise ops on integers of up to 16 bits in all, as tables of NumPy's own results.

A lookup is slow on vectors, so arithmetic replaces it wherever that gives the whole table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Sequence

import numpy as np

from nnkit.ir import Array, Graph, Node, Value
from nnkit.ops import Kernel
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, saturated
from nnkit.plan.kernels.base import need
from nnkit.plan.kernels.formula import Formula, Tabulated, Term
from nnkit.plan.kernels.requantization import rounded_twice

LINEAR = ("QuantizeLinear", "DequantizeLinear")
_NO_ROOT = (0, "{} < {}", "a negative number has no quantized root")
# The operand that an exact kernel may refuse, how it then compares with its zero point, and why.
DOMAINS = {
    "Sqrt": _NO_ROOT,
    "Rsqrt": _NO_ROOT,
    "Div": (1, "{} == {}", "it divides a quantized tensor by zero"),
}


def _varying(graph: Graph, node: Node) -> list[Value]:
    present = filter(None, graph.inputs_of(node))
    varying = {v.name: v for v in present if v.data is None or v.data.size > 1}
    return list(varying.values())


def is_tabulated(graph: Graph, node: Node) -> bool:
    values = [*filter(None, graph.inputs_of(node)), *graph.outputs_of(node)]
    quants = [value.quant for value in values if value.quant]
    if not quants or any(quant.axis is not None for quant in quants) or node.op == "Dequantize":
        return False
    if node.op == "Clip" and any(bound.data is None for bound in values[1:-1]):
        return False
    varying = _varying(graph, node)
    is_small = 0 < sum(value.dtype.itemsize for value in varying) <= 2
    is_plain = node.op not in (*LINEAR, "BatchNormalization")
    return is_small and is_plain and all(value.quant for value in varying)


def tabulated(formula: Formula, graph: Graph, node: Node, term: Callable[[Value], Term]) -> Term:
    varying = _varying(graph, node)
    terms = {value.name: term(value) for value in varying}
    grid = dict(zip(terms, np.ix_(*map(_every, varying)), strict=True))
    # Functions of one number, as in x * sigmoid(x), make one table.
    parts = [
        formula.tables.get(own.text) or Tabulated(own, _every(x), _every(x))
        for x, own in zip(varying, terms.values(), strict=True)
    ]
    if is_unary := len({part.argument for part in parts}) == 1:
        grid = {name: part.results for name, part in zip(terms, parts, strict=True)}
    if node.op in DOMAINS:
        _refuse_outside_domain(formula, graph, node, terms, grid)
    results = _results(graph, node, grid)
    if is_unary:
        return _unary(formula, parts[0], results)
    table, (first, second) = np.broadcast_to(results, (256, 256)), terms.values()
    if node.op in _ARITHMETIC and graph.outputs_of(node)[0].quant:
        y = graph.value(node.outputs[0])
        if found := _ARITHMETIC[node.op](formula, node.op, varying, (first, second), y, table):
            return found
    index = formula.let("int", f"({first} & 255) << 8 | ({second} & 255)")
    return formula.look_up(table.ravel(), index)


def float_detour(graph: Graph, nodes: Sequence[Node], known: Container[str]) -> Sequence[Node]:
    """The first nodes, if they go from one `known` tensor of bytes through floats back to bytes."""
    x = graph.value(nodes[0].present_inputs[0])
    if not (nodes[0].op == "Dequantize" and x.name in known and _holds_bytes(x)):
        return ()
    inner = set[str]()
    for count, node in enumerate(nodes, 1):
        is_closed = {v.name for v in _varying(graph, node)} <= inner | {x.name}
        if not is_closed or node.op in (*LINEAR, "BatchNormalization"):
            break
        if (y := graph.value(node.outputs[0])).quant:
            is_used_later = any(inner.intersection(n.present_inputs) for n in nodes[count:])
            return nodes[:count] if _holds_bytes(y) and not is_used_later else ()
        inner.add(y.name)
    return ()


def _holds_bytes(x: Value) -> bool:
    return bool(x.quant and x.quant.axis is None and x.dtype.itemsize == 1)


def tabulated_run(formula: Formula, graph: Graph, nodes: Sequence[Node], term: Term) -> Term:
    """The result of a `float_detour` from `term`."""
    x = graph.value(nodes[0].present_inputs[0])
    function = formula.tables.get(term.text) or Tabulated(term, _every(x), _every(x))
    grid = {x.name: function.results}
    for node in nodes:
        grid[node.outputs[0]] = results = _results(graph, node, grid)
    return _unary(formula, function, results)


def _results(graph: Graph, node: Node, grid: dict[str, Array]) -> Array:
    operands = graph.inputs_of(node)
    arrays = [(grid[v.name] if v.name in grid else _single(v)) if v else None for v in operands]
    [results] = Kernel(graph, node)(arrays)
    return results


def _unary(formula: Formula, inner: Tabulated, results: Array) -> Term:
    whole = inner._replace(results=np.broadcast_to(results, inner.arguments.shape))
    result = _shifted(formula, whole) or _looked_up(formula, whole)
    formula.tables[result.text] = whole
    return result


def _every(x: Value) -> Array:
    """All that it can hold, in the order of the bits."""
    return np.arange(256**x.dtype.itemsize).astype(x.dtype)


def _single(value: Value) -> Array:
    assert value.data is not None
    return value.data.reshape(())


def _refuse_outside_domain(
    formula: Formula, graph: Graph, node: Node, terms: dict[str, Term], grid: dict[str, Array]
) -> None:
    port, comparison, cause = DOMAINS[node.op]
    x = graph.value(node.present_inputs[port])
    need(x.quant and x.name in grid)
    assert x.quant
    zero, stored = int(x.quant.zero_point), grid[x.name]
    formula.refuse(comparison.format(terms[x.name], zero), node.describe(), cause)
    harmless = np.asarray(zero ^ 1 if node.op == "Div" else zero, x.dtype)
    is_refused = stored == zero if node.op == "Div" else stored < zero
    grid[x.name] = np.where(is_refused, harmless, stored)


def _shifted(formula: Formula, function: Tabulated) -> Term | None:
    """A ReLU, or a change between signed and unsigned."""
    term, arguments, results = function
    if results.dtype.kind not in "iu" or results.dtype.itemsize > 2:
        return None
    least, greatest, wide = int(results.min()), int(results.max()), arguments.astype(np.int32)
    shift = np.iinfo(results.dtype).min - np.iinfo(arguments.dtype).min
    if not np.array_equal(results, np.clip(wide + shift, least, greatest)):
        return None
    if greatest - least + 1 < len(arguments):
        term = formula.limited(term, least - shift, greatest - shift)
    return formula.let("int", f"{term} + {shift}") if shift else term


def _looked_up(formula: Formula, function: Tabulated) -> Term:
    term, _, results = function
    return formula.look_up(results, formula.let("int", f"{term} & {len(results) - 1}"))


def _sum(
    formula: Formula, op: str, operands: Sequence[Value], terms: Sequence[Term], y: Value,
    table: Array,
) -> Term | None:  # fmt: skip
    """(a * A + b * B + C) >> places. Nearly always, some constants give every rounding."""
    assert y.quant
    factors = [float(x.quant.scale) / float(y.quant.scale) for x in operands if x.quant]
    factors[1] *= -1 if op == "Sub" else 1
    places = 30 - math.ceil(math.log2(128 * (1 + abs(factors[0]) + abs(factors[1]))))
    if places < 8:
        return None
    # Counting each from the middle of its range leaves more bits for the factors.
    middles = [128 * (x.dtype == np.uint8) for x in (*operands, y)]
    a, b = np.ix_(
        *(_every(x).astype(np.int64) - m for x, m in zip(operands, middles, strict=False))
    )
    least, greatest = int(table.min()), int(table.max())
    floors = table.astype(np.int64) - middles[2] << places
    for nudges in itertools.product((0, 1, -1), repeat=2):
        wholes = [round(f * 2**places) + n for f, n in zip(factors, nudges, strict=True)]
        gaps = floors - (a * wholes[0] + b * wholes[1])
        offset = int(gaps.max(where=table > least, initial=-(1 << 40)))
        fits = abs(offset) + 128 * sum(map(abs, wholes)) < 1 << 31
        if fits and offset < gaps.min(where=table < greatest, initial=1 << 40) + (1 << places):
            products = (
                f"({term} - {middle}) * {formula.number(whole)}"
                for term, middle, whole in zip(terms, middles, wholes, strict=False)
            )
            total = f"({' + '.join(products)} + {formula.number(offset)})"
            steps = formula.let("int", f"({total} >> {formula.number(places)}) + {middles[2]}")
            return formula.limited(steps, least, greatest)
    return None


def _product(
    formula: Formula, op: str, operands: Sequence[Value], terms: Sequence[Term], y: Value,
    table: Array,
) -> Term | None:  # fmt: skip
    quants = [x.quant for x in operands if x.quant]
    assert y.quant
    factor = Multiplier.of(float(quants[0].scale) * float(quants[1].scale) / float(y.quant.scale))
    zeros = [int(quant.zero_point) for quant in quants]
    a, b = np.ix_(*(_every(x).astype(np.int64) - z for x, z in zip(operands, zeros, strict=True)))
    if factor.shift > 8 or not np.array_equal(saturated(factor.round_twice(a * b), y.quant), table):
        return None
    steps = (f"({term} - {formula.number(z)})" for term, z in zip(terms, zeros, strict=True))
    return rounded_twice(formula, formula.let("int", " * ".join(steps)), factor, y.quant)


_ARITHMETIC = {"Add": _sum, "Sub": _sum, "Mul": _product}
