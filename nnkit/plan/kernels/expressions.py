"""Elementwise ops as C."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value
from nnkit.ops import OPS, op_of
from nnkit.ops.base import attributes
from nnkit.ops.math.elementwise import Broadcasting, Unary
from nnkit.ops.quantized.kernels import INTEGER_KERNELS
from nnkit.plan.kernels.base import Job, need, sizes
from nnkit.plan.kernels.formula import Formula, Term, kind_of, literal
from nnkit.plan.kernels.functions import FLOAT_FUNCTIONS, on_floats, on_scalars
from nnkit.plan.kernels.tables import (
    DOMAINS,
    LINEAR,
    float_detour,
    is_tabulated,
    tabulated,
    tabulated_run,
)

ELEMENTWISE = (
    *(name for name, op in OPS.items() if issubclass(op, Unary | Broadcasting)),
    *LINEAR,
    "BatchNormalization",
)


def works_on_vectors(graph: Graph, node: Node) -> bool:
    """Whether it is elementwise, and can be part of any kernel's tail."""
    if node.op not in ELEMENTWISE:
        return False
    values = [*filter(None, graph.inputs_of(node)), *graph.outputs_of(node)]
    if is_tabulated(graph, node):
        return node.op not in DOMAINS
    if node.op in LINEAR:
        return not node.attrs["block_size"]
    is_real = all(value.quant or value.dtype == np.float32 for value in values)
    is_known = node.op in (*FLOAT_FUNCTIONS, "BatchNormalization")
    return is_real and is_known and not _is_exact(node, values)


def with_followers(job: Job, formula: Formula, result: Term) -> Term:
    """What is stored, given the term for the result of the job's own op."""
    terms, rest = {job.node.outputs[0]: result}, list(job.followers)
    while rest:
        if run := float_detour(job.graph, rest, terms):
            result = tabulated_run(formula, job.graph, run, terms[run[0].present_inputs[0]])
        else:
            run, result = rest[:1], applied(formula, job.graph, rest[0], terms)
        terms[run[-1].outputs[0]], rest = result, rest[len(run) :]
    return result


def applied(formula: Formula, graph: Graph, node: Node, terms: Mapping[str, Term]) -> Term:
    """The node's result. Operands that have no term yet are read."""
    operands, [y] = graph.inputs_of(node), graph.outputs_of(node)

    def term(value: Value) -> Term:
        return terms.get(value.name) or formula.value(value)

    if is_tabulated(graph, node):
        return tabulated(formula, graph, node, term)
    if node.op in LINEAR:
        return _linear(formula, node, y, term, *operands)
    need(not _is_exact(node, [*filter(None, operands), y]))
    if node.op == "BatchNormalization":
        return quantized(formula, _normalized(formula, op_of(node), term, *operands), y)
    reals = [dequantized(formula, term(x), x) if x else None for x in operands]
    numbers = {key: literal(v) for key, v in attributes(op_of(node)).items() if type(v) is float}
    result = on_floats(formula, node, reals, numbers) or on_scalars(formula, node, reals, y)
    return quantized(formula, result, y)


def dequantized(formula: Formula, term: Term, x: Value) -> Term:
    if x.quant is None:
        return term
    need(x.dtype.itemsize <= 2)
    scale, zero_point = _parameters(formula, x.quant, x.rank)
    return formula.let("float", f"(CONVERT(float, {term}) - {zero_point}) * {scale}")


def quantized(formula: Formula, term: Term, y: Value) -> Term:
    if y.quant is None:
        return term
    need(y.dtype.itemsize <= 2)
    scale, zero_point = _parameters(formula, y.quant, y.rank)
    steps = formula.let("float", f"DIVIDE({formula.converted('float', term)}, {scale})")
    least, greatest = (f"{literal(limit)} - {zero_point}" for limit in y.quant.limits)
    number = formula.let("float", f"{steps} == {steps} ? {steps} : ALL(0)")
    inside = formula.let("float", f"BELOW({greatest}, ABOVE({least}, {number}))")
    # Adding the float just below a half, with the number's sign, makes truncation round ties away.
    half = f"BITS(float, (BITS(uint, {inside}) & 0x80000000u) | 0x3EFFFFFFu)"
    return formula.let("int", f"CONVERT(int, {inside} + {half}) + CONVERT(int, {zero_point})")


def _parameters(formula: Formula, quant: Quantization, rank: int) -> tuple[Term, Term]:
    need(not quant.block_size)
    shape = () if quant.axis is None else (-1, *(1,) * (rank - quant.axis - 1))
    scale, zero_point = (x.reshape(shape) for x in (quant.scale, quant.zero_point))
    return formula.read(scale), formula.number(zero_point, np.float32)


def _is_exact(node: Node, values: Sequence[Value]) -> bool:
    """Whether the reference may use an integer kernel. Comparisons give plain truth values."""
    if node.op not in INTEGER_KERNELS or not any(value.quant for value in values):
        return False
    deciding = [values[0], values[-1]] if node.op == "Clip" else values
    return all((v.quant and v.quant.axis is None) or v.dtype == bool for v in deciding)


def _along(value: Value, trailing: int) -> Value:
    """A vector as a tensor that broadcasts along the axis that has `trailing` after it."""
    return replace(value, type=value.type.with_shape((math.prod(sizes(value)), *(1,) * trailing)))


def _linear(
    formula: Formula,
    node: Node,
    y: Value,
    term: Callable[[Value], Term],
    *operands: Value | None,
) -> Term:
    x, *parameters = filter(None, operands)
    need(not node.attrs["block_size"] and not any(value.quant for value in (x, y, *parameters)))
    trailing = x.rank - 1 - node.attrs["axis"] % max(x.rank, 1)
    scale, *zero_point = (
        formula.read(_along(p, trailing) if p.type.size != 1 else p) for p in parameters
    )
    zero = zero_point[0] if zero_point else Term("SPLAT(int, 0)", "int")
    if node.op == "DequantizeLinear":
        return formula.let("float", f"CONVERT(float, {term(x)} - {zero}) * {scale}")
    limits = np.iinfo(y.dtype)
    quotient = f"DIVIDE({formula.converted('float', term(x))}, {scale})"
    steps = formula.let("float", f"RINT({quotient}) + CONVERT(float, {zero})")
    least, greatest = (Term(literal(limit), "float") for limit in (limits.min, limits.max))
    return formula.converted("int", formula.clamped(steps, least, greatest))


def _normalized(
    formula: Formula, op: Any, term: Callable[[Value], Term], *operands: Value | None
) -> Term:
    x, scale, bias, mean, variance = values = list(filter(None, operands))
    need(not any(vector.quant for vector in values[1:]))
    trailing = 0 if op.channels_last else x.rank - 2
    spread = functools.partial(_along, trailing=trailing)
    if scale.data is not None and variance.data is not None:
        with np.errstate(all="ignore"):
            factors = scale.data / np.sqrt(variance.data.astype(np.float64) + op.epsilon)
        factor = formula.number(factors.reshape(-1, *(1,) * trailing), np.float32)
    else:
        root = f"sqrt({formula.read(spread(variance))} + {literal(op.epsilon)})"
        factor = formula.let("float", f"{formula.read(spread(scale))} / {root}")
    centered = f"{dequantized(formula, term(x), x)} - {formula.read(spread(mean))}"
    return formula.let(
        kind_of(scale.dtype), f"({centered}) * {factor} + {formula.read(spread(bias))}"
    )
