"""Reductions and normalizations."""

from __future__ import annotations

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.operands import fixed
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of, known_ints
from nnkit.rewrite import Operand

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}
_ON_BOOL = {"ReduceSum": "ReduceMax", "ReduceProd": "ReduceMin"}


@reads(*_REDUCTIONS)
def reduce(call: TfliteCall, x: Value, axes: Value) -> Value:
    """Axes that are computed at run time must be distinct, and their number must be fixed."""
    op, listed = _REDUCTIONS[call.operator.name], known_ints(axes) if x.rank else ()
    chosen: Operand
    if listed is not None:
        chosen = sorted({axis_of(axis, x.rank) for axis in listed})
    elif (count := axes.type.size) is not None and count <= x.rank:
        chosen = call.sketch.reshape(axes, [count])
    else:
        raise UnsupportedError("an unknown number of distinct axes")
    call, [x] = call.on_reals(x)
    return call.result(
        _ON_BOOL.get(op, op) if x.dtype == bool else op,
        x,
        chosen,
        keepdims=call.options("ReducerOptions").keep_dims,
        noop_with_empty_axes=not listed,
    )


@reads("ARG_MAX", "ARG_MIN")
def arg_extreme(call: TfliteCall, x: Value, axis: Value) -> Value:
    """The axis must be known on loading."""
    require(axis.type.size in (1, None), f"the axis must be one number, not {axis.type}")
    op = "ArgMax" if call.operator.name == "ARG_MAX" else "ArgMin"
    ranked = call.op("Cast", x, to=np.uint8) if x.dtype == bool else call.stored(x)
    y = call.op(op, ranked, axis=fixed(axis, "an axis")[0], keepdims=False)
    wanted = call.declared[0].dtype
    return y if wanted == np.int64 else call.op("Cast", y, to=np.int32)


@reads("CUMSUM")
def cumsum(call: TfliteCall, x: Value, axis: Value) -> Value:
    options = call.options("CumsumOptions")
    call, [x] = call.on_reals(x)
    scalar = call.sketch.reshape(axis, ())
    return call.result("CumSum", x, scalar, exclusive=options.exclusive, reverse=options.reverse)


@reads("L2_NORMALIZATION")
def l2_normalization(call: TfliteCall, x: Value) -> Value:
    """For floats, a norm below 1e-6 is raised to 1e-6."""
    if x.quant:
        y = call.computed("LpNormalization", x)
    else:
        y = call.op("Div", x, call.op("Max", call.op("ReduceL2", x, [-1]), 1e-6))
    return call.activated(y, call.options("L2NormOptions").fused_activation_function)


@reads("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(call: TfliteCall, x: Value) -> Value:
    """Matches TensorFlow and LiteRT's default kernel. The reference kernel omits a channel."""
    options = call.options("LocalResponseNormalizationOptions")
    size = 2 * options.radius + 1
    attrs = {"alpha": options.alpha * size, "beta": options.beta, "bias": options.bias}
    return call.computed("LRN", x, size=size, channels_last=True, **attrs)
