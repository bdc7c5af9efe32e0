"""The com.microsoft operators into which onnxruntime's optimizer fuses a few of ONNX's."""

from __future__ import annotations

from typing import Any

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall
from nnkit.formats.onnx.reader.operators.layers import check_kernel
from nnkit.formats.onnx.reader.operators.microsoft import reads_contrib
from nnkit.ir import Ints, Value
from nnkit.ops.base import require

# Each with the attributes that the fused operator lists without their names.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "HardSwish", "Softplus"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}


def _plus(call: OnnxCall, x: Value, term: Value | None) -> Value:
    return call.op("Add", x, term) if term else x


def _activated(call: OnnxCall, x: Value, name: str, numbers: tuple[float, ...]) -> Value:
    if name == "Clip":
        require(len(numbers) == 2, "its Clip needs two bounds")
        return call.op("Clip", x, *numbers)
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r}")
    keys = _ACTIVATIONS[name]
    require(len(numbers) >= len(keys), f"its {name} lacks a parameter")
    return call.as_op(name, x, **dict(zip(keys, numbers, strict=False)))[0]


@reads_contrib("Gelu", "BiasGelu", "FastGelu")
def gelu(call: OnnxCall, x: Value, bias: Value | None) -> Value:
    approximate = "tanh" if call.operator.op == "FastGelu" else "none"
    return call.op("Gelu", _plus(call, x, bias), approximate=approximate)


@reads_contrib("QuickGelu")
def quick_gelu(call: OnnxCall, x: Value, *, alpha: float = 1.702) -> Value:
    return call.op("Mul", x, call.op("Sigmoid", call.op("Mul", x, alpha)))


@reads_contrib("FusedConv")
def fused_conv(
    call: OnnxCall, x: Value, weights: Value, bias: Value | None, term: Value | None, *,
    activation: str = "", activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET", kernel_shape: Ints = (), group: int = 1,
    pads: Ints = (), strides: Ints = (), dilations: Ints = (),
) -> Value:  # fmt: skip
    check_kernel(weights, kernel_shape)
    [y] = call.as_op(
        "Conv", x, weights, bias, auto_pad=auto_pad, group=group,
        pads=pads, strides=strides, dilations=dilations,
    )  # fmt: skip
    y = _plus(call, y, term)
    return _activated(call, y, activation, activation_params) if activation else y


@reads_contrib("FusedGemm")
def fused_gemm(
    call: OnnxCall, a: Value, b: Value, c: Value | None, *, activation: str, **attrs: Any
) -> Value:
    keys = ("activation_alpha", "activation_beta")
    numbers = tuple(attrs.pop(key) for key in keys if key in attrs)
    return _activated(call, call.as_op("Gemm", a, b, c, **attrs)[0], activation, numbers)


@reads_contrib("FusedMatMul")
def fused_matmul(
    call: OnnxCall, a: Value, b: Value, *, alpha: float = 1.0,
    transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0,
) -> Value:  # fmt: skip
    def factor(x: Value, swaps: int, has_rows_first: int) -> Value:
        perm = list(range(x.rank))
        if has_rows_first:
            require(a.rank == b.rank > 2, "it can move a batch only at equal ranks of 3 or more")
            perm.insert(-1, perm.pop(0))
        if swaps:
            perm[-2:] = reversed(perm[-2:])
        return x if perm == sorted(perm) else call.sketch.transpose(x, perm)

    y = call.op("MatMul", factor(a, transA, transBatchA), factor(b, transB, transBatchB))
    return y if alpha == 1 else call.op("Mul", y, alpha)


@reads_contrib("SkipLayerNormalization")
def skip_layer_normalization(
    call: OnnxCall, x: Value, skip: Value, gamma: Value, beta: Value | None, bias: Value | None,
    *, epsilon: float = 1e-12,
) -> list[Value | None]:  # fmt: skip
    """The outputs for training are not supported."""
    total = _plus(call, call.op("Add", x, skip), bias)
    return [call.op("LayerNormalization", total, gamma, beta, epsilon=epsilon), None, None, total]


@reads_contrib("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    call: OnnxCall, x: Value, skip: Value, gamma: Value, bias: Value | None,
    *, epsilon: float = 1e-12,
) -> list[Value | None]:  # fmt: skip
    """The outputs for training are not supported."""
    total = _plus(call, call.op("Add", x, skip), bias)
    return [call.op("RMSNormalization", total, gamma, epsilon=epsilon), None, None, total]
