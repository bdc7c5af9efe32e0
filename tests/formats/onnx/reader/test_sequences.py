"""Sequences that are made and read within one graph, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.support.onnx_models import load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

INPUTS = {"x": np.arange(21, dtype=np.float32).reshape(3, 7)}


def check(proto, inputs):
    loaded, expected = load(proto), run_onnxruntime(proto, inputs)
    assert_all_close(loaded.run(inputs), expected)
    assert_all_close(run_onnxruntime(exported(loaded), inputs), expected)
    return loaded


@given(st.sampled_from([None, 3, [4, 1, 2]]), st.integers(-3, 2), st.booleans(), st.booleans())
def test_a_part_of_a_split(sizes, index, keepdims, is_fixed):
    keepdims = keepdims or bool(sizes)  # ONNX ignores it then, and onnxruntime fails
    nodes = [
        node("SplitToSequence", "x sizes" if sizes else "x", "s", axis=-1, keepdims=keepdims),
        node("SequenceAt", "s i", "y"),
        node("SequenceLength", "s", "count"),
    ]
    constants, position = {"sizes": np.int32(sizes or 0)}, {"i": np.array(index)}
    if is_fixed:
        assert (
            check(model(nodes, INPUTS, "y count", constants | position), INPUTS)
            .outputs[0]
            .type.size
        )
    else:
        declared = [typed("x", shape=[3, "width"]), typed("i", np.int64, [])]
        check(model(nodes, declared, "y count", constants), INPUTS | position)


@pytest.mark.parametrize("new_axis", [0, 1])
def test_a_list_that_is_appended_to(new_axis):
    nodes = [
        node("Neg", "x", "negated"),
        node("SequenceConstruct", "x negated", "pair"),
        node("SequenceInsert", "pair x", "three"),
        node("SequenceEmpty", "", "none"),
        node("SequenceInsert", "none x", "one"),
        node("SequenceLength", "one", "count"),
        node("SequenceAt", "three i", "item"),
        node("ConcatFromSequence", "three", "all", axis=-1, new_axis=new_axis),
    ]
    check(model(nodes, INPUTS, "count item all", {"i": -2}), INPUTS)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([node("SequenceAt", "s far", "y")], "a sequence of 2 has no item 5"),
        ([node("SequenceErase", "s", "t"), node("SequenceLength", "t", "y")], "SequenceErase"),
        ([node("SequenceInsert", "s x", "y")], "SequenceInsert"),
        ([node("SplitToSequence", "x", "t"), node("SequenceAt", "t far", "y")], "index 5"),
    ],
)
def test_refusals(nodes, reason):
    proto = model([node("SequenceConstruct", "x x", "s"), *nodes], INPUTS, "y", {"far": 5})
    with pytest.raises(nnkit.NNKitError, match=reason):
        load(proto).run(INPUTS)
