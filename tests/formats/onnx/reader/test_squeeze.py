"""A Squeeze without axes, whose rank depends on a free batch."""

import numpy as np
import pytest

import nnkit
from tests.support.onnx_models import load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses, written

RNG = np.random.default_rng(0)
CONSTANTS = {"w": RNG.normal(size=(8, 1)).astype(np.float32), "half": np.float32(0.5)}


def head(*tail):
    nodes = [node("Gemm", "x w", "score"), node("Squeeze", "score", "flat"), *tail]
    return model(nodes, [typed("x", shape=["batch", 8])], "y", CONSTANTS, opset=13)


def samples(count):
    return {"x": RNG.normal(size=(count, 8)).astype(np.float32)}


@pytest.mark.parametrize("batch", [1, 3])
def test_the_input_decides_the_rank(batch, backend):
    proto = head(node("Mul", "flat half", "z"), node("Sigmoid", "z", "y"))
    loaded, feeds = load(proto), samples(batch)
    expected = run_onnxruntime(proto, feeds)
    assert expected["y"].ndim == (batch > 1)
    for each in (loaded, loaded.apply(nnkit.passes.simplify), load(exported(loaded))):
        assert_all_close(each.run(feeds, backend), expected)
        assert_all_close(run_onnxruntime(exported(each), feeds), expected)
    assert_crosses(loaded.apply(nnkit.passes.fix_input_shapes(batch=batch)), feeds, expected)
    with pytest.raises(nnkit.UnsupportedError, match="shapes="):
        written(loaded)


def test_a_lower_rank_is_refused_where_later_layers_depend_on_it(backend):
    proto = head(
        node("Shape", "flat", "dims"),
        node("Size", "dims", "rank"),
        node("Cast", "rank", "r", to=1),
        node("Mul", "flat r", "y"),
    )
    loaded, many, one = load(proto), samples(3), samples(1)
    for each in (loaded, loaded.apply(nnkit.passes.simplify), load(exported(loaded))):
        assert_all_close(each.run(many, backend), run_onnxruntime(proto, many))
        with pytest.raises(nnkit.InputError, match="shapes="):
            each.run(one, backend)
    with pytest.raises(Exception, match="Reshape"):
        run_onnxruntime(exported(loaded), one)
    assert_all_close(load(proto, shapes={"x": (1, 8)}).run(one), run_onnxruntime(proto, one))
