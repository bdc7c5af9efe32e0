"""TFLite's fused recurrent layers, whose nodes have the operators' own ports."""

from __future__ import annotations

from typing import Any

import numpy as np
import tflite

from nnkit.formats.tflite.activations import ACTIVATIONS
from nnkit.formats.tflite.writer.drafts import NodeWriter, writes
from nnkit.ir import Quantization, TensorType, Value
from nnkit.lowering import need
from nnkit.ops import Op
from nnkit.ops.recurrent.base import Recurrent, role_of
from nnkit.ops.recurrent.fused_lstm import WIDE_INNER_COUNT

_CODES = {name: code for code, name in ACTIVATIONS.items()}
# For one step, and for a sequence.
_NAMES = {
    "SequenceRNN": ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"),
    "SequenceLSTM": ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    "BidirectionalRNN": (None, "BIDIRECTIONAL_SEQUENCE_RNN"),
    "BidirectionalLSTM": (None, "BIDIRECTIONAL_SEQUENCE_LSTM"),
    "SVDF": ("SVDF", None),
}
_OPTIONS = {"cell_clip": "cell_clip", "projection_clip": "proj_clip"} | {
    name: name for name in ("time_major", "merge_outputs", "rank")
}


@writes(*_NAMES, quantized="own")
def recurrent(out: NodeWriter, op: Recurrent, x: Value, *others: Value | None) -> None:
    name, attrs = _NAMES[out.node.op][x.rank - 2], out.node.attrs
    need(name, f"its input has rank {x.rank}")
    need(op.activation != "Identity" or "LSTM" not in out.node.op, "an LSTM without an activation")
    given = op.by_port([x, *others])
    is_dynamic = not x.quant and any(value.quant for value in given.values())
    need(is_dynamic == (op.dynamic_range != "none"), "integer weights without dynamic range")
    options: dict[str, Any] = {to: attrs[key] for key, to in _OPTIONS.items() if key in attrs}
    # The integer SVDF wants a RELU, which it does not apply.
    activation = "Relu" if x.quant and name == "SVDF" else op.activation
    out.add(
        str(name),
        *map(given.get, op.port_names),
        outputs=out.outputs[: -len(op.state_ports)],
        fused_activation_function=_CODES[activation],
        asymmetric_quantize_inputs=op.dynamic_range == "asymmetric",
        diagonal_recurrent_tensors=any(role_of(k) == "R" and v.rank == 1 for k, v in given.items()),
        **options,
    )
    scales, zero_points = attrs.get("inner_scales", ()), attrs.get("inner_zero_points", ())
    out.drafts[-1].intermediates = [
        _intermediate(scale, zero_point, is_wide=len(scales) == WIDE_INNER_COUNT and index < 4)
        for index, (scale, zero_point) in enumerate(zip(scales, zero_points, strict=True))
    ]


def _intermediate(scale: float, zero_point: int, is_wide: bool) -> Value:
    quant = Quantization(np.array(scale), np.array(zero_point, np.int16 if is_wide else np.int8))
    return Value("", TensorType(quant.dtype, (0,), quant))


@writes("BasicLSTM", quantized="own")
def basic_lstm(out: NodeWriter, op: Op, *operands: Value) -> None:
    options = {
        "kernel_type": tflite.LSTMKernelType.BASIC,
        "fused_activation_function": _CODES["Tanh"],
    }
    out.add("LSTM", *operands, **options)
