"""What a comparison concludes from the facts that ops state."""

import numpy as np
import pytest

import nnkit
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.rounding import FLOAT_NOISE, Noise
from tests.passes.drafting import OnnxSketch
from tests.support.graphs import one_op
from tests.support.tflite_files import noise

X = noise(1, 2, 4, 4)
SCALE, ZERO = np.float32(0.125), np.int8(0)


@pytest.mark.parametrize(
    ("layer", "keeps_steps"),
    [
        (lambda d, x: d.MaxPool(x, kernel_shape=[2, 2], name="y"), True),
        (lambda d, x: d.ReduceMax(x, [1], name="y"), True),
        (lambda d, x: d.Where(X > 0, x, x, name="y"), True),
        (lambda d, x: d.Where(X > 0, x, 0.3, name="y"), False),
        (lambda d, x: d.Max(x, 0.3, name="y"), False),
        (lambda d, x: d.ReduceMean(x, [1], name="y"), False),
    ],
)
def test_dequantized_numbers_keep_their_step_through_ops_that_only_choose(layer, keeps_steps):
    d = OnnxSketch()
    layer(d, d.DequantizeLinear(d.QuantizeLinear(d.input(*X.shape), SCALE, ZERO), SCALE, ZERO))
    model = d.load("y")
    steps = model.run(d.feeds)["y"] / SCALE
    assert np.array_equal(steps, np.rint(steps)) == keeps_steps
    assert GraphIndex(model.graph).quant_params.step("y") == (SCALE if keeps_steps else 0)


@pytest.mark.parametrize(("mode", "is_exact"), [("nearest", True), ("linear", False)])
def test_only_a_resize_that_interpolates_gets_rounding_noise(mode, is_exact):
    model = one_op("Resize", X, None, None, [1, 2, 8, 8], mode=mode)
    assert np.array_equal(Noise(GraphIndex(model.graph), FLOAT_NOISE, 0)("y", X), X) == is_exact


@pytest.mark.parametrize(("mode", "result"), [("nearest", "equal"), ("linear", "different")])
def test_a_relu_may_move_past_a_resize_only_if_that_selects(mode, result):
    def model(*ops):
        b = nnkit.Builder()
        y = b.op("Conv", b.input("x", X.shape), np.abs(noise(2, 2, 1, 1)))
        for op in ops:
            name = f"{op} of {ops[0]} first"  # so that names pair nothing
            if op == "Relu":
                y = b.op(op, y, name=name)
            else:
                y = b.op(op, y, None, None, [1, 2, 8, 8], mode=mode, name=name)
        return b.build(b.op("Conv", y, noise(2, 2, 1, 1), name="y"))

    # On positive numbers the outputs agree either way.
    first, second = model("Relu", "Resize"), model("Resize", "Relu")
    assert nnkit.compare(first, second, inputs=np.abs(X)).result == result


def test_a_scale_for_each_row_is_not_taken_for_one_for_each_column():
    rows, square = np.float32([1, 2, 3]), np.ones((3, 3), np.int8)
    zeros = np.zeros(3, np.int8)
    model = one_op("QLinearMatMul", square, rows, zeros, square, rows, zeros, SCALE, ZERO)
    params = GraphIndex(model.graph).quant_params
    assert params.of("x") is None
    assert params.of(model.graph.producer("y").inputs[3]).axis == 1


def test_integer_weights_with_another_zero_point_are_the_same_weights():
    def model(dtype, zero):
        weights = (np.arange(12).reshape(4, 3) - 6 + zero).astype(dtype)
        return one_op("MatMulInteger", np.ones((2, 4), np.uint8), weights, None, dtype(zero))

    assert nnkit.compare(model(np.int8, 0), model(np.uint8, 128)).result == "equal"
