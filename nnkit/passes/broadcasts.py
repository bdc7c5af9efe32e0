"""Making broadcasts explicit.

x [1,8,8,4] ─┐                         x [1,8,8,4] ───────────┐
             ├─ Add      becomes                              ├─ Add
b [4] ───────┘                         b [4] ─ Expand [1,8,8,4] ┘
"""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from nnkit.ir import Graph, Ints, Node, Quantization, Shape, Value
from nnkit.ops import OPS
from nnkit.ops.dims import broadcast, raised
from nnkit.passes.base import Pass
from nnkit.rewrite import NoMatch, Patch, rule


@Pass
def expand_broadcasts(graph: Graph, *, full: bool = True) -> Graph:
    """Give both operands of each elementwise op the shape of its result.

    With `full=False`, only their ranks are aligned. A constant is replaced by a larger one; any
    other operand gets an Expand or an Unsqueeze in front. Named dims are expanded at run time.
    """

    roots = [name for name, op in OPS.items() if op.elementwise and not op.scalar_ports]

    @rule(*roots, quantized=True)
    def expand_broadcasts(patch: Patch, node: Node) -> list[Value] | NoMatch:
        if None in node.inputs:
            return NoMatch("an operand is absent")
        result = patch.graph.outputs_of(node)[0]
        operands = [patch.value(name) for name in node.present_inputs]
        if all(_is_explicit(patch.graph, operand, result, full) for operand in operands):
            return NoMatch("nothing is broadcast")
        if full and result.type.size is None:
            if any(operand.quant and operand.quant.block_size for operand in operands):
                return NoMatch("a scale for each block cannot follow a named dim")
            return patch.redo(node, _expand_at_run_time(patch, operands, result))
        return patch.redo(node, [_expand(patch, operand, result, full) for operand in operands])

    return expand_broadcasts(graph)


def _is_explicit(graph: Graph, operand: Value, result: Value, full: bool) -> bool:
    if not full:
        return operand.rank == result.rank
    producer = graph.producer(operand.name)
    # Without algebra on names, an operand's dims cannot always be seen to be the result's.
    expanded = producer is not None and producer.made_by == "expand_broadcasts"
    return operand.shape == result.shape or (expanded and result.type.size is None)


def _expand(patch: Patch, operand: Value, result: Value, full: bool) -> Value:
    shape = cast("Ints", result.shape if full else raised(operand.shape, result.rank))
    if operand.shape == shape:
        return operand
    if operand.data is not None:
        return stretched_constant(patch, operand, shape)
    if full:
        return _expanded(patch, operand, shape, shape)
    quant = _stretched_quantization(operand, shape)
    return patch.op("Unsqueeze", operand, list(range(result.rank - operand.rank)), quant=quant)


def stretched_constant(patch: Patch, x: Value, shape: Ints) -> Value:
    data = np.broadcast_to(np.asarray(x.data), shape)  # a view: it costs no memory until saved
    return patch.constant(data, name=f"{x.name}/expanded", quant=_stretched_quantization(x, shape))


def _stretched_quantization(x: Value, shape: Shape) -> Quantization | None:
    """The parameters of `x` once it is broadcast to `shape`."""
    quant = x.quant
    if quant is None or quant.axis is None:
        return quant
    axis = quant.axis + len(shape) - x.rank
    if quant.scale.size == 1:
        return Quantization(quant.scale.reshape(()), quant.zero_point.reshape(()), bits=quant.bits)
    if quant.block_size is None:
        return replace(quant, axis=axis)
    blocks = [-(-int(dim) // quant.block_size) if i == axis else dim for i, dim in enumerate(shape)]
    scale, zero_point = (
        np.broadcast_to(p, cast("Ints", blocks)) for p in (quant.scale, quant.zero_point)
    )
    return replace(quant, scale=scale, zero_point=zero_point, axis=axis)


def _expanded(patch: Patch, x: Value, target: Value | Ints, shape: Shape) -> Value:
    return patch.op("Expand", x, target, quant=_stretched_quantization(x, shape))


def _expand_at_run_time(patch: Patch, operands: list[Value], result: Value) -> list[Value]:
    whole = next((operand for operand in operands if operand.shape == result.shape), None)
    if whole is None:
        whole = operands[0]
        for other in operands[1:]:
            shape = broadcast(whole.shape, other.shape)
            whole = _expanded(patch, whole, patch.op("Shape", other), shape)
        operands = [whole, *operands[1:]]
    target = patch.op("Shape", whole)
    return [
        x if x.shape == whole.shape else _expanded(patch, x, target, whole.shape) for x in operands
    ]
