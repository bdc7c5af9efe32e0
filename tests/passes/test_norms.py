"""Normalizations as exporters spell them, and what only resembles them."""

import numpy as np
import pytest

from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops


@pytest.fixture
def d():
    return OnnxSketch()


def torch_norm(d, x, axes=(-1,), other_axes=None, weights=(4,), epsilon=1e-2, keepdims=1):
    centered = d.Sub(x, d.ReduceMean(x, axes, keepdims=keepdims), name="centered")
    variance = d.ReduceMean(d.Pow(centered, 2.0), other_axes or axes, keepdims=keepdims)
    y = d.Div(centered, d.Sqrt(d.Add(variance, epsilon)))
    return d.Add(d.Mul(y, d.noise(*weights)), d.noise(*weights))


def power_norm(d, x, power=-0.5):
    centered = d.Sub(x, d.ReduceMean(x, [-1]))
    return d.Mul(centered, d.Pow(d.Add(d.ReduceMean(d.Pow(centered, 2), [-1]), 1e-2), power))


def keras_norm(d, x, axes=(-1,), weights=(4,)):
    mean = d.ReduceMean(x, axes)
    centered = d.Sub(x, mean)
    root = d.Sqrt(d.Add(d.ReduceMean(d.Mul(centered, centered), axes), 1e-3))
    k = d.Mul(d.Reciprocal(root), d.noise(*weights))
    return d.Add(d.Mul(x, k), d.Sub(d.noise(*weights), d.Mul(mean, k)))


def flax_norm(d, x):
    mean = d.Unsqueeze(d.ReduceMean(x, [-1], keepdims=0), [-1])
    variance = d.Max(d.Sub(d.ReduceMean(d.Mul(x, x), [-1]), d.Mul(mean, mean)), 0.0)
    return d.Div(d.Sub(x, mean), d.Sqrt(d.Add(variance, 1e-3)))


def keras2_norm(d, x, count=4.0, scale=1.0):
    """Each row is a channel of a batch normalization."""
    rows = d.Reshape(x, [1, -1, 4, 1])
    mean, length = d.ReduceMean(rows, [0, 2, 3]), d.dim(rows, 1)
    variance = d.Div(d.ReduceSumSquare(d.Sub(rows, mean), [0, 2, 3], keepdims=0), count)
    weights = d.Expand(scale, length), d.Expand(0.0, length)
    y = d.BatchNormalization(rows, *weights, d.Squeeze(mean, [0, 2, 3]), variance, epsilon=1e-2)
    return d.Reshape(y, d.Shape(x))


def rms_norm(d, x, other=None, width=4):
    root = d.Sqrt(d.Add(d.ReduceMean(d.Pow(other or x, 2.0), [-1]), 1e-2))
    return d.Mul(d.noise(width), d.Mul(x, d.Div(1.0, root)))


def group_norm(d, x, groups=2):
    y = d.InstanceNormalization(d.Reshape(x, [0, groups, -1]), *d.noise(2, groups), epsilon=0.1)
    return d.Add(d.Mul(d.Reshape(y, d.Shape(x)), d.noise(4, 1, 1)), d.noise(4, 1, 1))


@pytest.mark.parametrize(
    ("spell", "left"),
    [
        (torch_norm, "Layer"),
        (power_norm, "Layer"),
        (keras_norm, "Layer"),
        (flax_norm, "Layer"),
        (lambda d, x: torch_norm(d, x, (2, 3)), "Layer"),
        (lambda d, x: torch_norm(d, x, (1,), weights=(4, 1, 1)), "Transpose Layer Transpose"),
        (lambda d, x: torch_norm(d, x, (1,)), "Transpose Layer Mul Add Transpose"),
        (lambda d, x: keras_norm(d, x, weights=(4, 1)), "Layer Mul Add"),
        (lambda d, x: keras_norm(d, x, (1, 2)), "Instance"),
        (lambda d, x: keras_norm(d, x, (1, 3), (4, 4)), "Reshape Group Reshape"),
        (keras2_norm, "Reshape Layer Reshape"),
        (rms_norm, "RMS"),
        (lambda d, x: d.Add(rms_norm(d, x), d.noise(4)), "RMS Add"),
        (lambda d, x: torch_norm(d, x, (3,), (2, 3)), "ReduceMean Sub RMS Add"),
        (group_norm, "Group"),
    ],
)
def test_spellings(d, spell, left):
    model = d.check(spell(d, d.input("n", 4, 4, 4)), passes.simplify)
    assert ops(model).replace("Normalization", "") == left


@pytest.mark.parametrize(
    "spell",
    [
        lambda d, x: torch_norm(d, x, keepdims=0),
        lambda d, x: torch_norm(d, x, (0, 2)),
        lambda d, x: torch_norm(d, x, epsilon=-1e-3),
        lambda d, x: torch_norm(d, x, epsilon=np.ones((1,) * 5, "f")),
        lambda d, x: power_norm(d, x, -1.0),
        lambda d, x: keras2_norm(d, x, count=3.0),
        lambda d, x: keras2_norm(d, x, scale=2.0),
        lambda d, x: rms_norm(d, x, d.Relu(x)),
    ],
)
def test_near_misses_stay(d, spell):
    left = ops(d.check(spell(d, d.input(4, 4, 4, 4)), passes.simplify))
    assert "Normalization" not in left.replace("BatchNormalization", "")


def test_groups_that_cut_through_channels_stay(d):
    assert "Group" not in ops(d.check(group_norm(d, d.input("n", 4, 3, 3), 3), passes.simplify))


def test_a_centered_input_that_is_an_output_is_kept(d):
    model = d.check([torch_norm(d, d.input("n", 4)), "centered"], passes.simplify)
    assert ops(model) == "ReduceMean Sub RMSNormalization Add"
