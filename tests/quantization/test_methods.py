"""Each method on a small network that is built to need it, run in LiteRT."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit
from tests.support import onnx_models
from tests.support.onnx_models import node, typed
from tests.support.saved import SUFFIXES, run_saved


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def network(nodes, x, **constants):
    shape = ["batch", *x.shape[1:]]
    constants = {name: np.asarray(data, np.float32) for name, data in constants.items()}
    return onnx_models.load(
        onnx_models.model(nodes, [typed("x", shape=shape)], [typed("y")], constants)
    )


def error(model, x, suffix=".tflite", **options):
    """The first 100 calibrate, and the others judge."""
    [found] = run_saved(nnkit.quantize(model, x[:100], **options), {"x": x[100:]}, suffix)
    [wanted] = run_saved(model, {"x": x[100:]}, suffix)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def two_layers(x, sizes, activation="Relu"):
    """The same function for all `sizes` of its hidden channels, if the activation is Relu."""
    nodes = [node("Conv", "x a", "h"), node(activation, "h", "r"), node("Conv", "r b", "y")]
    a, b = normal(len(sizes), x.shape[1], 1, 1), normal(6, len(sizes), 1, 1)
    return network(nodes, x, a=a * sizes[:, None, None, None], b=b / sizes[:, None, None])


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_channels_of_very_different_sizes_are_equalized(activation):
    x = normal(120, 4, 6, 6)
    assert error(two_layers(x, np.geomspace(1, 200, 16), activation), x) < 0.06


def test_one_outlier_does_not_set_a_range():
    x = normal(120, 4, 40, 40)
    x[7, 0, 0, 0] = 40
    small = nnkit.quantize(two_layers(x, np.ones(8)), x, io=True)
    assert 4 < small.inputs[0].quant.real_range[1] < 30


def test_rounding_makes_up_for_its_errors():
    """With inputs that move together, only the weights' sum counts, and it is a small one."""
    x = np.repeat(normal(120, 1, 8, 8), 256, 1)
    weights = normal(4, 256, 1, 1)
    model = network(
        [node("Conv", "x w", "y")], x, w=weights - weights.mean(1, keepdims=True) + 2e-3
    )
    assert error(model, x, precision="int16") < error(model, x, precision="int8_weights") / 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_dead_channel_with_a_bias_does_not_overflow(suffix):
    x, weights = normal(120, 4, 4, 4), normal(3, 4, 1, 1)
    weights[0] *= 1e-12
    model = network([node("Conv", "x w b", "y")], x, w=weights, b=[3, 0, 0])
    assert error(model, x, suffix) < 0.03


def test_boxes_and_scores_in_one_output_do_not_share_a_grid():
    x = normal(120, 4, 4, 4)
    nodes = [
        node("Conv", "x a", "boxes"),
        node("Conv", "x b", "logits"),
        node("Sigmoid", "logits", "scores"),
        node("Concat", "boxes scores", "y", axis=1),
    ]
    model = network(nodes, x, a=300 * normal(4, 4, 1, 1), b=normal(2, 4, 1, 1))
    small = nnkit.quantize(model, x[:100])
    [found], [wanted] = (run_saved(each, {"x": x[100:]}, ".tflite") for each in (small, model))
    assert np.abs(found - wanted)[:, 4:].mean() < 0.01
    assert list(small.report.wider["layer"]) == ["scores"]


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("join", ["Max", "Concat"])
@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "Mul"])
def test_a_grid_that_an_op_dictates_does_not_clip_what_it_is_joined_with(op, join, precision):
    x = normal(120, 4, 4, 4)
    nodes = [
        node("Conv", "x a", "h"),
        node(op, "h tenth" if op == "Mul" else "h", "narrow"),
        node("MaxPool", "narrow", "pooled", kernel_shape=[3, 3], pads=[1] * 4),
        node("Conv", "x b", "wide"),
        node(join, "pooled wide", "j", **({"axis": 2} if join == "Concat" else {})),
        node("Conv", "j c", "y"),
    ]
    weights = {name: normal(4, 4, 1, 1, seed=seed) for seed, name in enumerate("abc")}
    assert error(network(nodes, x, tenth=0.1, **weights), x, precision=precision) < 0.04


def test_the_filters_before_a_logarithm_stay_in_float():
    x = normal(120, 4, 4, 4) * np.float32(10) ** normal(120, 1, 4, 4)
    nodes = [
        node("Conv", "x a", "filtered"),
        node("Mul", "filtered filtered", "power"),
        node("Add", "power floor", "raised"),
        node("Log", "raised", "spectrum"),
        node("Conv", "spectrum b", "y"),
    ]
    model = network(nodes, x, a=normal(8, 4, 1, 1), floor=1e-8, b=normal(3, 8, 1, 1))
    assert error(model, x) < 0.03


def test_a_table_of_embeddings_is_stored_in_int8():
    ids = np.random.default_rng(0).integers(0, 500, (120, 6))
    nodes = [node("Gather", "table x", "rows"), node("MatMul", "rows w", "y")]
    ends = [typed("x", np.int64, ["batch", 6])], [typed("y")]
    constants = {"table": normal(500, 64), "w": normal(64, 8)}
    model = onnx_models.load(onnx_models.model(nodes, *ends, constants))
    report = nnkit.quantize(model, ids).report
    assert report.weight_bytes < report.float_bytes / 3
    assert max(error(model, ids, suffix) for suffix in SUFFIXES) < 0.03


def test_sensitivity_ranks_first_the_layer_whose_rounding_costs_most():
    """The second layer adds 100, and the third takes it away again."""
    x, eye = normal(100, 4, 4, 4), np.eye(4)[..., None, None]
    nodes = [
        node("Conv", "x w", "first"),
        node("Tanh", "first", "t"),
        node("Conv", "t eye up", "second"),
        node("Relu", "second", "r"),
        node("Conv", "r eye down", "y"),
    ]
    model = network(nodes, x, w=normal(4, 4, 1, 1), eye=eye, up=[100] * 4, down=[-100] * 4)
    table = nnkit.sensitivity(model, x)
    assert table["layer"][0] in ("second", "r")
    assert table["share"][0] > 0.9
    assert table["error"][0] == pytest.approx(nnkit.quantize(model, x).report.error, rel=0.25)


@settings(max_examples=12)
@given(
    st.integers(0, 999),
    st.sampled_from(["Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Gelu"]),
    st.sampled_from(["Add", "Mul", "Sub", "Max"]),
    st.sampled_from([1, 4]),
    st.sampled_from(["int8", "int16"]),
    st.sampled_from(SUFFIXES),
)
def test_any_small_block_stays_near_float(seed, activation, join, groups, precision, suffix):
    x = normal(120, 4, 6, 6, seed=seed)
    nodes = [
        node("Conv", "x a bias", "h", pads=[1] * 4, group=groups),
        node(activation, "h", "r"),
        node(join, "r x", "j"),
        node("Conv", "j b", "y"),
    ]
    a, b = normal(4, 4 // groups, 3, 3, seed=seed) / 4, normal(3, 4, 1, 1, seed=seed)
    model = network(nodes, x, a=a, b=b, bias=normal(4, seed=seed))
    assert error(model, x, suffix, precision=precision) < 0.08
