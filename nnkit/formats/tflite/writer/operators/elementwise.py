"""Arithmetic, comparisons and changes of type."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.formats.tflite.writer.drafts import NodeWriter, is_single_scale, lowers, writes
from nnkit.formats.tflite.writer.kernels import MAX_RANK
from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import OPS, Op
from nnkit.ops.dims import raised
from nnkit.ops.math.elementwise import Mod

_ON_FLOATS = {
    **{op: op.upper() for op in ("Neg", "Sign", "Floor", "Ceil", "Round", "Sin", "Cos", "Pow")},
    **{op: op.upper() for op in ("Real", "Imag")},
    "ComplexAbs": "COMPLEX_ABS",
    "Not": "LOGICAL_NOT",
    "And": "LOGICAL_AND",
    "Or": "LOGICAL_OR",
    "Xor": "NOT_EQUAL",
    "BitwiseXor": "BITWISE_XOR",
    "ByteView": "BITCAST",
}
_RESCALING = {
    **{op: op.upper() for op in ("Abs", "Exp", "Log", "Sqrt", "Rsqrt")},
    "SquaredDifference": "SQUARED_DIFFERENCE",
}
_COMPARISONS = {
    **{op: op.upper() for op in ("Equal", "Less", "Greater")},
    "LessOrEqual": "LESS_EQUAL",
    "GreaterOrEqual": "GREATER_EQUAL",
}


@writes(*_ON_FLOATS)
@writes(*_RESCALING, quantized="rescaled")
def plain(out: NodeWriter, op: Op, *operands: Value) -> None:
    need(len({x.dtype for x in operands}) == 1, "its operands are of different types")
    out.add((_ON_FLOATS | _RESCALING)[out.node.op], *operands)


@writes("Atan2")
def atan2(out: NodeWriter, op: Op, a: Value, b: Value) -> None:
    need(a.shape == b.shape, "ATAN2 does not broadcast")
    out.add("ATAN2", a, b)


@lowers("Atan2", on="float32")
def broadcast_atan2_operands(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    if a.shape == b.shape:
        return None
    a = at.op("Expand", a, at.shape_of(b, b.rank))
    shape = at.shape_of(a, a.rank)
    # The Reshape shows inference that dims which are not fixed are the same.
    return at.op("Atan2", a, at.op("Reshape", at.op("Expand", b, shape), shape, allowzero=True))


@writes(*_COMPARISONS, quantized="rescaled")
def compare(out: NodeWriter, op: Op, a: Value, b: Value) -> None:
    need(all(x.quant.scale < 1 for x in (a, b) if x.quant), "a scale of 1 or more")
    out.add(_COMPARISONS[out.node.op], a, b)


@writes("Add", "Sub", "Mul", "Div", quantized="rescaled")
def arithmetic(out: NodeWriter, op: Op, a: Value, b: Value) -> None:
    name, options = out.node.op.upper(), dict[str, Any](fused_activation_function=0)
    if name == "MUL" and a is b and a.dtype == np.float32:
        producer = out.graph.producer(a.name)
        if producer and producer.op == "Sub" and len(out.graph.consumers(a.name)) == 1:
            terms = out.graph.inputs_of(producer)
            if a.name not in out.graph.outputs and not any(x and x.quant for x in terms):
                return out.add("SQUARED_DIFFERENCE", *terms)
        return out.add("SQUARE", a)
    if name in ("ADD", "SUB"):
        options["pot_scale_int16"] = False
        if a.quant and b.quant and out.y.quant:
            ratio = max(float(a.quant.scale), float(b.quant.scale)) / out.y.quant.scale
            need(ratio < 1 << 13, "its output's scale is far finer than its inputs'")
    return out.add(name, a, b, **options)


@writes("Reciprocal")
def reciprocal_root(out: NodeWriter, op: Op, x: Value) -> None:
    square = out.operand_of("Sqrt", x)
    need(square and square.dtype == np.float32, "it is no reciprocal of a float32 root")
    out.add("RSQRT", square)


@writes("Max", "Min", quantized="alike")
def extreme(out: NodeWriter, op: Op, *operands: Value) -> None:
    need(len(operands) == 2, "it has other than two operands")
    # XNNPACK may take a constant that comes first for the result.
    out.add(f"{out.node.op.upper()}IMUM", *sorted(operands, key=lambda x: x.data is not None))


@writes("Where", quantized="alike")
def select(out: NodeWriter, op: Op, condition: Value, a: Value, b: Value) -> None:
    out.add("SELECT_V2", condition, a, b)


@writes("Mod")
def floor_mod(out: NodeWriter, op: Mod, a: Value, b: Value) -> None:
    need(not op.fmod or all(_is_positive(out, x) for x in (a, b)), "its signs may differ")
    out.add("FLOOR_MOD", a, b)


def _is_positive(out: NodeWriter, x: Value) -> bool:
    return bool(out.operand_of("Abs", x) or (x.data is not None and not (x.data < 0).any()))


@writes("Cast")
def cast(out: NodeWriter, op: Op, x: Value) -> None:
    is_weight = x.data is not None and x.dtype == np.float16 and out.y.dtype == np.float32
    out.add("DEQUANTIZE" if is_weight else "CAST", x)


@writes("Quantize", "Dequantize", quantized="own")
def convert(out: NodeWriter, op: Op, x: Value) -> None:
    if out.y.quant:
        is_plain = x.quant is None or is_single_scale(x.quant)
        need(is_plain and is_single_scale(out.y.quant), "an activation with these parameters")
        return out.add("QUANTIZE", x)
    has_8_bits = x.quant and x.dtype.itemsize == 1 and not x.quant.block_size
    need(has_8_bits or is_single_scale(x.quant), "its quantization is not one that LiteRT takes")
    return out.add("DEQUANTIZE", x)


@lowers("Quantize", "Dequantize")
def convert_in_floats(at: NodePatch, op: Op, x: Value) -> Value | None:
    """Through float32, or by arithmetic where there are several scales."""
    if x.data is not None:
        return None
    if x.quant and at.y.quant:
        return at.stored_as(at.stored_as(x, None), at.y.quant)
    if (quant := x.quant or at.y.quant) is None or quant.block_size:
        return None
    along = () if quant.axis is None else (-1, *(1,) * (x.rank - quant.axis - 1))
    scale, zero = (p.reshape(along).astype(np.float32) for p in (quant.scale, quant.zero_point))
    if x.quant:
        stored = at.cast(at.op("Reinterpret", x, stored=x.dtype), np.float32)
        return at.op("Mul", at.op("Sub", stored, zero), scale)
    steps = at.op("Div", at.cast(x, np.float32), scale)
    nearest = at.op("Floor", at.op("Add", at.op("Abs", steps), np.nextafter(np.float32(0.5), 0)))
    whole = at.op("Add", at.op("Mul", nearest, at.op("Sign", steps)), zero)
    stored = at.cast(at.op("Clip", whole, *quant.limits), quant.dtype)
    return at.result("Reinterpret", stored, stored=quant.dtype)


@lowers("Mod")
def truncated_remainder(at: NodePatch, op: Mod, a: Value, b: Value) -> Value | None:
    need(a.dtype != np.float64, "its tensors are float64")
    if not op.fmod or at.is_quantized or not (at.is_float32 or a.dtype.kind in "iu"):
        return None
    rest = at.op("Mod", at.op("Abs", a), at.op("Abs", b), fmod=at.is_float32)
    return at.op("Mul", rest, at.op("Sign", a))


@lowers("BitCast")
def bitcast_as_byte_view(at: NodePatch, op: Op, x: Value) -> Value | None:
    return None if at.y.dtype == bool else at.op("ByteView", x, to=at.y.dtype)


@lowers(*(name for name, op in OPS.items() if op.elementwise))
def elementwise_at_lower_rank(at: NodePatch, op: Op, *given: Value | None) -> Value | None:
    """Neighbouring axes that broadcast alike become one. If that is not enough, none broadcasts."""
    y, operands = at.y, [x for x in given if x and x.rank]
    if y.rank <= MAX_RANK or any(x.type.size is None for x in operands):
        return None
    shapes = [raised(x.shape, y.rank) for x in operands]
    axes = [axis for axis in range(y.rank) if y.shape[axis] != 1]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda a: [s[a] == 1 for s in shapes])]
    if len(runs) > MAX_RANK:
        flat = [at.reshape(at.op("Expand", x, y.shape), [-1]) for x in operands]
    else:
        flat = [at.reshape(x, _merged(s, runs)) for x, s in zip(operands, shapes, strict=True)]
    lowered = iter(flat)
    return at.reshaped(at.again(*(next(lowered) if x and x.rank else x for x in given)), at.dims(y))


def _merged(shape: Sequence[Any], runs: Sequence[Sequence[int]]) -> list[int]:
    return [int(np.prod([shape[axis] for axis in run])) for run in runs]
