"""Inputs, constants, functions and opaque layers, and the files that are refused."""

import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import AttributeProto, helper, numpy_helper

import nnkit
from nnkit import passes
from nnkit.formats.custom import CONVERTERS
from tests.support.onnx_models import assert_matches_onnxruntime, graph, load, model, node, typed
from tests.support.oracles import assert_close, run_onnxruntime

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
INPUTS = {"x": X}


def test_initializers_that_are_listed_as_inputs_are_constants():
    proto = model(
        [node("Sub", "w x", "y")], {"w": X, "x": X}, "y", {"w": X * X}, opset=7, ir_version=3
    )
    assert [value.name for value in assert_matches_onnxruntime(proto, INPUTS).inputs] == ["x"]


def test_constant_nodes_are_constants_and_no_layers():
    values, indices = map(numpy_helper.from_array, (np.float32([5, 7]), np.int64([1, 5])))
    nodes = [
        node("Constant", "", "a", value=numpy_helper.from_array(X)),
        node("Constant", "", "b", value_floats=[1.0, 2.0, 3.0]),
        node("Constant", "", "c", sparse_value=helper.make_sparse_tensor(values, indices, [2, 3])),
        node("Sum", "x a b c", "y"),
    ]
    loaded = assert_matches_onnxruntime(model(nodes, INPUTS, "y"), INPUTS)
    assert list(loaded.summary()["parameters"]) == [15]


def test_outputs_keep_their_order_and_may_be_inputs_or_constants():
    proto = model([node("Neg", "x", "z"), node("Abs", "z", "a")], INPUTS, "z w a x", {"w": X})
    assert list(assert_matches_onnxruntime(proto, INPUTS).run(X)) == ["z", "w", "a", "x"]


@pytest.mark.parametrize("dim", [-1, None, "", "?", "None", "dynamic"])
def test_anonymous_dims_need_not_be_equal(dim):
    proto = model([node("Relu", "x", "y")], [typed("x", shape=[dim, dim])], "y")
    assert len(set(assert_matches_onnxruntime(proto, INPUTS).inputs[0].shape)) == 2


def test_a_named_dim_reaches_the_output_until_shapes_fixes_it():
    proto = model([node("Transpose", "x", "y")], [typed("x", shape=["batch", 3])], "y")
    assert load(proto).outputs[0].shape == (3, "batch")
    assert load(proto, shapes={"x": (5, 3)}).outputs[0].shape == (3, 5)


def test_an_input_of_unknown_rank_needs_shapes():
    proto = model([node("Relu", "x", "y")], [typed("x")], "y")
    with pytest.raises(nnkit.NNKitError, match=r"rank of its input 'x' is unknown.*shapes="):
        load(proto)
    assert_matches_onnxruntime(proto, INPUTS, load(proto, shapes={"x": (2, 3)}))


def test_a_layer_of_unknown_rank_shows_and_runs_once_shapes_are_fixed():
    declared = [typed("x", shape=X.shape), typed("shape", np.int64, ["rank"])]
    proto = model([node("Reshape", "x shape", "y")], declared, "y")
    inputs = INPUTS | {"shape": np.int64([3, 1, 2])}
    assert list(load(proto).summary()["op"]) == ["Reshape"]
    with pytest.raises(nnkit.NNKitError, match="depends on the unknown length of 'shape'"):
        load(proto).run(inputs)
    assert_matches_onnxruntime(proto, inputs, load(proto, shapes={"shape": [3]}))


def test_float16_stays_float16():
    inputs, w = {"x": X.astype(np.float16)}, X.T.astype(np.float16) / 4
    nodes = [node("MatMul", "x w", "a"), node("Softsign", "a", "y")]
    assert_matches_onnxruntime(model(nodes, inputs, "y", {"w": w}), inputs)


def function(name, inputs, outputs, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, opsets, **options
    )


def referring(proto, name, to):
    proto.attribute.append(AttributeProto(name=name, ref_attr_name=to, type=AttributeProto.FLOAT))
    return proto


def with_functions(**attrs):
    leaky = [referring(node("LeakyRelu", "a", "b"), "alpha", "slope"), node("Clip", "b low", "c")]
    inner = function(
        "Inner", "a low", "c", leaky, attribute_protos=[helper.make_attribute("slope", 0.25)]
    )
    calls = [
        referring(node("Inner", "a", "b", domain="local"), "slope", "factor"),
        node("Size", "a", "count"),
        node("CastLike", "count b", "real"),
        node("Div", "b real", "c"),
    ]
    outer = function("Outer", "a", "c b", calls, attributes=["factor"])
    nodes = [
        node("Outer", "x", "a y", domain="local", **attrs),
        node("Inner", "a w", "z", domain="local"),
    ]
    return model(nodes, INPUTS, "y z", {"w": np.float32(-0.01)}, functions=[inner, outer])


def test_a_local_function_is_one_layer_with_its_callers_attributes_or_its_defaults():
    loaded = assert_matches_onnxruntime(with_functions(factor=0.5), INPUTS)
    assert list(loaded.summary()["op"]) == ["Outer", "Inner"]
    assert [n.op for n in loaded.graph.nodes] == ["LeakyRelu", "Clip", "Div", "LeakyRelu", "Clip"]


def test_a_function_that_calls_itself_is_refused():
    again = [node("Again", "a", "b", domain="local")]
    proto = model(again, {"a": X}, "b", functions=[function("Again", "a", "b", again)])
    with pytest.raises(nnkit.NNKitError, match="recursion"):
        load(proto).run(X)


def test_functions_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr(nnkit.limits, "unfolding", 1)
    functions = [function("F0", "a", "c", [node("Neg", "a", "c")])]
    for level in range(20):
        twice = [node(f"F{level}", *ports, domain="local") for ports in ("ab", "bc")]
        functions.append(function(f"F{level + 1}", "a", "c", twice))
    with pytest.raises(nnkit.NNKitError, match="unfold"):
        load(model([node("F20", "x", "y", domain="local")], INPUTS, "y", functions=functions))


@pytest.mark.parametrize(
    ("unknown", "reason"),
    [
        (node("Twirl", "x", "a", domain="local"), r"Twirl \(a custom op of local\)"),
        (node("Relu", "x", "a", slope=2.0), "the attribute slope"),
        (node("Gather", "x i", "a", strict=1), "the attribute strict"),
        (node("Cast", "x", "a", to=onnx.TensorProto.FLOAT8E5M2), "float8e5m2 tensors"),
        (node("SequenceConstruct", "x", "a"), "SequenceConstruct"),
    ],
)
def test_an_opaque_layer_shows_but_neither_runs_nor_folds_away(unknown, reason):
    loaded = load(model([unknown, node("Shape", "a", "y")], INPUTS, "y", {"i": 0}))
    assert list(loaded.summary()["op"]) == [unknown.op_type, "Shape"]
    with pytest.raises(nnkit.NNKitError, match=reason):
        loaded.apply(passes.fold_constants).run(X)


@pytest.mark.parametrize(
    ("op", "domain", "key"), [("Twirl", "local", "local.Twirl"), ("Elu", "", "Elu")]
)
def test_a_converter_goes_first(monkeypatch, op, domain, key):
    monkeypatch.setitem(
        CONVERTERS, ("onnx", key), lambda x: x.op("Mul", *x.inputs, x.attrs["alpha"])
    )
    loaded = load(model([node(op, "x", "y", domain=domain, alpha=3.0)], INPUTS, "y"))
    assert_close(loaded.run(X)["y"], X * 3)


@given(st.permutations([node("Neg", "x", "a"), node("Exp", "a", "b"), node("Sub", "a b", "y")]))
def test_unsorted_nodes_are_sorted(nodes):
    assert_close(load(model(nodes, INPUTS, "y")).run(X)["y"], -X - np.exp(-X))


BRANCH = graph([node("Neg", "ghost", "t")], [], "t")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x y", "a"), node("Neg", "a", "y")], "cycle: 'a' -> 'y' -> 'a'"),
        ([node("Add", "x y", "y")], "cycle: 'y' -> 'y'"),
        ([node("Add", "x ghost", "y")], r"'y' \(Add\) has a dangling input: nothing gives 'ghost'"),
        ([node("If", "x", "y", then_branch=BRANCH, else_branch=BRANCH)], "dangling.*'ghost'"),
        ([node("Neg", "x", "a")], "dangling output: nothing gives 'y'"),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "'y' is computed twice"),
        ([node("MatMul", "x x", "y")], r"'y' \(MatMul\): the matrices' inner sizes differ"),
        ([node("Softmax", "x", "y", axis=1.5)], "'axis' must be of the type INT"),
    ],
)
def test_an_ill_formed_graph_is_refused_by_name(nodes, message):
    with pytest.raises(nnkit.NNKitError, match=message):
        load(model(nodes, INPUTS, "y"))


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(nnkit.NNKitError, match="opset 999"):
        load(model([node("Neg", "x", "y")], INPUTS, "y", opset=999))


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1, max_size=3))
def test_damage_ends_in_a_refusal_at_worst(changes):
    data = bytearray(with_functions(factor=0.5).SerializeToString())
    for place, byte in changes:
        data[place % len(data)] = byte
    with contextlib.suppress(nnkit.NNKitError):
        assert all(isinstance(name, str) for name in load(bytes(data)).run(X, keep="all"))


@pytest.fixture
def external(tmp_path):
    """Writes a model whose weights are said to be at a location, and returns its path."""
    folder = tmp_path / "model"
    (folder / "inner").mkdir(parents=True)
    for place in (tmp_path, folder / "inner"):
        (place / "weights.bin").write_bytes(b"pad" + (X * X).tobytes())
    (folder / "out.bin").symlink_to(tmp_path / "weights.bin")
    (folder / "up").symlink_to(tmp_path)

    def write(location, offset=3):
        w = onnx.TensorProto(name="w", data_type=1, dims=X.shape, data_location="EXTERNAL")
        for key, value in {"location": location.format(tmp_path), "offset": offset}.items():
            w.external_data.add(key=key, value=str(value))
        proto = model([node("Sub", "x w", "y")], INPUTS, "y", {"w": w})
        (folder / "model.onnx").write_bytes(proto.SerializeToString())
        return folder / "model.onnx"

    return write


def test_external_data(external):
    path = external("inner/weights.bin")
    assert_close(nnkit.load(path).run(X)["y"], run_onnxruntime(onnx.load(path), INPUTS)["y"])


def test_external_data_is_not_saved_over(external, tmp_path):
    data = (tmp_path / "model/inner/weights.bin").rename(tmp_path / "model/weights.onnx")
    with pytest.raises(nnkit.NNKitError, match="was read from it"):
        nnkit.load(external(data.name)).save(data)


def test_a_model_and_its_data_may_be_links_to_one_folder_as_in_a_hubs_cache(external, tmp_path):
    path = external("out.bin")
    path.symlink_to(path.rename(tmp_path / "blob"))
    assert_close(nnkit.load(path).run(X)["y"], X - X * X)
    with pytest.raises(nnkit.NNKitError, match="outside the model's folder"):
        nnkit.load(external("../weights.bin"))


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [
        ("gone.bin", 3, "'w' is in 'gone.bin', which is missing"),
        ("../weights.bin", 3, "'../weights.bin', which is outside the model's folder"),
        ("{}/weights.bin", 3, "outside the model's folder"),
        ("out.bin", 3, "'out.bin', which is outside the model's folder"),
        ("up/weights.bin", 3, "outside the model's folder"),
        ("inner", 3, "not a file"),
        ("inner/weights.bin", 4, "cut off at 27 bytes"),
        ("inner/weights.bin", -1, "damaged: the data of 'w'"),
        ("a\0b", "x", "damaged: the data of 'w'"),
    ],
)
def test_external_data_that_is_missing_or_elsewhere_is_refused(external, location, offset, message):
    with pytest.raises(nnkit.NNKitError, match=message):
        nnkit.load(external(location, offset))
