"""Why a layer differs: what is written differently, and the pattern in its error."""

import numpy as np
import pytest

import nnkit
from benchmarks.faults import SAMPLES
from nnkit.comparison.diagnose.patterns import pattern_of
from tests.passes.drafting import OnnxSketch
from tests.support.tflite_files import load_bytes, noise, pack, unpack

X = noise(1, 9, 9, 6)
WEIGHTS, BIAS = noise(4, 3, 3, 3) / 8, noise(4) / 8


def changed(index, by):
    y = X.copy()
    y[index] += by
    return y


@pytest.mark.parametrize(
    ("second", "pattern"),
    [
        (changed(np.s_[:, -1], 1), "only a border of 1 is off"),
        (changed(np.s_[..., 4], 0.5), "only channel 4 is off, by +0.5"),
        (
            X[..., [2, 1, 0, 3, 4, 5]],
            "its channels are permuted: channel 0 there is channel 2 here",
        ),
        (X * 1.25, "every value is 1.25 times as large"),
        (X - 3, "every value is off by -3"),
        (X.clip(max=1), "it saturates at 1 only there"),
        (X.swapaxes(1, 2), "its axes are permuted"),
        (np.roll(X, 1, 2), "it is shifted by [0, 1]"),
        (X * np.arange(2, 8), "each channel is off by a factor"),
        (0 * X, "the other side gives only zeros"),
        (changed((0, 4, 4, 0), np.nan), "1 of 486 values are NaN only there"),
        (noise(1, 9, 9, 6, seed=1), "486 of 486 values are off"),
    ],
)
def test_patterns(second, pattern):
    assert pattern_of(X, second, 1e-4, channel_axis=3) == pattern


def network(weights=WEIGHTS, bias=BIAS, top=6.0, factors=None, mode="linear", **attrs):
    d = OnnxSketch()
    y = d.Conv(d.input(1, 3, 8, 8), weights, bias, name="conv", **({"pads": [1] * 4} | attrs))
    if factors is not None:
        y = d.Mul(y, factors.reshape(4, 1, 1), name="scaled")
    y = d.Clip(y, np.float32(0), np.float32(top), name="clip")
    y = d.Resize(y, np.float32([]), np.float32([1, 1, 2, 2]), mode=mode, name="resize")
    return d.load(d.Conv(y, noise(2, 4, 1, 1), name="y"))


def with_weight(factor, weights=WEIGHTS):
    weights = weights.copy()
    weights[2, 1, 0, 2] *= factor
    return weights


@pytest.mark.parametrize(
    ("fault", "layer", "why"),
    [
        ({"weights": with_weight(1.03)}, "conv", f"[2, 1, 0, 2] is {WEIGHTS[2, 1, 0, 2]:.6g} here"),
        ({"weights": WEIGHTS * 1.05}, "conv", "all of it is 1.05 times as large"),
        ({"weights": WEIGHTS.swapaxes(2, 3)}, "conv", "height and width swapped"),
        ({"bias": BIAS + np.float32([0, 1, 0, 0])}, "conv", "only channel 1 is off, by +1"),
        ({"pads": [0, 0, 2, 2]}, "conv", "pads is [1, 1, 1, 1] here, but [0, 0, 2, 2] there"),
        ({"mode": "nearest"}, "resize", "mode is linear here, but nearest there"),
        ({"top": 0.5}, "clip", "it saturates at 0.5 only there"),
    ],
)
def test_a_culprit_comes_with_what_differs(fault, layer, why):
    report = nnkit.compare(network(), network(**fault))
    assert report.culprits == [layer]
    assert why in report.diagnosis[layer]


def test_another_activation_is_found_although_no_number_reaches_its_limit():
    report = nnkit.compare(network(), network(top=np.inf))
    assert report.table["accumulated"].max() == 0
    assert report.diagnosis == {"clip": "its activation turns 10 into 6 here, but 10 there"}


def test_an_activation_that_was_moved_past_a_pooling_is_no_fault():
    def pooled(*ops):
        d = OnnxSketch()
        y = d.Conv(d.input(1, 3, 8, 8), WEIGHTS, BIAS + 50)
        for op in ops:
            y = d.Relu(y) if op == "Relu" else d.MaxPool(y, kernel_shape=[2, 2])
        return d.load(y)

    assert nnkit.compare(pooled("Relu", "MaxPool"), pooled("MaxPool", "Relu")).ok


def test_weights_are_compared_with_the_scale_after_them_folded_in():
    factors, dead = np.float32([1, 2, 3, 4]), np.float32([0, 0, -50, 0])
    apart = network(bias=dead, factors=factors)
    folded = WEIGHTS * factors.reshape(4, 1, 1, 1)
    assert nnkit.compare(network(folded, dead * factors), apart).ok
    report = nnkit.compare(network(with_weight(1.03, folded), dead * factors), apart)
    assert report.table["isolated"].max() < 1e-4
    assert "[2, 1, 0, 2] is" in report.diagnosis["conv"]


@pytest.mark.parametrize("factor", [1.02, 1.4])
def test_a_wrong_scale_is_blamed_where_it_is_set_and_not_where_it_is_read(factor):
    data = (SAMPLES / "digits_inception_int8.tflite").read_bytes()
    broken = unpack(data)
    graph = broken.subgraphs[0]
    tensor = graph.tensors[graph.operators[0].outputs[0]]
    tensor.quantization.scale = tensor.quantization.scale * factor
    models = load_bytes(data), load_bytes(pack(broken))
    for report in nnkit.compare(*models), nnkit.compare(*reversed(models)):
        assert report.culprits == [tensor.name.decode()]
        assert "its output has scale" in report.diagnosis[report.culprits[0]]


def test_changed_filters_are_counted_rightly_and_said_once():
    def dense(weights):
        d = OnnxSketch()
        return d.load(d.Conv(d.input(1, 16, 4, 4), weights, name="y"))

    weights = noise(24, 16, 1, 1) ** 5  # some are tiny beside the others
    other = np.concatenate([weights[:5] * 1.05, weights[5:]])
    why = nnkit.compare(dense(weights), dense(other)).diagnosis["y"]
    assert (why.count("differ"), why.count("(80 of 384 differ)")) == (1, 1)
    assert "only channels 0 to 4 of 24 are off" in why


@pytest.mark.parametrize(
    ("place", "pattern"),
    [
        (np.s_[:, 2], "along axis 1, only position 2 is off"),
        (np.s_[..., 4:8], "only channels 4 to 7 of 16 are off by a factor"),
    ],
)
def test_one_wrong_head_is_not_laid_on_each_channel(place, pattern):
    second = (first := noise(1, 4, 16, 16)).copy()
    second[place] *= -1
    assert pattern_of(first, second, 1e-4, channel_axis=None) == pattern
