"""Ops that run subgraphs, and the detection layers."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
from flatbuffers import flexbuffers

from nnkit.formats.tflite.originals import original_of
from nnkit.formats.tflite.writer.drafts import Draft, NodeWriter, constant, writes
from nnkit.ir import TensorType, Value
from nnkit.lowering import need
from nnkit.ops import Op
from nnkit.ops.control.subgraphs import Composite, If, While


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
