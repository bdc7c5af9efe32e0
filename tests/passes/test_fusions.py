import math

import numpy as np
import pytest

from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops
from tests.support.oracles import LiteRT
from tests.support.tflite_exports import assert_crosses
from tests.support.tflite_files import RELU6, TFLiteFile, load_bytes, noise


@pytest.fixture
def d():
    return OnnxSketch()


def batch_norm(d, x, channels=4):
    return d.BatchNormalization(x, *d.noise(3, channels), np.abs(d.noise(channels)), name="norm")


@pytest.mark.parametrize("layout", [passes.to_nchw, passes.to_nhwc])
@pytest.mark.parametrize("group", [1, 2, 4])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_scales_fold_along_the_output_channels(d, op, group, layout):
    y = getattr(d, op)(d.input(1, 4, 4, 4), d.noise(4, 4 // group, 2, 2), group=group)
    y = d.Sub(d.noise(4, 1, 1), d.Mul(d.noise(1, 4, 1, 1), batch_norm(d, y)))
    changed = d.check(d.Div(y, 3.0), layout, passes.fold_scales)
    assert ops(changed) in (op, f"Transpose {op} Transpose")


def test_the_folded_layer_stands_for_the_batch_norms_output(d):
    y = d.Relu(batch_norm(d, d.Conv(d.input(1, 4, 4, 4), d.noise(4, 4, 1, 1), name="conv")))
    changed = d.check(y, passes.fold_scales)
    assert list(changed.run(d.feeds, keep="all")) == ["norm", y]
    assert [source.name for source in changed.graph.nodes[0].sources] == ["conv", "norm"]


@pytest.mark.parametrize("attrs", [{}, {"transB": 1, "alpha": 2.0, "beta": 0.5}, {"transA": 1}])
@pytest.mark.parametrize("bias", [(4,), (4, 1), (4, 4), ()])
def test_scales_fold_into_a_gemm(d, attrs, bias):
    y = batch_norm(d, d.Gemm(d.input(4, 4), d.noise(4, 4), d.noise(*bias), **attrs))
    assert ops(d.check(y, passes.fold_scales)) == "Gemm"


@pytest.mark.parametrize(("shape", "left"), [((4, 4), "Gemm"), (("n", 4, 4), "MatMul Add")])
def test_scales_fold_into_a_matrix_product(d, shape, left):
    y = d.Add(d.MatMul(d.input(*shape), d.noise(4, 4)), d.noise(4))
    assert ops(d.check(d.Add(d.Mul(y, d.noise(4)), 1.5), passes.fold_scales)) == left


@pytest.mark.parametrize(
    ("target", "constant", "left"),
    [
        ([0, 4, 4], (4, 1), "Conv Reshape"),
        ([0, 1, 4, 2, 2], (4, 1, 1), "Conv Reshape"),
        ([-1], (), "Conv Reshape"),
        ([0, 4, 4], (4,), "Conv Reshape Mul"),
        ([0, 2, 4, 2], (4, 1), "Conv Reshape Mul"),
    ],
)
def test_a_scale_folds_across_a_reshape_that_keeps_the_channels(d, target, constant, left):
    y = d.Reshape(d.Conv(d.input("n", 4, 1, 4), d.noise(4, 4, 1, 1)), target)
    assert ops(d.check(d.Mul(y, d.noise(*constant)), passes.fold_scales)) == left


def test_a_constant_folds_also_once_it_is_expanded(d):
    y = d.Add(d.Conv(d.input(2, 4, 4, 4), d.noise(4, 4, 1, 1)), d.noise(4, 1, 1))
    assert ops(d.check(y, passes.expand_broadcasts, passes.fold_scales)) == "Conv"


@pytest.mark.parametrize("layout", [passes.to_nchw, passes.to_nhwc])
@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    ("op", "attrs", "takes_shift"),
    [
        ("Conv", {"strides": [2, 1]}, True),
        ("Conv", {"pads": [0, 0, 0, 1]}, False),
        ("Conv", {"auto_pad": "SAME_UPPER"}, False),
        ("ConvTranspose", {}, False),
    ],
)
def test_what_precedes_a_layer_folds_into_it(d, op, attrs, takes_shift, group, layout):
    x = d.Mul(
        d.Sub(d.Conv(d.input(1, 4, 4, 4), d.noise(4, 4, 1, 1), name="a"), 0.5), d.noise(4, 1, 1)
    )
    y = getattr(d, op)(x, d.noise(4, 4 // group, 2, 2), group=group, **attrs)
    left = ops(d.check([y, "a"], layout, passes.fold_scales))
    assert ("Mul" in left, "Sub" in left) == (False, not takes_shift)


@pytest.mark.parametrize("attrs", [{}, {"transB": 1, "alpha": 2.0, "beta": 0.5}, {"transA": 1}])
def test_a_batch_norm_folds_into_the_gemm_after_it(d, attrs):
    y = d.Gemm(batch_norm(d, d.input(4, 4)), d.noise(4, 4) / 4, d.noise(4), **attrs)
    left = "BatchNormalization Gemm" if "transA" in attrs else "Gemm"
    assert ops(d.check(y, passes.fold_scales)) == left


def test_a_large_mean_is_subtracted_before_the_sums(d):
    y = d.MatMul(d.Sub(d.input(2, 8), 1e5), d.noise(8, 2))
    d.feeds["x"] += 1e5
    assert ops(d.check(y, passes.simplify)) == "Sub MatMul"


def test_shared_weights_are_folded_apart(d):
    x, weights = d.input(1, 4, 4, 4), d.constant(d.noise(4, 4, 1, 1))
    outputs = [d.Mul(d.Conv(x, weights), 2.0), d.Mul(d.Conv(x, weights), 3.0), d.Conv(x, weights)]
    assert ops(d.check(outputs, passes.fold_scales)) == "Conv Conv Conv"


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        (lambda d, y: [d.Mul(y, d.noise(4), name="y")], "varies along more than"),
        (lambda d, y: [d.Mul(y, d.noise(2, 4, 1, 1), name="y")], "broadcasts its input"),
        (lambda d, y: [d.Mul(y, 2.0, name="y"), y], "needed elsewhere"),
        (lambda d, y: [d.Mul(y, 2.0, name="y"), d.Neg(y)], "needed elsewhere"),
        (lambda d, y: [d.Div(2.0, y, name="y")], "does not scale or shift"),
        (lambda d, y: [d.Div(y, 0.0, name="y")], "infinite or NaN"),
        (lambda d, y: [d.Sub(d.Add(y, 1.5 * 2**23, name="y"), 1.5 * 2**23)], "whole number"),
    ],
)
def test_what_must_not_fold_says_why(d, finish, reason):
    outputs = finish(d, d.Conv(d.input(1, 4, 4, 4), d.noise(4, 4, 1, 1)))
    changed = d.check(outputs, passes.fold_scales)
    assert not changed.graph.log
    assert reason in passes.fold_scales.why(changed)["y"]


@pytest.mark.parametrize(
    ("op", "fill", "attrs", "fuses"),
    [
        ("Conv", 0.0, {"pads": [1, 0, 0, 1], "strides": [2, 2]}, True),
        ("Conv", 0.0, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}, True),
        ("Conv", 1.0, {}, False),
        ("AveragePool", 0.0, {}, True),
        ("AveragePool", 0.0, {"pads": [1] * 4, "count_include_pad": 1}, True),
        ("AveragePool", 0.0, {"pads": [1] * 4}, False),
        ("AveragePool", 0.0, {"ceil_mode": 1, "strides": [2, 2]}, False),
        ("MaxPool", 0.0, {}, False),
        ("MaxPool", -math.inf, {}, True),
    ],
)
def test_a_pad_fuses_only_where_that_is_exact(d, op, fill, attrs, fuses):
    x = d.Pad(d.input(1, 4, 5, 4), [0, 0, 1, 0, 0, 0, 1, 1], fill)
    d.feeds["x"] = -np.abs(d.feeds["x"])
    weights = [d.noise(4, 4, 3, 3)] if op == "Conv" else []
    y = getattr(d, op)(x, *weights, kernel_shape=[3, 3], **attrs)
    assert ops(d.check(y, passes.fuse_pads)) == (op if fuses else f"Pad {op}")


@pytest.mark.parametrize(("low", "left"), [(0.0, "Clip MaxPool"), (-1.0, "Clip Pad MaxPool")])
def test_zeros_fuse_into_a_max_pool_if_no_element_is_negative(d, low, left):
    x = d.Pad(d.Clip(d.input(1, 4, 5, 4), low), [0, 0, 1, 1] * 2)
    assert ops(d.check(d.MaxPool(x, kernel_shape=[2, 2]), passes.fuse_pads)) == left


@pytest.mark.parametrize(
    ("pads", "mode"),
    [([0, 1, 0, 0] * 2, "constant"), ([0, 0, -1, 1] * 2, "constant"), ([0, 0, 1, 1] * 2, "edge")],
)
def test_other_pads_stay(d, pads, mode):
    y = d.Conv(d.Pad(d.input(1, 2, 4, 4), pads, mode=mode), d.noise(1, 2 + 2 * pads[1], 1, 1))
    assert ops(d.check(y, passes.fuse_pads)) == "Pad Conv"


def tanh_gelu(d, x, cube=0.044715, power=3.0):
    inside = d.Mul(d.Add(x, d.Mul(d.Pow(x, power), cube)), 0.7978845608)
    return d.Mul(d.Mul(x, 0.5), d.Add(d.Tanh(inside), 1.0))


@pytest.mark.parametrize(
    ("op", "spell"),
    [
        ("Clip", lambda d, x: d.Min(6.0, d.Relu(x))),
        ("Clip", lambda d, x: d.Max(d.Min(x, [6.0]), 0.0)),
        ("Clip", lambda d, x: d.Max(d.Min(x, 1.0), 2.0)),
        ("Clip", lambda d, x: d.Max(d.Relu(x), 1.0)),
        ("Clip", lambda d, x: d.Sub(d.Relu(x), d.Relu(d.Sub(x, 6.0)))),
        ("Clip", lambda d, x: d.Add(d.Neg(d.Relu(d.Sub(6.0, d.Relu(x)))), 6.0)),
        ("HardSwish", lambda d, x: d.Div(d.Mul(x, d.Clip(d.Add(x, 3.0), 0.0, 6.0)), 6.0)),
        ("HardSwish", lambda d, x: d.Mul(d.Mul(1 / 6, d.Min(d.Relu(d.Add(3.0, x)), 6.0)), x)),
        ("HardSwish", lambda d, x: d.Mul(x, d.HardSigmoid(x, alpha=1 / 6))),
        ("Gelu", lambda d, x: d.Mul(d.Mul(x, d.Add(d.Erf(d.Div(x, 2**0.5)), 1.0)), 0.5)),
        ("Gelu", lambda d, x: d.Mul(d.Mul(x, 0.5), d.Sub(1.0, d.Erf(d.Mul(d.Neg(x), 0.5**0.5))))),
        ("Gelu", tanh_gelu),
        ("Gelu", lambda d, x: tanh_gelu(d, x, power=3)),
    ],
)
def test_spelled_out_ops_are_recognized(d, op, spell):
    x = d.Add(d.input("n", 4, 4), d.input("n", 4, 4, name="skip"))
    assert ops(d.check(spell(d, x), passes.simplify)) == f"Add {op}"


@pytest.mark.parametrize(
    "spell",
    [
        lambda d, x: d.Sub(d.Relu(x), d.Relu(d.Add(x, 6.0))),
        lambda d, x: d.Sub(d.Relu(x), d.Relu(d.Sub(d.Abs(x), 6.0))),
        lambda d, x: d.Sub(5.0, d.Relu(d.Sub(6.0, d.Relu(x)))),
        lambda d, x: d.Mul(x, d.HardSigmoid(x)),
        lambda d, x: d.Mul(d.Mul(x, d.Clip(d.Add(x, 3.0), 0.0, 6.0)), 0.1667),
        lambda d, x: d.Div(d.Mul(d.Abs(x), d.Clip(d.Add(x, 3.0), 0.0, 6.0)), 6.0),
        lambda d, x: d.Mul(d.Mul(x, d.Add(d.Erf(x), 1.0)), 0.5),
        lambda d, x: d.Min(d.Relu(x), np.full((1, 1, 1, 1), 6, "f")),
        lambda d, x: tanh_gelu(d, x, 0.05),
    ],
)
def test_near_misses_are_left_alone(d, spell):
    assert not d.check(spell(d, d.input(4, 4, 4)), passes.recognize_ops).graph.log


def test_a_layer_that_takes_in_a_pad_stays_one_with_its_activation():
    file = TFLiteFile()
    x = file.input((1, 4, 4, 2), name="x")
    y = file.op(
        "PAD", [x, np.array([[0, 0], [1, 0], [0, 1], [0, 0]], "i4")], file.tensor(name="pad")
    )
    operands = [y, noise(2, 2, 2, 2), noise(2)]
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": RELU6}
    data = file.to_bytes(
        file.op("CONV_2D", operands, file.tensor(name="y"), "Conv2DOptions", **options)
    )
    fused, inputs = load_bytes(data).apply(passes.fuse_pads), {"x": noise(1, 4, 4, 2)}
    assert list(fused.summary()["op"]) == ["PAD + CONV_2D"]
    assert_crosses(fused, inputs, LiteRT(data, inputs).outputs)
