"""Transposed convolutions, against LiteRT."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import NNKitError, passes
from tests.support.layers import (
    FLOAT,
    UINT8,
    Format,
    Layer,
    dilations,
    seeds,
    small,
    windows,
    with_both_scalings,
)
from tests.support.oracles import (
    LiteRT,
    assert_close,
    assert_matches_litert,
    exported,
    run_onnxruntime,
)
from tests.support.tflite_files import SAME, VALID, load_bytes, pack, unpack

FORMATS = [
    FLOAT,
    UINT8,
    *with_both_scalings(("int8", "int8", "int32"), ("float32", "int8", "float32")),
    Format("int16", "int8", "int64", per_channel=True),
    Format("int16", "int8", "int32"),
]


def output_sizes(layer, padding, sizes, extents, strides):
    """One of the sizes that a convolution would shrink to `sizes`."""
    least = (np.array(sizes) - 1) * strides + (1 if padding == SAME else np.array(extents))
    return (least + layer.rng.integers(strides)).tolist()


def shape_operand(layer, shape, is_computed):
    if not is_computed:
        return shape
    layer.feeds["shape"] = np.int32(shape)
    return layer.file.input((len(shape),), "int32", "shape")


def check(layer, data):
    model, expected = assert_matches_litert(data, layer.feeds), LiteRT(data, layer.feeds)["y"]
    if layer.numbers == FLOAT:
        assert_close(run_onnxruntime(exported(model), layer.feeds)["y"], expected)
    else:
        assert_close(model.apply(passes.to_nchw).run(layer.feeds)["y"], expected)


@pytest.mark.parametrize("numbers", FORMATS, ids=str)
@given(seeds, windows, st.tuples(st.integers(1, 5), small), st.booleans(), st.booleans())
def test_transpose_conv(numbers, seed, window, kernel, has_bias, is_computed):
    layer = Layer(numbers, seed, (2, 4, 3, 3))
    strides = window["stride_h"], window["stride_w"]
    sizes = output_sizes(layer, window["padding"], (4, 3), kernel, strides)
    shape = shape_operand(layer, [2, *sizes, 3], is_computed)
    operands = [shape, layer.weights((3, *kernel, 3), axis=0), layer.x, *[layer.bias()] * has_bias]
    options = window | numbers.bias_option
    check(layer, layer.finish("TRANSPOSE_CONV", operands, "TransposeConvOptions", **options))


@given(seeds, windows, dilations, small, st.booleans())
def test_conv_3d_transpose(seed, window, dilation, stride, is_computed):
    layer = Layer(FLOAT, seed, (2, 3, 4, 2, 3))
    extents = 2, 2 * dilation["dilation_h_factor"] + 1, dilation["dilation_w_factor"] + 1
    strides = stride, window["stride_h"], window["stride_w"]
    sizes = output_sizes(layer, window["padding"], (3, 4, 2), extents, strides)
    shape = shape_operand(layer, [2, *sizes, 4], is_computed)
    operands = [shape, layer.weights((2, 3, 2, 4, 3), axis=3), layer.x, layer.bias()]
    options = window | dilation | {"stride_d": stride}
    check(layer, layer.finish("CONV_3D_TRANSPOSE", operands, "Conv3DOptions", **options))


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize("padding", [SAME, VALID])
def test_an_output_beyond_the_windows_reach_is_refused(padding, is_computed):
    layer = Layer(FLOAT, 0, (1, 4, 4, 2))
    shape = shape_operand(layer, [1, 20, 20, 2], is_computed)
    operands = [shape, layer.weights((2, 3, 3, 2), axis=0), layer.x]
    options = {"padding": padding, "stride_h": 2, "stride_w": 2}
    data = layer.finish("TRANSPOSE_CONV", operands, "TransposeConvOptions", **options)
    with pytest.raises(NNKitError, match=r"cannot become|cannot reshape"):
        load_bytes(data).run(layer.feeds)


@given(windows, st.tuples(*(st.integers(n - 1, n + 1) for n in (1, 8, 8, 2))), st.integers(0, 3))
def test_a_shape_at_run_time_is_refused_where_litert_refuses_it(window, shape, kept):
    layer = Layer(FLOAT, 0, (1, 4, 4, 2))
    shape = [1, *shape[1:3], 2] if kept else list(shape)
    operands = [shape_operand(layer, shape, True), layer.weights((2, 2, 3, 2), axis=0), layer.x]
    options = window | {"stride_h": 2, "stride_w": 2}
    data = layer.finish("TRANSPOSE_CONV", operands, "TransposeConvOptions", **options)
    try:
        LiteRT(data, layer.feeds)
    except RuntimeError:
        with pytest.raises(NNKitError, match=r"TRANSPOSE_CONV.*cannot reshape"):
            load_bytes(data).run(layer.feeds)
    else:
        check(layer, data)


def mediapipe_layer(seed, padding, sizes, kernel, strides, declared):
    layer = Layer(FLOAT, seed, (1, *sizes, 3))
    operands = [layer.x, layer.weights((2, *kernel, 3), axis=0), layer.bias()]
    output = layer.file.tensor((1, *declared(layer), 2), name="y")
    packed = struct.pack("<3i", padding + 1, *strides[::-1])
    data = layer.finish("Convolution2DTransposeBias", operands, None, output, custom_options=packed)
    return data, layer.feeds, layer.on_xnnpack(data)


@given(seeds, st.sampled_from([SAME, VALID]), st.tuples(small, small), st.tuples(small, small))
def test_mediapipe_transpose_conv(seed, padding, strides, overlap):
    kernel = np.add(strides, overlap) - 1

    def declared(layer):
        return output_sizes(layer, padding, (4, 5), kernel, strides)

    data, feeds, expected = mediapipe_layer(seed, padding, (4, 5), kernel, strides, declared)
    assert_close(load_bytes(data).run(feeds)["y"], expected)


@pytest.mark.parametrize(("padding", "spare"), [(SAME, 0), (VALID, 2)])
def test_mediapipe_transpose_conv_on_another_size(padding, spare):
    sizes = [12 + spare] * 2
    data, feeds, expected = mediapipe_layer(0, padding, (6, 6), (4, 4), (2, 2), lambda _: sizes)
    smaller = unpack(data)
    smaller.subgraphs[0].tensors[0].shape = [1, 3, 3, 3]
    smaller.subgraphs[0].tensors[-1].shape = [1, 6 + spare, 6 + spare, 2]
    model = load_bytes(pack(smaller), shapes={"x": (1, 6, 6, 3)})
    assert_close(model.run(feeds)["y"], expected)
