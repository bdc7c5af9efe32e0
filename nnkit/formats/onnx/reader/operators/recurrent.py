"""LSTM, GRU and RNN."""

from __future__ import annotations

from typing import Any

from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require

_BATCHED_PORTS = (0, 5, 6)


@reads("LSTM", "GRU", "RNN", since=7)
def recurrent(
    call: OnnxCall, *operands: Value | None, layout: int = 0, **attrs: Any
) -> list[Value]:
    """It is read as one op, between Transposes if the batch axis is first."""
    require(layout in (0, 1), f"it has the layout {layout}")
    recurrence = operands[2] if len(operands) > 2 else None
    if recurrence and recurrence.rank:
        attrs.setdefault("hidden_size", recurrence.shape[-1])
    # RNN's default lists an activation for each of two directions.
    is_one_way = call.operator.op == "RNN" and attrs["direction"] != "bidirectional"
    if is_one_way and len(attrs["activations"]) == 2:
        attrs["activations"] = attrs["activations"][:1]
    if not layout:
        return call.as_op(call.operator.op, *operands, **attrs)
    swapped = [
        call.sketch.transpose(value, (1, 0, 2)) if value and port in _BATCHED_PORTS else value
        for port, value in enumerate(operands)
    ]
    y, *states = call.as_op(call.operator.op, *swapped, **attrs)
    transpose = call.sketch.transpose
    return [transpose(y, (2, 0, 1, 3)), *(transpose(state, (1, 0, 2)) for state in states)]
