"""Operators whose ports or meaning changed, in each of their opsets, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from nnkit.errors import NNKitError, UnsupportedError
from tests.support.onnx_nodes import STYLES, OneNode, check, ints, styles
from tests.support.tflite_files import noise

X = noise(2, 3, 1, 4)
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@given(st.sampled_from([7, 11, 12, 13]), array_shapes(min_dims=2, max_dims=4), st.data(), styles)
def test_softmaxes(op, opset, shape, data, style):
    axis = data.draw(st.none() | st.integers(-len(shape) * (opset >= 11), len(shape) - 1))
    check(op, opset, noise(*shape) * 5, axis=axis, style=style)


@pytest.mark.parametrize("name", REDUCTIONS)
@given(
    st.sampled_from([7, 11, 13, 17, 18, 22]),
    st.lists(st.integers(-4, 3), unique_by=lambda axis: axis % 4),
    st.sampled_from([None, 0, 1]),
    styles,
)
def test_reductions(name, opset, axes, keepdims, style):
    x = np.abs(X) if name == "LogSum" else X
    if opset < (13 if name == "Sum" else 18):
        check(f"Reduce{name}", opset, x, axes=axes or None, keepdims=keepdims, style=style)
    else:
        check(f"Reduce{name}", opset, x, np.array(axes, np.int64), keepdims=keepdims, style=style)


@given(array_shapes(min_dims=0, max_dims=4, min_side=0), st.data(), styles)
def test_flatten(shape, data, style):
    axis = data.draw(st.integers(-len(shape), len(shape)))
    check("Flatten", 13, noise(*shape), axis=axis, style=style)


def test_flatten_keeps_a_named_batch():
    assert OneNode("Flatten", 9, X, style="named dims").load().outputs[0].shape[0] == "d0"


@given(ints(4, -2, 3), st.sampled_from(["constant", "edge", "reflect"]), styles)
def test_pad(pads, mode, style):
    x = noise(8, 9)
    check("Pad", 7, x, pads=pads, mode=mode, value=1.5, style=style)
    check("Pad", 11, x, pads, np.float32(1.5), mode=mode, style=style)


@given(ints(2, -6, 6), ints(2, -6, 6), st.sampled_from([None, [3, 0], [1, 3]]), styles)
def test_slice(starts, ends, axes, style):
    check("Slice", 9, X, starts=starts, ends=ends, axes=axes, style=style)
    check("Slice", 10, X, starts, ends, axes, [-2, 1], style=style)


f32 = np.float32
CHANNELS = [np.abs(noise(3, seed=seed)) for seed in range(1, 5)]
ELEMENTS = [np.abs(noise(3, 1, 4, seed=seed)) for seed in range(1, 5)]
INDICES = np.array([[[[1, 0]], [[-1, 3]]]])
CASES = [
    ("Clip", 7, [X], {"min": -0.5}),
    ("Clip", 10, [X], {"min": -0.5, "max": 0.25}),
    ("Clip", 11, [X, None, f32(0.25)], {}),
    ("Clip", 13, [X, f32([-0.5]), f32([0.25])], {}),
    ("Squeeze", 7, [X], {"axes": [2]}),
    ("Squeeze", 11, [X], {"axes": [-2]}),
    ("Squeeze", 13, [X, [2]], {}),
    ("Unsqueeze", 7, [X], {"axes": [5, 0]}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 1]}),
    ("Unsqueeze", 13, [X, [-1, 1]], {}),
    ("Unsqueeze", 13, [X, 1], {}),
    ("Split", 7, [X], {"axis": 1, "split": [1, 2], "outputs": 2}),
    ("Split", 11, [X], {"axis": -1, "outputs": 4}),
    ("Split", 13, [X], {"outputs": 2}),
    ("Split", 13, [X, [0, 3, 1]], {"axis": 3, "outputs": 3}),
    ("Split", 18, [X], {"axis": 1, "num_outputs": 2, "outputs": 2}),
    ("TopK", 9, [X], {"k": 2, "outputs": 2}),
    ("TopK", 10, [X, [2]], {"axis": 1, "outputs": 2}),
    ("TopK", 11, [X, [3]], {"largest": 0, "outputs": 2}),
    ("Dropout", 7, [X], {"ratio": 0.3}),
    ("Dropout", 12, [X, f32(0.3)], {"outputs": 2}),
    ("BatchNormalization", 7, [X, *CHANNELS], {"momentum": 0.5}),
    ("BatchNormalization", 7, [X, *ELEMENTS], {"spatial": 0}),
    ("BatchNormalization", 9, [X[..., 0, 0], *CHANNELS], {"epsilon": 0.1}),
    ("BatchNormalization", 15, [X, *CHANNELS], {"training_mode": 1, "outputs": 3}),
    ("GroupNormalization", 21, [noise(2, 6, 3), noise(6), noise(6, seed=1)], {"num_groups": 2}),
    ("LayerNormalization", 17, [X, noise(1, 4)], {"axis": 2, "outputs": 3}),
    ("Gemm", 7, [noise(3, 2), noise(3, 4), noise(4)], {"transA": 1, "beta": 0.5}),
    ("Gemm", 11, [noise(2, 3), noise(4, 3)], {"transB": 1, "alpha": 2.0}),
    ("Gemm", 13, [noise(2, 3), noise(3, 4), f32([np.inf])], {"beta": 0.0}),
    ("Scatter", 9, [X, INDICES, noise(1, 2, 1, 2)], {"axis": 3}),
    ("ScatterElements", 11, [X, INDICES, noise(1, 2, 1, 2)], {"axis": -1}),
    ("GatherElements", 11, [X, INDICES], {"axis": 3}),
    ("DepthToSpace", 7, [noise(1, 8, 2, 3)], {"blocksize": 2}),
    ("PRelu", 7, [X, noise(3, 1, 1)], {}),
    ("Mean", 8, [X, noise(4), noise(3, 1, 1)], {}),
    ("OneHot", 9, [[[0, 4], [2, 7]], 5, f32([-1, 2])], {"axis": 1}),
    ("OneHot", 11, [f32([0, -1, 2.5, -6]), f32([5]), f32([-1, 2])], {}),
    ("Compress", 9, [X, [True, False, True]], {}),
    ("Compress", 11, [X, [False, True, True]], {"axis": -1}),
    ("Range", 11, [f32(1), f32(5), f32(1.5)], {}),
    ("EyeLike", 9, [noise(3, 5)], {"k": -1, "dtype": 7}),
    ("LayerNormalization", 11, [X, noise(4), noise(4, seed=1)], {"epsilon": 0.1}),
    ("Dropout", 9, [X], {"outputs": 2}),
    ("Dropout", 10, [X], {"outputs": 2}),
    ("DFT", 17, [noise(2, 6, 5, 1)], {"onesided": 1}),
    ("DFT", 17, [noise(2, 6, 5, 2), 4], {"axis": 2, "inverse": 1}),
    ("DFT", 20, [noise(2, 6, 5, 1), 8], {}),
    ("STFT", 17, [noise(2, 30), 4, None, 7], {}),
    ("STFT", 17, [noise(2, 30, 1), 4, noise(8)], {}),
]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("op", "opset", "operands", "attrs"), CASES, ids=[f"{op}-{opset}" for op, opset, *_ in CASES]
)
def test_operator(op, opset, operands, attrs, style):
    check(op, opset, *operands, **attrs, style=style)


def test_group_normalization_had_weights_for_each_group():
    x, scale, bias = noise(2, 6, 3), noise(2), noise(2, seed=1)
    groups = x.reshape(2, 2, 9)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = (y * scale[:, None] + bias[:, None]).reshape(x.shape)
    check("GroupNormalization", 18, x, scale, bias, num_groups=2, expected=[y])


def test_split_was_even_before_opset_18():
    with pytest.raises(NNKitError, match="cannot split 3 into 2 equal parts"):
        OneNode("Split", 13, X, axis=1, outputs=2).load()


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attrs", "reason"),
    [
        ("Dropout", 12, [X, f32(0.5), True], {}, "training, which is random"),
        ("BatchNormalization", 9, [X, *CHANNELS], {"outputs": 5}, "training before opset 14"),
    ],
)
def test_refusals(op, opset, operands, attrs, reason):
    node = OneNode(op, opset, *operands, **attrs)
    model = node.load()
    with pytest.raises(UnsupportedError, match=reason):
        model.run(node.feeds)
