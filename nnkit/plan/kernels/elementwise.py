"""Elementwise ops, and the conversions around an op that computes quantized tensors as floats."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.plan.kernels.base import (
    GENERATORS,
    MAX_ELEMENTS,
    Dispatch,
    InFloats,
    Job,
    NoKernel,
    generates,
    sizes,
)
from nnkit.plan.kernels.expressions import (
    ELEMENTWISE,
    applied,
    dequantized,
    quantized,
    with_followers,
)
from nnkit.plan.kernels.formula import C_TYPES, Formula
from nnkit.plan.kernels.mapping import computed, finish, launch_map


def suits_device(graph: Graph, node: Node) -> bool:
    """Whether its tensors have types that kernels know, and fixed sizes that they can index."""
    values = [*filter(None, graph.inputs_of(node)), *graph.outputs_of(node)]
    return all(
        value.dtype.name in C_TYPES
        and value.dtype != np.float16
        and (0 < (value.type.size or 0) <= MAX_ELEMENTS or _is_empty_constant(value))
        for value in values
    )


def _is_empty_constant(value: Value) -> bool:
    return value.data is not None and not value.data.size


def generate(job: Job) -> list[Dispatch] | None:
    """The job's launches, or None if there is no kernel for it."""
    generator = GENERATORS.get(job.node.op)
    if not generator or not suits_device(job.graph, job.node):
        return None
    operands = job.graph.inputs_of(job.node)
    values = [*filter(None, operands), *job.results]
    try:
        try:
            if any(value.quant for value in values) and not generator.takes_integers:
                raise InFloats
            generator.make(job, *operands)
        except InFloats:
            job.dispatches.clear()
            job.choices.clear()
            _in_floats(job, operands)
    except NoKernel:
        return None
    return job.dispatches


def _in_floats(job: Job, operands: list[Value | None]) -> None:
    inner, results = copy.copy(job), job.results
    inner.followers = []
    inner.outputs = [job.scratch(sizes(y), y.type.real.dtype) for y in results]
    inner.results = inner.outputs
    GENERATORS[job.node.op].make(inner, *(x and real(job, x) for x in operands))
    for floats, result, y in zip(inner.outputs, results, job.outputs, strict=True):
        formula = Formula()
        term = quantized(formula, formula.read(floats), result)
        launch_map(job, formula, with_followers(job, formula, term), y)


def real(job: Job, x: Value) -> Value:
    """The floats that `x` stands for."""
    if x.quant is None:
        return x
    if x.data is not None:
        return replace(x, type=x.type.real, data=x.quant.dequantize(x.data))
    formula = Formula()
    return computed(job, formula, dequantized(formula, formula.read(x), x), sizes(x), np.float32)


@generates(*ELEMENTWISE, tail=True, integers=True)
def elementwise(job: Job, *operands: Value | None) -> None:
    formula = Formula()
    finish(job, formula, applied(formula, job.graph, job.node, {}))
