"""Elementwise operators and reductions on plain tensors, against LiteRT and as ONNX exports."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

import nnkit
from nnkit import passes
from tests.support.oracles import assert_close, exported, run_onnxruntime
from tests.support.single_ops import DEFAULT, REFERENCE, Fed, OneOp, integers
from tests.support.tflite_files import NONE, RELU, RELU6, RELU_N1_TO_1, noise

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
SPECIAL = np.array([np.nan, -np.inf, np.inf, -30, -2.5, -1.5, -0.5, 0, 0.3, 0.5, 2.5, 8], "f4")
shape_pairs = mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=5).map(
    lambda shapes: shapes.input_shapes
)


def check(*args, kernels=REFERENCE, export=True, **kwargs):
    case = OneOp(*args, **kwargs)
    expected = case.litert(kernels)
    assert_close(case.ours(), expected)
    assert_close(case.ours(case.model.apply(passes.expand_broadcasts)), expected)
    if export:
        assert_close(run_onnxruntime(exported(case.model), case.feeds)["y"], expected)


def numbers(shape, dtype, seed=0):
    """Small and never zero, with ties among them."""
    whole = integers(shape, "int64", -6, 5, seed)
    whole = np.where(whole < 0, whole, whole + 1)
    if dtype == "bool":
        return np.asarray(whole > 0)
    return np.asarray(whole * 0.7 if dtype.startswith("float") else whole).astype(dtype)


@pytest.mark.parametrize(
    "op", ["ABS", "NEG", "SIGN", "SQUARE", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS", "ELU"]
)
def test_unary(op):
    check(op, [Fed(SPECIAL[:-1])])
    check(op, [Fed(noise(3, 4))])


@pytest.mark.parametrize("op", ["FLOOR", "CEIL", "ROUND"])
def test_rounding(op):
    check(op, [Fed(SPECIAL)])


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("ABS", "int32"), ("NEG", "int64"), ("SIGN", "int32"), ("LOGICAL_NOT", "bool")],
)
def test_unary_on_integers(op, dtype):
    check(op, [Fed(numbers(20, dtype))])


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@given(shape_pairs, st.sampled_from([NONE, RELU, RELU6, RELU_N1_TO_1]), st.booleans())
def test_integer_arithmetic(op, shapes, activation, has_stray_scale):
    quant = (0.25, 0) if has_stray_scale else None
    operands = [Fed(numbers(shape, "int32", i), quant) for i, shape in enumerate(shapes)]
    fields = {"quant": quant, "fused_activation_function": activation}
    check(op.upper(), operands, f"{op}Options", export=not quant, **fields)


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [
        *((op, ["float32", "int32", "int64", "uint8"]) for op in ("MAXIMUM", "MINIMUM")),
        ("SQUARED_DIFFERENCE", ["float32", "int32"]),
        ("FLOOR_DIV", ["float32", "int32", "int16", "int8"]),
        ("FLOOR_MOD", ["float32", "int64", "int32", "int16", "int8"]),
        ("BITWISE_XOR", INTEGERS),
        *((op, ["bool"]) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    ],
)
@given(st.data(), shape_pairs)
def test_binary(op, dtypes, data, shapes):
    dtype = data.draw(st.sampled_from(dtypes))
    check(op, [Fed(numbers(shape, dtype, i)) for i, shape in enumerate(shapes)])


def test_floor_division_just_below_a_whole_number():
    operands = [Fed(np.arange(-20, 20, dtype="f4")), Fed(np.array([[0.1], [-0.1], [0.2]], "f4"))]
    check("FLOOR_DIV", operands)
    check("FLOOR_MOD", operands)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("ADD", "int16"), ("ADD", "int64"), ("MUL", "int16"), ("MUL", "int32"), ("MUL", "uint32")],
)
def test_integers_that_overflow(op, dtype):
    check(op, [Fed(integers(99, dtype, seed=seed)) for seed in (0, 1)], export=False)


def test_complex_products():
    check("MUL", [Fed(noise(4, 6, seed=seed).view("c8")) for seed in (0, 1)], export=False)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_pow_and_add_n(dtype):
    check("POW", [Fed(numbers((3, 9), dtype)), Fed(np.abs(numbers(9, dtype, 1)))])
    check("ADD_N", [Fed(numbers((3, 9), dtype, seed)) for seed in range(3)])


def test_atan2():
    check("ATAN2", [Fed(axis) for axis in np.meshgrid(SPECIAL, -SPECIAL)], export=False)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_right_shift(dtype):
    check("RIGHT_SHIFT", [Fed(integers((9, 1), dtype)), Fed(np.arange(-3, 40).astype(dtype))])


@pytest.mark.parametrize(
    "op", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
)
def test_comparisons(op):
    check(op, [Fed(SPECIAL[:, None]), Fed(SPECIAL)], dtype="bool")
    for dtype in ["int32", "int64", *["bool"] * (op in ("EQUAL", "NOT_EQUAL"))]:
        check(op, [Fed(numbers((9, 1), dtype)), Fed(numbers(9, dtype))], dtype="bool")


@given(
    mutually_broadcastable_shapes(num_shapes=3, max_dims=5), st.sampled_from(["int32", "float32"])
)
def test_select_v2(shapes, dtype):
    dtypes = ["bool", dtype, dtype]
    operands = map(numbers, shapes.input_shapes, dtypes, range(3))
    check("SELECT_V2", list(map(Fed, operands)), dtype=dtype)


@pytest.mark.parametrize("shape", [(), (4,), (4, 4, 4)])
def test_select_lines_up_a_vector_with_the_first_axis(shape):
    operands = [numbers(shape, "bool"), noise(4, 4, 4), noise(4, 4, 4, seed=1)]
    check("SELECT", list(map(Fed, operands)), dtype="float32")


DTYPES = [*INTEGERS, "int64", "bool", "float16", "float32", "float64", "complex64"]


@pytest.mark.parametrize("old", DTYPES)
def test_cast(old):
    x = np.array([0, 1, -1, 2.7, -2.7, 100, 300, -300, 60000, np.inf, -np.inf, np.nan])
    x = x.astype(old) if old[0] in "fc" else x[:9].astype(int).astype(old)
    for new in DTYPES:
        check("CAST", [Fed(x)], dtype=new, export=False)


def test_cast_ignores_quantization():
    check("CAST", [Fed(integers(9, "uint8"), (0.5, 7))], dtype="float32", export=False)


@given(st.sampled_from([*INTEGERS, "int64"]), st.sampled_from(INTEGERS), array_shapes(min_dims=0))
def test_bitcast(old, new, shape):
    parts = np.dtype(new).itemsize // np.dtype(old).itemsize
    x = integers((*shape, parts) if parts > 1 else shape, old)
    check("BITCAST", [Fed(x)], dtype=new, export=False)


@given(st.integers(-40, 0), st.integers(1, 40), st.integers(2, 16))
def test_fake_quant(low, high, bits):
    x = np.concatenate([noise(500) * 3, np.arange(-99, 99, dtype="f4") / 16])
    case = OneOp(
        "FAKE_QUANT", [Fed(x)], "FakeQuantOptions", min=low / 8, max=high / 8, num_bits=bits
    )
    np.testing.assert_array_equal(case.ours(), case.litert())


@pytest.mark.parametrize(
    ("op", "operands", "options", "fields"),
    [
        ("GELU", [], "GeluOptions", {}),
        ("GELU", [], "GeluOptions", {"approximate": True}),
        ("PRELU", [noise(5)], None, {}),
        ("PRELU", [noise(3, 1, 5)], None, {}),
        ("LOG_SOFTMAX", [], None, {}),
        ("L2_NORMALIZATION", [], "L2NormOptions", {}),
    ],
)
def test_activations(op, operands, options, fields):
    x = noise(2, 3, 4, 5) * 3
    x[0, 0] *= np.array([[0], [1e-8], [1e-6], [1]], "f4")
    check(op, [Fed(x), *operands], options, **fields)


@pytest.mark.parametrize("op", ["TANH", "LOGISTIC", "GELU", "SIN", "NEG", "ROUND"])
def test_float16_is_within_its_precision(op):
    case = OneOp(op, [Fed(noise(99).astype("f2"))])
    np.testing.assert_allclose(case.ours(), case.litert(), 2**-9, 2**-10, strict=True)


@given(st.integers(0, 8), st.sampled_from([0.5, 0.75, 1]), st.sampled_from([1, 2.5]))
def test_local_response_normalization(radius, beta, bias):
    op, options = "LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions"
    fields = {"radius": radius, "alpha": 0.3, "beta": beta, "bias": bias}
    check(op, [Fed(noise(2, 6, 6, 6))], options, kernels=DEFAULT, **fields)


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [
        *(
            (op, ["float32", "int32", "int64"])
            for op in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
        ),
        *((op, ["bool"]) for op in ("REDUCE_ANY", "REDUCE_ALL")),
    ],
)
@given(st.data(), st.lists(st.integers(-3, 2), max_size=3), st.booleans(), st.booleans())
def test_reductions(op, dtypes, data, axes, keep, is_computed):
    x = numbers((2, 3, 2), data.draw(st.sampled_from(dtypes)))
    if is_computed:
        axes = list({axis % 3: axis for axis in axes}.values())
        axes = Fed(np.array(axes[0] if len(axes) == 1 else axes, "int32"))
    check(op, [Fed(x), axes], "ReducerOptions", keep_dims=keep)


def test_a_scalar_has_nothing_to_reduce():
    check("SUM", [Fed(np.float32(3)), [0]], "ReducerOptions")


def test_means_of_large_integers():
    check("MEAN", [Fed(integers((9, 3), "int64", -(2**60), 2**60)), [1]], export=False)


@given(
    st.sampled_from(["Max", "Min"]),
    st.sampled_from(["float32", "int32", "uint8", "int8", "bool"]),
    st.integers(-3, 2),
    st.sampled_from([("int32", 2), ("int64", 4)]),
)
def test_arg_extremes(op, dtype, axis, output):
    operands = [Fed(numbers((3, 4, 20), dtype)), np.array([axis], output[0])]
    check(f"ARG_{op.upper()}", operands, f"Arg{op}Options", output[0], output_type=output[1])


def test_arg_max_passes_over_nan():
    x = np.array([[np.nan, 1, 2], [1, np.nan, 0], [np.nan] * 3, [np.nan, -np.inf, -np.inf]], "f4")
    check("ARG_MAX", [Fed(x), [1]], "ArgMaxOptions", "int64", output_type=4, export=False)


@given(st.sampled_from(["float32", "int64"]), st.integers(-3, 2), *[st.booleans()] * 3)
def test_cumsum(dtype, axis, exclusive, reverse, is_computed):
    operands = [Fed(numbers((3, 1, 5), dtype)), Fed(np.int32(axis)) if is_computed else [axis]]
    check("CUMSUM", operands, "CumsumOptions", exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(
    ("op", "second", "complaint"),
    [
        ("SUM", np.array([1, -1], "int32"), "one axis twice"),
        ("SUM", np.array([2], "int32"), "does not exist"),
        ("ARG_MAX", np.int32(0), "computed at run time"),
        ("FLOOR_DIV", np.int32(0), "by zero"),
        ("POW", np.int32(-1), "negative power"),
    ],
)
def test_refusals(op, second, complaint):
    case = OneOp(op, [Fed(numbers((2, 3), "int32")), Fed(second)])
    with pytest.raises(nnkit.NNKitError, match=complaint):
        case.ours()
