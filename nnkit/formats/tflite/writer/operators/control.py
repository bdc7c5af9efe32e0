"""Ops that run subgraphs, and the detection layers. A Loop becomes a While."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from flatbuffers import flexbuffers

from nnkit.formats.tflite.originals import original_of
from nnkit.formats.tflite.writer.drafts import Draft, NodeWriter, constant, lowers, writes
from nnkit.ir import UNKNOWN, Graph, TensorType, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import Op
from nnkit.ops.control.loop import Loop
from nnkit.ops.control.subgraphs import Composite, If, While
from nnkit.rewrite import GraphBuilder, Operand


@writes("If", quantized="own")
def if_(out: NodeWriter, op: If, *operands: Value) -> None:
    out.add("IF", *operands, then_subgraph_index=op.then_branch, else_subgraph_index=op.else_branch)


@writes("While", quantized="own")
def while_(out: NodeWriter, op: While, *carried: Value) -> None:
    out.add("WHILE", *carried, cond_subgraph_index=op.condition, body_subgraph_index=op.body)


@writes("Composite", quantized="own")
def composite(out: NodeWriter, op: Composite, *operands: Value) -> None:
    """Its attributes mean something only to delegates, and are the source's."""
    original = original_of(out.node)
    options = vars(original.operator.options) if original else {}
    own = {"name": op.name, "decomposition_subgraph_index": op.body}
    out.drafts.append(
        Draft(
            "STABLEHLO_COMPOSITE",
            [*operands],
            out.outputs,
            "StableHLOCompositeOptions",
            options | own,
        )
    )


@writes("Refuse")
def refuse(out: NodeWriter, op: Op) -> None:
    """Reads past the end of a list, so that a run which comes here ends with an error."""
    never = Value(out.node.attrs["reason"], TensorType(np.dtype(np.float32), ()))
    out.add("GATHER_ND", constant([0], np.float32), [1], outputs=[never])
    for y in out.outputs:
        element = out.step("CAST", y.type.with_shape(()), never)
        sizes = [dim if isinstance(dim, int) else 1 for dim in y.shape]
        out.add("BROADCAST_TO" if sizes else "RESHAPE", element, sizes, outputs=[y])


@writes("PaddedNonMaxSuppression")
def non_max_suppression(out: NodeWriter, op: Op, *operands: Value) -> None:
    indices, scores, count = out.outputs
    if len(operands) == 6:
        return out.add("NON_MAX_SUPPRESSION_V5", *operands)
    need(not out.graph.is_used(scores.name), "without sigma it gives no scores")
    return out.add("NON_MAX_SUPPRESSION_V4", *operands, outputs=[indices, count])


@writes("DetectionPostProcess", quantized="own")
def detection_post_process(out: NodeWriter, op: Op, *operands: Value) -> None:
    need(original_of(out.node), "it is a custom op")
    options = {"custom_options": bytes(flexbuffers.Dumps(asdict(op)))}
    out.drafts.append(
        Draft("TFLite_Detection_PostProcess", [*operands], out.outputs, options=options)
    )


@lowers("Loop")
def loop_as_while(
    at: NodePatch, op: Loop, limit: Value, condition: Value, *arguments: Value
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


def _counting(at: NodePatch, body: Graph, carried: int) -> Graph:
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


def _goes_on(at: NodePatch, body: Graph) -> Graph:
    builder = GraphBuilder(f"{body.name}/condition")
    number, limit, going, *_ = [builder.input(x.name, x.type.anonymous) for x in body.own_inputs]
    layer = builder.layer(at.node.layer_name, "Loop")
    verdict = layer.op("And", layer.op("Less", number, limit), going)
    return builder.finish(layer.commit({verdict.name: verdict}, [verdict.name])).freeze()


def _unflattened(at: NodePatch, flat: Value, shape: Value, like: Value) -> Value:
    elements = at.op("Slice", flat, [1], [np.iinfo(np.int64).max])
    if like.type.size is not None:
        return at.reshaped(elements, at.dims(like))
    return at.op("Reshape", elements, shape, allowzero=True)
