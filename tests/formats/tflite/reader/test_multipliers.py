"""The last bits of a layer's multiplier, which random sums show in one output of a million."""

import numpy as np
import pytest

from tests.support.oracles import assert_matches_litert
from tests.support.tflite_files import TFLiteFile, schema

STRIDES = {"stride_h": 1, "stride_w": 1}
# In float32 their product is off by 4e-8.
X_SCALE, WEIGHT_SCALE = np.float32(0.0173), np.float32(0.0227)


def sums_around_ties(factor):
    return (
        (np.add.outer((np.arange(60, 120) + 0.5) / factor, np.arange(-60, 60, 8)))
        .astype(np.int32)
        .ravel()
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("op", ["conv", "depthwise", "transposed", "dense"])
def test_sums_next_to_a_tie(op, dtype):
    """The input is zero, so the bias is the sum."""
    file, factor = TFLiteFile(), 1.1e-7
    sums = sums_around_ties(factor)
    count, shape = len(sums), (1, 1, 1, 1)
    x = file.input(shape, dtype, "x", (X_SCALE, 0))
    y = file.tensor((), dtype, quant=(float(X_SCALE) * float(WEIGHT_SCALE) / factor, 0))
    bias = file.constant(sums, quant=(X_SCALE * WEIGHT_SCALE, 0))

    def weights(*shape):
        return file.constant(np.ones(shape, dtype), quant=(WEIGHT_SCALE, 0))

    if op == "conv":
        file.op("CONV_2D", [x, weights(count, 1, 1, 1), bias], y, "Conv2DOptions", **STRIDES)
    elif op == "depthwise":
        inputs, fields = [x, weights(1, 1, 1, count), bias], {"depth_multiplier": count, **STRIDES}
        file.op("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2DOptions", **fields)
    elif op == "transposed":
        inputs = [[1, 1, 1, count], weights(count, 1, 1, 1), x, bias]
        file.op("TRANSPOSE_CONV", inputs, y, "TransposeConvOptions", **STRIDES)
    else:
        file.op("FULLY_CONNECTED", [x, weights(count, 1), bias], y, "FullyConnectedOptions")
    assert_matches_litert(file.to_bytes(y), {"x": np.zeros(shape, dtype)})


def test_sparse_sums_next_to_a_tie():
    file, factor = TFLiteFile(), 1.1e-7
    sums = sums_around_ties(factor)
    rows = schema.DimensionMetadataT(
        format=1,
        arraySegmentsType=1,
        arraySegments=schema.Int32VectorT(list(range(len(sums) + 1))),
        arrayIndicesType=1,
        arrayIndices=schema.Int32VectorT([0] * len(sums)),
    )
    levels = [schema.DimensionMetadataT(0, len(sums)), rows, schema.DimensionMetadataT(0, 16)]
    weights = file.tensor(
        (len(sums), 16),
        "int8",
        quant=(WEIGHT_SCALE, 0),
        buffer=file.buffer(bytes([1]) * 16 * len(sums)),
        sparsity=schema.SparsityParametersT([0, 1, 2], [1], levels),
    )
    x = file.input((1, 16), "int8", "x", (X_SCALE, 0))
    y = file.tensor((), "int8", quant=(float(X_SCALE) * float(WEIGHT_SCALE) / factor, 0))
    bias = file.constant(sums, quant=(X_SCALE * WEIGHT_SCALE, 0))
    file.op("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnectedOptions")
    assert_matches_litert(file.to_bytes(y), {"x": np.zeros((1, 16), np.int8)})


@pytest.mark.parametrize(("op", "dtype"), [("BatchMatMul", "int8"), ("FullyConnected", "int16")])
def test_a_16_bit_multiplier_next_to_a_tie(op, dtype):
    """Of neighbouring output scales, one puts the multiplier's own rounding to the test."""
    file = TFLiteFile()
    x = file.input((1, 1), "int16", "x", (X_SCALE, 0))
    weights = file.constant(np.full((1, 1), 100, dtype), quant=(WEIGHT_SCALE, 0))
    name = "BATCH_MATMUL" if op == "BatchMatMul" else "FULLY_CONNECTED"
    outputs = []
    for tie in np.arange(20000, 20040) + 0.5:
        scale = float(X_SCALE) * float(WEIGHT_SCALE) / (tie / 2**21)
        y = file.tensor((), "int16", quant=(scale, 0))
        outputs.append(file.op(name, [x, weights], y, f"{op}Options"))
    assert_matches_litert(file.to_bytes(*outputs), {"x": np.full((1, 1), 32767, np.int16)})
