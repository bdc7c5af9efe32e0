"""Resize, as sums over the few input elements that the op itself says make up each sample."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from nnkit.ir import Array, Value
from nnkit.plan.kernels.base import InFloats, Job, generates, known, need, sizes
from nnkit.plan.kernels.formula import Formula, Term
from nnkit.plan.kernels.mapping import computed, finish
from nnkit.plan.kernels.movement import picking

# Each is a pointer, and a kernel's arguments are limited.
_MAX_TAPS = 32

Taps = Mapping[int, tuple[Array, Array]]


@generates("Resize", tail=True, integers=True)
def resize(job: Job, x: Value, *others: Value | None) -> None:
    op, quant, formula = job.op, job.result.quant, Formula()
    has_integer_form = op.mode == "nearest" or op.arithmetic == "litert"
    if x.quant != quant or (quant and (quant.axis is not None or not has_integer_form)):
        raise InFloats
    need(op.coordinate_transformation_mode != "tf_crop_and_resize")
    taps = op.taps(np.broadcast_to(np.zeros((), x.dtype), sizes(x)), *map(known, others))
    if op.mode == "nearest":
        result = formula.read(picking(x, {axis: at[:, 0] for axis, (at, _) in taps.items()}))
    elif x.dtype.kind == "u":
        formula.is_scalar = True
        products = _products(formula, x, taps, "float", "fixed_unfused({} * {})")
        result = formula.let("int", f"(int)({' + '.join(products)} + 0.5f)")
    elif x.dtype.kind == "i":
        total = formula.let("long", " + ".join(_products(formula, x, taps, "long")))
        rounded = formula.let("long", f"({total} + (1 << 19) + ({total} >> 63)) >> 20")
        result = formula.converted("int", rounded)
    else:
        while len(taps) > 1 and np.prod([at.shape[1] for at, _ in taps.values()]) > 4:
            axis, (indices, weights) = taps.popitem()
            shape, step = (*sizes(x)[:axis], len(indices), *sizes(x)[axis + 1 :]), Formula()
            x = computed(job, step, _blend(step, x, {axis: (indices, weights)}), shape, np.float32)
        result = _blend(formula, x, taps)
    finish(job, formula, result)


def _blend(formula: Formula, x: Value, taps: Taps) -> Term:
    return formula.let("float", " + ".join(_products(formula, x, taps, "float")))


def _products(
    formula: Formula, x: Value, taps: Taps, kind: str, times: str = "{} * {}"
) -> list[str]:
    """Each corner times its weights, in the order in which the reference adds them."""
    need(all(indices.shape[1] <= _MAX_TAPS for indices, _ in taps.values()))
    sides = [
        [
            (axis, at, formula.read(weight.reshape(-1, *(1,) * (x.rank - axis - 1)), kind))
            for at, weight in zip(indices.T, weights.T, strict=True)
        ]
        for axis, (indices, weights) in taps.items()
    ]
    products = []
    for corner in itertools.product(*sides[::-1]):
        product = formula.read(picking(x, {axis: at for axis, at, _ in corner}), kind).text
        for _, _, weight in corner[::-1]:
            product = times.format(product, weight)
        products.append(product)
    return products
