"""Arithmetic, logic, activations and reductions against onnxruntime, and under the passes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import nnkit
from nnkit import passes
from nnkit.ops.nn.activations import erfc
from tests.support.graphs import mixing_conv, one_op, op_counts
from tests.support.oracles import assert_close, exported, onnx_op, run_onnxruntime
from tests.support.tflite_files import noise

COMPARISONS = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
SPECIAL = np.array([np.nan, -np.inf, np.inf, -80, -2.5, -1.5, -0.5, 0, 0.3, 0.5, 2.5, 8], "f4")
flags = st.integers(0, 1)


def check(op, x, *constants, **attrs):
    expected = onnx_op(op, x, *constants, **attrs)
    model = one_op(op, x, *constants, **attrs)
    assert (model.outputs[0].shape, model.outputs[0].dtype) == (expected.shape, expected.dtype)
    for form in (model, model.apply(passes.expand_broadcasts), model.apply(passes.to_nhwc)):
        assert_close(form.run(x)["y"], expected)


def numbers(shape, dtype, least, greatest, seed=0):
    return np.asarray(np.random.default_rng(seed).integers(least, greatest + 1, shape), dtype)


@pytest.mark.parametrize(
    ("op", "dtype", "least", "attrs"),
    [
        *((op, dtype, -3, {}) for op in COMPARISONS for dtype in ("f4", "i8")),
        *((op, "?", -3, {}) for op in ("And", "Or", "Xor", "Equal")),
        ("BitwiseXor", "i2", -3, {}),
        ("BitShift", "u4", 0, {"direction": "LEFT"}),
        ("BitShift", "u1", 0, {"direction": "RIGHT"}),
        ("Sum", "f4", -3, {}),
        ("Pow", "f4", -3, {}),
        ("Pow", "i4", 0, {}),
    ],
)
@pytest.mark.parametrize("shapes", [((), ()), ((2, 1, 5), (4, 1)), ((7,), (3, 7))])
def test_binary(op, dtype, least, attrs, shapes):
    check(op, *(numbers(s, dtype, least, 3, seed) for seed, s in enumerate(shapes)), **attrs)


@pytest.mark.parametrize(("dtype", "fmod"), [("i4", 0), ("i4", 1), ("f4", 1)])
def test_mod(dtype, fmod):
    check("Mod", np.arange(-7, 8, dtype=dtype), np.array([[-3], [2], [5]], dtype), fmod=fmod)


def test_pow_keeps_the_dtype_of_its_base():
    check("Pow", noise(5), np.array([0, 1, 2, 3, -1]))
    check("Pow", np.array([4, 9, 5], "i4"), np.float32(0.5))


@given(mutually_broadcastable_shapes(num_shapes=3, max_dims=3))
def test_where(shapes):
    condition, a, b = shapes.input_shapes
    check("Where", numbers(condition, "?", 0, 1), noise(*a), noise(*b, seed=1))


@pytest.mark.parametrize("op", ["Floor", "Ceil", "Round", "Sin", "Cos", "Sign", "Elu"])
def test_unary_with_nan_and_infinity(op, backend):
    assert_close(one_op(op, SPECIAL).run(SPECIAL, backend)["y"], onnx_op(op, SPECIAL))


def test_prelu_with_nan_and_infinity(backend):
    x, slope = np.tile(SPECIAL, (3, 1)), np.array([[0.25], [-2], [1]], "f4")
    assert_close(one_op("PRelu", x, slope).run(x, backend)["y"], onnx_op("PRelu", x, slope))


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("Elu", [], {"alpha": 0.3}),
        ("Gelu", [], {}),
        ("Gelu", [], {"approximate": "tanh"}),
        ("PRelu", [noise(6, 1, 1)], {}),
        ("LogSoftmax", [], {}),
        ("LogSoftmax", [], {"axis": 1}),
        ("LpNormalization", [], {}),
        ("LpNormalization", [], {"axis": 1, "p": 1}),
        ("LRN", [], {"size": 3, "alpha": 0.4, "beta": 0.6, "bias": 2.0}),
        ("LRN", [], {"size": 9, "alpha": 1.5}),
    ],
)
def test_activations(op, operands, attrs):
    x = noise(2, 6, 3, 4) * 3
    x[0, :, 0] = 0
    check(op, x, *operands, **attrs)


def test_an_even_lrn_window_reaches_further_up():
    x = np.array([[[1, 2, 3]]], np.float32)
    y = one_op("LRN", x, size=2, alpha=2, beta=1, bias=0, channels_last=True).run(x)["y"]
    assert_close(y, x / np.array([1 + 4, 4 + 9, 9], np.float32))


def test_erfc():
    x = np.linspace(-6, 12, 1001)
    np.testing.assert_allclose(erfc(x), [math.erfc(value) for value in x], rtol=1e-9)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"])
@given(st.lists(st.integers(0, 3), unique=True), flags)
def test_reductions(op, axes, keepdims):
    check(op, noise(2, 3, 1, 4), np.array(axes, np.int64), keepdims=keepdims)


@given(st.sampled_from(["ArgMax", "ArgMin"]), st.integers(-3, 2), flags, flags)
def test_arg_extremes(op, axis, keepdims, last):
    x = numbers((3, 4, 5), "f4", 0, 2)
    check(op, x, axis=axis, keepdims=keepdims, select_last_index=last)


@given(st.sampled_from(["f4", "i4"]), st.integers(-3, 2), flags, flags)
def test_cumsum(dtype, axis, exclusive, reverse):
    x = numbers((3, 1, 5), dtype, -9, 9)
    check("CumSum", x, np.array(axis), exclusive=exclusive, reverse=reverse)


BETWEEN_CONVOLUTIONS = {
    "PRelu": lambda b, x: b.op("PRelu", x, noise(4)),
    "Pow": lambda b, x: b.op("Pow", np.abs(noise(4, 1)), x),
    "Sum": lambda b, x: b.op("Sum", x, noise(4), noise(4, 1, 1)),
    "Mod": lambda b, x: b.op("Mod", x, noise(4, 4), fmod=True),
    "Where": lambda b, x: b.op("Where", b.op("Less", x, noise(4)), x, noise(4, 1)),
    "constant Where": lambda b, x: b.op("Where", noise(4, 1) > 0, 2.0, x),
    "LogSoftmax": lambda b, x: b.op("LogSoftmax", x, axis=2),
    "LpNormalization": lambda b, x: b.op("LpNormalization", x),
    "LRN": lambda b, x: b.op("LRN", x, size=3, alpha=0.5, channels_last=True),
    "CumSum": lambda b, x: b.op("CumSum", x, -1, reverse=True),
    "ReduceMax": lambda b, x: b.op("ReduceMax", x, [1]),
    "ArgMax": lambda b, x: b.op("Cast", b.op("ArgMax", x, axis=2), to="float32"),
}


@pytest.mark.parametrize("make", BETWEEN_CONVOLUTIONS.values(), ids=BETWEEN_CONVOLUTIONS)
@pytest.mark.parametrize("batch", [4, "n"])
def test_a_layout_change_passes_through(make, batch):
    b, x = nnkit.Builder(), noise(4, 4, 4, 4)
    inner = make(b, mixing_conv(b, b.input("x", (batch, 4, 4, 4))))
    model = b.build(mixing_conv(b, inner, name="y"))
    assert op_counts(model.apply(passes.to_nchw))["Transpose"] == 2
    for form in (model, model.apply(passes.expand_broadcasts)):
        assert_close(run_onnxruntime(exported(form), {"x": x})["y"], model.run(x)["y"])


def test_a_layout_change_stops_at_a_condition_of_higher_rank():
    b, x = nnkit.Builder(), noise(4, 4, 4, 4)
    y = mixing_conv(b, b.input("x", x.shape))
    model = b.build(b.op("Where", noise(2, 4, 4, 4, 4) > 0, y, 0.0, name="y"))
    assert_close(run_onnxruntime(exported(model), {"x": x})["y"], model.run(x)["y"])


@pytest.mark.parametrize(
    ("op", "operand", "complaint"),
    [("Mod", 0, "by zero"), ("Pow", -1, "negative power"), ("CumSum", 1, "does not exist")],
)
def test_impossible_operands_are_refused(op, operand, complaint):
    x = np.arange(3)
    with pytest.raises(nnkit.NNKitError, match=complaint):
        one_op(op, x, operand).run(x)
