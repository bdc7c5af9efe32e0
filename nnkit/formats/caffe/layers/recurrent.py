"""RNN and LSTM, unrolled over time as in Caffe."""

from __future__ import annotations

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.context import NEAR_ZERO, CaffeCall, fixed, product, reads
from nnkit.formats.caffe.layers.products import dense
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import FLOAT32
from nnkit.ir import TensorType, Value
from nnkit.ops.base import require

MAX_STEPS = 256


@reads("LSTM", "RNN", params="recurrent_param")
def recurrent(
    call: CaffeCall, p: Params, x: Value, continues: Value, *others: Value
) -> list[Value]:
    """After `continues` may come an input for all steps and, with expose_hidden, the state."""
    is_lstm, units = call.layer.type == "LSTM", p.num_output
    exposed = (1 + is_lstm) * p.expose_hidden
    require(units, "num_output must be positive")
    require(len(others) - exposed in (0, 1), f"it cannot have {len(others) + 2} bottoms")
    require(x.rank > 2, f"it needs axes for time, batch and features, not {x.type}")
    require(continues.type.admits(x.shape[:2]), f"{continues.type} does not match {x.type}")
    static, state = others[: len(others) - exposed], list(others[len(others) - exposed :])
    for part in state:
        require(part.type.admits([1, x.shape[1], units]), f"its state cannot be {part.type}")
    call.likely_shape = (*x.shape[:2], units)
    steps, batch = fixed(x.shape[:2])
    if steps > MAX_STEPS:
        raise UnsupportedError(f"more than {MAX_STEPS} steps")

    width = 4 * units if is_lstm else units
    driven = _projected(call, "input", x, 2, width, has_bias=True)
    for operand in static:
        driven = call.op("Add", driven, _projected(call, "static", operand, 1, width, False))
    feedback = call.blob("hidden weights", [width, units], call.spread_for(x, [units]))
    feedback = call.sketch.transpose(feedback, (1, 0))

    if not exposed:
        type_ = TensorType(FLOAT32, (1, batch, units))
        names = [f"{call.layer.tops[0]}/{part}" for part in ("hidden", "cell")[: 1 + is_lstm]]
        state = [call.sketch.add_input(call.sketch.fresh_name(name), type_) for name in names]
    first_state, outputs = state, []
    flags = _in_steps(call, call.op("Unsqueeze", continues, [2]), steps)
    for drive, flag in zip(_in_steps(call, driven, steps), flags, strict=True):
        drive = call.op("Add", drive, call.op("MatMul", call.op("Mul", state[0], flag), feedback))
        state = _lstm_step(call, drive, flag, state[1]) if is_lstm else [call.op("Tanh", drive)]
        outputs.append(state[0])
    y = call.op("Concat", *outputs, axis=0)
    if not is_lstm:
        y = call.op("Tanh", _projected(call, "output", y, 2, units, has_bias=True))
    if not exposed:
        call.state = list(zip(first_state, state, strict=True))
    return [y, *state[:exposed]]


def _projected(
    call: CaffeCall, what: str, x: Value, axis: int, width: int, has_bias: bool
) -> Value:
    depth = product(x.shape[axis:])
    weights = call.blob(f"{what} weights", [width, depth], call.spread_for(x, [depth]))
    bias = call.blob(f"{what} bias", [width], NEAR_ZERO) if has_bias else None
    return dense(call, call.flattened(x, axis), weights, bias)


def _in_steps(call: CaffeCall, x: Value, steps: int) -> list[Value]:
    return call.sketch.ops("Split", [x, [1] * steps], {"axis": 0})


def _lstm_step(call: CaffeCall, gates: Value, flag: Value, cell: Value) -> list[Value]:
    """The output and the next cell."""
    admit, forget, emit, new = call.sketch.ops("Split", [gates], {"axis": 2, "num_outputs": 4})
    kept = call.op("Mul", call.op("Mul", flag, call.op("Sigmoid", forget)), cell)
    cell = call.op("Add", kept, call.op("Mul", call.op("Sigmoid", admit), call.op("Tanh", new)))
    return [call.op("Mul", call.op("Sigmoid", emit), call.op("Tanh", cell)), cell]
