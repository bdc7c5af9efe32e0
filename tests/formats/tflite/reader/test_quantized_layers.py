"""Convolutions, matrix products and pools on integers, bit for bit against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from hypothesis import given
from hypothesis import strategies as st

from nnkit import passes
from nnkit.errors import UnsupportedError
from tests.support.layers import (
    INT8,
    UINT8,
    Format,
    Layer,
    activations,
    dilations,
    seeds,
    small,
    windows,
    with_both_scalings,
)
from tests.support.oracles import LiteRT, assert_close
from tests.support.tflite_files import load_bytes

INTEGERS = [
    UINT8,
    *with_both_scalings(
        ("int8", "int8", "int32"), ("int16", "int8", "int64"), ("int16", "int8", "int32")
    ),
    Format("int8", "int4", "int32", per_channel=True),
    Format("int16", "int4", "int64"),
]
DYNAMIC = [
    *with_both_scalings(("float32", "int8", "float32")),
    Format("float32", "uint8", "float32"),
    Format("float32", "int4", "float32", per_channel=True),
]
ONLY_DENSE = [
    *with_both_scalings(("int16", "int16", "int64")),
    Format("int8", "int2", "int32"),
    Format("float32", "int2", "float32", per_channel=True),
]


def check(layer, data):
    """Floats too must be equal: the next layer would quantize a last bit into a whole step."""
    model, expected = load_bytes(data), LiteRT(data, layer.feeds)["y"]
    assert model.outputs[0].shape == expected.shape
    if layer.rng.integers(3) == 0:
        model = model.apply(passes.to_nchw)
    np.testing.assert_array_equal(model.run(layer.feeds)["y"], expected, strict=True)


@pytest.mark.parametrize("numbers", INTEGERS + DYNAMIC, ids=str)
@given(seeds, windows, dilations, st.tuples(small, small, small, small, small))
def test_conv(numbers, seed, window, dilation, sizes):
    rows, columns, groups, depth, per_group = sizes
    if numbers.x == "float32" and not numbers.per_channel:
        groups = 1  # LiteRT would read a scale for each filter
    layer = Layer(numbers, seed, (2, 9, 8, groups * depth))
    weights = layer.weights((groups * per_group, rows, columns, depth), axis=0)
    options = window | dilation | numbers.bias_option
    check(
        layer, layer.finish("CONV_2D", [layer.x, weights, layer.bias()], "Conv2DOptions", **options)
    )


@pytest.mark.parametrize(
    "numbers",
    [
        UINT8,
        *with_both_scalings(("int8", "int8", "int32"), ("int16", "int8", "int64")),
        Format("float32", "int8", "float32", per_channel=True),
    ],
    ids=str,
)
@given(seeds, windows, dilations, st.tuples(small, small, small, small), st.booleans())
def test_depthwise(numbers, seed, window, dilation, sizes, has_bias):
    rows, columns, channels, multiplier = sizes
    layer = Layer(numbers, seed, (2, 8, 9, channels))
    operands = [layer.x, layer.weights((1, rows, columns, channels * multiplier), axis=3)]
    operands += [layer.bias()] * has_bias
    options = window | dilation | {"depth_multiplier": multiplier}
    check(layer, layer.finish("DEPTHWISE_CONV_2D", operands, "DepthwiseConv2DOptions", **options))


@pytest.mark.parametrize("numbers", INTEGERS + DYNAMIC + ONLY_DENSE, ids=str)
@given(
    seeds,
    st.sampled_from([(8,), (40, 8), (2, 9, 8), (5, 2, 4)]),
    activations,
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_fully_connected(numbers, seed, shape, activation, flags):
    keep, has_bias, asymmetric = flags
    layer = Layer(numbers, seed, shape)
    weights = layer.weights((12, 8), axis=0, zero_point=3 * (numbers == INT8))
    data = layer.finish(
        "FULLY_CONNECTED",
        [layer.x, weights, layer.bias() if has_bias else None],
        "FullyConnectedOptions",
        keep_num_dims=keep and shape[-1] == 8,
        asymmetric_quantize_inputs=asymmetric,
        fused_activation_function=activation,
        **numbers.bias_option,
    )
    check(layer, data)


@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@given(seeds, st.sampled_from(["uint8", "int8", "int16"]), windows, st.integers(1, 6), small)
def test_pools(op, seed, dtype, window, rows, columns):
    layer = Layer(INT8._replace(x=dtype), seed, (2, 6, 7, 3))
    output = layer.file.tensor((), dtype, "y", layer.quant) if seed % 2 else None
    size = {"filter_height": rows, "filter_width": columns}
    check(layer, layer.finish(op, [layer.x], "Pool2DOptions", output, **size, **window))


@pytest.mark.parametrize(
    "numbers",
    [
        INT8,
        Format("int16", "int16", "int64"),
        Format("int16", "int8", "int64"),
        *with_both_scalings(("float32", "int8", "float32")),
    ],
    ids=str,
)
@given(seeds, st.sampled_from([(), (3,)]), st.booleans(), st.booleans(), st.booleans())
def test_batch_matmul(numbers, seed, batch, adj_x, adj_y, asymmetric):
    layer = Layer(numbers, seed, (3, 8, 20) if adj_x else (3, 20, 8))
    shape = batch + ((12, 8) if adj_y else (8, 12))
    b = layer.weights(shape, axis=len(shape) - 1 - adj_y, zero_point=5 * (numbers == INT8))
    options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": asymmetric}
    check(layer, layer.finish("BATCH_MATMUL", [layer.x, b], "BatchMatMulOptions", **options))


def test_batch_matmul_into_int32():
    layer = Layer(INT8, 0, (2, 5, 8))
    operands = [layer.x, layer.weights((2, 3, 8), axis=1, zero_point=5)]
    output = layer.file.tensor((), "int32", "y")
    check(layer, layer.finish("BATCH_MATMUL", operands, "BatchMatMulOptions", output, adj_y=True))


@pytest.mark.parametrize("units", [8, 17000])
def test_blockwise_weights(units):
    """LiteRT's reference kernel refuses blocks, so its default kernel judges."""
    layer = Layer(Format("float32", "int4", "float32"), 0, (5, 64))
    weights = layer.weights((units, 64), axis=0)
    scales = layer.file.constant(layer.rng.uniform(0.01, 0.1, (units, 2)).astype(np.float16))
    layer.file.table.tensors[weights].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=scales, zeroPoints=-1, blockSize=32),
    )
    data = layer.finish("FULLY_CONNECTED", [layer.x, weights, layer.bias()])
    expected = LiteRT(data, layer.feeds, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)["y"]
    assert_close(load_bytes(data).run(layer.feeds)["y"], expected)


@pytest.mark.parametrize("numbers", [UINT8, INT8._replace(per_channel=True), DYNAMIC[1]], ids=str)
def test_weights_too_many_to_widen_at_once(numbers):
    layer = Layer(numbers, 0, (2, 16))
    operands = [layer.x, layer.weights((70001, 16), axis=0), layer.bias()]
    check(layer, layer.finish("FULLY_CONNECTED", operands))


def test_uint8_into_int16():
    layer = Layer(UINT8, 0, (40, 8))
    operands = [layer.x, layer.weights((12, 8), axis=0), layer.bias()]
    output = layer.file.tensor((), "int16", "y", (1e-4, 0))
    check(layer, layer.finish("FULLY_CONNECTED", operands, output=output))


@pytest.mark.parametrize("numbers", with_both_scalings(("int8", "int8", "int32")), ids=str)
def test_sparse_weights_round_twice(numbers):
    layer = Layer(numbers, 0, (500, 32))
    weights = layer.weights((8, 16), axis=0)
    columns = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(list(range(9))),
        arrayIndicesType=schema.SparseIndexVector.Int32Vector,
        arrayIndices=schema.Int32VectorT([0, 1] * 4),
    )
    rows, block = (schema.DimensionMetadataT(denseSize=size) for size in (8, 16))
    tensor = layer.file.table.tensors[weights]
    tensor.shape = [8, 32]
    tensor.sparsity = schema.SparsityParametersT([0, 1, 2], [1], [rows, columns, block])
    check(layer, layer.finish("FULLY_CONNECTED", [layer.x, weights, layer.bias()]))


def test_float16_weights_behind_a_dequantize():
    layer = Layer(Format("float32", "float16", "float32"), 0, (5, 8))
    weights = layer.file.op(
        "DEQUANTIZE", [layer.weights((4, 8), axis=0)], layer.file.tensor((4, 8))
    )
    data = layer.finish("FULLY_CONNECTED", [layer.x, weights, layer.bias()])
    assert_close(load_bytes(data).run(layer.feeds)["y"], LiteRT(data, layer.feeds)["y"])


@pytest.mark.parametrize("dtypes", [("float32", "float16", "float32"), ("uint8", "int8", "int32")])
def test_mixed_formats_that_no_kernel_takes_are_refused(dtypes):
    layer = Layer(Format(*dtypes), 0, (5, 8))
    data = layer.finish("FULLY_CONNECTED", [layer.x, layer.weights((4, 8), axis=0), layer.bias()])
    with pytest.raises(UnsupportedError, match=f"{dtypes[0]} with {dtypes[1]} weights"):
        load_bytes(data).run(layer.feeds)


def pointwise(layer, op, weights, bias, output=None):
    if op == "FULLY_CONNECTED":
        return layer.finish(op, [layer.x, weights((-1,)), bias], "FullyConnectedOptions", output)
    operands = [layer.x, weights((1, 1, -1)), bias]
    return layer.finish(op, operands, "Conv2DOptions", output, stride_h=1, stride_w=1)


def filters(layer, integers, scale):
    def constant(shape):
        data = np.asarray(integers, np.int8).reshape(len(integers), *shape)
        return layer.file.constant(data, quant=(scale, 0))

    return constant


@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("quant", [None, (0.5, 0), ([1.0, 2.0, 3.0], 0)])
def test_a_bias_is_added_as_stored_and_wraps_around(op, quant):
    layer = Layer(INT8, 0, (1, 4, 4, 8))
    weights = filters(layer, layer.random("int8", (3, 8)), [0.003, 1e-9, 0.002])
    bias = layer.file.constant(np.int32([9000, 2**31 - 1, -7000]), quant=quant)
    check(layer, pointwise(layer, op, weights, bias))


@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_sums_beyond_what_float32_holds(op):
    """The bias cancels all of an odd sum above 2**24 but 1."""
    layer = Layer(INT8, 0, (1, 1, 1, 601))
    layer.file.table.tensors[layer.x].quantization = schema.QuantizationParametersT(
        scale=[1.0], zeroPoint=[-128]
    )
    layer.feeds["x"][:] = 127
    bias = layer.file.constant(np.int32([1 - 601 * 255 * 127]), quant=(1, 0))
    output = layer.file.tensor((), "int8", "y", (1, 0))
    check(layer, pointwise(layer, op, filters(layer, [[127] * 601], 1), bias, output))


@pytest.mark.parametrize(("op", "expected"), [("CONV_2D", 12), ("FULLY_CONNECTED", 11)])
def test_a_convolution_rounds_twice_and_a_dense_layer_once(op, expected):
    layer = Layer(INT8, 0, (1, 1, 1, 1))
    scale = 1583594044 / 2**40
    bias = layer.file.constant(np.int32([7984]), quant=(layer.quant[0] * scale, 0))
    output = layer.file.tensor((), "int8", "y", (layer.quant[0], 0))
    data = pointwise(layer, op, filters(layer, [[0]], scale), bias, output)
    assert load_bytes(data).run(layer.feeds)["y"].item() == expected
    check(layer, data)


@pytest.mark.parametrize("shape", [(3, 60, 60, 24), (1, 1, 9000, 24)])
def test_a_convolution_too_large_for_one_block(shape):
    layer = Layer(INT8, 0, shape)
    operands = [layer.x, layer.weights((4, 3, 3, 12), axis=0), layer.bias()]
    check(layer, layer.finish("CONV_2D", operands, "Conv2DOptions", stride_h=1, stride_w=1))


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_with_rows_of_zeros_and_of_one_sign(asymmetric):
    layer = Layer(DYNAMIC[0], 0, (3, 8))
    layer.feeds["x"] = np.abs(layer.feeds["x"]) * np.float32([[0], [1], [-1]])
    operands = [layer.x, layer.weights((4, 8), axis=0), layer.bias()]
    options = {"asymmetric_quantize_inputs": asymmetric}
    check(layer, layer.finish("FULLY_CONNECTED", operands, "FullyConnectedOptions", **options))


@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_ties_and_factors_above_one(op, dtype):
    layer = Layer(INT8._replace(x=dtype), 0, (1, 16, 16, 1))
    layer.feeds["x"].flat = np.arange(-128, 128)
    weights = filters(layer, [[1]] * 7, [2**-40, 0.125, 0.25, 0.375, 0.5, 1.5, 2.25])
    bias = layer.file.constant(np.zeros(7, np.int32 if dtype == "int8" else np.int64))
    output = layer.file.tensor((), dtype, "y", layer.quant)
    check(layer, pointwise(layer, op, weights, bias, output))


@pytest.mark.parametrize(("channels", "stride"), [(20, 1), (20, 2), (70, 2), (260, 1)])
def test_depthwise_on_short_and_long_runs_of_channels(channels, stride):
    layer = Layer(INT8, 0, (2, 70, 60, channels))
    operands = [layer.x, layer.weights((1, 3, 3, channels), axis=3), layer.bias()]
    options = {"stride_h": 1, "stride_w": stride}
    check(layer, layer.finish("DEPTHWISE_CONV_2D", operands, "DepthwiseConv2DOptions", **options))
