"""Convolutions, pools, dense layers and arithmetic in float, against LiteRT's reference kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.support.layers import activations, dilations, small, windows
from tests.support.oracles import (
    LiteRT,
    assert_all_close,
    assert_matches_litert,
    exported,
    run_onnxruntime,
)
from tests.support.tflite_files import TFLiteFile, noise


def check(shape, op, operands, options=None, **fields):
    """`operands` holds "x" where the input goes. The ONNX export must agree with LiteRT too."""
    file = TFLiteFile()
    x = file.input(shape, name="x")
    inputs = [x if isinstance(operand, str) else operand for operand in operands]
    data = file.to_bytes(file.op(op, inputs, file.tensor(), options, **fields))
    feeds = {"x": np.asarray(noise(*shape, seed=9) * 3)}
    model = assert_matches_litert(data, feeds)
    assert_all_close(run_onnxruntime(exported(model), feeds), LiteRT(data, feeds).outputs)


@given(windows, dilations, st.tuples(small, small, small, small, small))
def test_conv(window, dilation, sizes):
    rows, columns, groups, depth, per_group = sizes
    weights = noise(groups * per_group, rows, columns, depth)
    operands = ["x", weights, noise(len(weights))]
    check((2, 7, 8, groups * depth), "CONV_2D", operands, "Conv2DOptions", **window, **dilation)


@given(windows, dilations, st.tuples(small, small, small, small), st.booleans())
def test_depthwise(window, dilation, sizes, has_bias):
    rows, columns, channels, multiplier = sizes
    operands = ["x", noise(1, rows, columns, channels * multiplier)]
    operands += [noise(channels * multiplier)] * has_bias
    check(
        (2, 8, 7, channels),
        "DEPTHWISE_CONV_2D",
        operands,
        "DepthwiseConv2DOptions",
        **window,
        **dilation,
    )


@given(
    st.sampled_from(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]),
    windows,
    st.integers(1, 6),
    small,
)
def test_pools(op, window, rows, columns):
    check(
        (2, 6, 7, 3), op, ["x"], "Pool2DOptions", filter_height=rows, filter_width=columns, **window
    )


@given(
    st.sampled_from([(6,), (2, 6), (2, 3, 6), (2, 2, 3)]), st.booleans(), st.booleans(), activations
)
def test_fully_connected(shape, keep, has_bias, activation):
    check(
        shape,
        "FULLY_CONNECTED",
        ["x", noise(4, 6), noise(4) if has_bias else None],
        "FullyConnectedOptions",
        keep_num_dims=keep and shape[-1] == 6,
        fused_activation_function=activation,
    )


@given(windows, dilations, small, st.integers(1, 2), st.booleans())
def test_conv_3d(window, dilation, stride, spacing, has_bias):
    operands = ["x", noise(3, 2, 3, 2, 4), *[noise(4)] * has_bias]
    options = window | dilation | {"stride_d": stride, "dilation_d_factor": spacing}
    check((2, 5, 7, 8, 2), "CONV_3D", operands, "Conv3DOptions", **options)


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3), st.booleans(), st.booleans())
def test_batch_matmul(batches, adj_x, adj_y):
    a, b = batches.input_shapes
    a, b = a + ((4, 2) if adj_x else (2, 4)), b + ((3, 4) if adj_y else (4, 3))
    check(a, "BATCH_MATMUL", ["x", noise(*b)], "BatchMatMulOptions", adj_x=adj_x, adj_y=adj_y)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@given(
    mutually_broadcastable_shapes(num_shapes=2, max_dims=4), st.sampled_from([1, -1]), activations
)
def test_a_constant_on_either_side(op, shapes, order, activation):
    shape, other = shapes.input_shapes
    operands = ["x", noise(*other)][::order]
    check(shape, op.upper(), operands, f"{op}Options", fused_activation_function=activation)


@given(st.sampled_from([(5,), (2, 5), (1, 3, 3, 3)]), st.sampled_from([1, 0.25, 3]))
def test_softmax(shape, beta):
    check(shape, "SOFTMAX", ["x"], "SoftmaxOptions", beta=beta)


@given(st.sampled_from(["MEAN", "SUM"]), st.lists(st.integers(-4, 3), max_size=4), st.booleans())
def test_reductions(op, axes, keep):
    check((2, 3, 4, 5), op, ["x", axes], "ReducerOptions", keep_dims=keep)


@pytest.mark.parametrize(
    ("op", "operands", "options", "fields"),
    [
        *(
            (op, ["x"], None, {})
            for op in (
                "RELU",
                "RELU6",
                "RELU_N1_TO_1",
                "RELU_0_TO_1",
                "HARD_SWISH",
                "LOGISTIC",
                "TANH",
            )
        ),
        ("LEAKY_RELU", ["x"], "LeakyReluOptions", {"alpha": 0.2}),
        ("RESHAPE", ["x", [-1, 4]], None, {}),
        ("RESHAPE", ["x"], "ReshapeOptions", {"new_shape": [3, -1]}),
        ("RESHAPE", ["x", [[1, 24]]], "ReshapeOptions", {"new_shape": [4, 6]}),
        ("SQUEEZE", ["x"], "SqueezeOptions", {}),
        ("SQUEEZE", ["x"], "SqueezeOptions", {"squeeze_dims": [-3]}),
        ("EXPAND_DIMS", ["x", np.int32(-1)], None, {}),
        ("TRANSPOSE", ["x", [2, 0, 3, 1]], None, {}),
        ("CONCATENATION", [noise(2, 1, 2, 4), "x", "x"], "ConcatenationOptions", {"axis": -2}),
        ("PAD", ["x", [[0, 1], [2, 0], [0, 0], [1, 3]]], None, {}),
        ("PADV2", ["x", [[0, 0], [1, 1], [0, 2], [0, 0]], [-7.0]], None, {}),
    ],
)
def test_others(op, operands, options, fields):
    check((2, 1, 3, 4), op, operands, options, **fields)
