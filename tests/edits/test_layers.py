import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import edits, passes
from nnkit.data.feeds import seeded_feeds
from tests.passes.drafting import OnnxSketch, ops
from tests.support.graphs import one_op
from tests.support.oracles import assert_all_close, assert_close, exported, run_onnxruntime

W, B = OnnxSketch().noise(3, 2, 3, 3), OnnxSketch().noise(3)
INT8 = "sample_models/digits_mobilenet_int8.tflite"


def draft(weights=W, activation=lambda d, x: d.Relu(x, name="act"), **attrs):
    d = OnnxSketch()
    y = activation(d, d.Conv(d.input(1, 2, 6, 6), weights, B, name="conv", **attrs))
    d.Reshape(y, d.Concat(d.Shape(y, end=2), [-1], axis=0), name="y")
    return d


@pytest.fixture
def model():
    return draft().load("y")


def test_a_tuple_names_one_node_of_a_layer():
    model = one_op("Conv", np.ones((1, 2, 6, 6), "f4"), W).apply(passes.to_nhwc)
    name = model.outputs[0].name
    assert model.apply(edits.bypass((name, "Transpose"))).outputs[0].shape == (1, 4, 4, 3)
    with pytest.raises(nnkit.InputError, match="with such a node 'Transpose'"):
        model.apply(edits.bypass((name, "Transpose", 1)))


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (edits.set_attributes("conv", strides=(2, 1)), draft(strides=[2, 1])),
        (edits.replace_weight("c0", W * 2.0), draft(W * 2)),
        (edits.replace_weight("c0", W[..., :1].tolist()), draft(W[..., :1])),
        (edits.bypass("act"), draft(activation=lambda d, x: x)),
        (edits.replace("act", "Elu", alpha=2), draft(activation=lambda d, x: d.Elu(x, alpha=2.0))),
        (edits.replace("act", "Sub", 1, "conv"), draft(activation=lambda d, x: d.Sub(1.0, x))),
        (edits.insert("conv", "Mul", -2), draft(activation=lambda d, x: d.Relu(d.Mul(x, -2.0)))),
        (
            edits.insert("act", "Concat", "conv", axis=1),
            draft(activation=lambda d, x: d.Concat(d.Relu(x), x, axis=1)),
        ),
    ],
)
def test_an_edit_gives_the_model_that_one_would_have_written(model, edit, expected):
    edited = model.apply(edit)
    results = run_onnxruntime(expected.proto("y"), expected.feeds)
    assert edited.outputs[0].shape == results["y"].shape
    assert_all_close(run_onnxruntime(exported(edited), expected.feeds), results)
    assert_all_close(model.run(expected.feeds), run_onnxruntime(draft().proto("y"), expected.feeds))


def test_names_and_outputs(model):
    renames = [edits.rename("x", "image"), edits.rename("y", "z"), edits.rename("act", "relu")]
    edited = model.apply(passes.to_nhwc, edits.add_output("conv"), *renames)
    feeds = draft().feeds
    y, conv = run_onnxruntime(draft().proto("y", "conv"), feeds).values()
    assert_all_close(
        run_onnxruntime(exported(edited), {"image": feeds["x"]}), {"z": y, "conv": conv}
    )
    assert "relu" in list(edited.summary()["layer"])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (edits.rename("act", "conv"), "already"),
        (edits.rename("cnv", "a"), "did you mean 'conv'"),
        (edits.set_attributes("conv", stride=2), "attributes are: .*strides"),
        (edits.set_attributes("conv", group=2), "groups"),
        (edits.replace_weight("c0", W[:2]), "after it, layer 'conv'.*bias"),
        (edits.replace_weight("c2", [0.5]), "cannot hold"),
        (edits.replace_weight("conv", W), "that layer has 'c0', 'c1'"),
        (edits.insert("conv", "Add", "act"), "cycle"),
        (edits.insert("x", "Transpose"), "after it, layer 'conv'"),
        (edits.insert("x", "relu"), "did you mean Relu"),
        (edits.bypass("x"), "not a layer"),
        (edits.replace("act", "Split", axis=1, num_outputs=3), "3 outputs"),
        (edits.add_output("y"), "already"),
    ],
    ids=repr,
)
def test_a_refusal_names_its_cause_and_changes_nothing(model, edit, cause):
    before = model.graph.nodes, model.graph.values, list(model.nx.edges)
    with pytest.raises(nnkit.NNKitError, match=cause):
        model.apply(edit)
    assert (model.graph.nodes, model.graph.values, list(model.nx.edges)) == before


def test_a_layer_of_several_nodes_is_edited_as_one():
    model = nnkit.load("sample_models/digits_mobilenet.tflite")
    table = model.summary()
    layer = table["layer"][table["op"] == "DEPTHWISE_CONV_2D"].iloc[0]
    assert nnkit.compare(
        model, model.apply(edits.set_attributes(layer, dilations=(2, 2)))
    ).culprits == [layer]
    assert len(ops(model).split()) - len(ops(model.apply(edits.bypass(layer))).split()) == 2


def test_a_quantized_model_stays_quantized():
    model = nnkit.load(INT8)
    graph, inputs = model.graph, seeded_feeds(model.graph, 0)
    conv = next(node for node in graph.nodes if node.op == "Conv")
    weights = graph.inputs_of(conv)[1]
    real = weights.quant.dequantize(weights.data)
    same = model.apply(
        edits.replace_weight(weights.name, real), edits.insert(conv.layer_name, "Relu")
    )
    assert all(same.graph.value(node.outputs[0]).quant for node in same.graph.nodes)
    assert_all_close(same.run(inputs), model.run(inputs))
    with pytest.raises(nnkit.NNKitError, match="cannot hold"):
        model.apply(edits.replace_weight(weights.name, real * 2))


def test_an_input_of_fixed_shape_gets_another(model):
    edited = model.apply(edits.set_input_shape(model.inputs[0].name, (2, 2, 9, 7)))
    d = OnnxSketch()
    y = d.Relu(d.Conv(d.input(2, 2, 9, 7), W, B))
    d.Reshape(y, [2, 3, 35], name="y")
    assert edited.outputs[0].shape == (2, 3, 35)
    assert_all_close(edited.run(d.feeds), run_onnxruntime(d.proto("y"), d.feeds))
    batched = edited.apply(edits.set_input_shape(model.inputs[0].name, ("n", 2, 9, 7)))
    assert batched.outputs[0].shape[:2] == ("n", 3)


@pytest.mark.parametrize(
    ("layer", "shape", "reason"),
    [
        (lambda d, x: d.Slice(x, [0], [3], [2], name="y"), (1, 2, 8, 6), "made for the old sizes"),
        (lambda d, x: d.Reshape(x, [1, -1], name="y"), (2, 2, 6, 6), "made for the old sizes"),
        (lambda d, x: d.GatherND(x, [[0, 1, 5]], name="y"), (1, 2, 8, 6), "made for the old sizes"),
        (lambda d, x: d.Conv(x, W, name="y"), (1, 5, 6, 6), "'y' .Conv. fails"),
        (lambda d, x: d.Relu(x, name="y"), (1, 2), "cannot be"),
    ],
)
def test_a_shape_that_a_layer_was_not_made_for_is_refused(layer, shape, reason):
    layer(d := OnnxSketch(), d.input(1, 2, 6, 6))
    model = d.load("y")
    with pytest.raises(nnkit.NNKitError, match=reason):
        model.apply(edits.set_input_shape(model.inputs[0].name, shape))


def cube(finish=lambda d, x: d.Softmax(x, axis=1, name="soft"), first=True):
    """Its equal sizes would hide an edit along a wrong axis."""
    d = OnnxSketch()
    x, weights = d.input(1, 3, 3, 3), d.noise(3, 3, 1, 1)
    y = d.Identity(d.Conv(x, weights, name="conv") if first else x, name="same")
    d.Conv(finish(d, y), weights, name="y")
    return d


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (edits.bypass("conv"), cube(first=False)),
        (edits.replace("soft", "Tanh"), cube(lambda d, x: d.Tanh(x))),
        (edits.insert("conv", "Mul", 2), cube(lambda d, x: d.Softmax(d.Mul(x, 2.0), axis=1))),
    ],
    ids=["bypass", "replace", "insert"],
)
@pytest.mark.parametrize("outputs", [["y"], ["y", "conv"]])
def test_an_edit_means_the_same_after_a_change_of_layout(edit, expected, outputs):
    source = cube().load(*outputs)
    before, after = source.apply(edit, passes.to_nhwc), source.apply(passes.to_nhwc, edit)
    y = run_onnxruntime(expected.proto("y"), expected.feeds)["y"]
    assert_close(run_onnxruntime(exported(before), expected.feeds)["y"], y)
    assert_close(run_onnxruntime(exported(after), expected.feeds)["y"], y)


@pytest.mark.parametrize(
    ("earlier", "edit", "cause"),
    [
        (passes.to_nhwc, edits.insert("conv", "Softmax", axis=1), "changed the layout of 'conv'"),
        (passes.to_nhwc, edits.insert("conv", "Mul", [1, 2, 3]), "changed the layout of 'conv'"),
        (passes.to_nhwc, edits.replace("y", "MaxPool", kernel_shape=(1, 1)), "changed the layout"),
        (passes.simplify, edits.bypass("same"), "removed 'same', whose result is now 'conv'"),
    ],
)
def test_a_name_that_a_pass_has_made_ambiguous_is_refused(earlier, edit, cause):
    with pytest.raises(nnkit.NNKitError, match=cause):
        cube().load("y").apply(earlier, edit)


STEPS = {"Sub": np.subtract, "Div": np.divide, "Mul": np.multiply, "Max": np.maximum}


@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 4)), max_size=4))
def test_inserts_at_an_input_run_in_the_order_given(steps):
    x = OnnxSketch().noise(5)
    edited = one_op("Neg", x).apply(*(edits.insert("x", op, float(n)) for op, n in steps))
    expected = functools.reduce(lambda y, step: STEPS[step[0]](y, step[1]), steps, x)
    assert_close(run_onnxruntime(exported(edited), {"x": x})["y"], -expected)


@pytest.mark.parametrize(
    ("between", "name"),
    [
        (edits.rename("x", "image"), "image"),
        (passes.remove_identities, "x"),
        (passes.to_nhwc, "x"),
    ],
    ids=repr,
)
def test_inserts_at_an_input_keep_their_order_across_other_passes(between, name):
    d = cube()
    source, x = d.load("y"), d.feeds["x"]
    steps = edits.insert("x", "Sub", 2.0), between, edits.insert(name, "Div", 4.0)
    edited = source.apply(*steps, edits.insert(name, "Abs"))
    assert_all_close(edited.run(x), run_onnxruntime(d.proto("y"), {"x": np.abs((x - 2) / 4)}))


def test_an_input_as_an_operand_is_the_result_of_its_inserts():
    model = one_op("Neg", x := np.float32([5]))
    edited = model.apply(edits.insert("x", "Sub", 2.0), edits.insert("x", "Mul", "x"))
    assert edited.run(x)["y"] == -9


@pytest.mark.parametrize("between", [passes.simplify, passes.to_nhwc(io=True)], ids=repr)
def test_an_insert_cannot_follow_one_that_a_pass_has_rewritten(between):
    model = cube().load("y").apply(edits.insert("x", "Mul", 2.0), between)
    with pytest.raises(nnkit.NNKitError, match="rewritten the ops that were inserted after 'x'"):
        model.apply(edits.insert("x", "Sub", [1.0, 2.0, 3.0]))
