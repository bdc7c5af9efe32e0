"""Comparing tables and other constants directly, since an input reaches only part of them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnkit.comparison.diagnose.weights import Constant, constant_of, differences
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.metrics import Tolerance
from nnkit.comparison.regions import Region
from nnkit.comparison.tolerances import FLOAT_RTOL
from nnkit.errors import NNKitError
from nnkit.ir import Node
from nnkit.ops import OPS, op_of
from nnkit.ops.base import without_controls
from nnkit.ops.math.matmul import Product

_SMALL = 1e-5


def wrong_constants(
    ours: Region, theirs: Region, same_start: bool, rtol: float, atol: float, peak: float
) -> Iterator[str]:
    """`same_start` says that the regions' inputs stand for each other. `peak` is the result's."""
    tables = [_table(region) for region in (ours, theirs)]
    if tables[0] and tables[1]:
        yield from _differences(tables[0], tables[1], rtol, atol, reordered=True)
    elif same_start and ours.inputs and len(ours.computing) == len(theirs.computing) == 1:
        [a], [b] = ours.computing, theirs.computing
        if a.op == b.op and not _is_free_form(a) and _is_built_alike(a, b):
            here, there = _operands(ours.side, a), _operands(theirs.side, b)
            for x, y in zip(here, there, strict=True) if len(here) == len(there) else ():
                # Like a bias, an offset counts against what it is added to.
                floor = atol + (rtol * peak if a.op in ("Add", "Sub") else 0)
                yield from _differences(x, y, rtol, floor, reordered=False)
        if {a.op, b.op} <= {"Softmax", "ScaledSoftmax"}:
            ours_beta, theirs_beta = (node.attrs.get("beta", 1) for node in (a, b))
            if abs(ours_beta - theirs_beta) > rtol * abs(ours_beta):  # a clear answer hides it
                yield f"its beta is {ours_beta:.6g} here, but {theirs_beta:.6g} there"
        is_default = rtol <= FLOAT_RTOL and atol <= Tolerance.atol
        if is_default and {ours.side.roles[a.id], theirs.side.roles[b.id]} <= {
            "affine",
            "pointwise",
        }:
            yield from _at_zero(ours, theirs)


def _at_zero(ours: Region, theirs: Region) -> Iterator[str]:
    """An epsilon is lost beside most inputs, and all that is left beside others."""
    params = ours.side.quant_params, theirs.side.quant_params
    if any(x.any_quantized or x.any_float16 for x in params):
        return
    try:
        x, y = (
            np.sort(
                region._replace(
                    inputs={k: np.zeros_like(v) for k, v in region.inputs.items()}
                ).run(),
                None,
            )
            for region in (ours, theirs)
        )
    except NNKitError:
        return
    if x.shape != y.shape or not (np.maximum(np.abs(x), np.abs(y)) < _SMALL).all():
        return
    if not (is_close := np.isclose(x, y, 1e-2, 0)).all():
        at = is_close.argmin()
        yield f"it turns 0 into {x[at]:.3g} here, but {y[at]:.3g} there"


def is_ambiguous(region: Region) -> bool:
    """Whether another node does the like to the same tensor, and may have been paired instead."""
    side = region.side
    return any(
        other is not node
        and (other.op == node.op or (OPS[other.op].rectifies and OPS[node.op].rectifies))
        for node in region.computing[-1:]
        for operand in side.operands(node)
        for other in side.users(operand)
    )


def _is_free_form(node: Node) -> bool:
    """Whether converters trade its constants against each other. Limits and weights are then
    compared by `activations` and `linear`."""
    op = op_of(node)
    is_clamp = op.rectifies and op.selects
    is_norm = op.affine and not op.elementwise
    has_scales = bool(op.weight_ports and op.input_scale_ports)
    return is_clamp or is_norm or has_scales or isinstance(op, Product)


def _is_built_alike(a: Node, b: Node) -> bool:
    """Recurrent and control ops can order their gates and operands in several ways."""
    family = OPS[a.op].family
    return family != "control" and (family != "recurrent" or a.attrs == b.attrs)


def _differences(
    ours: Constant, theirs: Constant, rtol: float, atol: float, reordered: bool
) -> Iterator[str]:
    x, y = ours.numbers, theirs.numbers
    if x.dtype.kind == y.dtype.kind and (x.shape == y.shape or not reordered):
        is_whole = x.dtype.kind in "iub"
        yield from differences(ours, theirs, 0 if is_whole else rtol, atol, reordered)


def _table(region: Region) -> Constant | None:
    """The constant in which the region looks something up, if it does no arithmetic on that."""
    side = region.side
    lookups = [
        node
        for node in region.nodes
        if OPS[node.op].moves_data
        and (OPS[node.op].index_port or node.op == "Slice")
        and side.quant_params.constant(node.inputs[0]) is not None
        and any(side.quant_params.constant(x) is None for x in node.present_inputs[1:])
    ]
    if len(lookups) != 1:
        return None
    is_plain = region.output in (lookups[0].outputs[0], *side.offspring(lookups[0].outputs[0]))
    table = constant_of(side, lookups[0].inputs[0]) if is_plain else None
    # A short list of integers is a shape or a permutation, which follows the layout.
    return table if table and (table.numbers.dtype.kind == "f" or table.numbers.size > 8) else None


def _operands(side: GraphIndex, node: Node) -> list[Constant]:
    op = op_of(node)
    found = (constant_of(side, name) for name in without_controls(op, node.inputs))
    return [x for x in found if x and (x.numbers.dtype.kind == "f" or op.family == "arithmetic")]
