"""Subgraphs as nodes of the graph around them, and the Loop that recurrent layers become."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnkit.ir import TensorType, Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.control.loop import Loop
from nnkit.ops.control.subgraphs import Composite
from nnkit.rewrite import GraphBuilder, Operand, Sketch
from nnkit.rewrite.indices import Index
from nnkit.rewrite.nesting import inlined
from nnkit.settings import limits

# Each round may get a copy of the weights while it is lowered.
_MAX_UNROLLED_BYTES = 1 << 28

StepFunction = Callable[[Sketch, Value, dict[str, Value]], Sequence[Value]]
"""Takes a sketch, the round's number and the ports, and gives an output and the new states."""


def scan(
    at: NodePatch,
    step: StepFunction,
    rounds: Index,
    ports: Mapping[str, Value],
    states: Sequence[str],
) -> list[Value]:
    """A Loop over `step`: its stacked outputs, and then the last values of the ports `states`."""
    passed = [*states, *(p for p, x in ports.items() if p not in states and x.data is None)]
    builder = GraphBuilder(f"{at.node.layer_name}/step")
    number = builder.input("round", TensorType(np.dtype(np.int64), ()))
    inner = {port: builder.input(port, ports[port].type.anonymous) for port in passed}
    layer = builder.layer(at.node.layer_name, at.node.sources[-1].op)
    for port, x in ports.items():
        if port not in inner and x.data is not None:
            inner[port] = layer.constant(x.data, name=x.name, quant=x.quant)
    y, *news = step(layer, number, inner)
    results = [layer.constant(np.True_), *news, y]
    named = {layer.fresh_name(f"result{port}"): value for port, value in enumerate(results)}
    body = builder.finish(layer.commit(named, made_up=named)).freeze()
    arguments: list[Operand] = [at.scalar(rounds), np.True_, *(ports[port] for port in passed)]
    *news, y = at.ops("Loop", arguments, {"body": body, "carried": len(states)})
    return [y, *news]


@decomposes("Composite", before_layout=True)
def inline_composite(at: NodePatch, op: Composite, *operands: Value) -> list[Value] | None:
    ends = zip((*op.body.inputs, *op.body.outputs), (*operands, *at.outputs), strict=True)
    if any(op.body.value(inner).quant != outer.quant for inner, outer in ends):
        return None
    return inlined(at, op.body, operands, as_layers=False)


@decomposes("Loop", on="plain")
def unroll_loop(
    at: NodePatch, op: Loop, limit: Value, condition: Value, *arguments: Value
) -> list[Value] | None:
    rounds = op.rounds(limit, condition)
    if isinstance(rounds, str) or not 0 < rounds * len(op.body.nodes) <= limits.unrolled_nodes:
        return None
    constants = (x for x in (*op.body.values, *arguments) if x.data is not None)
    if rounds * sum(x.type.nbytes or 0 for x in constants) > _MAX_UNROLLED_BYTES:
        return None
    states, stacks = list(arguments[: op.carried]), []
    for number in range(rounds):
        given = [at.constant(number, np.int64), *states, *arguments[op.carried :]]
        _, *results = inlined(at, op.body, given, as_layers=False)
        states = results[: op.carried]
        stacks.append([at.op("Unsqueeze", y, [0]) for y in results[op.carried :]])
    return states + [at.op("Concat", *parts, axis=0) for parts in zip(*stacks, strict=True)]
