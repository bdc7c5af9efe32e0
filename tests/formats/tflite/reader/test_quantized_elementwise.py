"""Quantized arithmetic, activations and reductions against LiteRT, with no step of difference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

import nnkit
from nnkit import passes
from tests.support.graphs import op_counts
from tests.support.oracles import LiteRT, assert_all_close, assert_close
from tests.support.single_ops import (
    Fed,
    OneOp,
    every_value,
    integers,
    quantizations,
)
from tests.support.tflite_files import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    TFLiteFile,
    load_bytes,
    noise,
)

BYTES = ["uint8", "int8"]
SIGNED = ["int8", "int16"]
ALL = [*BYTES, "int16"]
activations = st.sampled_from([NONE, NONE, RELU, RELU6, RELU_N1_TO_1])
seeds = st.integers(0, 1000)


def check(*args, **kwargs):
    case = OneOp(*args, **kwargs)
    assert_close(case.ours(), case.litert())
    return case


def everything(data, dtype, *widths):
    return Fed(every_value(dtype), data.draw(quantizations(dtype, *widths, salt=1)))


def pair(data, dtype, *widths):
    """Large operands of 8 bits are looked up in a table, and small ones computed."""
    small = mutually_broadcastable_shapes(num_shapes=2, max_dims=4).map(lambda s: s.input_shapes)
    shapes = data.draw(st.sampled_from([((99, 99), (99, 99)), ((99, 99), (99,))]) | small)
    return [
        Fed(
            integers(shape, dtype, seed=data.draw(seeds) + i),
            data.draw(quantizations(dtype, *widths, salt=1 + i)),
        )
        for i, shape in enumerate(shapes)
    ]


def fractions(dtype):
    return (2**-15, 0) if dtype == "int16" else (1 / 256, np.iinfo(dtype).min)


@given(st.data(), st.sampled_from(ALL), st.booleans())
def test_quantize_and_dequantize(data, dtype, per_channel):
    quant = data.draw(quantizations(dtype))
    halves = np.arange(-150, 150, dtype="f4").reshape(-1, 3) / 2 * np.float32(quant[0])
    x = np.concatenate([noise(200, 3) * 4, halves])
    if per_channel and dtype != "int16":
        quant = (quant[0] * np.array([1, 0.7, 2]), quant[1], 1)
    y = check("QUANTIZE", [Fed(x)], dtype=dtype, quant=quant, shape=x.shape).ours()
    back = OneOp("DEQUANTIZE", [Fed(y, quant)], dtype="float32")
    np.testing.assert_array_equal(back.ours(), back.litert())


@pytest.mark.parametrize(
    ("old", "dtypes"),
    [("uint8", ALL), ("int8", ALL), ("int16", [*SIGNED, "int32"]), ("int32", SIGNED)],
)
@given(st.data())
def test_requantize(old, dtypes, data):
    new = data.draw(st.sampled_from(dtypes))
    x = every_value("int16").astype(old) * 61 if old == "int32" else every_value(old)
    before, after = (
        data.draw(quantizations(dtype, *((512, 4096) if dtype == "int32" else ()), salt=salt))
        for salt, dtype in enumerate((old, new))
    )
    check("QUANTIZE", [Fed(x, before)], dtype=new, quant=after)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize("dtype", ALL)
@given(st.data(), activations)
def test_arithmetic(op, dtype, data, activation):
    fields = {"fused_activation_function": activation, "pot_scale_int16": False}
    if op == "Mul":
        del fields["pot_scale_int16"]
    quant = data.draw(quantizations(dtype))
    case = check(op.upper(), pair(data, dtype), f"{op}Options", quant=quant, **fields)
    assert_close(case.ours(case.model.apply(passes.expand_broadcasts)), case.litert())


@given(st.sampled_from(["Add", "Sub"]), st.integers(0, 5), st.sampled_from([1, -1]), activations)
def test_int16_sums_with_scales_that_are_powers_of_two(op, places, order, activation):
    scales = [2**-12, 2 ** (-12 - places)][::order]
    operands = [Fed(integers(999, "int16", seed=i), (s, 0)) for i, s in enumerate(scales)]
    fields = {"fused_activation_function": activation, "pot_scale_int16": True}
    check(op.upper(), operands, f"{op}Options", quant=(2**-12, 0), **fields)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_int16_fractions_multiplied_into_8_bits(dtype, zero_point):
    operands = [Fed(integers(99999, "int16", seed=seed), (2**-15, 0)) for seed in (0, 1)]
    check("MUL", operands, dtype=dtype, quant=(2**-7, zero_point))
    with pytest.raises(nnkit.NNKitError, match="with these scales"):
        OneOp("MUL", operands, dtype=dtype, quant=(0.1, zero_point)).ours()


@pytest.mark.parametrize("dtype", ALL)
@given(st.data(), activations)
def test_div(dtype, data, activation):
    a, b = pair(data, dtype, 2, 8)
    b = Fed(np.where(b.data == b.quant[1], b.data ^ 1, b.data), b.quant)
    quant = data.draw(quantizations(dtype, 2, 32))
    case = OneOp("DIV", [a, b], "DivOptions", quant=quant, fused_activation_function=activation)
    dividend, divisor = ((x.data - float(x.quant[1])) * x.quant[0] for x in (a, b))
    # For some quotients that round to zero, LiteRT shifts an int32 by more than 31 places.
    vanishes = np.abs(dividend / divisor / quant[0]) < 0.49
    assert_close(case.ours(), np.where(vanishes, quant[1], case.litert()))


@given(st.data())
def test_squared_difference(data):
    quant = data.draw(quantizations("int8", 1, 64))
    check("SQUARED_DIFFERENCE", pair(data, "int8", 0.5, 8), quant=quant)


@given(st.data(), st.sampled_from(ALL), st.sampled_from(["MAXIMUM", "MINIMUM", "BITWISE_XOR"]))
def test_ops_on_the_stored_integers(data, dtype, op):
    check(op, pair(data, dtype), quant=data.draw(quantizations(dtype)))


@given(st.data(), st.sampled_from(ALL), st.sampled_from(["SELECT", "SELECT_V2"]))
def test_select(data, dtype, op):
    a, b = (Fed(integers(99, dtype, seed=i), data.draw(quantizations(dtype))) for i in (0, 1))
    check(op, [noise(99) > 0, a, b], quant=data.draw(quantizations(dtype)))


@pytest.mark.parametrize(
    "op", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
)
@given(st.data(), st.sampled_from(ALL))
def test_comparisons(op, data, dtype):
    check(op, pair(data, dtype), dtype="bool")


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [
        *((op, ALL) for op in ("RELU", "RELU6")),
        *((op, BYTES) for op in ("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")),
        *((op, SIGNED) for op in ("ABS", "NEG", "LOG")),
        ("ELU", ["int8"]),
    ],
)
@given(st.data(), st.booleans())
def test_unary(op, dtypes, data, same_parameters):
    dtype = data.draw(st.sampled_from(dtypes))
    x = everything(data, dtype)
    check(op, [x], quant=x.quant if same_parameters else data.draw(quantizations(dtype)))


@given(st.data(), st.sampled_from(SIGNED))
def test_exp(data, dtype):
    check("EXP", [everything(data, dtype, 0.5, 8)], quant=data.draw(quantizations(dtype, 2, 64)))


@given(st.data(), st.sampled_from(SIGNED), st.sampled_from(["SQRT", "RSQRT"]))
def test_roots(data, dtype, op):
    x, quant = everything(data, dtype)
    check(op, [Fed(np.maximum(x, quant[1]), quant)], quant=data.draw(quantizations(dtype)))


@pytest.mark.parametrize(
    ("op", "count", "complaint"), [("DIV", 2, "by zero"), ("SQRT", 1, "root"), ("RSQRT", 1, "root")]
)
def test_what_has_no_quantized_result_is_refused(op, count, complaint):
    case = OneOp(op, [Fed(every_value("int8"), (0.1, 3))] * count, quant=(0.1, 0))
    with pytest.raises(nnkit.NNKitError, match=complaint):
        case.ours()
    with pytest.raises(RuntimeError):
        case.litert()


@given(st.data(), st.sampled_from(ALL), st.sampled_from([0, 0.01, 0.2, 0.5, 1.7, -0.3, -0.5]))
def test_leaky_relu(data, dtype, alpha):
    quant = data.draw(quantizations(dtype))
    check("LEAKY_RELU", [everything(data, dtype)], "LeakyReluOptions", quant=quant, alpha=alpha)


@given(st.data(), st.sampled_from(ALL), st.sampled_from([(), (9,), (33, 1), (2, 33, 33, 9)]))
def test_prelu(data, dtype, shape):
    slope_dtype = "int8" if dtype == "int16" else dtype
    x = Fed(integers((2, 33, 33, 9), dtype), data.draw(quantizations(dtype, salt=1)))
    slope = Fed(integers(shape, slope_dtype, seed=1), data.draw(quantizations(slope_dtype, 0.5, 4)))
    case = check("PRELU", [x, slope], quant=data.draw(quantizations(dtype)))
    assert_close(case.ours(case.model.apply(passes.expand_broadcasts)), case.litert())


@given(st.data(), st.sampled_from(ALL), st.booleans())
def test_gelu(data, dtype, approximate):
    x, quant = everything(data, dtype), data.draw(quantizations(dtype))
    case = OneOp("GELU", [x], "GeluOptions", quant=quant, approximate=approximate)
    wrong = np.abs(case.ours().astype(int) - case.litert())
    # The last bit of the C library's erfcf or tanhf can move a few knots of the int16 table.
    assert wrong.max() <= (dtype == "int16")
    assert wrong.mean() < 0.02


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("dtype", ALL)
@given(st.data())
def test_logistic_and_tanh(op, dtype, data):
    is_free = op == "TANH" and dtype != "int16"
    quant = data.draw(quantizations(dtype, 1, 4)) if is_free else fractions(dtype)
    check(op, [everything(data, dtype, 0.125, 256)], quant=quant)


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-13, 2**-12, 2**-12 * 1.0005, 2**-11, 2**-11 * 0.9995])
def test_int16_scales_near_a_power_of_two(op, scale):
    check(op, [Fed(every_value("int16"), (scale, 0))], quant=fractions("int16"))


def lines(data, dtype, widest=64):
    shape = (*data.draw(array_shapes(min_dims=0, max_dims=3)), data.draw(st.integers(1, 200)))
    spread = data.draw(st.sampled_from([3, 40, 3000, 70000]))
    x = integers(shape, dtype, -spread, spread, data.draw(seeds))
    return Fed(x, data.draw(quantizations(dtype, 0.5, widest)))


@pytest.mark.parametrize(
    ("old", "new"), [*zip(ALL, ALL, strict=True), *((b, "int16") for b in BYTES)]
)
@given(st.data(), st.sampled_from([1, 1, 0.3, 2.5]))
def test_softmax(old, new, data, beta):
    quant = fractions(new) if old == new else (2**-16, -32768)
    check("SOFTMAX", [lines(data, old, 512)], "SoftmaxOptions", dtype=new, quant=quant, beta=beta)


def test_softmax_ignores_the_parameters_of_its_output():
    x = Fed(integers((9, 5), "uint8"), (0.02, 7))
    check("SOFTMAX", [x], "SoftmaxOptions", quant=(0.01, 3), beta=1)


def test_softmax_of_a_line_too_long_for_litert():
    x = integers((2, 9000), "int8", 100, 127)
    case = OneOp(
        "SOFTMAX", [Fed(x, (0.01, 0))], "SoftmaxOptions", "int16", (2**-16, -32768), beta=1
    )
    powers = np.exp(x * 0.01)
    steps = 65536 * powers / powers.sum(1, keepdims=True)
    assert np.abs(case.ours() + 32768.0 - steps).max() < 0.51


@given(st.data(), st.sampled_from(BYTES))
def test_log_softmax(data, dtype):
    check("LOG_SOFTMAX", [lines(data, dtype, 512)], quant=(1 / 16, np.iinfo(dtype).max))


@given(st.data(), st.sampled_from(BYTES))
def test_l2_normalization(data, dtype):
    x, quant = lines(data, dtype)
    quant = quant[0], data.draw(st.sampled_from([0, quant[1]]))
    check("L2_NORMALIZATION", [Fed(x, quant)], quant=(1 / 128, np.iinfo(dtype).min + 128))


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
@given(st.sampled_from(ALL), st.data(), st.lists(st.integers(-4, 3), max_size=3), st.booleans())
def test_reductions(op, dtype, data, axes, keep):
    x = Fed(
        integers((2, 7, 8, 9), dtype, seed=data.draw(seeds)),
        data.draw(quantizations(dtype, salt=1)),
    )
    quant = data.draw(st.just(x.quant) | quantizations(dtype)) if op in ("MEAN", "SUM") else x.quant
    check(op, [x, axes], "ReducerOptions", quant=quant, keep_dims=keep)


@given(st.data(), st.sampled_from(SIGNED), st.lists(st.integers(-3, 1), max_size=2), st.booleans())
def test_product(data, dtype, axes, keep):
    x = Fed(
        integers((2, 3, 2, 9), dtype, seed=data.draw(seeds)), data.draw(quantizations(dtype, 1, 2))
    )
    quant = data.draw(quantizations(dtype, 0.5, 4))
    check(
        "REDUCE_PROD",
        [x, [axis % 3 for axis in axes]],
        "ReducerOptions",
        quant=quant,
        keep_dims=keep,
    )


@pytest.mark.parametrize(
    ("op", "operands", "options", "fields", "quant"),
    [
        ("ADD", [integers(4, "int8")], "AddOptions", {}, (0.07, 3)),
        ("SQUARED_DIFFERENCE", [integers((4, 1), "int8")], None, {}, (0.3, -128)),
        ("PRELU", [integers(4, "int8")], None, {}, (0.07, 3)),
        ("SOFTMAX", [], "SoftmaxOptions", {"beta": 0.7}, (1 / 256, -128)),
        ("LOG_SOFTMAX", [], None, {}, (1 / 16, 127)),
        ("L2_NORMALIZATION", [], None, {}, (1 / 128, 0)),
        ("MEAN", [[1, 3]], "ReducerOptions", {"keep_dims": True}, (0.011, 3)),
        ("REDUCE_PROD", [[2, 3]], "ReducerOptions", {"keep_dims": True}, (0.9, 3)),
    ],
)
def test_a_layout_change_keeps_every_step(op, operands, options, fields, quant):
    file, feeds = TFLiteFile(), {"x": integers((4, 4, 4, 4), "int8")}
    window = dict.fromkeys(["filter_height", "filter_width", "stride_h", "stride_w"], 1)
    x = file.input((4, 4, 4, 4), "int8", "x", (0.023, -5))
    x = file.op("MAX_POOL_2D", [x], None, "Pool2DOptions", **window)
    operands = [c if isinstance(c, list) else file.constant(c, quant=(0.013, 9)) for c in operands]
    y = file.op(op, [x, *operands], file.tensor((), "int8", quant=quant), options, **fields)
    data = file.to_bytes(file.op("MAX_POOL_2D", [y], None, "Pool2DOptions", **window))
    changed = load_bytes(data).apply(passes.to_nchw)
    if op != "REDUCE_PROD":  # whose roundings depend on the order of its factors
        assert op_counts(changed)["Transpose"] <= 2
    assert_all_close(changed.run(feeds), LiteRT(data, feeds).outputs)


@pytest.mark.parametrize("op", ["ADD", "MUL", "DIV", "RELU6", "TANH", "RSQRT", "HARD_SWISH"])
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(op, shape):
    x = Fed(np.full(shape, 77, "int8"), (0.023, -5))
    check(op, [x] * (2 if op in ("ADD", "MUL", "DIV") else 1), quant=(0.031, -20))


def test_softmax_of_steps_too_fine_for_litert():
    x = Fed(integers((2, 4), "uint8"), (1e-12, 0))
    y = OneOp("SOFTMAX", [x], "SoftmaxOptions", quant=fractions("uint8"), beta=1).ours()
    assert_close(y, np.full((2, 4), 256 // 4, "uint8"))
