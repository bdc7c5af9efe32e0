"""Operators that XNNPACK computes rightly alone, but not after its own rewrites of the graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from nnkit.ir import Value
from nnkit.targets.constraints.common import activation
from nnkit.targets.operators import Operator

_BOUNDS = ("MAXIMUM", "MINIMUM")


def check_file(
    operators: Sequence[Operator], inputs: Collection[Value], outputs: Collection[Value]
) -> Iterator[tuple[Operator, str]]:
    """Each operator that fails or goes wrong because of its place in the file, with the reason."""
    returned = {y.name for y in outputs}
    # XNNPACK takes a product with 0 for a constant, and so all that is computed from it alone.
    from_zero: set[object] = set()
    clamps: dict[object, int] = {}  # how many in a row lead to a tensor
    for op in operators:
        operands, results = op.draft.inputs, op.draft.outputs
        is_unpacked = op.name in ("DEQUANTIZE", "DENSIFY") and op.is_constant(0)
        if is_unpacked and op.outputs[0].name in returned:
            yield op, "it cannot return unpacked weights as an output"
        if op.name in _BOUNDS and _number(op.inputs[0]) is not None and operands[1] in from_zero:
            yield op, "after a product with 0, it would return its first operand, a constant"
        before = max((clamps.get(x, 0) for x in operands), default=0)
        if _is_copying_pool(op) and not activation(op) and before > 1:
            yield op, "after two clamps, it would leave the result of a 1x1 pool unwritten"

        computed = [x for port, x in enumerate(operands) if x and not op.is_constant(port)]
        has_zero = 0 in map(_number, op.inputs) or not from_zero.isdisjoint(operands)
        if (op.name == "MUL" and has_zero) or (computed and from_zero.issuperset(computed)):
            from_zero.update(results)
        if op.name.startswith("RELU") or _is_copying_pool(op):
            clamps[results[0]] = before + 1
        elif activation(op) or op.name in _BOUNDS:
            clamps[results[0]] = 1


def _number(x: Value | None) -> float | None:
    """A constant of one element."""
    return None if x is None or x.data is None or x.data.size != 1 else float(x.data.item())


def _is_copying_pool(op: Operator) -> bool:
    return op.options.get("filter_height") == op.options.get("filter_width") == 1
