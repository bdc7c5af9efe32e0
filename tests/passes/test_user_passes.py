"""A user's function as a pass: it cannot change its model, and its result is checked."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from nnkit.ir import subgraphs_of
from tests.support.graphs import random_network
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close
from tests.support.tflite_files import noise

TEXT = """<ir_version: 9, opset_import: ["" : 18]>
g (float[2, 3] x, bool c) => (float[3, 2] y) <int64[2] dims = {3, 2}> {
    a = Relu(x)
    b = If(c) <then_branch = t () => (float[2, 3] p) { n = Neg(a)  p = Abs(n) },
               else_branch = e () => (float[2, 3] q) { q = Exp(a) }>
    y = Reshape(b, dims)
}"""


@pytest.fixture
def model():
    return load(onnx.parser.parse_model(TEXT))


def branch(graph):
    return graph.producer("b").attrs["then_branch"]


@pytest.mark.parametrize("attribute", ["inputs", "outputs", "variables", "name", "log", "other"])
@pytest.mark.parametrize("part", [lambda graph: graph, branch], ids=["graph", "subgraph"])
def test_the_given_graph_cannot_be_assigned_to(model, part, attribute):
    with pytest.raises(nnkit.NNKitError, match=r"read-only: edit graph\.copy"):
        model.apply(lambda graph: setattr(part(graph), attribute, ("a",)))
    assert model.graph.outputs == ("y",)


def test_no_list_of_a_pass_is_part_of_a_model(model):
    outputs = ["a"]

    def shorten(graph):
        graph.log.append("mine")
        graph = graph.copy()
        graph.outputs = outputs
        return graph

    short = model.apply(shorten)
    outputs.append("b")
    assert (short.graph.outputs, short.graph.log, model.graph.log) == (("a",), [], [])
    assert short.run({"x": -np.ones((2, 3), "f"), "c": True})["a"].max() == 0


def put(graph, name, **changes):
    graph.put_node(replace(graph.producer(name), **changes))


def break_branch(graph):
    inner = branch(graph).copy()
    inner.remove(inner.nodes[0].id)
    put(graph, "b", attrs={**graph.producer("b").attrs, "then_branch": inner})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda g: g.remove(g.producer("a").id), "nothing computes 'a', which layer 'b'"),
        (lambda g: g.remove(g.producer("y").id), "nothing computes 'y', which is an output"),
        (lambda g: g.remove("dims"), "nothing computes 'dims'"),
        (lambda g: g.remove("y"), "no tensor named 'y'"),
        (lambda g: setattr(g, "inputs", ("c",)), "nothing computes 'x'"),
        (lambda g: setattr(g, "inputs", ("x", "c", "a")), "'a', which has a value already"),
        (lambda g: setattr(g, "outputs", "y"), "a tuple of names"),
        (lambda g: setattr(g, "outputs", ("z",)), "nothing computes 'z'"),
        (lambda g: put(g, "a", inputs=("b",)), "cycle"),
        (lambda g: put(g, "a", inputs=("z",)), "no tensor named 'z'"),
        (lambda g: put(g, "a", op="Rleu"), "no op named 'Rleu'"),
        (lambda g: put(g, "a", op="IsNaN"), "declared as float32.2, 3., but comes out as bool"),
        (lambda g: put(g, "a", attrs={"alpha": 1}), "alpha"),
        (lambda g: g.put_value(replace(g.value("dims"), data=np.array([6, 1]))), "comes out as"),
        (lambda g: g.put_value(replace(g.value("dims"), data=np.array([6]))), "its data is"),
        (break_branch, "nothing computes 'n'"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_an_invalid_result_is_refused_at_once(model, damage, cause):
    def mine(graph):
        damage(graph := graph.copy())
        return graph

    with pytest.raises(nnkit.NNKitError, match=cause):
        model.apply(mine)
    assert all(inner.nodes for node in model.graph.nodes for inner in subgraphs_of(node))


@given(st.integers(0, 1000))
def test_what_built_in_passes_make_is_valid(seed):
    model = random_network(seed)
    changed = model.apply(lambda graph: passes.to_nchw(passes.simplify(graph)))
    x = noise(*model.inputs[0].shape)
    assert_all_close(changed.run(x), model.apply(passes.simplify, passes.to_nchw).run(x))


def test_a_users_pass_object_takes_options_and_is_validated():
    @nnkit.Pass
    def scale_output(graph, *, factor=1, is_sound=True):
        graph = graph.copy()
        [y] = graph.outputs_of(last := graph.nodes[-1])
        patch = nnkit.Patch(graph, last, "scale_output")
        patch.replace(y, patch.op("Mul", y, factor))
        patch.commit()
        if not is_sound:
            graph.outputs = ("nowhere",)
        return graph

    b = nnkit.Builder()
    model = b.build(b.op("Relu", b.input("x", (2,)), name="y"))
    assert model.apply(scale_output(factor=3)).run([1, -1])["y"].tolist() == [3, 0]
    with pytest.raises(nnkit.GraphError, match="invalid graph"):
        model.apply(scale_output(is_sound=False))
