"""Normalizations."""

from __future__ import annotations

from nnkit.formats.tflite.writer.drafts import NodeWriter, writes
from nnkit.formats.tflite.writer.operators.activations import check_output
from nnkit.ir import Value
from nnkit.lowering import need
from nnkit.ops.nn.norm import LRN, LpNormalization


@writes("LpNormalization", quantized="rescaled")
def l2_normalization(out: NodeWriter, op: LpNormalization, x: Value) -> None:
    """On floats the builtin takes a norm to be at least 1e-6."""
    need(x.quant and op.p == 2 and op.axis in (-1, x.rank - 1), "no builtin has this norm")
    check_output(out)
    out.add("L2_NORMALIZATION", x, fused_activation_function=0)


@writes("LRN")
def local_response_normalization(out: NodeWriter, op: LRN, x: Value) -> None:
    need(op.channels_last and x.rank == 4 and op.size % 2, "an even window, or a rank other than 4")
    radius, alpha = op.size // 2, op.alpha / op.size
    out.add(
        "LOCAL_RESPONSE_NORMALIZATION", x, radius=radius, alpha=alpha, beta=op.beta, bias=op.bias
    )
