"""The normalizations, against onnxruntime and through a change of layout."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.ops.test_against_onnxruntime import check
from tests.support.tflite_files import noise


@given(array_shapes(min_dims=2, max_dims=5, max_side=3))
def test_batch_normalization(shape):
    scale, bias, mean, var = (noise(shape[1], seed=seed) for seed in range(1, 5))
    check("BatchNormalization", noise(*shape), scale, bias, mean, np.abs(var), epsilon=0.01)


@given(array_shapes(min_dims=3, max_dims=5, max_side=3))
def test_instance_normalization(shape):
    scale, bias = (noise(shape[1], seed=seed) for seed in (1, 2))
    check("InstanceNormalization", noise(*shape) + 3, scale, bias, epsilon=0.01)


@given(array_shapes(max_dims=4, min_side=2, max_side=4), st.integers(0, 3), st.booleans())
def test_layer_normalization(shape, axis, has_bias):
    axis = axis % len(shape) - len(shape)
    weights = [noise(*shape[axis:], seed=seed) for seed in range(1, 2 + has_bias)]
    check("LayerNormalization", noise(*shape), *weights, axis=axis, epsilon=0.01)
