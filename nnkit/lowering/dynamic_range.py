"""Quantizing activations at run time, step by step as in `ops/quantized/kernels/dynamic_range.py`.

ONNX's DynamicQuantizeLinear has one range for the whole batch, and rounds otherwise.
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Value
from nnkit.rewrite import Sketch


def in_8_bits(sketch: Sketch, x: Value, axes: list[int], dynamic_range: str) -> Value:
    """The floats that `x` stands for once it is quantized by its own range over `axes`."""
    return (_asymmetric if dynamic_range == "asymmetric" else _symmetric)(sketch, x, axes)


def _round_half_away(sketch: Sketch, x: Value) -> Value:
    """Twice the fraction is exact, where adding a half could round up."""
    add, size = sketch.op, sketch.op("Abs", x)
    whole = add("Floor", size)
    half = add("Floor", add("Mul", add("Sub", size, whole), 2))
    return add("Mul", add("Add", whole, half), add("Sign", x))


def _symmetric(sketch: Sketch, x: Value, axes: list[int]) -> Value:
    add = sketch.op
    reach = add("ReduceMax", add("Abs", x), axes)
    reach = add("Where", add("Equal", reach, 0), 127, reach)
    steps = _round_half_away(sketch, add("Mul", x, add("Div", 127, reach)))
    return add("Mul", add("Clip", steps, -127, 127), add("Div", reach, 127))


def _asymmetric(sketch: Sketch, x: Value, axes: list[int]) -> Value:
    add = sketch.op
    least = add("Min", add("ReduceMin", x, axes), 0)
    greatest = add("Max", add("ReduceMax", x, axes), 0)
    span, low, high = (
        add("Cast", value, to=np.float64)
        for value in (add("Sub", greatest, least), add("Neg", least), greatest)
    )
    step = add("Where", add("Equal", span, 0), 1, add("Div", span, 255))
    below, above = add("Div", low, step), add("Div", high, step)
    is_nearer_below = add("Less", add("Add", below, 128), add("Add", above, 127))
    zero = add("Where", is_nearer_below, add("Sub", below, 128), add("Sub", 127, above))
    zero = add("Clip", add("Cast", _round_half_away(sketch, zero), to=np.float32), -128, 127)
    scale = add("Cast", step, to=np.float32)
    steps = _round_half_away(sketch, add("Mul", x, add("Div", 1, scale)))
    return add("Mul", add("Sub", add("Clip", add("Add", steps, zero), -128, 127), zero), scale)
