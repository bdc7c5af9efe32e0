"""Activation functions."""

from __future__ import annotations

from nnkit.formats.tflite.activations import CLAMPS
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value
from nnkit.ops.quantized.kernels.softmax import probabilities

_PLAIN = {
    "ELU": "Elu",
    "HARD_SWISH": "HardSwish",
    "LOGISTIC": "Sigmoid",
    "LOG_SOFTMAX": "LogSoftmax",
    "TANH": "Tanh",
}


@reads(*_PLAIN)
def plain(call: TfliteCall, x: Value) -> Value:
    return call.computed(_PLAIN[call.operator.name], x)


@reads(*CLAMPS)
def clamp(call: TfliteCall, x: Value) -> Value:
    call, [x] = call.on_reals(x)
    return call.clamped(x, call.operator.name)


@reads("LEAKY_RELU")
def leaky_relu(call: TfliteCall, x: Value) -> Value:
    return call.computed("LeakyRelu", x, alpha=call.options("LeakyReluOptions").alpha)


@reads("PRELU")
def prelu(call: TfliteCall, x: Value, slope: Value) -> Value:
    return call.computed("PRelu", x, slope)


@reads("GELU")
def gelu(call: TfliteCall, x: Value) -> Value:
    is_approximate = call.options("GeluOptions").approximate
    return call.computed("Gelu", x, approximate="tanh" if is_approximate else "none")


@reads("SOFTMAX")
def softmax(call: TfliteCall, x: Value) -> Value:
    """A quantized output covers 0 to 1, regardless of its quantization parameters."""
    beta = call.options("SoftmaxOptions").beta
    call, [x] = call.on_reals(x)
    if not x.quant:
        return call.op("Softmax", x if beta == 1 else call.op("Mul", x, beta))
    quant = probabilities(x.dtype, call.declared[0].dtype)
    if beta == 1:
        return call.op("Softmax", x, quant=quant)
    return call.op("ScaledSoftmax", x, beta=beta, quant=quant)
