import numpy as np
import onnx
import pytest

import nnkit
from nnkit import passes
from nnkit.data.feeds import seeded_feeds
from nnkit.ir import nested_nodes
from tests.passes.drafting import OnnxSketch, ops
from tests.support.graphs import op_counts
from tests.support.onnx_models import graph, load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime


@pytest.fixture
def d():
    return OnnxSketch()


def test_ops_that_do_nothing_go_and_the_output_keeps_its_name(d):
    y = d.Cast(d.Identity(d.Relu(d.input("n", 3))), to=1)
    y = d.Slice(d.Pad(d.Transpose(y, perm=[0, 1]), [0] * 4), [0], [9], [1])
    y = d.Squeeze(d.Unsqueeze(d.Mul(1.0, d.Concat(d.Tile(y, [1, 1]), axis=0)), [0]), [0])
    assert ops(d.check(y, passes.remove_identities)) == "Relu"


@pytest.mark.parametrize(
    "op",
    [
        lambda d, x: d.Transpose(x),
        lambda d, x: d.Pad(x, [1, 0, -1, 0]),
        lambda d, x: d.Slice(x, [-1], [-9], [0], [-1]),
        lambda d, x: d.Sub(0.0, x),
        lambda d, x: d.Div(1.0, x),
        lambda d, x: d.Add(x, np.zeros((2, 3, 3), "f")),
    ],
)
def test_ops_that_only_keep_the_shape_stay(d, op):
    assert not d.check(op(d, d.input(3, 3)), passes.remove_identities).graph.log


def test_outputs_that_are_one_tensor_keep_their_names(d):
    x = d.input(3)
    outputs = [d.Relu(x), d.Relu(x), d.Identity(x), d.Identity(d.Neg(d.noise(3)))]
    assert ops(d.check([*outputs, d.Identity(outputs[0])], passes.simplify)).count("Relu") == 1


def test_dead_nodes_go_and_inputs_stay(d):
    d.Exp(d.Neg(d.input(3, name="unused")))
    assert ops(d.check(d.Relu(d.input(3)), passes.remove_dead_nodes)) == "Relu"


def test_duplicates_merge_only_if_they_are_equal_to_the_last_bit(d):
    x, weights = d.input(12), d.noise(12)
    other = np.append(weights[:-1], np.nextafter(weights[-1], np.float32(9)))
    same = d.Sub(d.Exp(d.Mul(x, weights)), d.Exp(d.Mul(x, weights.copy())))
    differing = [d.Mul(x, other), d.Div(x, 0.0), d.Div(x, -0.0), d.Elu(x), d.Elu(x, alpha=2.0)]
    changed = d.check([same, *differing], passes.merge_duplicates)
    assert ops(changed) == "Mul Exp Sub Mul Div Div Elu Elu"


def test_shape_arithmetic_folds_with_a_named_batch(d):
    x = d.input("n", 2, 3)
    size = d.Mul(d.Shape(x, start=1, end=2), d.Shape(x, start=2))
    y = d.Reshape(x, d.Concat(d.Shape(x, end=1), size, axis=0))
    assert ops(d.check(y, passes.fold_constants)) == "Reshape"


def test_shapes_that_are_computed_in_floats_fold_one_after_another(d):
    y = d.input(1, 1, 2, 2)
    for _ in range(3):
        sizes = d.Cast(d.Floor(d.Mul(d.Cast(d.Shape(y), to=1), [1.0, 1.0, 1.5, 2.0])), to=7)
        y = d.Relu(d.Resize(y, "-", "-", sizes))
    changed = d.load(y).apply(passes.fold_constants)
    assert (ops(changed), changed.outputs[0].shape) == (
        " ".join(["Resize Relu"] * 3),
        (1, 1, 6, 16),
    )
    assert_all_close(changed.run(d.feeds), run_onnxruntime(d.proto(y), d.feeds))


def test_quantized_weights_stay_quantized(d):
    parameters = (0.05, np.int8(0))
    weights = d.DequantizeLinear(d.QuantizeLinear(d.noise(2, 2, 1, 1), *parameters), *parameters)
    y = d.Mul(d.Conv(d.input(1, 2, 2, 2), weights), 2.0)
    assert ops(d.check(y, passes.simplify)) == "DequantizeLinear Conv Mul"


def branching(condition, shape=(1, 2, 3, 3)):
    def branch(name):
        nodes = [node("Conv", "x w", f"{name}1"), node("Mul", f"{name}1 {name}", f"{name}2")]
        nodes.append(node("Identity", f"{name}2", f"{name}3"))
        weights = {"w": np.arange(4, dtype="f").reshape(2, 2, 1, 1), name: np.float32(len(name))}
        return graph(nodes, [], f"{name}3", weights)

    nodes = [node("If", "c", "y", then_branch=branch("yes"), else_branch=branch("no"))]
    declared = [typed("x", shape=shape)] + [typed("c", bool, ())] * (condition is None)
    return model(nodes, declared, "y", None if condition is None else {"c": condition})


X = {"x": OnnxSketch().noise(1, 2, 3, 3)}


@pytest.mark.parametrize("condition", [True, False])
def test_an_if_with_a_constant_condition_is_inlined(condition):
    changed = load(branching(condition)).apply(passes.simplify)
    assert ops(changed) == "Conv"
    assert_all_close(changed.run(X), run_onnxruntime(branching(condition), X))


def test_passes_reach_into_subgraphs():
    proto = branching(None, ("n", 2, 3, 3))
    changed = load(proto).apply(passes.fix_input_shapes, passes.simplify, passes.to_nhwc)
    nodes = list(nested_nodes(changed.graph))
    assert [node.op for node in nodes] == ["If", *["Transpose", "Conv", "Transpose"] * 2]
    assert all(v.type.size for v in nodes[0].attrs["then_branch"].values)
    for condition in (True, False):
        inputs = X | {"c": np.array(condition)}
        assert_all_close(changed.run(inputs), run_onnxruntime(proto, inputs))


def test_a_loop_that_grows_a_tensor_keeps_its_named_dim():
    declared = [typed("i", np.int64, ()), typed("go", bool, ()), typed("a", shape=["m"])]
    body = graph(
        [node("Concat", "a a", "b", axis=0), node("Identity", "go", "on")], declared, "on b"
    )
    proto = model(
        [node("Loop", "two - x", "y", body=body)], [typed("x", shape=["n"])], "y", {"two": 2}
    )
    inputs = {"x": np.arange(3, dtype="f")}
    changed = load(proto).apply(passes.fix_input_shapes(batch=3), passes.simplify)
    assert_all_close(changed.run(inputs), run_onnxruntime(proto, inputs))


def test_input_shapes_are_fixed_alike_where_they_share_a_name(d):
    source = d.load(d.Add(d.input("n", "w"), d.input("n", 1, name="z")))
    fixed = source.apply(passes.fix_input_shapes(shapes={"x": (5, 3)}))
    assert [value.shape for value in fixed.inputs + fixed.outputs] == [(5, 3), (5, 1), (5, 3)]
    for shapes, cause in [
        ({}, "give its sizes"),
        ({"y": (1,)}, "no input 'y'"),
        ({"z": (1, 2)}, "only named dims"),
        ({"x": (1, 2), "z": (2, 1)}, "equal names alike"),
        ({"x": (1, None)}, "lists sizes"),
    ]:
        with pytest.raises(nnkit.NNKitError, match=cause):
            source.apply(passes.fix_input_shapes(shapes=shapes))


def test_a_cut_has_the_sources_names_and_layout_also_after_passes(d):
    d.Conv(
        d.Relu(d.Conv(d.input(1, 3, 3, 3), d.noise(3, 3, 1, 1), name="a"), name="b"),
        d.noise(3, 3, 2, 2),
        name="c",
    )
    source, expected = d.load("c"), run_onnxruntime(d.proto("a", "b", "c"), d.feeds)
    part = source.apply(passes.cut(inputs=["a"], outputs=["b"]))
    assert (ops(part), len(part.graph.values)) == ("Relu", 2)
    assert_all_close(part.run(expected["a"]), {"b": expected["b"]})
    head = source.apply(passes.to_nhwc, passes.cut(outputs=["b", "a"]))
    assert_all_close(run_onnxruntime(exported(head), d.feeds), {k: expected[k] for k in "ba"})
    with pytest.raises(nnkit.NNKitError, match="no output depends on 'c'"):
        source.apply(passes.cut(inputs=["c"], outputs=["a"]))
    with pytest.raises(nnkit.NNKitError, match="no tensor 'nope'"):
        source.apply(passes.cut(outputs=["nope"]))


@pytest.mark.parametrize("size", [1, 3, 4, "side"])
@pytest.mark.parametrize("start", ["a", "b"])
def test_a_cut_can_start_where_a_pass_has_changed_the_layout(d, start, size):
    a = d.Conv(d.input("n", 2, size, size), d.noise(3, 2, 1, 1), name="a")
    b = d.Conv(a, d.noise(3, 3, 1, 1), name="b")
    # One user of b takes the new layout, and the other needs the old one back.
    ends = d.Conv(b, d.noise(3, 3, 1, 1)), d.Einsum(b, equation="nchw->nwhc")
    source = d.load(d.Concat(*map(d.Flatten, ends), axis=1, name="y"))
    plain = source.apply(passes.cut(inputs=[start]))
    part = source.apply(passes.to_nhwc, passes.cut(inputs=[start]))
    assert [(x.name, x.type) for x in part.inputs] == [(start, plain.inputs[0].type)]
    feeds = {start: d.noise(2, 3, *[4 if size == "side" else size] * 2)}
    assert_all_close(*(run_onnxruntime(exported(each), feeds) for each in (part, plain)))
    assert nnkit.compare(source.apply(passes.to_nhwc), part).ok


def test_a_cut_takes_an_unknown_op_away(d):
    d.Relu(d.input(3), name="y")
    d.nodes.append(node("Mystery", "y", "z", domain="local"))
    proto = model(d.nodes, d.declared, [typed("z", shape=[3])])
    part = load(proto).apply(passes.simplify, passes.cut(outputs=["y"]))
    np.testing.assert_array_equal(part.run(d.feeds)["y"], np.maximum(d.feeds["x"], 0))


def test_simplify_takes_every_transpose_out_of_mobilenet_v3(keras_models):
    source = nnkit.load(path := keras_models / "mobilenet_v3_small.onnx")
    simple, inputs = source.apply(passes.simplify), seeded_feeds(source.graph, 0)
    assert (op_counts(source)["Transpose"], op_counts(simple)["Transpose"]) == (35, 0)
    assert op_counts(simple)["Reshape"] == 1
    assert_all_close(
        run_onnxruntime(exported(simple), inputs), run_onnxruntime(onnx.load(path), inputs)
    )


def test_reshapes_around_an_elementwise_op_cancel(d):
    y = d.Reshape(d.Tanh(d.Reshape(d.input(2, 3), [3, 2]), name="tanh"), [2, 3])
    changed = d.check(y, passes.remove_identities)
    assert ops(changed) == "Tanh"
    assert changed.run(d.feeds, keep="tanh")["tanh"].shape == (3, 2)


def test_layers_without_weights_are_not_taken_for_duplicates(tmp_path):
    path = tmp_path / "net.prototxt"
    convolutions = (
        f'layer {{ type: "Convolution" bottom: "x" top: "{name}" name: "{name}" '
        "convolution_param { num_output: 2 kernel_size: 1 } }"
        for name in "ab"
    )
    path.write_text(
        'input: "x" input_shape { dim: [1, 2, 3, 3] }'
        + "".join(convolutions)
        + 'layer { type: "Eltwise" bottom: "a" bottom: "b" top: "y" name: "y" }'
    )
    simple = nnkit.load(path).apply(passes.simplify)
    assert (op_counts(simple)["Conv"], simple.summary()["parameters"].sum()) == (2, 12)
