"""Random operators, which have no right value but a right distribution."""

import numpy as np
import pytest
from onnx import TensorProto

import nnkit
from nnkit import passes
from tests.support.onnx_models import graph, load, model, node, typed
from tests.support.oracles import run_onnxruntime

INPUTS = {"x": np.zeros((100, 200), np.float32)}
TWO_DRAWS = model([node("RandomNormalLike", "x", name) for name in "ab"], INPUTS, "a b")


@pytest.mark.parametrize(
    "draw",
    [
        node("RandomNormalLike", "x", "y", mean=3.0, scale=0.5),
        node("RandomNormal", "", "y", shape=[200, 100], dtype=TensorProto.DOUBLE),
        node("RandomUniformLike", "x", "y", low=-1.0, high=2.0, dtype=TensorProto.DOUBLE),
        node("RandomUniform", "", "y", shape=[20000]),
    ],
    ids=lambda draw: draw.op_type,
)
def test_the_distribution_is_onnxruntimes(draw):
    draw.attribute.add(name="seed", type="FLOAT", f=1)
    proto = model([draw], [typed("x", shape=["rows", 200])], "y")
    actual, expected = load(proto, seed=0).run(INPUTS)["y"], run_onnxruntime(proto, INPUTS)["y"]
    shares = np.linspace(0.1, 0.9, 9)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(*(np.quantile(y, shares) for y in (actual, expected)), atol=0.06)


def test_a_seed_repeats_its_numbers_but_no_two_layers_share_them():
    first, again, other = (load(TWO_DRAWS, seed=seed) for seed in (1, 1, 2))
    a, b = first.run(INPUTS).values()
    np.testing.assert_array_equal(again.apply(passes.fold_constants).run(INPUTS)["a"], a)
    for unrelated in b, other.run(INPUTS)["a"]:
        assert abs(np.corrcoef(a.ravel(), unrelated.ravel())[0, 1]) < 0.03


def test_without_a_seed_only_the_random_layers_are_refused():
    nodes = [node("RandomUniformLike", "x", "a"), node("Shape", "a", "y")]
    with pytest.raises(nnkit.NNKitError, match=r"supported\n.*load the model with seed=\): 'a'$"):
        load(model(nodes, INPUTS, "y")).run(INPUTS)


def test_a_loop_that_would_draw_the_same_numbers_in_each_round_is_refused():
    ports = [typed("round", np.int64, []), typed("going", bool, [])]
    body = graph([node("RandomNormalLike", "x", "a")], ports, "going a")
    proto = model([node("Loop", "n -", "y", body=body)], INPUTS, "y", {"n": 2})
    with pytest.raises(nnkit.NNKitError, match="random numbers within a loop"):
        load(proto, seed=0).run(INPUTS)
