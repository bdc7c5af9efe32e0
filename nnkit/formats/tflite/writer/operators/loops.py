"""ONNX's Loop as a While, which has no counter and stacks nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.formats.tflite.writer.drafts import lowers
from nnkit.ir import UNKNOWN, Graph, TensorType, Value
from nnkit.lowering import LoweringPatch
from nnkit.ops.control.loop import Loop
from nnkit.rewrite import GraphBuilder, Operand


@lowers("Loop")
def loop_as_while(
    at: LoweringPatch, op: Loop, limit: Value, condition: Value, *arguments: Value
) -> list[Value] | None:
    """It carries the round, the limit, the verdict, the arguments, and each stack with its shape.

    A stack is a vector that starts with a spare element, as not all kernels take empty tensors.
    """
    if at.is_quantized:
        return None
    body, varying = _with_constants_inside(op, arguments)
    stacked = body.own_outputs[1 + op.carried :]
    first: list[Operand] = [np.int64(0), at.reshape(limit, ()), at.reshape(condition, ()), *varying]
    for part in stacked:
        sizes = [0, *(dim if isinstance(dim, int) else 0 for dim in part.shape)]
        first += [np.zeros(1, part.dtype), np.array(sizes, np.int64)]
    body = _counting(at, body, op.carried)
    results = at.ops("While", first, {"condition": _goes_on(at, body), "body": body})
    stacks = results[3 + len(varying) :]
    return results[3 : 3 + op.carried] + [
        _unflattened(at, flat, shape, y)
        for flat, shape, y in zip(stacks[::2], stacks[1::2], at.outputs[op.carried :], strict=True)
    ]


def _with_constants_inside(op: Loop, arguments: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """The body and the arguments that it still takes. Kernels prepare stored weights once."""
    body, varying = op.body.copy(), list(arguments[: op.carried])
    for name, x in zip(op.body.inputs[1 + op.carried :], arguments[op.carried :], strict=True):
        if x.data is None:
            varying.append(x)
        else:
            body.inputs = tuple(other for other in body.inputs if other != name)
            body.put_value(replace(x, name=name, origins=()))
    return body, varying


def _counting(at: LoweringPatch, body: Graph, carried: int) -> Graph:
    builder = GraphBuilder(body.name)
    builder.graph = body
    (number, *arguments), (verdict, *results) = body.own_inputs, body.own_outputs
    layer = builder.layer(at.node.layer_name, "Loop")

    def parameter(stem: str, type_: TensorType) -> Value:
        return layer.add_input(layer.fresh_name(stem), type_)

    truth = TensorType(np.dtype(bool), ())
    inputs = [number, limit := parameter("limit", number.type), parameter("going", truth)]
    outputs = [following := layer.op("Add", number, 1), limit, layer.reshape(verdict, ())]
    inputs += arguments
    outputs += results[:carried] + arguments[carried:]
    for part in results[carried:]:
        stack = parameter("stack", part.type.with_shape((UNKNOWN,)))
        inputs += [stack, parameter("shape", number.type.with_shape((1 + part.rank,)))]
        shape = [layer.reshape(following, (1,)), layer.shape_of(part, part.rank)]
        outputs += [
            layer.op("Concat", stack, layer.reshape(part, (-1,)), axis=0),
            layer.op("Concat", *shape[: 1 + bool(part.rank)], axis=0),
        ]
    body.inputs = tuple(x.name for x in inputs)
    # What it hands on unchanged stays one tensor, which LiteRT then does not copy.
    is_handed_on = [x is y for x, y in zip(inputs, outputs, strict=True)]
    names = [
        y.name if is_same else layer.fresh_name(f"{x.name}/next")
        for x, y, is_same in zip(inputs, outputs, is_handed_on, strict=True)
    ]
    layer.commit({n: y for n, y in zip(names, outputs, strict=True) if n != y.name}, made_up=names)
    return builder.finish([body.value(name) for name in names]).freeze()


def _goes_on(at: LoweringPatch, body: Graph) -> Graph:
    builder = GraphBuilder(f"{body.name}/condition")
    number, limit, going, *_ = [builder.input(x.name, x.type.anonymous) for x in body.own_inputs]
    layer = builder.layer(at.node.layer_name, "Loop")
    verdict = layer.op("And", layer.op("Less", number, limit), going)
    return builder.finish(layer.commit({verdict.name: verdict}, [verdict.name])).freeze()


def _unflattened(at: LoweringPatch, flat: Value, shape: Value, like: Value) -> Value:
    elements = at.op("Slice", flat, [1], [np.iinfo(np.int64).max])
    if like.type.size is not None:
        return at.reshaped(elements, at.dims(like))
    return at.op("Reshape", elements, shape, allowzero=True)
